import itertools

import numpy as np
import pytest

from ex_jit import ops
from tests.ops.harness import U8, assert_refused, read_only, sparse_zeros
from tests.ops.livox import EMPTY, TYPE_AT, assert_compacted, make_frame, random_types


def check(rig, data_types, stride, size, offset=0, succeeded=None, call=ops.slot_compactor):
    before = make_frame(rig.random, data_types, stride, offset)
    sizes = len(data_types), stride, size, offset, len(data_types) if succeeded is None else succeeded
    assembly = rig.in_out(before)
    assert call(assembly, *sizes) is None
    assert_compacted(assembly, before, *sizes)


@pytest.mark.parametrize("stride", [1362, 1408])
@pytest.mark.parametrize("empty_share", [0, 0.01, 0.5, 1])
def test_a_frame_of_a_tenth_of_a_second(lidar_rig, stride, empty_share):
    check(lidar_rig, random_types(lidar_rig.random, 250, empty_share), stride, 1362)


def test_every_slot_lands_on_another_moves_source(lidar_rig):
    check(lidar_rig, [EMPTY] + [2] * 99, 1362, 1362)


def test_every_pattern_of_four_slots(lidar_rig):
    for data_types in itertools.product([0, EMPTY], repeat=4):
        check(lidar_rig, data_types, 21, 18, offset=3)


def test_the_receivers_count_limits_what_is_kept(lidar_rig):
    for succeeded in (0, 1, 3, 5, 6, 2**40):
        check(lidar_rig, [6, 0xFE, EMPTY, 1, EMPTY, 2, 7], 40, 33, succeeded=succeeded)


def test_every_alignment_of_source_and_destination(lidar_rig):
    for size in (18, 31, 32, 33, 67):
        check(lidar_rig, random_types(lidar_rig.random, 120, 0.25), 67, size, offset=5)


def test_slots_of_several_pieces(lidar_rig):
    for size in (1535, 1536, 1537, 1550, 5000):
        check(lidar_rig, random_types(lidar_rig.random, 20, 0.3), 5003, size, offset=1)


def test_more_slots_than_one_block_can_count(lidar_rig):
    check(lidar_rig, random_types(lidar_rig.random, 2100, 0.3), 19, 18, succeeded=1400)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("stride", "empty_share"), [(1362, 0.01), (1408, 0.5)])
def test_a_frame_of_ten_seconds(lidar_rig, stride, empty_share):
    check(lidar_rig, random_types(lidar_rig.random, 25_000, empty_share), stride, 1362)


@pytest.mark.exhaustive
def test_more_groups_than_a_warp_has_lanes(lidar_rig):
    check(lidar_rig, random_types(lidar_rig.random, 35_000, 0.1), 18, 18)


def test_bytes_after_the_last_slot_are_untouched(lidar_rig):
    before = make_frame(lidar_rig.random, [EMPTY, 0, 0, 0], 30)
    assembly = lidar_rig.in_out(before, offset=1)
    ops.slot_compactor(assembly, 3, 30, 30, 0, 3)
    assert_compacted(assembly, before, 3, 30, 30, 0, 3)


def test_dispatch_and_arrays(lidar_rig):
    routes = [
        lambda assembly, *dims: lidar_rig.dispatch(9, assembly, None, [], dims),
        lambda assembly, *dims: lidar_rig.dispatch("slot_compactor", assembly, None, [], dims, bare=True),
        lambda *arguments: lidar_rig.on_device(ops.slot_compactor, *arguments),
    ]
    for call in routes:
        check(lidar_rig, random_types(lidar_rig.random, 20, 0.3), 50, 45, offset=7, succeeded=9, call=call)


def test_slots_more_than_4_gib_apart(one_rig):
    slots = sparse_zeros((3, 2**31 + 1), U8)
    slots[:, :40] = datagrams = make_frame(one_rig.random, [EMPTY, 0, 2], 40).reshape(3, 40)
    ops.slot_compactor(slots.ravel(), 3, 2**31 + 1, 40, 0, 3)
    np.testing.assert_array_equal(slots[:2, :40], datagrams[1:])
    assert slots[2, TYPE_AT] == EMPTY


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"assembly": np.zeros(100, np.int8)}, "dtype uint8"),
        ({"assembly": np.zeros((5, 20), U8)}, "shape"),
        ({"assembly": np.zeros(200, U8)[::2]}, "not C-contiguous"),
        ({"assembly": read_only(np.zeros(100, U8))}, "read-only"),
        ({"first_slot_offset": 1}, "assembly has 100 bytes, but 5 slots of 20 bytes from byte 1 need 101"),
        ({"first_slot_offset": -1}, "first_slot_offset"),
        ({"num_slots": -1}, "num_slots"),
        ({"slot_stride": 17}, "slot_stride"),
        ({"slot_size": 17}, "slot_size must be from 18 to 20"),
        ({"slot_size": 21}, "slot_size must be from 18 to 20"),
        ({"n_succeeded": -1}, "n_succeeded"),
        ({"n_succeeded": 2.0}, "n_succeeded"),
    ],
)
def test_refusals(lidar_rig, changes, message):
    sizes = {"num_slots": 5, "slot_stride": 20, "slot_size": 18, "first_slot_offset": 0, "n_succeeded": 2}
    assert_refused(ops.slot_compactor, {"assembly": np.zeros(100, U8), **sizes}, changes, message)
