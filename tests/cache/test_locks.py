import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ex_jit import settings
from ex_jit.cache import lock
from ex_jit.errors import CompileError
from tests.cache.support import files_in, finish, release_together, toy_build

HOLD_THE_LOCK = "toy_build(during=lambda: (print(), input()))"


@pytest.fixture
def holder(start):
    """A process in the middle of a compile, which ends when it is sent a line."""
    process = start(HOLD_THE_LOCK)
    assert process.stdout.readline() == "\n"
    return process


def test_sixteen_threads_compile_once_and_leave_no_lock(cache):
    with ThreadPoolExecutor(16) as pool:
        compiled = list(pool.map(lambda _: toy_build(during=lambda: time.sleep(0.2)), range(16)))
    assert sum(compiled) == 1
    assert files_in(cache / "v1/work") == []


def test_different_kernels_do_not_wait_for_each_other():
    both_compiling = threading.Barrier(2, timeout=60)
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(lambda text: toy_build(text, during=both_compiling.wait), "ab"))


def test_a_killed_holder_frees_the_lock(holder, cache, monkeypatch):
    monkeypatch.setattr(lock, "SILENCE_SECONDS", 1e9)
    threading.Timer(0.2, holder.kill).start()
    assert toy_build()
    assert files_in(cache / "v1/work") == []


def test_one_waiter_takes_over_from_a_stopped_holder_which_can_still_finish(holder, start, cache):
    waiters = [start("print(); input(); print(toy_build(during=lambda: time.sleep(0.3)))") for _ in range(3)]
    holder.send_signal(signal.SIGSTOP)
    release_together(waiters)
    assert sorted(finish(waiter)[0] for waiter in waiters) == ["False", "False", "True"]
    holder.send_signal(signal.SIGCONT)
    holder.stdin.write("\n")
    finish(holder)
    assert not toy_build()
    assert files_in(cache / "v1/work") == []


def test_a_slow_holder_that_is_alive_is_waited_for(holder):
    timer = threading.Timer(lock.SILENCE_SECONDS + 1.5, holder.communicate, ["\n"])
    timer.start()
    assert not toy_build()
    timer.join()


def test_no_wait_is_longer_than_the_compile_timeout(holder):
    settings.configure(compile_timeout=0.2)
    assert toy_build()


def test_ctrl_c_ends_a_wait(holder, start):
    waiter = start("""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
            toy_build()
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert finish(waiter) == ["interrupted"]
    assert holder.poll() is None


def test_a_failed_compile_frees_the_lock(cache):
    def fail():
        raise CompileError("no")

    with pytest.raises(CompileError):
        toy_build(during=fail)
    assert files_in(cache) == []
    assert toy_build()


def test_a_forked_child_does_not_keep_its_killed_parents_lock(start, monkeypatch):
    monkeypatch.setattr(lock, "SILENCE_SECONDS", 1e9)
    parent = start("""
        warnings.simplefilter("ignore", DeprecationWarning)
        def fork():
            if os.fork() == 0:
                print()
                sys.stdin.read()
                os._exit(0)
            time.sleep(600)
        toy_build(during=fork)
    """)
    assert parent.stdout.readline() == "\n"
    parent.kill()
    assert toy_build()


def test_a_stopped_writer_does_not_hold_up_other_writes(start, monkeypatch):
    monkeypatch.setattr(lock, "SILENCE_SECONDS", 0.3)
    writer = start("""
        import signal
        os.replace = lambda *paths: os.kill(os.getpid(), signal.SIGSTOP)
        toy_build("a")
    """)
    os.waitpid(writer.pid, os.WUNTRACED)
    assert toy_build("b")
    assert not toy_build("b")
