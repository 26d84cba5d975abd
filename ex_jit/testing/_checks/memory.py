"""Allocations, copies, mapped host memory and module variables."""

import os

import numpy as np
import pytest

import ex_jit
from ex_jit.testing._base import BLOCK, Checks, Kernels, Using, churned, integers


class MemoryChecks(Checks):
    @pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 5), (300_001,)], ids=str)
    @pytest.mark.parametrize("dtype", ["uint8", "float64"])
    def test_round_trip(self, device: ex_jit.Device, shape: tuple[int, ...], dtype: str) -> None:
        host = np.random.default_rng(0).integers(1, 200, shape).astype(dtype)
        array = device.array(host)
        assert (array.shape, array.dtype, array.device) == (shape, np.dtype(dtype), device)
        assert np.array_equal(array.numpy(), host)

    def test_copies_are_independent_of_the_host(self, device: ex_jit.Device) -> None:
        host = np.arange(10, dtype="i4")
        array = device.array(host[::2])
        host[:] = 0
        array.numpy()[:] = 0
        assert array.numpy().tolist() == [0, 2, 4, 6, 8]

    def test_zeros_clears_reused_memory(self, device: ex_jit.Device) -> None:
        for _ in range(3):
            array = device.zeros(1001, "u1")
            assert not array.numpy().any()
            array.copy_from(np.full(1001, 255, "u1"))
            del array

    @pytest.mark.parametrize("memory", ["device", "pinned", "managed", "exportable"])
    def test_memory_kind(self, device: ex_jit.Device, kernels: Kernels, using: Using, memory: str) -> None:
        with using(memory):
            array = device.zeros(40, "i4", memory=memory)
            kernels.advance(array, 5, 1)
            assert array.numpy().tolist() == [1] * 40
            array.copy_from(device.array(np.arange(40, dtype="i4")))
            kernels.advance(array, 2, 0)
            assert array.numpy().tolist() == list(range(0, 80, 2))

    def test_dmabuf(self, device: ex_jit.Device, using: Using) -> None:
        with using("dmabuf"):
            array = device.zeros(100, "u1", memory="exportable")
            first, second = array.dmabuf(), array.dmabuf()
            os.close(first)
            os.close(second)
            assert first != second

    def test_out_of_memory_is_survived(self, device: ex_jit.Device) -> None:
        with pytest.raises(ex_jit.DeviceError, match="memory"):
            device.empty(1 << 50, "u1")
        assert device.array(integers(1)).numpy()[0] == 1

    def test_copy_of_the_wrong_size_changes_nothing(self, device: ex_jit.Device) -> None:
        array = device.array(integers(1, 2))
        for source in (integers(7, 8, 9), device.array(integers(7, 8, 9))):
            with pytest.raises(ex_jit.ArgumentError):
                array.copy_from(source)
        assert array.numpy().tolist() == [1, 2]

    def test_copies_on_a_stream_keep_its_order(self, device: ex_jit.Device, kernels: Kernels) -> None:
        stream = device.stream()
        first = device.array(integers(1), stream=stream)
        second = device.empty(1, "i4", stream=stream)
        kernels.churn(first, stream)
        second.copy_from(first, stream=stream)
        first.copy_from(integers(2), stream=stream)
        kernels.churn(first, stream)
        assert first.numpy(stream=stream)[0] == churned(2)
        assert second.numpy(stream=stream)[0] == churned(1)

    def test_copy_with_no_stream_waits_for_all(self, device: ex_jit.Device, kernels: Kernels) -> None:
        data, stream = device.array(integers(4)), device.stream()
        kernels.churn(data, stream)
        assert data.numpy()[0] == churned(4)
        kernels.churn(data, stream)
        data.copy_from(integers(5))
        device.synchronize()
        assert data.numpy()[0] == 5

    @pytest.mark.parametrize("start", [0, 1])
    def test_mapped_memory_is_the_callers(self, device: ex_jit.Device, kernels: Kernels, start: int) -> None:
        host = np.zeros(50, "i4")[start:]
        mapped, stream = device.map_host(host), device.stream()
        assert (mapped.shape, mapped.dtype) == (host.shape, host.dtype)
        for value in (1, 2, 3):
            host[:] = value
            kernels.advance(mapped, 10, 1, stream)
            stream.record().synchronize()
            assert (host == 10 * value + 1).all()

    def test_mapped_memory_passes_between_streams(self, device: ex_jit.Device, kernels: Kernels) -> None:
        host = integers(6)
        mapped, first, second = device.map_host(host), device.stream(), device.stream()
        kernels.churn(mapped, first)
        second.wait(first.record())
        kernels.churn(mapped, second)
        second.synchronize()
        assert host[0] == churned(churned(6))

    def test_copies_reach_mapped_memory(self, device: ex_jit.Device) -> None:
        host = integers(1, 2)
        mapped, array = device.map_host(host), device.zeros(2, "i4")
        array.copy_from(mapped)
        mapped.copy_from(device.array(integers(3, 4)))
        device.synchronize()
        assert (array.numpy().tolist(), host.tolist()) == ([1, 2], [3, 4])
        host[0] = 5
        assert mapped.numpy().tolist() == [5, 4]

    def test_mapped_memory_as_two_arguments(self, device: ex_jit.Device, kernels: Kernels) -> None:
        host = np.arange(4, dtype="f4")
        mapped = device.map_host(host)
        kernels["saxpy"](2, mapped, mapped, mapped, 4, grid=1, block=BLOCK)
        device.synchronize()
        assert host.tolist() == [0, 3, 6, 9]

    def test_read_only_mapping_needs_const(self, device: ex_jit.Device, kernels: Kernels) -> None:
        mapped = device.map_host(np.frombuffer(integers(8).tobytes(), "i4"))
        out = integers(0)
        kernels["write_then_read"](integers(0), 0, mapped, out, grid=1, block=1)
        assert out[0] == 8
        with pytest.raises(ex_jit.ArgumentError):
            kernels.advance(mapped, 1, 1)

    def test_strided_memory_cannot_be_mapped(self, device: ex_jit.Device) -> None:
        with pytest.raises(ex_jit.ArgumentError):
            device.map_host(np.zeros(8, "i4")[::2])

    def test_module_variable(self, device: ex_jit.Device, kernels: Kernels, using: Using) -> None:
        with using("variables"):
            total = kernels.module.variable("total", device=device)
            assert total.numpy().tolist() == [5, 6]
            total.copy_from(integers(10, 3))
            kernels["accumulate"](grid=1, block=1)
            assert total.numpy().tolist() == [13, 3]
