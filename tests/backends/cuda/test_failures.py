"""Sticky errors, missing features, and failures halfway through."""

import asyncio
import gc
import pickle
import queue
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import ex_jit
from tests.backends.cuda.support import KERNELS, run_program

LOST = r"context is lost.*earlier kernel may be the cause"


def test_a_fault_reaches_everyone_who_waits(unopened, first, add):
    stream, called = first.stream(), queue.Queue()

    async def wait():
        await event

    with ThreadPoolExecutor(3) as pool:
        with unopened.gate(stream):
            add(None, 1, grid=1, block=1, stream=stream)
            event = stream.record()
            event.add_done_callback(called.put)
            waiters = [pool.submit(event.synchronize), pool.submit(stream.synchronize)]
            waiters.append(pool.submit(asyncio.run, wait()))
            assert not event.done()
        for waiter in waiters:
            with pytest.raises(ex_jit.KernelFault, match=LOST):
                waiter.result(timeout=30)
    assert called.get(timeout=30) is event


def test_after_a_fault_every_call_explains_and_close_is_quiet(unopened, first, module, add):
    values = first.zeros(4, "i4")
    add(None, 1, grid=1, block=1, device=first)
    for use in (
        first.synchronize,
        values.numpy,
        first.stream,
        lambda: first.empty(1, "u1"),
        lambda: add(values, 1, grid=1, block=4),
        lambda: module.kernel("copy").load(first),
    ):
        with pytest.raises(ex_jit.DeviceError, match=f"ILLEGAL_ADDRESS.*{LOST}") as caught:
            use()
    assert type(pickle.loads(pickle.dumps(caught.value))) is caught.type
    first.close()
    assert ex_jit.get_device("cuda:1").zeros(1, "i4").numpy()[0] == 0


def test_a_sticky_error_at_a_load_evicts_nothing(unopened, first, add):
    add.compile("sm_80")
    unopened.fail("cuModuleLoadData", "LAUNCH_FAILED")
    compiles = ex_jit.stats().compiles
    with pytest.raises(ex_jit.KernelFault, match=LOST):
        add.load(first)
    ex_jit.Module(KERNELS).kernel("add").load(first)
    assert ex_jit.stats().compiles == compiles


def test_a_refused_launch_is_not_sticky_and_is_not_repeated(unopened, first, add):
    values = first.zeros(4, "i4")
    unopened.fail("cuLaunchKernelEx", "LAUNCH_OUT_OF_RESOURCES")
    with pytest.raises(ex_jit.DeviceError, match=r"Launching add.*fewer threads") as caught:
        add(values, 1, grid=1, block=4)
    assert not isinstance(caught.value, ex_jit.KernelFault)
    add(values, 10, grid=1, block=4)
    assert values.numpy().tolist() == [10] * 4


@pytest.mark.parametrize(
    ("attribute", "use"),
    [
        ("MANAGED_MEMORY", lambda device, add: device.empty(1, "u1", "managed")),
        ("DMA_BUF_SUPPORTED", lambda device, add: device.empty(1, "u1", "exportable").dmabuf()),
        ("HOST_REGISTER_SUPPORTED", lambda device, add: device.map_host(np.zeros(1))),
        (
            "COOPERATIVE_LAUNCH",
            lambda device, add: add(device.empty(1, "i4"), 1, grid=1, block=1, cooperative=True),
        ),
        ("CLUSTER_LAUNCH", lambda device, add: add(device.empty(2, "i4"), 1, grid=2, block=1, cluster=2)),
    ],
)
def test_a_missing_feature_names_its_attribute(unopened, add, attribute, use):
    unopened.set_attributes(1, **{attribute: 0})
    with pytest.raises(ex_jit.DeviceError, match=f"cuda:1.*CU_DEVICE_ATTRIBUTE_{attribute}"):
        use(ex_jit.get_device("cuda:1"), add)


