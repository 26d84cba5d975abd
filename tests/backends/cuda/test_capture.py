"""Graph captures, ours and other libraries', and what may happen beside one."""

import gc

import numpy as np
import pytest

import ex_jit
from tests.backends.cuda.support import KERNELS, OtherLibraryStream, in_new_thread, run_program

RELEASES = {"cuModuleUnload", "cuMemFree", "cuMemFreeAsync", "cuMemFreeHost", "cuMemHostUnregister"}


def test_a_first_call_and_an_allocation_work_during_our_capture(cuda, module, add):
    stream, out = cuda.stream(), cuda.zeros(4, "i4")
    with stream.capture() as graph:
        scratch = cuda.zeros(4, "i4", stream=stream)
        add(scratch, 5, grid=1, block=4, stream=stream)
        module.kernel("copy")(out, scratch, grid=1, block=4, stream=stream)
        add(out, 1, grid=1, block=4, stream=stream)
    del scratch
    assert out.numpy().tolist() == [0] * 4
    graph.launch()
    graph.launch()
    assert out.numpy().tolist() == [6] * 4


@pytest.mark.parametrize("blocking", [False, True])
def test_a_first_call_and_an_allocation_work_during_another_librarys_capture(cuda, blocking):
    stream, out = OtherLibraryStream(blocking), cuda.zeros(4, "i4")
    with stream.capture() as replay:
        module = ex_jit.Module(KERNELS)
        scratch = cuda.zeros(4, "i4", stream=stream)
        module.kernel("add")(scratch, 5, grid=1, block=4, stream=stream)
        module.kernel("copy")(out, scratch, grid=1, block=4, stream=stream)
    del module, scratch
    gc.collect()
    assert out.numpy().tolist() == [0] * 4
    replay()
    assert out.numpy().tolist() == [5] * 4


def test_a_load_that_the_driver_refuses_during_a_capture_says_to_load_first(unopened, first, add):
    stream, values = first.stream(), first.zeros(4, "i4")
    unopened.fail("cuModuleLoadData", "STREAM_CAPTURE_UNSUPPORTED")
    with pytest.raises(ex_jit.DeviceError, match=r"load\(\) first"), stream.capture():
        add(values, 1, grid=1, block=4, stream=stream)
    add(values, 1, grid=1, block=4, stream=stream)
    assert values.numpy().tolist() == [1] * 4


@pytest.mark.parametrize("whose", ["ours", "theirs"])
def test_nothing_is_unloaded_or_freed_during_a_capture(unopened, first, add, whose):
    stream = first.stream() if whose == "ours" else OtherLibraryStream()
    values, doomed = first.zeros(4, "i4"), [ex_jit.Module(KERNELS).kernel("add")]
    doomed += [first.zeros(4, "i4"), first.zeros(4, "i4", "pinned"), first.map_host(np.zeros(4, "i4"))]
    for index in range(1, 4):
        doomed[0](doomed[index], 1, grid=1, block=4)
    gc.collect()
    with stream.capture():
        add(values, 1, grid=1, block=4, stream=stream)
        unopened.calls.clear()
        doomed.clear()
        gc.collect()
        assert not RELEASES & set(unopened.calls)
    first.synchronize()
    assert set(unopened.calls) >= RELEASES - {"cuMemFree"}


def test_work_in_another_thread_does_not_ruin_a_capture(cuda):
    def work():
        stream, add = cuda.stream(), ex_jit.Module(KERNELS).kernel("add")
        results = []
        for memory in ("device", "pinned", "managed"):
            values = cuda.zeros(4, "i4", memory, stream)
            add(values, 2, grid=1, block=4, stream=stream)
            stream.record().synchronize()
            results += values.numpy(stream).tolist()
        return results

    with OtherLibraryStream().capture():
        assert in_new_thread(work) == [2] * 12


def test_the_first_use_of_another_gpu_does_not_ruin_a_capture():
    code = """
        with ex_jit.get_device("cuda:0").stream().capture():
            print(ex_jit.get_device("cuda:1").zeros(2, "i4").numpy())
    """
    assert run_program(code, gpus=["sm_80", "sm_80"]).stdout == "[0 0]\n"


def test_a_free_on_the_default_stream_does_not_ruin_a_blocking_streams_capture(cuda, add):
    arrays = [cuda.zeros(4, "i4")]
    add(arrays[0], 1, grid=1, block=4)
    with OtherLibraryStream(blocking=True).capture() as replay:
        arrays.clear()
    replay()
    cuda.synchronize()


def test_a_capture_can_fork_and_join(cuda, add):
    main, side, values = cuda.stream(), cuda.stream(), cuda.zeros(4, "i4")
    with main.capture() as graph:
        side.wait(main.record())
        add(values, 1, grid=1, block=4, stream=side)
        main.wait(side.record())
        add(values, 10, grid=1, block=4, stream=main)
    graph.launch()
    assert values.numpy().tolist() == [11] * 4


def test_an_unjoined_capture_says_so_and_leaves_its_streams_usable(cuda, add):
    main, side, values = cuda.stream(), cuda.stream(), cuda.zeros(4, "i4")
    with pytest.raises(ex_jit.DeviceError, match="wait for each stream"), main.capture():
        side.wait(main.record())
        add(values, 1, grid=1, block=4, stream=side)
    add(values, 10, grid=1, block=4, stream=main)
    assert values.numpy(main).tolist() == [10] * 4
