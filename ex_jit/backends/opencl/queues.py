"""Streams as in-order command queues, and the one place where commands are queued."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable

import pyopencl as cl

from ex_jit.backends.opencl.memory import HostBuffer, OpenCLBuffer
from ex_jit.errors import ArgumentError


class Queues:
    def __init__(self, context: cl.Context) -> None:
        self._context = context
        self._numbers = itertools.count()
        self._queues: dict[int, cl.CommandQueue] = {}
        # Events that must be kept until they finish: the end of each destroyed stream, and each copy to or
        # from the host, since pyopencl waits for such a copy when its event is dropped.
        self._unfinished: deque[cl.Event] = deque()
        # A kernel's arguments and a buffer's mapping are state that all queues share. Garbage collection
        # may come back here on the same thread, to destroy a stream.
        self._lock = threading.RLock()
        self.create()

    def create(self) -> int:
        stream = next(self._numbers)
        timed = cl.command_queue_properties.PROFILING_ENABLE
        self._queues[stream] = cl.CommandQueue(self._context, properties=timed)
        return stream

    def destroy(self, stream: int) -> None:
        with self._lock:
            self._keep(self.submit(stream, cl.enqueue_marker))
            del self._queues[stream]

    def submit(
        self,
        stream: int,
        command: Callable[[cl.CommandQueue], cl.Event],
        buffers: Iterable[OpenCLBuffer] = (),
    ) -> cl.Event:
        """Queue a command that uses these buffers, and start it."""
        queue = self._queue(stream)
        on_host = {buffer for buffer in buffers if isinstance(buffer, HostBuffer)}
        with self._lock:
            for buffer in on_host:
                buffer.unmap(queue)
            try:
                event = command(queue)
            finally:
                for buffer in on_host:
                    buffer.map(queue)
                # Without this a driver may hold the work back until someone blocks, and polling never ends.
                queue.flush()
            if isinstance(event, cl.NannyEvent):
                self._keep(event)
        return event

    def finish(self, stream: int) -> None:
        self._queue(stream).finish()

    def finish_all(self) -> None:
        with self._lock:
            queues, events = list(self._queues.values()), list(self._unfinished)
        for queue in queues:
            queue.finish()
        if events:
            cl.wait_for_events(events)

    def close(self) -> None:
        self._unfinished.clear()
        self._queues.clear()

    def _queue(self, stream: int) -> cl.CommandQueue:
        try:
            return self._queues[stream]
        except KeyError:
            raise ArgumentError(
                f"{stream} is not a stream of this OpenCL device. Use one from its `stream()`."
            ) from None

    def _keep(self, event: cl.Event) -> None:
        # Failed commands have a status below COMPLETE.
        complete = cl.command_execution_status.COMPLETE
        while self._unfinished and self._unfinished[0].command_execution_status <= complete:
            self._unfinished.popleft()
        self._unfinished.append(event)
