"""What stays alive under queued work, the cache, reloading, and closing."""

import gc
import shutil
import time
import weakref
from pathlib import Path

import numpy as np
import pytest

import ex_jit
from ex_jit.testing._base import BLOCK, Checks, Kernels, churned, integers


class LifetimeChecks(Checks):
    def test_dropped_array_outlives_its_work(self, device: ex_jit.Device, kernels: Kernels) -> None:
        kernels.load("churn", "write_then_read")
        stream, other = device.stream(), device.stream()
        dropped, target, out = device.array(integers(1)), device.zeros(1, "i4"), device.zeros(1, "i4")
        kernels.churn(dropped, stream)
        kernels["write_then_read"](target, 0, dropped, out, grid=1, block=1, stream=stream)
        del dropped
        successors = [device.zeros(1, "i4", stream=other) for _ in range(4)]
        assert out.numpy()[0] == churned(1)
        assert [array.numpy()[0] for array in successors] == [0] * 4

    def test_dropped_mapping_outlives_its_work(self, device: ex_jit.Device, kernels: Kernels) -> None:
        host, stream = integers(2), device.stream()
        kernels.churn(device.map_host(host), stream)
        stream.synchronize()
        assert host[0] == churned(2)
        kernels.churn(device.map_host(host), stream)
        stream.synchronize()
        assert host[0] == churned(churned(2))

    def test_mapping_keeps_the_host_array(self, device: ex_jit.Device) -> None:
        host = np.full(100_000, 3, "i4")
        mapped, reference = device.map_host(host), weakref.ref(host)
        del host
        assert reference() is not None
        assert (mapped.numpy() == 3).all()

    def test_dropped_stream_and_module_finish(self, device: ex_jit.Device, kernel_path: Path) -> None:
        data = device.array(integers(3))
        Kernels(ex_jit.Module(kernel_path), device).churn(data, device.stream())
        gc.collect()
        assert data.numpy()[0] == churned(3)

    def test_bound_launch_keeps_its_arrays(self, device: ex_jit.Device, kernels: Kernels) -> None:
        out = device.zeros(1, "i4")
        launch = kernels.module.kernel("write_then_read").bind(
            device.zeros(1, "i4"), 0, device.array(integers(42)), out, grid=1, block=1
        )
        successors = [device.array(integers(-1)) for _ in range(4)]
        launch()
        assert out.numpy()[0] == 42
        assert [array.numpy()[0] for array in successors] == [-1] * 4

    def test_cached_program_still_checks(self, kernels: Kernels, kernel_path: Path) -> None:
        kernels.load("advance")
        compiles = ex_jit.stats().compiles
        again, data = Kernels(ex_jit.Module(kernel_path), kernels.device), integers(1)
        again.advance(data, 2, 3)
        assert data[0] == 5
        with pytest.raises(ex_jit.ArgumentError):
            again.advance(np.zeros(1, "f4"), 2, 3)
        assert ex_jit.stats().compiles == compiles

    def test_reload(self, device: ex_jit.Device, kernel_path: Path, tmp_path: Path) -> None:
        path = Path(shutil.copyfile(kernel_path, tmp_path / Path(kernel_path).name))
        module, out = ex_jit.Module(path), device.zeros(1, "i4")
        stamp = module.kernel("stamp")
        bound = stamp.bind(out, grid=1, block=1)

        def stamped() -> int:
            stamp(out, grid=1, block=1)
            return int(out.numpy()[0])

        path.write_bytes(path.read_bytes().replace(b"1111", b"2222"))
        assert stamped() == 1111
        module.reload()
        assert stamped() == 2222
        bound()
        assert out.numpy()[0] == 1111

        path.write_bytes(path.read_bytes() + b"\n) this is not code (\n")
        with pytest.raises(ex_jit.CompileError) as failure:
            module.reload()
        assert path.name in failure.value.log
        assert stamped() == 2222

    def test_close_waits_and_releases(self, device: ex_jit.Device, kernels: Kernels) -> None:
        host, stream = integers(4), device.stream()
        mapped = device.map_host(host)
        calls: list[object] = []
        kernels.churn(mapped, stream)
        stream.record().add_done_callback(calls.append)
        device.close()
        assert host[0] == churned(4)
        calls_at_close = len(calls)
        time.sleep(0.05)
        assert len(calls) == calls_at_close, "a callback ran after close() had returned"

    def test_closed_device_refuses_work(self, device: ex_jit.Device, kernels: Kernels) -> None:
        stream, data = device.stream(), device.zeros(1, "i4")
        advance = kernels.module.kernel("advance")
        advance(data, 1, 1, 1, grid=1, block=BLOCK)
        bound = advance.bind(data, 1, 1, 1, grid=1, block=BLOCK)
        device.close()
        device.close()
        for use in (device.stream, stream.record, data.numpy, bound, lambda: device.zeros(1, "i4")):
            with pytest.raises(ex_jit.DeviceError, match="closed"):
                use()
        with pytest.raises(ex_jit.DeviceError, match="closed"):
            advance(data, 1, 1, 1, grid=1, block=BLOCK)
