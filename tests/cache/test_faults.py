"""Faults of the file system. Those that cannot be had for real are injected into the `os` calls."""

import errno
import fcntl
import os
import shutil
import stat
import tempfile
import threading
from pathlib import Path

import pytest

from ex_jit import settings
from ex_jit.cache import host_code, maintenance, tiers
from tests.cache.support import entry_file, files_in, is_cached, run, toy_build

# The first build loads every module while they can still be read.
AS_ANOTHER_USER = """
import tempfile
with tempfile.TemporaryDirectory() as scratch:
    settings.configure(cache_dir=scratch)
    toy_build()
settings.configure(cache_dir=None)
if os.geteuid() == 0:
    os.setgroups([]); os.setgid(65534); os.setuid(65534)
"""


@pytest.fixture
def public_cache(monkeypatch):
    """A cache, not yet made, that is not hidden from other users as pytest's folders are."""
    with tempfile.TemporaryDirectory() as parent:
        os.chmod(parent, 0o755)
        folder = Path(parent, "made/with/parents")
        monkeypatch.setenv("EX_JIT_CACHE_DIR", str(folder))
        yield folder


def failing(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_cache_warmed_under_a_strict_umask_serves_another_user(public_cache):
    run("os.umask(0o077); toy_build()")
    for path in [public_cache, public_cache.parent, *public_cache.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o755 if path.is_dir() else 0o644)
    assert run(AS_ANOTHER_USER + "print(toy_build())") == ["False"]


def test_a_read_only_cache_hits_and_costs_one_warning(public_cache):
    toy_build("a")
    for path in [public_cache, *public_cache.rglob("*")]:
        path.chmod(0o555)
    code = AS_ANOTHER_USER + "print(*(toy_build(text) for text in 'abcb'))"
    assert run(code, warnings=1) == ["False", "True", "True", "True"]


def test_users_can_share_a_folder_that_all_may_write(public_cache):
    toy_build("a")
    for path in [public_cache, *public_cache.rglob("*/")]:
        path.chmod(0o777 if path.is_dir() else 0o644)
    assert run(AS_ANOTHER_USER + "print(toy_build('b'))") == ["True"]
    assert is_cached("b")


def test_a_full_disk_costs_one_warning_and_leaves_nothing(cache):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        print(toy_build("a"), toy_build("b"))
    """
    assert run(code, warnings=1, PYTHONDONTWRITEBYTECODE=1) == ["True", "True"]
    assert files_in(cache) == []


def test_no_home_folder_costs_one_warning(monkeypatch):
    monkeypatch.delenv("EX_JIT_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr("ex_jit.paths.CHECKOUT", None)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    with pytest.warns(RuntimeWarning, match="no home folder") as warned:
        assert toy_build("a") and toy_build("b")
        host_code.store("key", b"code")
    assert len(warned) == 1


def test_a_file_in_the_folders_place_costs_one_warning(cache):
    cache.write_text("mine")
    with pytest.warns(RuntimeWarning, match="cannot be written") as warned:
        assert toy_build("a") and toy_build("b")
    assert len(warned) == 1
    assert cache.read_text() == "mine"


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_a_file_system_without_locks_still_caches(cache, monkeypatch, number):
    monkeypatch.setattr(fcntl, "flock", failing(number))
    with pytest.warns(RuntimeWarning, match="no working locks") as warned:
        assert [toy_build(text) for text in "abab"] == [True, True, False, False]
    assert len(warned) == 1
    assert files_in(cache / "v1/work") == []


@pytest.mark.parametrize("number", [errno.ESTALE, errno.EIO, errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize(
    "call", ["open", "fstat", "stat", "mkdir", "chmod", "write", "replace", "unlink", "utime", "scandir"]
)
def test_any_call_may_fail_for_at_most_one_warning(monkeypatch, recwarn, call, number):
    toy_build("a")
    with monkeypatch.context() as patch:
        patch.setattr(os, call, failing(number))
        for text in "abc":
            toy_build(text)
    assert len(recwarn) <= 1
    toy_build("b")
    assert not toy_build("a") and not toy_build("b")


def test_a_handle_that_is_stale_once_loses_nothing(monkeypatch):
    def stale_once(*paths):
        patch.undo()
        failing(errno.ESTALE)()

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", stale_once)
        assert toy_build()
    assert is_cached()


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: os.symlink("/dev/zero", path)])
def test_something_else_in_an_entrys_place_is_replaced(cache, make):
    entry_file(cache).parent.mkdir(parents=True)
    make(entry_file(cache))
    assert toy_build()
    assert not toy_build()


def test_the_folder_may_be_deleted_during_a_compile(cache):
    assert toy_build(during=lambda: shutil.rmtree(cache))
    assert is_cached()


def test_clearing_again_and_again_during_a_run_harms_nothing(recwarn):
    done = threading.Event()

    def keep_clearing():
        while not done.wait(0.002):
            maintenance.clear(tiers.own_folder())

    thread = threading.Thread(target=keep_clearing)
    thread.start()
    try:
        compiles = sum(toy_build(str(number % 5)) for number in range(300))
    finally:
        done.set()
        thread.join()
    assert compiles > 5
    assert len(recwarn) <= 1


def test_a_kill_at_any_point_of_a_write_leaves_a_whole_entry_or_none(cache):
    code = """
        import itertools, signal
        from ex_jit.cache import maintenance, tiers
        warnings.simplefilter("ignore", DeprecationWarning)
        toy_build("first")

        def die_at(point):
            calls = itertools.count()
            def watch(frame, event, function):
                if event == "c_call" and next(calls) == point:
                    os.kill(os.getpid(), signal.SIGKILL)
            sys.setprofile(lambda *call: touches_files(call[2]) and watch(*call))

        def touches_files(function):
            owner = getattr(function, "__self__", None)
            return owner is sys.modules["posix"] or type(owner).__module__ == "_io"

        for point in itertools.count():
            if (child := os.fork()) == 0:
                toy_build(str(point), size=20000, during=lambda: die_at(point))
                os._exit(0)
            survived = os.waitpid(child, 0)[1] == 0
            assert maintenance.verify(tiers.own_folder())[1] == []
            print(toy_build(str(point)))
            assert not toy_build(str(point))
            if survived:
                break
    """
    compiled_again = run(code)
    assert compiled_again.count("True") > 10 and compiled_again.count("False") > 1
    leftovers = files_in(cache / "v1/work")
    assert leftovers
    for path in leftovers:
        os.utime(path, (0, 0))
    toy_build("later")
    assert files_in(cache / "v1/work") == []


def test_a_folder_that_is_also_a_layer_is_never_written(cache):
    toy_build("a")
    before = files_in(cache)
    settings.configure(cache_readonly=cache)
    assert not toy_build("a")
    with pytest.warns(RuntimeWarning, match="EX_JIT_CACHE_READONLY"):
        assert toy_build("b")
    assert files_in(cache) == before
