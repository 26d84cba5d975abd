"""Allocating and freeing each kind of memory."""

import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from ex_jit.backends.contract import Buffer
from ex_jit.backends.cuda.calls import (
    Binding,
    Status,
    attempt,
    call,
    cu,
    failure,
    process,
    release,
    stream_handle,
)
from ex_jit.backends.cuda.context import beside_captures, releasing
from ex_jit.backends.cuda.streams import PER_THREAD_STREAM, StreamCalls, capturing
from ex_jit.errors import DeviceError

if TYPE_CHECKING:
    from ex_jit.backends.cuda.mapping import Registration

PAGE = os.sysconf("SC_PAGE_SIZE")

# By default the pool hands all its spare memory back at every wait, and mapping it again is slow. It keeps
# only this much, because other libraries' allocators cannot use what it holds.
_POOL_KEEPS_BYTES = 128 << 20

_DLPACK_CUDA, _DLPACK_CUDA_HOST, _DLPACK_CUDA_MANAGED = 2, 3, 13


class Allocation(Buffer):
    """`give_back(handle)` frees it."""

    __slots__ = ("give_back", "handle")

    def __init__(
        self, give_back: Binding, handle: Any, address: int, nbytes: int, host_address: int | None = None
    ) -> None:
        self.give_back = give_back
        self.handle = handle
        self.address = address
        self.nbytes = nbytes
        self.host_address = host_address


class PoolAllocation(Allocation):
    """The only kind whose free can be queued."""

    __slots__ = ()


class Mapped(Buffer):
    """The caller's memory. `registration` is None if someone else had already pinned it."""

    __slots__ = ("registration",)

    registration: "Registration | None"


