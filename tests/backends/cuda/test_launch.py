"""What reaches the driver at a launch, and the limits that are named before it."""

import struct

import numpy as np
import pytest

import ex_jit
from tests.backends.cuda.support import OtherLibraryStream


def test_the_driver_is_given_the_shape_and_the_exact_parameter_bytes(unopened, first, module):
    x, y, out = first.array(np.arange(8, dtype="f4")), first.array(np.ones(8, "f4")), first.empty(8, "f4")
    stream = first.stream()
    for _ in range(3):
        module.kernel("saxpy")(
            0.1, x, y, out, 8, grid=(1, 2, 3), block=(8, 5, 6), shared_bytes=7, stream=stream
        )
    for launch in unopened.launches:
        assert b"".join(launch.parameters) == struct.pack("=fQQQi", 0.1, x.ptr, y.ptr, out.ptr, 8)
        assert (launch.grid, launch.block, launch.shared_bytes) == ((1, 2, 3), (8, 5, 6), 7)
        assert launch.stream == stream.__cuda_stream__()[1]
    assert len(unopened.launches) == 3
    assert np.allclose(out.numpy(), 0.1 * np.arange(8) + 1)


def test_a_tensor_map_goes_by_value(cuda, module):
    out, words = cuda.zeros(1, "u8"), np.arange(16, dtype="u8") << np.uint64(8)
    module.kernel("last_word")(1, words.tobytes(), out, grid=1, block=1)
    assert out.numpy()[0] == (15 << 8) + 1


def test_a_module_variable_is_shared_with_its_kernels(cuda, module):
    module.variable("offset", device=cuda).copy_from(np.int32(9))
    values = cuda.zeros(2, "i4")
    module.kernel("add_offset")(values, grid=1, block=2)
    assert values.numpy().tolist() == [9, 9]


def launch_roomy(roomy, out, kibibytes):
    roomy(out, kibibytes * 256, grid=1, block=1, shared_bytes=kibibytes << 10)


def test_shared_memory_is_opted_into_by_static_plus_dynamic_size(cuda, module):
    out = cuda.zeros(1, "i4")
    launch_roomy(module.kernel("roomy"), out, 17)
    assert out.numpy()[0] == 3


def test_the_shared_memory_limit_is_only_ever_raised(unopened, first, module):
    out, raises = first.zeros(1, "i4"), []
    for kibibytes in (16, 17, 100, 20, 100, 131):
        launch_roomy(module.kernel("roomy"), out, kibibytes)
        raises.append(unopened.calls["cuFuncSetAttribute"])
    assert raises == [0, 1, 2, 2, 2, 3]


def test_too_much_shared_memory_names_the_limit(cuda, module):
    most = cuda.hardware.max_shared_bytes
    with pytest.raises(ex_jit.ArgumentError, match=str(most)):
        launch_roomy(module.kernel("roomy"), cuda.zeros(1, "i4"), (most >> 10) - 31)


def test_a_block_beyond_the_launch_bounds_names_the_limit(cuda, module):
    with pytest.raises(ex_jit.ArgumentError, match="at most 128"):
        module.kernel("narrow")(cuda.zeros(256, "i4"), grid=1, block=(16, 16))


def test_occupancy_opts_into_shared_memory_too(first, module):
    ex_jit.configure(device="cuda:0")
    roomy = module.kernel("roomy")
    assert [roomy.occupancy(1024), roomy.occupancy(32), roomy.occupancy(32, 100 << 10)] == [2, 5, 1]
    assert module.kernel("narrow").occupancy(256) == 0


@pytest.mark.parametrize(
    "options",
    [
        {"cluster": (2, 1, 1)},
        {"cluster": (16, 1, 1)},
        {"cooperative": True},
        {"dependent": True},
        {"cluster": (4, 1, 1), "cooperative": True, "dependent": True},
    ],
    ids=str,
)
def test_launch_attributes_reach_the_driver(unopened, add, options):
    device = ex_jit.get_device("cuda:1")
    values, stream = device.zeros(32, "i4"), device.stream()
    add.bind(values, 3, grid=16, block=2, shared_bytes=8, stream=stream, **options)()
    given = unopened.launches[-1]._asdict()
    expected = {"cluster": None, "cooperative": False, "dependent": False, **options}
    expected |= {
        "grid": (16, 1, 1),
        "block": (2, 1, 1),
        "shared_bytes": 8,
        "stream": stream.__cuda_stream__()[1],
    }
    assert {name: given[name] for name in expected} == expected
    assert values.numpy().tolist() == [3] * 32


