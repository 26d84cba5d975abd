"""The checks of a frame of Livox datagrams, which the two LiDAR operators share."""

from typing import Any

from ex_jit.ops._layout import INT64_MAX, Layout, Spec, integer, require

HEADER_BYTES = 18


def frame_spec(slots: int, slot_stride: int, first_slot_offset: int) -> Spec:
    return Spec((first_slot_offset + slots * slot_stride if slots else 0,), "uint8")


def check_frame(assembly: Layout, slots: int, slot_stride: Any, first_slot_offset: Any) -> tuple[int, int]:
    """Returns the stride and the offset."""
    stride = integer("slot_stride", slot_stride, HEADER_BYTES, INT64_MAX)
    offset = integer("first_slot_offset", first_slot_offset, 0, INT64_MAX)
    (size,) = assembly.expect("uint8", ("bytes",))
    assembly.expect_contiguous()
    (needed,) = frame_spec(slots, stride, offset).shape
    require(
        size >= needed,
        f"assembly has {size} bytes, but {slots} slots of {stride} bytes from byte {offset} need {needed}.",
    )
    return stride, offset
