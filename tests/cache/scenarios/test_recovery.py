"""The right kernel is delivered whatever happens to the cache."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ex_jit
from ex_jit.cache.folder import Folder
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
    code = f"""
        import ex_jit, zlib
        kernel = ex_jit.Module({str(project.write_source())!r}).kernel("show")
        print(); input()
        print(zlib.crc32(kernel.compile("sm_80").cubin), ex_jit.stats().compiles, ex_jit.stats().disk_hits)
    """
    processes = [start(code, prelude="") for _ in range(16)]
    release_together(processes)
    results = [finish(process) for process in processes]
    assert len({checksum for checksum, *_ in results}) == 1
    assert sorted(counts for _, *counts in results) == [["0", "1"]] * 15 + [["1", "0"]]
    assert project.launch(device="cpu:sm_80") == (1, "hit")


def test_sixteen_threads_with_a_module_each_compile_once(project):
    def launch(path):
        out = np.zeros(1, np.int32)
        ex_jit.Module(path).kernel("show")(out, grid=1, block=1)
        return out[0]

    before = ex_jit.stats()
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(launch, [project.write_source()] * 16)) == [1] * 16
    after = ex_jit.stats()
    assert (after.compiles - before.compiles, after.disk_hits - before.disk_hits) == (1, 15)


def test_a_cache_that_cannot_be_written_costs_one_warning(project, cache):
    cache.write_text("not a folder")
    project.write_source()
    with pytest.warns(RuntimeWarning, match="EX_JIT_CACHE_DIR") as warned:
        assert project.launch() == (1, "compile")
        project.write_source("#define VALUE 2")
        assert project.launch() == (2, "compile")
    assert len(warned) == 1
