import logging
import os
import py_compile
import sys
import threading

import numpy as np
import pytest

import ex_jit
from ex_jit import RegistryError, Tuning
from tests.registry.factors import plain_factor, write_factor

BROKEN_FILES = {
    "no function": ("get_factor = 3", "has no function get_factor"),
    "empty": ("", "has no function get_factor"),
    "syntax": ("def get_factor(:", "SyntaxError"),
    "binary": ("\0\1", "null bytes"),
    "import": ("\nimport no_such_module", r"no_such_module.*line 2 of"),
    "exit": ("raise SystemExit(3)", "SystemExit"),
    "raises": ("def get_factor(hardware):\n    1 / 0", r"ZeroDivisionError.*line 2 of"),
    "nothing": ("def get_factor(hardware): pass", "returned None"),
    "no parameter": ("def get_factor(): pass", "TypeError"),
    "bad field": (
        "import ex_jit\ndef get_factor(h): ex_jit.Tuning(threads_per_block=0)",
        "threads_per_block",
    ),
}


def scaled(registry, name="scale"):
    output = np.zeros(1, "f4")
    registry.dispatch(name, output, np.ones(1, "f4"), dims=[1])
    return output[0]


def test_loading_compiles_nothing_and_is_logged(registry, tmp_path, fresh_cache, caplog):
    before = ex_jit.stats().compiles
    with caplog.at_level(logging.INFO, "ex_jit"):
        factor = registry.load(write_factor(tmp_path), id=100)
        assert registry.load_builtin() == 11
    assert ex_jit.stats().compiles == before
    assert factor is registry.find("scale") is registry.find(100) is registry.find(np.int32(100))
    assert len(caplog.messages) == len(registry) == 12
    assert all(part in caplog.messages[0] for part in ("'scale'", "version 2.0.0", "threads_per_block=64"))


def test_factors_are_tuned_for_the_registrys_device(tmp_path):
    path = write_factor(tmp_path)
    assert ex_jit.Registry("cpu:sm_70").load(path).tuning == Tuning(threads_per_block=32, num_warps=1)
    assert ex_jit.Registry(ex_jit.get_device("cpu:sm_90")).load(str(path)).tuning.num_warps == 2


@pytest.mark.parametrize(("text", "message"), BROKEN_FILES.values(), ids=BROKEN_FILES)
def test_a_broken_file_is_refused_and_a_failed_reload_keeps_the_old_factor(registry, tmp_path, text, message):
    path = write_factor(tmp_path)
    old = registry.load(path)
    path.write_text(text)
    with pytest.raises(RegistryError, match=message) as caught:
        registry.load(path)
    assert str(path) in str(caught.value)
    assert list(registry) == [old]


def test_another_id_than_the_one_asked_for(registry, tmp_path):
    with pytest.raises(RegistryError, match=r"\(id 100\).* id 0 that was asked for"):
        registry.load(write_factor(tmp_path), id=0)
    assert len(registry) == 0


