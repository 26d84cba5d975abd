"""Graph capture and replay."""

import gc

import pytest

import ex_jit
from ex_jit.testing._base import Checks, Kernels, integers


class GraphChecks(Checks):
    def test_graph_runs_only_when_launched(self, device: ex_jit.Device, kernels: Kernels) -> None:
        kernels.load("advance")
        stream, data = device.stream(), device.zeros(2, "i4")
        with stream.capture() as graph:
            kernels.advance(data, 10, 1, stream)
            kernels.advance(data, 10, 2, stream)
        assert data.numpy().tolist() == [0, 0]
        graph.launch()
        graph.launch()
        assert data.numpy().tolist() == [1212, 1212]

    def test_graph_replays_copies_on_new_data(self, device: ex_jit.Device, kernels: Kernels) -> None:
        kernels.load("advance")
        host, stream = integers(0), device.stream()
        mapped, work = device.map_host(host), device.zeros(1, "i4")
        with stream.capture() as graph:
            work.copy_from(mapped, stream=stream)
            kernels.advance(work, 2, 1, stream)
            mapped.copy_from(work, stream=stream)
        for value in (3, 20):
            host[0] = value
            graph.launch()
            stream.synchronize()
            assert host[0] == 2 * value + 1

    def test_graph_keeps_its_arrays_and_module(self, device: ex_jit.Device, kernel_path: str) -> None:
        kernels = Kernels(ex_jit.Module(kernel_path), device)
        kernels.load("write_then_read")
        stream, out = device.stream(), device.zeros(1, "i4")
        target, source = device.zeros(1, "i4"), device.array(integers(42))
        with stream.capture() as graph:
            kernels["write_then_read"](target, 0, source, out, grid=1, block=1, stream=stream)
        del kernels, target, source
        gc.collect()
        successors = [device.array(integers(-1)) for _ in range(4)]
        graph.launch()
        assert out.numpy()[0] == 42
        assert [array.numpy()[0] for array in successors] == [-1] * 4

    def test_stream_works_after_a_failed_capture(self, device: ex_jit.Device, kernels: Kernels) -> None:
        kernels.load("advance")
        stream, data = device.stream(), device.zeros(1, "i4")
        with pytest.raises(ZeroDivisionError), stream.capture():
            kernels.advance(data, 1, 100, stream)
            raise ZeroDivisionError
        kernels.advance(data, 1, 1, stream)
        assert data.numpy(stream=stream)[0] == 1
