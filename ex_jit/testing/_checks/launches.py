"""Launch shapes, arguments and host arrays."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest

import ex_jit
from ex_jit.testing._base import BLOCK, Checks, Kernels, Using, churned, integers

RECORD = np.dtype([("tag", "i1"), ("count", "i8"), ("weight", "f4")], align=True)


class LaunchChecks(Checks):
    def test_hardware_is_described(self, device: ex_jit.Device) -> None:
        hardware = device.hardware
        assert hardware.name and hardware.platform and hardware.arch
        assert hardware.sm_count >= 1
        assert hardware.max_threads_per_sm >= hardware.max_threads_per_block >= BLOCK
        assert hardware.max_shared_bytes >= 4 * BLOCK

    def test_device_arrays(self, device: ex_jit.Device, kernels: Kernels) -> None:
        x, y = np.arange(100, dtype="f4"), np.full(100, 0.5, "f4")
        out = device.zeros(128, "f4")
        kernels.module.kernel("saxpy")(2.0, device.array(x), device.array(y), out, 100, grid=4, block=BLOCK)
        assert out.numpy().tolist() == [*(2 * x + y), *[0] * 28]

    def test_host_arrays_are_ready_on_return(self, kernels: Kernels) -> None:
        data = integers(3)
        kernels.churn(data)
        assert data[0] == churned(3)

    def test_host_and_device_arrays_mix(self, device: ex_jit.Device, kernels: Kernels) -> None:
        x = np.arange(8, dtype="f4")
        x.flags.writeable = False
        out = np.full(10, -1, "f4")
        kernels["saxpy"](3, x, device.array(x), out[1:9], 8, grid=1, block=BLOCK)
        assert out.tolist() == [-1, *(4 * x), -1]

    @pytest.mark.parametrize("shift", [0, 1, 256])
    def test_overlapping_host_arrays_stay_aliased(self, kernels: Kernels, shift: int) -> None:
        data, out = np.zeros(300, "i4"), integers(0)
        kernels["write_then_read"](data, shift, data[shift:], out, grid=1, block=1)
        assert out[0] == 7
        assert np.flatnonzero(data).tolist() == [shift]

    def test_none_is_a_null_pointer(self, kernels: Kernels) -> None:
        out = integers(0)
        kernels["write_then_read"](integers(0), 0, integers(5), out, grid=1, block=1)
        assert out[0] == 5
        kernels["write_then_read"](integers(0), 0, None, out, grid=1, block=1)
        assert out[0] == -1

    @pytest.mark.parametrize("index", [0, 1, 256])
    def test_bare_address_within_an_array(self, device: ex_jit.Device, kernels: Kernels, index: int) -> None:
        data = device.zeros(300, "i4")
        kernels["advance"](ex_jit.unchecked(data.ptr + 4 * index), 1, 9, 2, grid=1, block=BLOCK)
        assert np.flatnonzero(data.numpy()).tolist() == [index, index + 1]

    def test_scalars_arrive_exactly(self, kernels: Kernels) -> None:
        whole, real = np.zeros(4, "i8"), np.zeros(1, "f4")
        kernels["scalars"](-128, -(2**63), np.uint8(200), 0.1, 2**32 - 1, whole, real, grid=1, block=1)
        assert whole.tolist() == [-128, -(2**63), 200, 2**32 - 1]
        assert real[0] == np.float32(0.1)

    def test_structs_and_vectors(self, kernels: Kernels) -> None:
        table = np.array([(-3, 2**40, 0.25), (0, 77, 0)], RECORD)
        out = np.zeros(5, "f4")
        kernels["aggregates"](1, table[0], (1, 2, 3, 4), table, out, grid=1, block=1)
        assert out.tolist() == [-2, 2**40, 0.25, 4321, 77]
        with pytest.raises(ex_jit.ArgumentError):
            kernels["aggregates"](1, bytes(16), (1, 2, 3, 4), table, out, grid=1, block=1)

    @pytest.mark.parametrize(
        "position, value",
        [
            pytest.param(0, np.zeros(4, "f4"), id="array for a number"),
            pytest.param(1, np.zeros(4, "f8"), id="wrong dtype"),
            pytest.param(1, np.zeros(8, "f4")[::2], id="strided"),
            pytest.param(1, 4, id="int for a pointer"),
            pytest.param(3, np.frombuffer(bytes(16), "f4"), id="read-only output"),
            pytest.param(4, 4.0, id="float for an int"),
            pytest.param(4, 2**32 + 4, id="out of range"),
        ],
    )
    def test_wrong_argument_launches_nothing(self, kernels: Kernels, position: int, value: Any) -> None:
        ones, out = np.ones(4, "f4"), np.zeros(4, "f4")
        arguments = [2.0, ones, ones, out, 4]
        arguments[position] = value
        with pytest.raises(ex_jit.ArgumentError, match="saxpy"):
            kernels["saxpy"](*arguments, grid=1, block=BLOCK)
        assert not out.any()

    def test_wrong_count(self, kernels: Kernels) -> None:
        with pytest.raises(ex_jit.ArgumentError, match="advance"):
            kernels["advance"](integers(0), 1, 1, grid=1, block=1)

    def test_misspelt_kernel_lists_the_others(self, kernels: Kernels) -> None:
        with pytest.raises(ex_jit.ExJitError, match="saxpy"):
            kernels["saxpi"](grid=1, block=1)

    def test_grid_counts_blocks_in_three_dimensions(self, kernels: Kernels) -> None:
        out = np.full((4 * 2, 3 * 2, 2 * 4), -1, "i4")
        kernels["positions"](out, grid=(2, 3, 4), block=(4, 2, 2))
        z, y, x = np.indices(out.shape)
        block = (z // 2 * 3 + y // 2) * 2 + x // 4
        thread = (z % 2 * 2 + y % 2) * 4 + x % 4
        assert np.array_equal(out, 1000 * block + thread)

    def test_empty_grid_launches_nothing(self, kernels: Kernels) -> None:
        data = integers(1)
        kernels["advance"](data, 5, 5, 1, grid=(1, 0), block=BLOCK)
        assert data[0] == 1

    def test_dynamic_shared_memory(self, device: ex_jit.Device, kernels: Kernels) -> None:
        for shared_bytes in (4 * BLOCK, device.hardware.max_shared_bytes):
            data = np.arange(2 * BLOCK, dtype="i4").reshape(2, BLOCK)
            expected = data[:, ::-1].tolist()
            kernels["reverse"](data, grid=2, block=BLOCK, shared_bytes=shared_bytes)
            assert data.tolist() == expected

    def test_impossible_shape_names_the_limit(self, device: ex_jit.Device, kernels: Kernels) -> None:
        threads, shared = device.hardware.max_threads_per_block, device.hardware.max_shared_bytes
        data = np.zeros(2 * threads, "i4")
        with pytest.raises(ex_jit.ExJitError, match=f"{threads}|{threads:,}"):
            kernels["reverse"](data, grid=1, block=(threads, 2), shared_bytes=4 * BLOCK)
        with pytest.raises(ex_jit.ExJitError, match=f"{shared}|{shared:,}"):
            kernels["reverse"](data, grid=1, block=BLOCK, shared_bytes=shared + 1)

    @pytest.mark.parametrize("option, value", [("cluster", 2), ("cooperative", True), ("dependent", True)])
    def test_launch_option(self, kernels: Kernels, using: Using, option: str, value: object) -> None:
        data = np.ones(2 * BLOCK, "i4")
        with using(option):
            kernels["advance"](data, 2, 1, data.size, grid=2, block=BLOCK, **{option: value})
            assert (data == 3).all()

    def test_bound_launch_repeats(self, device: ex_jit.Device, kernels: Kernels) -> None:
        data = device.zeros(4, "i4")
        advance = kernels.module.kernel("advance")
        double = advance.bind(data, 2, 0, 4, grid=1, block=BLOCK)
        increment = advance.bind(data, 1, 1, 4, grid=1, block=BLOCK)
        assert not data.numpy().any()
        for _ in range(3):
            increment()
            double()
        assert data.numpy().tolist() == [14] * 4

    def test_bound_launch_sees_changes_to_a_host_array(self, device: ex_jit.Device, kernels: Kernels) -> None:
        data = integers(1)
        double = kernels.module.kernel("advance").bind(data, 2, 0, 1, grid=1, block=BLOCK, device=device)
        double()
        data += 5
        double()
        assert data[0] == 14

    def test_occupancy_fits_the_hardware(self, device: ex_jit.Device, kernels: Kernels) -> None:
        hardware, reverse = device.hardware, kernels.module.kernel("reverse")
        reverse.load(device)
        light = reverse.occupancy(BLOCK, 4 * BLOCK, device=device)
        heavy = reverse.occupancy(BLOCK, hardware.max_shared_bytes, device=device)
        assert 1 == heavy <= light <= hardware.max_threads_per_sm // BLOCK

    def test_threads_share_a_kernel(self, device: ex_jit.Device, kernels: Kernels) -> None:
        advance = kernels.module.kernel("advance")

        def count_by(term: int) -> list[int]:
            stream, data = device.stream(), device.zeros(2, "i4")
            for _ in range(50):
                advance(data, 1, term, 2, grid=1, block=BLOCK, stream=stream)
            return list(data.numpy(stream=stream))

        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(count_by, range(6))) == [[50 * term] * 2 for term in range(6)]