def test_paths_that_cannot_be_read(registry, tmp_path):
    for load, path, advice in [
        (registry.load, tmp_path / "missing.py", "Check the path"),
        (registry.load, tmp_path, "Use load_dir"),
        (registry.load_dir, tmp_path / "missing", "Check the path"),
        (registry.load_dir, write_factor(tmp_path), "Use load for one file"),
        (registry.load, None, "not a path"),
        (registry.load_dir, 3, "not a path"),
    ]:
        with pytest.raises(RegistryError, match=advice):
            load(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1", "gbk"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(registry, tmp_path, encoding, line_end):
    folder = tmp_path / "naïve folder"
    folder.mkdir()
    path = write_factor(folder)
    path.write_bytes(f"# 90°{path.read_text().rstrip()}".replace("\n", line_end).encode(encoding))
    assert registry.load(path).name == "scale"


def test_libraries_and_kernel_sources_are_told_apart_from_factor_files(tmp_path):
    registry = ex_jit.Registry()
    for name, data in {"ex_factor_3.so": b"\x7fELF\0", "scale.cu": b"__global__ void f() {}"}.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(ex_jit.RegistryError, match="is no factor file"):
            registry.load(tmp_path / name)
    with pytest.warns(RuntimeWarning, match="compiled libraries"):
        assert registry.load_dir(tmp_path) == 0


def test_a_file_may_define_dataclasses(registry, tmp_path):
    path = write_factor(tmp_path)
    header = (
        "from __future__ import annotations\nimport dataclasses\n@dataclasses.dataclass\nclass A:\n    n: int"
    )
    path.write_text(header + path.read_text())
    assert registry.load(path).id == 100


def test_a_folder_loads_all_but_its_bad_files(registry, tmp_path):
    write_factor(tmp_path, "a", 1)
    write_factor(tmp_path, "c", 3)
    write_factor(tmp_path, "d", 3)
    write_factor(tmp_path, "ignored", 4, file="helper.py")
    (tmp_path / "ex_factor_b.py").write_text("raise OSError('no luck')")
    for _ in range(2):
        with pytest.warns(RuntimeWarning) as caught:
            assert registry.load_dir(tmp_path) == 2
        no_luck, duplicate = (str(warning.message) for warning in caught)
        assert "ex_factor_b.py" in no_luck and "no luck" in no_luck
        assert "ex_factor_d.py" in duplicate and "ex_factor_c.py" in duplicate
        assert [factor.name for factor in registry] == ["a", "c"]


def test_a_reload_reads_the_text_even_beside_a_current_pyc(registry, tmp_path):
    path = write_factor(tmp_path)
    times = path.stat()
    py_compile.compile(path)
    registry.load(path)
    assert scaled(registry) == 2
    write_factor(tmp_path, by=3)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    (tmp_path / "link.py").symlink_to(path)
    for same_file in (path, tmp_path / "link.py"):
        registry.load(same_file)
        assert (scaled(registry), len(registry)) == (3, 1)


def test_a_reload_may_change_the_name_and_id_but_not_to_a_duplicate(registry, tmp_path):
    registry.load(write_factor(tmp_path, "other", 7))
    registry.load(write_factor(tmp_path))
    registry.load(write_factor(tmp_path, "renamed", 101, file="ex_factor_scale.py"))
    with pytest.raises(RegistryError, match="duplicate"):
        registry.load(write_factor(tmp_path, "renamed", 7, file="ex_factor_scale.py"))
    assert [(factor.id, factor.name) for factor in registry] == [(7, "other"), (101, "renamed")]


@pytest.mark.parametrize(("name", "id", "shared"), [("scale", 5, "name"), ("other", 100, "id")])
def test_a_duplicate_names_both_origins(registry, tmp_path, name, id, shared):
    path = write_factor(tmp_path)
    registry.load(path)
    with pytest.raises(RegistryError, match=f"{__file__}.*same {shared} as.*{path}"):
        registry.register(plain_factor(name, id))
    assert len(registry) == 1


def test_the_builtin_set(registry):
    assert registry.load_builtin() == registry.load_builtin() == len(registry) == 11
    assert [factor.id for factor in registry] == list(range(11))
    assert sorted(factor.name for factor in registry) == ex_jit.ops.__all__
    registry.unload("gelu_tanh_mul")
    mine = registry.register(plain_factor("gelu_tanh_mul", 3))
    registry.unload(0)
    with pytest.raises(RegistryError, match="built-in operator gelu_tanh_mul"):
        registry.load_builtin()
    assert registry.find(3) is mine and len(registry) == 10


def test_names_and_ids_are_unique_only_within_a_platform(registry):
    cuda, other = registry.register(plain_factor()), registry.register(plain_factor(platform="other"))
    assert registry.find("plain") is registry.find("plain", "cuda") is cuda
    assert registry.find(200, platform="other") is other
    registry.unload("plain")
    with pytest.raises(RegistryError, match="There is one for 'other'"):
        registry.find("plain")
    registry.unload("plain")
    assert len(registry) == 0


def test_an_unknown_factor_suggests_the_next_step(registry):
    with pytest.raises(RegistryError, match="load_builtin"):
        registry.find("gelu")
    registry.load_builtin()
    for call, message in [
        (lambda: registry.find("gelu_tanh_mull"), "Did you mean 'gelu_tanh_mul'"),
        (lambda: registry.dispatch("Cache_Append", None, None), "Did you mean 'cache_append'"),
        (lambda: registry.unload(99), r"with id 99.*collate_dgrams \(10\)"),
        (lambda: registry.find(3, "nowhere"), "'nowhere'. There is one for 'cuda'"),
        (lambda: registry.find(True), "neither"),
        (lambda: registry.register(plain_factor), "takes an ex_jit.Factor"),
    ]:
        with pytest.raises(RegistryError, match=message):
            call()


def test_unload_and_close(tmp_path):
    with ex_jit.Registry() as registry:
        registry.load(write_factor(tmp_path))
        kept = registry.register(plain_factor())
        registry.unload(100)
        assert list(registry) == [kept] and "plain" in registry and "scale" not in registry
    registry.close()
    assert len(registry) == 0
    for call in (
        registry.load_builtin,
        lambda: registry.find(200),
        lambda: registry.dispatch(200, None, None),
    ):
        with pytest.raises(RegistryError, match="closed"):
            call()


def test_lookups_never_fail_during_reloads(registry, tmp_path):
    path = write_factor(tmp_path)
    registry.load(path)
    done, seen = threading.Event(), set()

    def look_up():
        while not done.is_set():
            try:
                seen.add((registry.find("scale").id, registry.find(100).name, len(registry)))
            except RegistryError as error:
                seen.add(error)

    threads = [threading.Thread(target=look_up) for _ in range(2)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for _ in range(100):
            registry.load(path)
    finally:
        done.set()
        sys.setswitchinterval(interval)
        for thread in threads:
            thread.join()
    assert seen == {(100, "scale", 1)}


def test_a_slow_get_factor_does_not_hold_up_lookups(registry, tmp_path):
    path = write_factor(tmp_path)
    old = registry.load(path)
    found = []

    def look_up_from_another_thread():
        thread = threading.Thread(target=lambda: found.append(registry.find("scale")))
        thread.start()
        thread.join(30)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ex_jit, "Tuning", lambda **_: look_up_from_another_thread() or Tuning())
        registry.load(path)
    assert found == [old]


@pytest.mark.parametrize(
    "fields",
    [
        {"id": -1},
        {"id": "1"},
        {"name": ""},
        {"version": 1},
        {"tuning": None},
        {"run": None},
        {"kernels": ["k"]},
        {"kernels": 1},
        {"fallback": 1},
    ],
    ids=str,
)
def test_a_factor_checks_its_fields(fields):
    with pytest.raises(RegistryError, match=f"Factor.{next(iter(fields))} must be"):
        plain_factor(**fields)
