"""The LiDAR operators. A frame of 10 s stands for a prefill, and one of 0.1 s for decoding."""

import numpy as np

from tests.ops.livox import EMPTY, make_frame
from tools.benchmarks.operator_cases.case import Case, Noise
from tools.benchmarks.operator_cases.streaming import PREFILL_TOKENS

DATAGRAM_BYTES, POINTS, DATA_TYPE = 1362, 96, 2
BYTES_PER_POINT = 30


def cases(tokens):
    if 1 < tokens < PREFILL_TOKENS:
        return
    large = tokens >= PREFILL_TOKENS
    slots, random = 25_000 if large else 250, np.random.default_rng(tokens)
    for stride in (DATAGRAM_BYTES, 1408):
        for percent_empty in (1, 50, 0):
            live = random.random(slots) >= percent_empty / 100
            frame = make_frame(random, np.where(live, DATA_TYPE, EMPTY), stride)
            label = f"{slots} slots of {stride}, {percent_empty}% empty"
            common = {"assembly": frame, "slot_stride": stride, "first_slot_offset": 0}
            moved = np.count_nonzero(np.flatnonzero(live) != np.arange(live.sum()))
            yield Case(
                "slot_compactor",
                label,
                common | {"num_slots": slots, "slot_size": DATAGRAM_BYTES, "n_succeeded": int(live.sum())},
                2 * DATAGRAM_BYTES * moved,
                at_bandwidth=large and percent_empty > 0,
                consumes=("assembly",),
            )
            cloud = Noise((slots, POINTS, 4), np.float32)
            yield Case(
                "collate_dgrams",
                label,
                common | {"collation": cloud, "n_points_per_slot": POINTS, "n_dgrams_per_frame": slots},
                BYTES_PER_POINT * slots * POINTS,
                at_bandwidth=large,
            )
