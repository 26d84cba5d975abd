import struct

import numpy as np
import pytest

from ex_jit import ops
from tests.ops.harness import F16, F32, U8, assert_elementwise, assert_refused, read_only, sparse_zeros
from tests.ops.livox import EMPTY, HEADER_BYTES, collated, make_frame, random_types

EVERY_TYPE = [EMPTY, 1, 3, 5, 6, 8, 9, 0xFE, 7, 4, 2, 0]


def assert_cloud(collation, wanted):
    assert_elementwise(collation, wanted, (3e-7, 0))
    np.testing.assert_array_equal(collation[..., 3], wanted[..., 3])


def check(rig, data_types, stride, points, offset=0, call=ops.collate_dgrams):
    assembly = rig.input(make_frame(rig.random, data_types, stride, offset))
    collation = rig.output((len(data_types), points, 4), F32)
    sizes = stride, offset, points, len(data_types)
    assert call(assembly, collation, *sizes) is None
    assert_cloud(collation, collated(assembly, *sizes))


def test_known_points(lidar_rig):
    records = [(1500, -2000, 1, 255, 9), (0, 0, 0, 17, 0), (2**31 - 1, -(2**31), 0, 0, 255)]
    datagram = (
        bytes(9) + bytes([2]) + bytes(8) + b"".join(struct.pack("<iiiBB", *record) for record in records)
    )
    collation = lidar_rig.output((1, 4, 4), F32)
    ops.collate_dgrams(np.frombuffer(datagram, U8), collation, len(datagram), 0, 4, 1)
    wanted = [[1.5, -2, 0.001, 255], [0, 0, 0, 17], [2147483.647, -2147483.648, 0, 0], [0, 0, 0, 0]]
    assert_cloud(collation, np.array([wanted]))


@pytest.mark.parametrize("stride", [1362, 1408])
def test_every_data_type(lidar_rig, stride):
    for points in (1, 90, 96, 100, 101, 401):
        check(lidar_rig, EVERY_TYPE, stride, points)


def test_a_frame_of_a_tenth_of_a_second(lidar_rig):
    check(lidar_rig, random_types(lidar_rig.random, 250, 0.01), 1362, 96)


def test_records_that_end_at_or_past_the_stride(lidar_rig):
    for room in (0, 12, 13, 14, 26, 27, 28):
        for offset in range(4):
            check(lidar_rig, [0, 2, 7, 0] if offset % 2 else [0, 4], HEADER_BYTES + room, 3, offset)


def test_a_misaligned_output(lidar_rig):
    collation = lidar_rig.output((len(EVERY_TYPE), 96, 4), F32, offset=1)
    assembly = lidar_rig.input(make_frame(lidar_rig.random, EVERY_TYPE, 1363, 3), offset=2)
    ops.collate_dgrams(assembly, collation, 1363, 3, 96, len(EVERY_TYPE))
    assert_cloud(collation, collated(assembly, 1363, 3, 96, len(EVERY_TYPE)))


def test_dispatch_and_arrays(lidar_rig):
    routes = [
        lambda assembly, cloud, *dims: lidar_rig.dispatch(10, cloud, assembly, [], dims),
        lambda assembly, cloud, *dims: lidar_rig.dispatch(
            "collate_dgrams", cloud, assembly, [], dims, bare=True
        ),
        lambda *arguments: lidar_rig.on_device(ops.collate_dgrams, *arguments),
    ]
    for call in routes:
        check(lidar_rig, EVERY_TYPE, 1362, 96, offset=7, call=call)


def test_slots_more_than_4_gib_apart(one_rig):
    slots, collation = sparse_zeros((3, 2**31 + 1), U8), one_rig.output((3, 5, 4), F32)
    frame = make_frame(one_rig.random, [0, 2, 7], 100)
    slots[:, :100] = frame.reshape(3, 100)
    ops.collate_dgrams(slots.ravel(), collation, 2**31 + 1, 0, 5, 3)
    assert_cloud(collation, collated(frame, 100, 0, 5, 3))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"assembly": np.zeros(99, U8)}, "need 100"),
        ({"collation": np.ones((2, 3, 4), F16)}, "collation must have the dtype float32"),
        ({"collation": np.ones((2, 3, 3), F32)}, r"\[2, 3, 4\]"),
        ({"collation": np.ones((2, 6, 4), F32)[:, :3]}, "not C-contiguous"),
        ({"collation": read_only(np.ones((2, 3, 4), F32))}, "read-only"),
        ({"slot_stride": 17}, "slot_stride"),
        ({"n_points_per_slot": 0}, "n_points_per_slot"),
        ({"n_dgrams_per_frame": -1}, "n_dgrams_per_frame"),
    ],
)
def test_refusals(lidar_rig, changes, message):
    arrays = {"assembly": np.zeros(100, U8), "collation": np.ones((2, 3, 4), F32)}
    sizes = {"slot_stride": 50, "first_slot_offset": 0, "n_points_per_slot": 3, "n_dgrams_per_frame": 2}
    assert_refused(ops.collate_dgrams, arrays | sizes, changes, message)
