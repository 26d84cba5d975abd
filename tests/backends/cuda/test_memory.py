"""Each kind of memory, and the order of frees."""

import mmap
import os

import numpy as np
import pytest

import ex_jit
from tests.backends.cuda.support import OtherLibraryStream, in_new_thread

KINDS = ("device", "pinned", "managed", "exportable")


@pytest.mark.parametrize("memory", KINDS)
def test_memory_made_with_no_stream_is_ready_for_any(cuda, module, memory):
    stream, source = cuda.stream(), cuda.array(np.arange(4, dtype="i4"))
    target = cuda.empty(4, "i4", memory)
    module.kernel("copy")(target, source, grid=1, block=4, stream=stream)
    assert target.numpy(stream).tolist() == [0, 1, 2, 3]


def test_allocating_does_not_wait_for_queued_work_or_frees(unopened, first, add):
    streams, used = [first.stream(), first.stream()], first.zeros(4, "i4")
    with unopened.gate(0), unopened.gate(streams[0]):
        for stream in streams:
            add(used, 1, grid=1, block=4, stream=stream)
        del used
        assert first.empty(4, "i4").ptr
    assert unopened.calls["cuMemAllocAsync"] == 2 and "cuMemAlloc" not in unopened.calls


@pytest.mark.parametrize(("before", "after"), [(0, 128 << 20), (1 << 40, 1 << 40)])
def test_the_pool_keeps_some_memory_and_never_less_than_it_did(unopened, first, before, after):
    unopened.gpus[0].pool_keeps = before
    first.empty(1, "u1")
    assert unopened.gpus[0].pool_keeps == after


@pytest.mark.parametrize("pools", [1, 0])
@pytest.mark.parametrize("memory", KINDS)
def test_a_free_waits_for_every_stream_that_used_the_array(unopened, module, memory, pools):
    unopened.set_attributes(MEMORY_POOLS_SUPPORTED=pools)
    device, copy = ex_jit.get_device("cuda:0"), module.kernel("copy")
    streams, outs = [device.stream(), device.stream()], [device.empty(2, "i4"), device.empty(2, "i4")]
    source = device.array(np.array([4, 5], "i4"), memory)
    copy.load(device)
    before = unopened.handles().total()
    with unopened.gate(streams[0]):
        for out, stream in zip(outs, streams, strict=True):
            copy(out, source, grid=1, block=2, stream=stream)
        del source
        assert streams[1].record().done(), "one stream was made to wait for the other"
        unopened.run_queued_work()
    assert [out.numpy().tolist() for out in outs] == [[4, 5]] * 2
    own_streams = int(pools and memory == "device")
    assert unopened.handles().total() == before - 1 + own_streams


def test_a_free_waits_for_another_threads_per_thread_stream(unopened, first, module):
    out, sources = first.empty(2, "i4"), [first.array(np.array([4, 5], "i4"))]
    in_new_thread(lambda: module.kernel("copy")(out, sources[0], grid=1, block=2, stream=2))
    sources.clear()
    first.zeros(1, "i4", stream=2).numpy(2)
    assert out.numpy().tolist() == [4, 5]


def test_a_free_waits_for_another_librarys_stream(unopened, first, module):
    stream, out = OtherLibraryStream(), first.empty(2, "i4")
    module.kernel("copy")(out, first.array(np.array([4, 5], "i4")), grid=1, block=2, stream=stream)
    first.zeros(1, "i4")
    stream.synchronize()
    assert out.numpy().tolist() == [4, 5]


@pytest.mark.parametrize("memory", ["device", "managed", "exportable"])
def test_out_of_memory_says_how_much_was_asked_and_is_free(first, memory):
    with pytest.raises(
        ex_jit.DeviceError, match=r"out of memory: 5368709120 bytes \(5.0 GiB\).*4.0 GiB.* free"
    ):
        first.empty(5 << 30, "u1", memory)
    assert first.zeros(1, "u1").numpy()[0] == 0


def test_running_out_of_pinned_memory_speaks_of_the_host(first):
    with pytest.raises(ex_jit.DeviceError, match=r"host is out of memory: 5368709120 bytes.* free"):
        first.empty(5 << 30, "u1", "pinned")


def test_dmabuf_covers_whole_pages_of_an_aligned_allocation(first):
    array = first.empty(mmap.PAGESIZE + 1, "u1", "exportable")
    descriptor = array.dmabuf()
    assert array.ptr % mmap.PAGESIZE == 0
    assert os.fstat(descriptor).st_size == 2 * mmap.PAGESIZE
    os.close(descriptor)


def test_dlpack_names_each_kind_of_memory(unopened):
    device = ex_jit.get_device("cuda:1")
    places = [tuple(device.empty(1, "u1", memory).__dlpack_device__()) for memory in KINDS]
    assert places == [(2, 1), (3, 0), (13, 1), (2, 1)]


@pytest.mark.parametrize("on_stream", [False, True])
def test_a_peer_copy_follows_the_sources_work_and_outlives_the_source(unopened, first, add, on_stream):
    other = ex_jit.get_device("cuda:1")
    source, target = first.zeros(4, "i4"), other.empty(4, "i4")
    stream, producer = other.stream() if on_stream else None, first.stream()
    add(source, 6, grid=1, block=4, stream=producer)
    if on_stream:
        stream.wait(producer.record())
    target.copy_from(source, stream)
    del source
    first.synchronize()
    assert target.numpy(stream).tolist() == [6] * 4
    assert unopened.calls["cuMemcpyPeerAsync"] == 1
