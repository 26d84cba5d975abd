import os

import pytest

from ex_jit import settings
from ex_jit.cache import entry, host_code
from tests.cache.support import SAMPLES, files_in


@pytest.fixture
def stored(cache):
    host_code.store("key", b"code")
    assert host_code.load("key") == b"code"
    [path] = files_in(cache / "v1/host")
    return path


def test_another_key_misses(stored):
    assert host_code.load("other") is None


def test_a_file_of_version_1_still_opens():
    [sample] = files_in(SAMPLES / "cache/v1/host")
    assert host_code.decode(sample.stem, sample.read_bytes()) == b"code"


def test_damage_is_a_miss_that_the_next_store_mends(stored):
    stored.write_bytes(stored.read_bytes()[:-33] + b"E" + stored.read_bytes()[-32:])
    assert host_code.load("key") is None
    host_code.store("key", b"code")
    assert host_code.load("key") == b"code"


@pytest.mark.parametrize(("kind", "same_name"), [("host code", False), ("program", True)])
def test_a_whole_file_of_another_name_or_kind_is_refused(stored, kind, same_name):
    stored.write_bytes(entry.pack(kind, {"name": stored.stem if same_name else "0" * 40}, {"code": b"other"}))
    assert host_code.load("key") is None


@pytest.mark.parametrize("mode", [0o664, 0o646])
def test_a_file_that_others_may_write_is_refused(stored, mode):
    stored.chmod(mode)
    assert host_code.load("key") is None


def test_another_users_file_is_refused(cache, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    host_code.store("key", b"code")
    assert files_in(cache / "v1/host")
    assert host_code.load("key") is None


def test_a_loose_umask_does_not_void_it():
    umask = os.umask(0)
    try:
        host_code.store("key", b"code")
    finally:
        os.umask(umask)
    assert host_code.load("key") == b"code"


@pytest.mark.parametrize("own_folder", ["cache", "other"])
def test_it_is_never_read_from_a_layer(stored, cache, own_folder):
    settings.configure(cache_dir=cache.with_name(own_folder), cache_readonly=cache)
    assert host_code.load("key") is None
