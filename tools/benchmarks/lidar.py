"""Decoding a LiDAR frame on OpenCL, beside vectorised NumPy."""

import sys
import time

import numpy as np

import ex_jit
from tools.benchmarks.harness import Row, interleave

POINTS, DATA_TYPE, EMPTY, LOSS = 96, 2, 0xFF, 0.01
RECORD = np.dtype([("xyz", "<i4", 3), ("reflectivity", "u1"), ("tag", "u1")])
SLOT = np.dtype([("before", "V9"), ("data_type", "u1"), ("timestamp", "<u8"), ("records", RECORD, POINTS)])


def make_frame(slots):
    random = np.random.default_rng(0)
    frame = np.frombuffer(bytearray(random.bytes(slots * SLOT.itemsize)), SLOT)
    frame["data_type"] = np.where(random.random(slots) < LOSS, EMPTY, DATA_TYPE)
    return frame


def numpy_collate(frame, cloud):
    """It knows that all datagrams have one type, and goes a column at a time, which is NumPy's quickest."""
    records = frame["records"]
    for axis in range(3):
        np.multiply(records["xyz"][..., axis], np.float32(0.001), out=cloud[..., axis], dtype=np.float32)
    cloud[..., 3] = records["reflectivity"]
    cloud[frame["data_type"] != DATA_TYPE] = 0


def numpy_compact(frame):
    live = np.flatnonzero(frame["data_type"] != EMPTY)
    rows = frame.view(np.uint8).reshape(len(frame), -1)
    rows[: len(live)] = rows[live]
    frame["data_type"][len(live) :] = EMPTY


def measure(device, slots, compact, rounds):
    """Seconds a frame for OpenCL and for NumPy. Each starts from the frame as it was received."""
    received = make_frame(slots)
    frame, size = received.copy(), SLOT.itemsize
    ours, theirs = np.empty((2, slots, POINTS, 4), np.float32)
    assembly, cloud, stream = device.map_host(frame.view(np.uint8)), device.map_host(ours), device.stream()

    def on_opencl():
        if compact:
            ex_jit.ops.slot_compactor(assembly, slots, size, size, 0, slots, stream=stream)
        ex_jit.ops.collate_dgrams(assembly, cloud, size, 0, POINTS, slots, stream=stream)
        stream.synchronize()

    def with_numpy():
        if compact:
            numpy_compact(frame)
        numpy_collate(frame, theirs)

    def timed(decode):
        def once():
            frame.view(np.uint8)[:] = received.view(np.uint8)
            start = time.perf_counter()
            decode()
            return time.perf_counter() - start

        return once

    seconds = interleave({"opencl": timed(on_opencl), "numpy": timed(with_numpy)}, rounds=rounds)
    np.testing.assert_allclose(ours, theirs, rtol=3e-7, equal_nan=False)
    return seconds["opencl"], seconds["numpy"]


def run(bench):
    try:
        device = ex_jit.get_device("opencl")
    except ex_jit.DeviceError as error:
        print(f"The LiDAR benchmark is left out. {error}", file=sys.stderr)
        return
    for slots, compact in [(25_000, False), (25_000, True), (250, True)]:
        ours, theirs = measure(device, slots, compact, rounds=5 if bench.quick else 30)
        rates = f"{slots * POINTS / ours / 1e6:.0f} against {slots * POINTS / theirs / 1e6:.0f} M points/s"
        yield Row(
            work=f"{'Compact and collate' if compact else 'Collate'} {slots:,} slots on OpenCL ({rates})",
            measured=ours,
            peer="NumPy",
            peer_measured=theirs,
            faster_by=3 if slots == 25_000 else None,
        )
