"""The warp's collectives."""

import functools
import operator

import numpy as np
import pytest

from tests.backends.cpu.support import module

equal = np.testing.assert_array_equal
LANES = np.arange(32)
VALUES = np.random.default_rng(3).integers(-3, 4, 32).astype("i4")


def rows(run, name, count, *arguments, **options):
    out = np.zeros((count, 32), "u4")
    run(module("warp.cu").kernel(name), out, *arguments, **options)
    return out


def as_mask(lanes):
    return sum(1 << int(lane) for lane in lanes)


@pytest.mark.parametrize(("amount", "width"), [(1, 32), (5, 32), (3, 8), (9, 8), (1, 2)])
def test_shuffles_stay_within_their_segment(run, amount, width):
    out = rows(run, "shuffles", 5, 100 + LANES.astype("i4"), amount, width)
    first, place = LANES // width * width, LANES % width
    equal(out[0] - 100, first + LANES * amount % width)
    equal(out[1] - 100, np.where(place >= amount, LANES - amount, LANES))
    equal(out[2] - 100, np.where(place + amount < width, LANES + amount, LANES))
    # A butterfly may reach into earlier segments, but not into later ones.
    equal(out[3] - 100, np.where(LANES ^ amount < first + width, LANES ^ amount, LANES))
    equal(out[4], place + amount < width)


@pytest.mark.parametrize("part", [0xFFFFFFFF, 0x0000FFFF, 0x92492481, 0x00000006])
def test_every_collective_with_partial_masks(run, part):
    out = rows(run, "partial_masks", 14, VALUES, part)
    for lane in LANES:
        group = LANES[(part >> LANES & 1) == (part >> lane & 1)]
        values = VALUES[group]
        unanimous = len(set(values < 3)) == 1
        expected = [
            as_mask(group[values > 0]),
            all(values > -3),
            any(values == 3),
            unanimous,
            values[0],
            as_mask(group[values == VALUES[lane]]),
            as_mask(group) * unanimous,
            unanimous,
            values.sum(),
            values.min(),
            values.view("u4").max(),
            functools.reduce(operator.and_, values | 2),
            functools.reduce(operator.or_, values & 5),
            functools.reduce(operator.xor, values),
        ]
        equal(out[:, lane], [int(value) % 2**32 for value in expected])


def test_lanes_meet_from_different_branches(run):
    equal(rows(run, "meet_across_branches", 1)[0], [*range(116, 132), *range(16)])


def test_the_active_mask_follows_branches_and_loops(run):
    out = rows(run, "active_lanes", 6, 3)
    equal(out[::2, :24], 0xFFFFFF)
    for turn in range(3):
        equal(out[2 * turn + 1, turn:24:3], as_mask(range(turn, 24, 3)))


def test_volatile_shared_memory_keeps_a_warp_in_step(run):
    out = rows(run, "volatile_reduction", 4, LANES.astype("i4"), 128)
    equal(out.ravel(), LANES.sum() + 32 * np.arange(128))


def test_one_lane_is_elected(run):
    leaders, is_leader = rows(run, "elect", 2, arch=90, compare=False)
    equal(leaders, leaders[0])
    equal(is_leader, leaders == LANES)


def test_an_absent_lane_gives_no_lucky_value():
    out = np.zeros(32, "i4")
    module("warp.cu").kernel("shuffle_from_exited")(out, grid=1, block=32)
    equal(out[:16], [16, 17, 18, 19] + [-1] * 12)


def test_sync_need_not_be_the_first_modifier(run):
    equal(rows(run, "modifiers_in_another_order", 1), 0b111)