class MemoryCalls(StreamCalls):
    """The part of the CUDA driver that manages memory."""

    def __init__(self) -> None:
        self._has_pool: bool | None = None
        self._own_streams: dict[str, int] = {}

    @beside_captures
    def allocate(self, nbytes: int, memory: str, stream: int | None) -> Buffer:
        if nbytes >> 63:
            raise self._out_of_memory(nbytes, memory)
        if memory == "device":
            if self._has_pool is None:
                self._has_pool = self._prepare_pool()
            if self._has_pool:
                return self._allocate_from_pool(nbytes, stream)
            pointer = self._obtain(memory, cu.cuMemAlloc, nbytes)
            return Allocation(cu.cuMemFree, pointer, int(pointer), nbytes)
        if memory == "pinned":
            return self._allocate_pinned(nbytes)
        if memory == "managed":
            self.context.gpu.require("MANAGED_MEMORY", "managed memory", "Use memory='pinned' or 'device'.")
            pointer = self._obtain(
                memory, cu.cuMemAllocManaged, nbytes, cu.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL
            )
            return Allocation(cu.cuMemFree, pointer, int(pointer), nbytes, int(pointer))
        # cuMemAlloc does not promise to begin on a page, so one more is taken.
        pointer = self._obtain(memory, cu.cuMemAlloc, _whole_pages(nbytes) + PAGE)
        return Allocation(cu.cuMemFree, pointer, _whole_pages(int(pointer)), nbytes)

    def _prepare_pool(self) -> bool:
        gpu = self.context.gpu
        if not gpu.attribute("MEMORY_POOLS_SUPPORTED"):
            return False
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        if (pool := attempt(cu.cuDeviceGetDefaultMemPool, gpu.handle)) is not None:
            kept = attempt(cu.cuMemPoolGetAttribute, pool, threshold)
            if kept is not None and int(kept) < _POOL_KEEPS_BYTES:
                attempt(cu.cuMemPoolSetAttribute, pool, threshold, cu.cuuint64_t(_POOL_KEEPS_BYTES))
        return True

    def _allocate_from_pool(self, nbytes: int, stream: int | None) -> Buffer:
        # On a captured stream it would become a node of the graph, valid only while the graph runs.
        if stream is not None and not capturing(handle := stream_handle(stream)):
            pointer = self._obtain("device", cu.cuMemAllocAsync, nbytes, handle)
        else:
            handle = stream_handle(self._own_stream("allocations"))
            pointer = self._obtain("device", cu.cuMemAllocAsync, nbytes, handle)
            if status := cu.cuStreamSynchronize(handle)[0]:
                cu.cuMemFreeAsync(pointer, handle)
                raise failure(status, "cuStreamSynchronize")
        return PoolAllocation(cu.cuMemFree, pointer, int(pointer), nbytes)

    def _allocate_pinned(self, nbytes: int) -> Buffer:
        flags = cu.CU_MEMHOSTALLOC_PORTABLE | cu.CU_MEMHOSTALLOC_DEVICEMAP
        host_address = int(self._obtain("pinned", cu.cuMemHostAlloc, nbytes, flags))
        try:
            address = int(call(cu.cuMemHostGetDevicePointer, host_address, 0))
        except BaseException:
            cu.cuMemFreeHost(host_address)
            raise
        return Allocation(cu.cuMemFreeHost, host_address, address, nbytes, host_address)

    def _obtain(self, memory: str, binding: Binding, nbytes: int, *arguments: object) -> Any:
        status, pointer = binding(nbytes, *arguments)
        if not status:
            return pointer
        if status == Status.CUDA_ERROR_OUT_OF_MEMORY:
            raise self._out_of_memory(nbytes, memory)
        raise failure(status, f"Allocating {nbytes} bytes of {memory} memory ({binding.__name__})")

    def _out_of_memory(self, nbytes: int, memory: str) -> DeviceError:
        if memory == "pinned":
            place, advice = "The host", "Pin less at a time, or raise the limit on locked memory."
            free, total = (os.sysconf(pages) * PAGE for pages in ("SC_AVPHYS_PAGES", "SC_PHYS_PAGES"))
        else:
            place, advice = str(self.context.gpu), "Free some arrays, or empty other libraries' caches."
            _, free, total = cu.cuMemGetInfo()
        spare = f", and {_size(free)} of {_size(total)} are free" if total else ""
        return DeviceError(
            f"{place} is out of memory: {_size(nbytes)} of {memory} memory were asked for{spare}. {advice}"
        )

    @beside_captures
    def map_host(self, host_address: int, nbytes: int, readonly: bool) -> Buffer:
        from ex_jit.backends.cuda import mapping

        address, registration = mapping.register(self.context, host_address, nbytes, readonly)
        buffer = Mapped(address=address, nbytes=nbytes, host_address=host_address)
        buffer.registration = registration
        return buffer

    @releasing
    def free(self, buffer: Buffer) -> None:
        if isinstance(buffer, Allocation):
            release(buffer.give_back, buffer.handle)
        elif isinstance(buffer, Mapped) and buffer.registration:
            buffer.registration.let_go()

    def free_after(self, buffer: Buffer, streams: Collection[int]) -> bool:
        return process.forked or (type(buffer) is PoolAllocation and self._queue_free(buffer.handle, streams))

    @beside_captures
    def _queue_free(self, pointer: Any, streams: Collection[int]) -> bool:
        if PER_THREAD_STREAM in streams:
            # It may have been another thread's, and the legacy stream waits for those of all threads.
            streams = {0, *streams} - {PER_THREAD_STREAM}
        for stream in streams:
            if capturing(stream_handle(stream)):
                return False
        if len(streams) != 1:
            # A stream of our own does the waiting, so that none of the caller's waits for another.
            stream = self._own_stream("frees")
            for user in streams:
                event = self.record(user, False)
                try:
                    self.order_after(stream, event)
                finally:
                    self.destroy_event(event)
        release(cu.cuMemFreeAsync, pointer, stream_handle(stream))
        return True

    def _own_stream(self, purpose: str) -> int:
        """Allocations have one apart from frees, so that waiting for one never waits for a kernel."""
        if purpose not in self._own_streams:
            stream = self.create_stream()
            if self._own_streams.setdefault(purpose, stream) != stream:
                self.destroy_stream(stream)
        return self._own_streams[purpose]

    def close(self) -> None:
        while self._own_streams:
            self.destroy_stream(self._own_streams.popitem()[1])

    def dlpack_device(self, memory: str) -> tuple[int, int]:
        if memory == "pinned":
            return _DLPACK_CUDA_HOST, 0
        return _DLPACK_CUDA_MANAGED if memory == "managed" else _DLPACK_CUDA, self.context.gpu.ordinal

    @beside_captures
    def dmabuf(self, buffer: Buffer) -> int:
        advice = "It needs NVIDIA's open kernel modules and Linux 5.12 or later."
        self.context.gpu.require("DMA_BUF_SUPPORTED", "DMA-BUF export", advice)
        kind = cu.CUmemRangeHandleType.CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD
        return int(
            call(cu.cuMemGetHandleForAddressRange, buffer.address, _whole_pages(buffer.nbytes), kind, 0)
        )


def _whole_pages(nbytes: int) -> int:
    return nbytes + -nbytes % PAGE


def _size(nbytes: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20)):
        if nbytes >= scale:
            return f"{nbytes} bytes ({nbytes / scale:.1f} {unit})"
    return f"{nbytes} bytes"
