"""The LiDAR example, on the CPU device, on CUDA and on OpenCL."""

import asyncio
import gc
import runpy
import socket
import weakref
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ex_jit
from tests.backends.opencl import support

SCRIPT = Path(__file__).parents[2] / "docs" / "examples" / "lidar.py"
lidar = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
SLOTS = 8


@pytest.fixture(
    params=[
        "cpu",
        "opencl",
        pytest.param("standin", marks=pytest.mark.standin),
        pytest.param("gpu", marks=pytest.mark.gpu),
    ]
)
def target(request):
    """A device, and `gate(stream)`, which holds a stream's work back where that can be done."""
    if request.param == "opencl":
        return SimpleNamespace(device=support.opencl_device(), gate=support.gate)
    if request.param == "cpu":
        return SimpleNamespace(device=ex_jit.get_device("cpu"), gate=None)
    driver = request.getfixturevalue(request.param)
    return SimpleNamespace(device=ex_jit.get_device("cuda:0"), gate=getattr(driver, "gate", None))


class Scene:
    """A pipeline on a loopback port, with the clouds that it has delivered."""

    def __init__(self, device, port, sender):
        self.port, self.sender, self.clouds = port, sender, []
        self.pipeline = lidar.Pipeline(device, lambda cloud: self.clouds.append(cloud.copy()), SLOTS)

    def send(self, *items):
        for item in items:
            data = lidar.datagram(item) if isinstance(item, int) else item
            self.sender.sendto(data, self.port.getsockname())

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                if self.pipeline.task.done():
                    self.pipeline.task.result()
                await asyncio.sleep(0.001)

    def holds(self, buffer, number):
        slot = self.pipeline.workspace.buffers[buffer].reshape(SLOTS, -1)[number % SLOTS]
        return slot.tobytes() == lidar.datagram(number)


@pytest.fixture
def scene(target):
    with socket.socket(type=socket.SOCK_DGRAM) as port, socket.socket(type=socket.SOCK_DGRAM) as sender:
        port.bind(("127.0.0.1", 0))
        yield Scene(target.device, port, sender)


def points_of(*numbers):
    payload = b"".join(lidar.datagram(number)[lidar.HEADER.size :] for number in numbers)
    records = np.frombuffer(payload, lidar.RECORD)
    return np.column_stack([records["millimetres"] / 1000, records["reflectivity"]])


def assert_cloud(cloud, expected):
    np.testing.assert_allclose(cloud, expected, rtol=3e-7, atol=0, equal_nan=False)


def test_lossy_frames_go_through_two_buffers_mapped_once(scene, target, monkeypatch):
    frames = [[1, 2, 3, 6], [8, 9, 10, 11, 12, 13, 14, 15], [23], [24, 26, 28, 30]]
    mapped, processed = [], []
    map_host, process = target.device.map_host, scene.pipeline.process
    monkeypatch.setattr(target.device, "map_host", lambda host: mapped.append(id(host)) or map_host(host))
    monkeypatch.setattr(
        scene.pipeline, "process", lambda host, n: processed.append(id(host)) or process(host, n)
    )

    async def main():
        scene.pipeline.start(scene.port)
        buffers = list(map(id, scene.pipeline.workspace.buffers))
        scene.send(*(number for frame in frames for number in frame), 32)
        await scene.until(lambda: len(scene.clouds) == len(frames))
        await scene.pipeline.stop()
        assert processed == 2 * buffers
        assert [mapped.count(buffer) for buffer in buffers] == [1, 1]

    asyncio.run(main())
    for cloud, frame in zip(scene.clouds, frames, strict=True):
        assert_cloud(cloud, points_of(*frame))


def test_reordered_repeated_late_and_short_datagrams(scene):
    cut = lidar.datagram(17)[: lidar.HEADER.size + lidar.RECORD.itemsize]

    async def main():
        scene.pipeline.start(scene.port)
        scene.send(2, 0, b"", 2, b"noise", 1, 8, 5, 9, cut, 24)
        await scene.until(lambda: len(scene.clouds) == 3)
        await scene.pipeline.stop()

    asyncio.run(main())
    assert_cloud(scene.clouds[0], points_of(0, 1, 2))
    assert_cloud(scene.clouds[1], points_of(8, 9))
    assert_cloud(scene.clouds[2], points_of(17) * (np.arange(lidar.POINTS) == 0)[:, None])


def test_other_buffers_are_refused(scene):
    async def main():
        scene.pipeline.start(scene.port)
        own = scene.pipeline.workspace.buffers[0]
        for other in (own.copy(), own[1:]):
            with pytest.raises(ValueError, match="not set up"):
                await scene.pipeline.process(other, 1)
        await scene.pipeline.stop()
        with pytest.raises(ValueError, match="not set up"):
            await scene.pipeline.process(own, 1)

    asyncio.run(main())


def test_stop_waits_releases_and_can_start_again(scene, target):
    """Where work can be held back, the first frame is in flight while the second arrives, and at the stop."""
    pipeline = scene.pipeline
    gc.collect()
    target.device.synchronize()

    async def main():
        pipeline.start(scene.port)
        parts = pipeline.workspace
        resources = list(map(weakref.ref, [*parts.buffers, *parts.assemblies, parts.collation, parts.stream]))
        del parts
        with target.gate(pipeline.workspace.stream) if target.gate else nullcontext():
            scene.send(1, 8, 10)
            await scene.until(lambda: scene.holds(1, 10))
            stopping = asyncio.create_task(pipeline.stop())
            await asyncio.sleep(0)
            delivered = len(scene.clouds)
            if target.gate:
                await asyncio.sleep(0.02)
                assert not stopping.done() and not delivered
        await asyncio.gather(stopping, pipeline.stop())
        await pipeline.stop()
        scene.send(16)
        await asyncio.sleep(0.02)
        assert len(scene.clouds) == delivered
        assert asyncio.all_tasks() == {asyncio.current_task()}
        gc.collect()
        assert [reference() for reference in resources] == [None] * 6

        pipeline.start(scene.port)
        scene.send(18, 24)
        await scene.until(lambda: len(scene.clouds) > delivered)
        await pipeline.stop()

    asyncio.run(main())
    assert_cloud(scene.clouds[-1], points_of(16, 18))


def test_failure_ends_the_task_and_is_raised_by_stop(scene, target):
    scene.pipeline = lidar.Pipeline(target.device, lambda cloud: 1 / 0, SLOTS)

    async def main():
        scene.pipeline.start(scene.port)
        scene.send(0, 8)
        await asyncio.wait([scene.pipeline.task], timeout=60)
        with pytest.raises(ZeroDivisionError):
            await scene.pipeline.stop()
        assert scene.pipeline.workspace is None

    asyncio.run(main())


def test_program_reports_the_simulated_room(target, capsys):
    asyncio.run(lidar.main(str(target.device), frames=1))
    number, points, radius = capsys.readouterr().out.replace(",", ":").split(": ")
    assert (number, radius) == ("frame 0", "5.00 m away on average\n")
    assert 0 < int(points.removesuffix(" points")) < 250 * lidar.POINTS
