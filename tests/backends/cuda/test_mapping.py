"""Zero-copy over the caller's buffers, which may repeat, overlap or share pages."""

import mmap

import numpy as np
import pytest

import ex_jit


@pytest.fixture
def page():
    return np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), "i4")


@pytest.fixture
def read_only_page():
    return np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ), "i4")


def test_a_buffer_and_its_parts_can_be_mapped_again_and_dropped_in_any_order(cuda, add, page):
    whole, again, part = cuda.map_host(page), cuda.map_host(page), cuda.map_host(page[4:8])
    add(again, 1, grid=1, block=8)
    del whole, again
    cuda.synchronize()
    add(part, 10, grid=1, block=4)
    cuda.synchronize()
    assert page[:9].tolist() == [1] * 4 + [11] * 4 + [0]


def test_two_gpus_share_one_registration_which_outlives_the_first(unopened, first, add, page):
    other = ex_jit.get_device("cuda:1")
    mapped = [first.map_host(page), other.map_host(page)]
    first.close()
    add(mapped[1], 1, grid=1, block=4)
    other.close()
    assert page[:4].tolist() == [1] * 4
    assert unopened.calls["cuMemHostRegister"] == unopened.calls["cuMemHostUnregister"] == 1


def test_two_buffers_on_one_page(cuda, add, page):
    for amount, mapped in enumerate([cuda.map_host(page[:2]), cuda.map_host(page[2:4])], 1):
        add(mapped, amount, grid=1, block=2)
    cuda.synchronize()
    assert page[:4].tolist() == [1, 1, 2, 2]


def test_a_range_that_reaches_beyond_a_mapped_one_says_what_to_do(first, page):
    mapped = first.map_host(page[:2])
    with pytest.raises(ex_jit.DeviceError, match=r"already mapped.*Map the whole"):
        first.map_host(page[1:4])
    assert mapped.numpy().tolist() == [0, 0]


def test_memory_that_is_already_pinned_is_used_as_it_is(cuda, add):
    host = np.from_dlpack(cuda.zeros(4, "i4", "pinned"))
    add(cuda.map_host(host), 2, grid=1, block=4)
    cuda.synchronize()
    assert host.tolist() == [2] * 4


def test_a_host_array_of_which_a_part_is_mapped_can_be_copied_both_ways(cuda, add, page):
    mapped = cuda.map_host(page[:2])
    add(page[:8], 3, grid=1, block=8, device=cuda)
    assert page[:9].tolist() == [3] * 8 + [0]
    assert mapped.numpy().tolist() == [3, 3]


def test_read_only_pages_are_mapped_read_only(first, module, read_only_page):
    out = first.array(np.ones(4, "i4"))
    module.kernel("copy")(out, first.map_host(read_only_page), grid=1, block=4)
    assert out.numpy().tolist() == [0] * 4


def test_read_only_pages_name_the_attribute_that_they_need(unopened, read_only_page):
    unopened.set_attributes(READ_ONLY_HOST_REGISTER_SUPPORTED=0)
    device = ex_jit.get_device("cuda:0")
    with pytest.raises(ex_jit.DeviceError, match="READ_ONLY_HOST_REGISTER_SUPPORTED"):
        device.map_host(read_only_page)
    # Only NumPy's flag protects this one, so the driver has no need of the attribute.
    assert device.map_host(np.frombuffer(b"abcd", "u1")).numpy().tobytes() == b"abcd"


def test_a_read_only_array_leaves_its_page_writable_for_others(cuda, module, add, page):
    frozen = page[:4]
    frozen.flags.writeable = False
    source = cuda.map_host(frozen)
    add(cuda.map_host(page[:4]), 3, grid=1, block=4)
    module.kernel("copy")(cuda.map_host(page[4:8]), source, grid=1, block=4)
    cuda.synchronize()
    assert page[:8].tolist() == [3] * 8


def test_a_buffer_stays_mapped_until_its_work_has_run(unopened, first, add, page):
    with unopened.gate(0):
        add(first.map_host(page), 1, grid=1, block=4)
        assert unopened.calls["cuMemHostUnregister"] == 0
    first.synchronize()
    assert page[:4].tolist() == [1] * 4
    assert unopened.calls["cuMemHostUnregister"] == 1