@pytest.mark.parametrize("option", [{"cluster": 2}, {"dependent": True}], ids=str)
def test_a_feature_of_newer_gpus_names_the_architecture(first, add, option):
    with pytest.raises(ex_jit.DeviceError, match=r"9\.0|sm_90"):
        add(first.zeros(2, "i4"), 1, grid=2, block=1, **option)


def test_every_call_but_the_event_timer_is_in_a_driver_for_cuda_12_0(unopened):
    source = "".join(path.read_text() for path in Path(ex_jit.backends.cuda.__file__).parent.glob("*.py"))
    used = set(re.findall(r"\bcu\.(cu[A-Z]\w+)", source.replace("Instantiate", "InstantiateWithFlags")))
    assert len(used) > 50
    assert {name for name in used if min(unopened.versions_asked[name]) > 12000} <= {"cuEventElapsedTime"}


def test_events_are_timed_on_an_early_cuda_12_driver():
    code = """
        stream = ex_jit.get_device().stream()
        print(0 < stream.record().elapsed_ms(stream.record()) < 60_000)
    """
    assert run_program(code, driver_version="12.0").stdout == "True\n"


def test_ptx_newer_than_the_driver_names_the_drivers_version(unopened, add, tmp_path):
    path = tmp_path / "kernels.ptx"
    path.write_text(re.sub(r"\.version \S+", ".version 9.9", add.compile("sm_80").ptx))
    with pytest.raises(ex_jit.DeviceError, match=r"CUDA 13\.5.*PTX is newer than the driver"):
        ex_jit.Module(path).kernel("saxpy").load("cuda:0")


def test_invalid_ptx_shows_the_drivers_log(unopened, first, add, tmp_path):
    path = tmp_path / "kernels.ptx"
    path.write_text(add.compile("sm_80").ptx)
    unopened.fail("cuModuleLoadData", "INVALID_PTX")
    unopened.set_machine(driver_version=12000)
    with pytest.raises(ex_jit.DeviceError, match=r"(?s)INVALID_PTX.*stand-in assembler"):
        ex_jit.Module(path).kernel("saxpy").load(first)


def use_everything(add):
    device = ex_jit.get_device("cuda:0")
    streams = [device.stream(), device.stream()]
    arrays = [device.zeros(4, "i4", memory) for memory in ("device", "pinned", "managed", "exportable")]
    arrays.append(device.map_host(np.zeros(4, "i4")))
    for stream in streams:
        for array in arrays:
            add(array, 1, grid=1, block=4, stream=stream)
    del arrays[0]
    with stream.capture() as graph:
        add(array, 1, grid=1, block=4, stream=stream)
    graph.launch()
    stream.record().synchronize()


@pytest.mark.parametrize(
    "function",
    [
        *("cuDeviceGetAttribute", "cuStreamCreate", "cuStreamSynchronize", "cuEventCreate", "cuEventRecord"),
        *("cuStreamWaitEvent", "cuMemAllocAsync", "cuMemHostAlloc", "cuMemHostGetDevicePointer"),
        *(
            "cuMemHostRegister",
            "cuMemsetD8Async",
            "cuModuleLoadData",
            "cuModuleGetFunction",
            "cuLaunchKernelEx",
        ),
        *("cuStreamBeginCapture", "cuGraphInstantiateWithFlags", "cuGraphLaunch"),
    ],
)
def test_a_failure_halfway_leaks_nothing(unopened, add, function):
    before = unopened.handles()
    for successes in range(3):
        unopened.fail(function, "UNKNOWN", after=successes)
        with suppress(ex_jit.DeviceError):
            use_everything(add)
        assert unopened.calls[function]
        unopened.fail(function, "UNKNOWN", times=0)
        ex_jit.get_device("cuda:0").close()
        assert not unopened.handles() - before


def test_handles_stay_flat_while_a_device_stays_open(unopened, first):
    counts = []
    for _ in range(3):
        use_everything(ex_jit.Module(KERNELS).kernel("add"))
        for _ in range(2):
            gc.collect()
            first.synchronize()
        counts.append(unopened.handles())
    assert counts[0] == counts[1] == counts[2]
