"""The right kernel is delivered whatever happens to the cache."""

import pytest

from ex_jit.cache.folder import Folder
from tests.cache.scenarios.project import PRELUDE
from tests.cache.support import files_in, finish, release_together


def flip_a_bit(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def test_damaged_entries_are_rebuilt_to_the_same_bytes(project, cache):
    project.write_source("#define VALUE 2")
    project.launch()
    [other] = files_in(Folder(str(cache)).entries)
    project.write_source("#define VALUE 1")
    project.launch()
    [path] = set(files_in(Folder(str(cache)).entries)) - {other}
    whole = path.read_bytes()
    for damaged in [whole[: len(whole) // 2], flip_a_bit(whole), bytes(len(whole)), b"", other.read_bytes()]:
        path.write_bytes(damaged)
        assert project.launch() == (1, "compile")
        assert project.launch() == (1, "hit")
        assert path.read_bytes() == whole


def test_damaged_host_code_is_translated_again(project, cache):
    project.write_source()
    assert project.launch_in_new_process() == (1, "compile")
    host_files = files_in(Folder(str(cache)).host)
    assert host_files
    for path in host_files:
        path.write_bytes(flip_a_bit(path.read_bytes()))
    assert project.launch_in_new_process() == (1, "hit")


def test_sixteen_cold_processes_compile_once(project, start):
    project.write_source()
    processes = [start(project.script("print(); input()"), prelude=PRELUDE) for _ in range(16)]
    release_together(processes)
    assert sorted(map(finish, processes)) == [["1", "compile"]] + [["1", "hit"]] * 15


def test_a_cache_that_cannot_be_written_costs_one_warning(project, cache):
    cache.write_text("not a folder")
    project.write_source()
    with pytest.warns(RuntimeWarning, match="EX_JIT_CACHE_DIR") as warned:
        assert project.launch() == (1, "compile")
        project.write_source("#define VALUE 2")
        assert project.launch() == (2, "compile")
    assert len(warned) == 1
