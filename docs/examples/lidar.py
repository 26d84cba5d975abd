"""Turns a Livox LiDAR's datagrams into point clouds, without a copy and without blocking the event loop.

    python lidar.py [DEVICE]

A simulated sensor sends over loopback UDP and loses some datagrams. While the device compacts and collates
the frame in one buffer, the loop receives the next frame into the other.
"""

import asyncio
import itertools
import socket
import struct
import sys
from collections.abc import Callable

import numpy as np

import ex_jit

# Of the header, only the data type and the timestamp in nanoseconds matter here.
HEADER = struct.Struct("<9xBQ")
DATA_TYPE_AT, CARTESIAN, EMPTY = 9, 2, 0xFF
RECORD = np.dtype([("millimetres", "<i4", 3), ("reflectivity", "u1"), ("tag", "u1")])
POINTS = 96
DATAGRAM_BYTES = HEADER.size + POINTS * RECORD.itemsize
# At 240,000 points a second.
DATAGRAM_NANOSECONDS = 400_000


class Receiver:
    """Puts each datagram in the slot of a frame that its timestamp names."""

    def __init__(self, port: socket.socket) -> None:
        port.setblocking(False)
        self._port = port
        self._last_frame: int | None = None

    async def fill(self, buffer: np.ndarray) -> int:
        """Receive until the next frame begins, and return how many datagrams arrived."""
        slots = buffer.reshape(-1, DATAGRAM_BYTES)
        slots[:, DATA_TYPE_AT] = EMPTY
        current, received = None, 0
        while True:
            data_type, timestamp = await self._peek()
            frame, index = divmod(timestamp // DATAGRAM_NANOSECONDS, len(slots))
            late = frame == self._last_frame
            if current not in (None, frame) and not late:
                self._last_frame = current
                return received
            slot = slots[index]
            if late or data_type == EMPTY or slot[DATA_TYPE_AT] != EMPTY:
                self._port.recv(1)
                continue
            size = self._port.recv_into(slot)
            # After a short datagram, an older frame's points would remain.
            slot[size:] = 0
            current, received = frame, received + 1

    async def _peek(self) -> tuple[int, int]:
        """The next datagram's data type and timestamp. It stays in the socket, to be received in place."""
        while True:
            # Other tasks get their turn even while datagrams keep coming.
            await asyncio.sleep(0)
            try:
                header = self._port.recv(HEADER.size, socket.MSG_PEEK)
            except BlockingIOError:
                await self._readable()
                continue
            if len(header) == HEADER.size:
                return HEADER.unpack(header)
            self._port.recv(1)

    async def _readable(self) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._port, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(self._port)


class Workspace:
    """What a pipeline holds on the device. Dropping it releases all that."""

    def __init__(self, device: ex_jit.Device, slots: int) -> None:
        self.slots = slots
        self.stream = device.stream()
        self.buffers = [np.full(slots * DATAGRAM_BYTES, EMPTY, np.uint8) for _ in range(2)]
        self.assemblies = [device.map_host(buffer) for buffer in self.buffers]
        self.cloud = np.empty((slots, POINTS, 4), np.float32)
        self.collation = device.map_host(self.cloud)
        # This builds the kernels, so that no frame waits for the compiler.
        self.compact(self.assemblies[0], 0)
        self.collate(self.assemblies[0]).synchronize()

    def compact(self, assembly: ex_jit.Array, received: int) -> ex_jit.Event:
        size, stream = DATAGRAM_BYTES, self.stream
        ex_jit.ops.slot_compactor(assembly, self.slots, size, size, 0, received, stream=stream)
        return stream.record()

    def collate(self, assembly: ex_jit.Array) -> ex_jit.Event:
        size, stream = DATAGRAM_BYTES, self.stream
        ex_jit.ops.collate_dgrams(assembly, self.collation, size, 0, POINTS, self.slots, stream=stream)
        return stream.record()


class Pipeline:
    """Calls `on_cloud` with each frame's rows of x, y, z and reflectivity. They are valid during the call."""

    def __init__(
        self, device: ex_jit.Device, on_cloud: Callable[[np.ndarray], object], slots: int = 250
    ) -> None:
        self._device = device
        self._on_cloud = on_cloud
        self._slots = slots
        self.workspace: Workspace | None = None
        self.task: asyncio.Task[None] | None = None

    def start(self, port: socket.socket) -> None:
        """Receive from a bound UDP socket until `stop()`. If anything fails, `task` ends with the error."""
        if self.workspace is not None:
            raise RuntimeError("The pipeline is already running. Stop it first.")
        self.workspace = Workspace(self._device, self._slots)
        self.task = asyncio.create_task(self._run(Receiver(port), self.workspace.buffers))

    async def process(self, buffer: np.ndarray, received: int) -> np.ndarray:
        """The points of the frame in a buffer of the workspace. Leave the buffer alone until this returns."""
        workspace = self.workspace
        matches = [own is buffer for own in workspace.buffers] if workspace else []
        if not any(matches):
            raise ValueError("This buffer was not set up, so the device cannot reach it.")
        assembly = workspace.assemblies[matches.index(True)]
        await workspace.compact(assembly, received)
        await workspace.collate(assembly)
        return workspace.cloud[:received].reshape(-1, 4)

    async def stop(self) -> None:
        """Wait for the kernel in flight and release everything. `on_cloud` is not called from now on."""
        workspace, task = self.workspace, self.task
        if workspace is None:
            return
        task.cancel()
        await asyncio.wait([task])
        try:
            await workspace.stream.record()
        finally:
            if self.workspace is workspace:
                self.workspace = self.task = None
        if not task.cancelled():
            task.result()

    async def _run(self, receiver: Receiver, buffers: list[np.ndarray]) -> None:
        received = await receiver.fill(buffers[0])
        for full, free in itertools.cycle([buffers, buffers[::-1]]):
            receiving = asyncio.create_task(receiver.fill(free))
            try:
                self._on_cloud(await self.process(full, received))
                received = await receiving
            finally:
                receiving.cancel()
                await asyncio.wait([receiving])


def datagram(number: int) -> bytes:
    """What a sensor would send as it sweeps a round room, 5 m in radius."""
    angles = np.arange(number * POINTS, (number + 1) * POINTS) * 0.01
    records = np.zeros(POINTS, RECORD)
    directions = np.stack([np.cos(angles), np.sin(angles), 0.2 * np.sin(angles / 50)], axis=1)
    records["millimetres"] = np.rint(5000 * directions)
    records["reflectivity"] = number % 256
    return HEADER.pack(CARTESIAN, number * DATAGRAM_NANOSECONDS) + records.tobytes()


async def sensor(address: tuple[str, int], loss: float = 0.02) -> None:
    random = np.random.default_rng(0)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as port:
        for number in itertools.count():
            if random.random() >= loss:
                port.sendto(datagram(number), address)
            await asyncio.sleep(DATAGRAM_NANOSECONDS / 1e9)


async def main(device: str | None = None, frames: int = 3) -> None:
    clouds: asyncio.Queue[np.ndarray] = asyncio.Queue()
    pipeline = Pipeline(ex_jit.get_device(device), lambda cloud: clouds.put_nowait(cloud.copy()))

    async def report() -> None:
        for number in range(frames):
            cloud = await clouds.get()
            radius = np.hypot(cloud[:, 0], cloud[:, 1]).mean()
            print(f"frame {number}: {len(cloud)} points, {radius:.2f} m away on average")

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as port:
        port.bind(("127.0.0.1", 0))
        pipeline.start(port)
        tasks = [asyncio.create_task(sensor(port.getsockname())), asyncio.create_task(report())]
        try:
            await asyncio.wait([*tasks, pipeline.task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await pipeline.stop()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:2]))
