"""EX_JIT_CPU_CHECKS=all. Every test that uses `run` also shows that correct code raises no alarm."""

import numpy as np
import pytest

import ex_jit
from tests.backends.cpu.support import KERNELS, line_of, module

pytestmark = pytest.mark.usefixtures("all_checks")


def launch(name, *arguments, grid=1, block=64, dtype="i4"):
    out = np.zeros(64, dtype)
    module("races.cu").kernel(name)(out, *arguments, grid=grid, block=block)
    return out


def alarm(name, *arguments, **options):
    with pytest.raises(ex_jit.KernelFault) as caught:
        launch(name, *arguments, **options)
    return str(caught.value)


def test_a_missing_barrier_before_a_read():
    assert (launch("reverse_twice", 3) == 2).all()
    assert f"{line_of('races.cu', 'read')}, in block (0, 0, 0), thread (0, 0, 0): uninit" in alarm(
        "reverse_twice", 2
    )


def test_a_missing_barrier_before_a_write_names_both_sides():
    message = alarm("reverse_twice", 1)
    assert "shared-memory race" in message
    assert "of the __shared__ variable tile conflicts with a " in message
    assert all(line_of("races.cu", marker) in message for marker in ("read", "write"))
    assert message.count("thread (") == 2


def test_the_default_checks_let_a_race_run(monkeypatch):
    ex_jit.configure(cpu_checks=None)
    bound = module("races.cu").kernel("reverse_twice").bind(np.zeros(64, "i4"), 1, grid=1, block=64)
    bound()
    monkeypatch.setenv("EX_JIT_CPU_CHECKS", "all")
    with pytest.raises(ex_jit.KernelFault, match="race"):
        bound()


@pytest.mark.parametrize(("mask", "distance"), [(0xFFFFFFFF, 31), (0x0000FFFF, 15), (0x55555555, 2)])
def test_syncwarp_orders_the_lanes_in_its_mask(mask, distance):
    np.testing.assert_array_equal(launch("exchange_in_warp", mask, distance), np.arange(64) ^ distance)


@pytest.mark.parametrize(("mask", "distance"), [(0xFFFFFFFF, 32), (0x0000FFFF, 16), (0x55555555, 1)])
def test_syncwarp_orders_no_other_threads(mask, distance):
    assert "race" in alarm("exchange_in_warp", mask, distance)


def test_order_passes_from_lane_to_lane():
    assert launch("relay", block=3)[0] == 5


def test_writes_race_only_if_their_values_differ():
    assert launch("set_flag", 0)[0] == 1
    assert "conflicts with a write by thread (0, 0, 0)" in alarm("set_flag", 1)


def test_atomics_race_only_with_plain_accesses():
    assert launch("histogram", True, True)[:4].tolist() == [16] * 4
    assert "race" in alarm("histogram", True, False)
    assert "uninitialised" in alarm("histogram", False, True)


def test_what_an_earlier_block_wrote_does_not_count():
    message = alarm("partly_filled", grid=2, block=32)
    assert f"{line_of('races.cu', 'unwritten')}, in block (1, 0, 0), thread (0, 0, 0)" in message
    assert "uninitialised read of 4 bytes at offset 124 of the __shared__ variable tile" in message


def test_unwritten_shared_memory_does_not_hold_lucky_values():
    ex_jit.configure(cpu_checks="memory")
    assert launch("partly_filled", grid=2, block=32)[:32].tolist() == [-1] * 12 + [1] * 20


def test_neighbouring_bytes_do_not_race():
    assert launch("adjacent_bytes", dtype="i1").tolist() == list(range(63, -1, -1))


def test_a_copy_must_be_waited_for_before_the_barrier():
    data = np.arange(64, dtype="i4")
    np.testing.assert_array_equal(launch("copy_then_read", data, False), data[::-1])
    assert "has not waited for" in alarm("copy_then_read", data, True)


def test_a_hoisted_load_counts_only_if_its_value_is_chosen():
    assert launch("maybe_read", False, False)[0] == -5
    assert launch("maybe_read", True, True)[0] == 129
    assert "uninitialised read" in alarm("maybe_read", False, True)


def test_the_read_that_seeds_a_compare_and_swap_loop_does_not_race():
    assert launch("largest", False, dtype="f4").tolist() == [63] * 64
    assert "shared-memory race" in alarm("largest", True, dtype="f4")


def test_a_fence_orders_only_what_a_flag_announces():
    assert launch("fence_and_flag").tolist() == [7] * 64
    assert "shared-memory race" in alarm("fence_for_barrier")


def test_syncwarp_is_suggested_only_within_a_warp():
    assert "__syncwarp" in alarm("exchange_in_warp", 0x55555555, 1)
    assert "__syncwarp" not in alarm("exchange_in_warp", 0xFFFFFFFF, 32)


def test_the_lanes_of_a_warp_must_reach_the_same_barrier():
    assert launch("barrier_in_uneven_loop", 64, block=32)[:32].tolist() == [3] * 32
    message = alarm("barrier_in_uneven_loop", 40, block=32)
    assert all(line_of("races.cu", marker) in message for marker in ("in the loop", "after the loop"))


def test_a_struct_may_be_copied_with_its_padding():
    np.testing.assert_array_equal(launch("copy_padded", True), 2 * np.arange(64) + 3)
    assert "uninitialised read of 4 bytes at offset 1016" in alarm("copy_padded", False)


def test_a_debug_build_raises_no_more_alarms():
    debug = ex_jit.Module(KERNELS / "races.cu", options=["-G"])
    largest, copied = np.zeros(64, "f4"), np.zeros(64, "i4")
    debug.kernel("largest")(largest, False, grid=1, block=64)
    debug.kernel("copy_padded")(copied, True, grid=1, block=64)
    assert largest.tolist() == [63] * 64
    np.testing.assert_array_equal(copied, 2 * np.arange(64) + 3)