def test_an_oversized_cluster_says_what_fits(unopened, add):
    with pytest.raises(ex_jit.ExJitError, match=r"(?i)cluster.*\b(8|16)\b"):
        add(ex_jit.get_device("cuda:1").zeros(32, "i4"), 1, grid=32, block=1, cluster=32)


def test_a_cooperative_grid_that_cannot_be_resident_names_the_limit(first, add):
    with pytest.raises(ex_jit.ArgumentError, match="at most 8 blocks"):
        add(first.zeros(9 * 1024, "i4"), 1, grid=9, block=1024, cooperative=True)


@pytest.mark.parametrize("handle", [0, 1, 2])
def test_the_default_streams_go_by_number(cuda, add, handle):
    values = cuda.zeros(4, "i4")
    add(values, 1, grid=1, block=4, stream=handle)
    assert values.numpy(handle).tolist() == [1] * 4


def test_no_stream_is_the_legacy_stream_whatever_the_bindings_take_0_for(unopened, first, add):
    add(first.zeros(4, "i4"), 1, grid=1, block=4)
    assert unopened.launches[-1].stream == 1


def test_a_stream_of_another_gpu_is_refused(unopened, add):
    values = ex_jit.get_device("cuda:1").zeros(4, "i4")
    with pytest.raises(ex_jit.ExJitError, match="belongs to this device"):
        add(values, 1, grid=1, block=4, stream=OtherLibraryStream())
    assert not unopened.launches


def test_new_streams_do_not_wait_for_the_default_stream(unopened, first, add):
    stream, values = first.stream(), first.zeros(4, "i4")
    with unopened.gate(0):
        add(values, 1, grid=1, block=4, stream=stream)
        assert stream.record().done()


@pytest.mark.parametrize("kind", ["cubin", "ptx"])
def test_prebuilt_code_runs(cuda, module, tmp_path, kind):
    binary = module.kernel("saxpy").compile(cuda.hardware.arch)
    path = tmp_path / f"kernels.{kind}"
    path.write_bytes(binary.cubin if kind == "cubin" else binary.ptx.encode())
    x, out = cuda.array(np.ones(4, "f4")), cuda.empty(4, "f4")
    try:
        ex_jit.Module(path).kernel("saxpy")(np.float32(2), x, x, out, np.int32(4), grid=1, block=4)
    except ex_jit.DeviceError as error:
        # A real driver may be older than NVRTC, and then takes only its cubins.
        assert kind == "ptx" and "PTX is newer than the driver" in str(error)
    else:
        assert out.numpy().tolist() == [3] * 4


def test_a_prebuilt_cubin_may_have_all_the_shared_memory(cuda, module, tmp_path):
    """From sm_90 on, a cubin's figure includes what the driver reserves, and the limit does not."""
    path, out = tmp_path / "kernels.cubin", cuda.zeros(1, "i4")
    path.write_bytes(module.kernel("roomy").compile(cuda.hardware.arch).cubin)
    dynamic = cuda.hardware.max_shared_bytes - (32 << 10)
    roomy = ex_jit.Module(path).kernel("roomy")
    roomy(out, np.int32(dynamic // 4), grid=1, block=1, shared_bytes=dynamic)
    assert out.numpy()[0] == 3


def test_a_reload_keeps_the_old_code_until_its_work_has_run(unopened, first, tmp_path):
    path, text = tmp_path / "set.cu", "__global__ void set(int* out) {{ *out = *out * 10 + {}; }}"
    path.write_text(text.format(1))
    module, value = ex_jit.Module(path), first.zeros(1, "i4")
    with unopened.gate(0):
        module.kernel("set")(value, grid=1, block=1)
        path.write_text(text.format(2))
        module.reload()
        module.kernel("set")(value, grid=1, block=1)
        assert unopened.calls["cuModuleUnload"] == 0
    assert value.numpy()[0] == 12
