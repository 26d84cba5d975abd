import io
import os
import shutil
import tarfile

import pytest

import ex_jit
from ex_jit.cache import archive, host_code
from ex_jit.fleet.bundle import export_bundle, import_bundle
from tests.cache.scenarios.project import Project
from tests.cache.support import entry_file, files_in, is_cached, toy_build, toy_entry

pytestmark = pytest.mark.usefixtures("fresh_cache")


@pytest.fixture
def bundle(tmp_path):
    return str(tmp_path / "bundle.tar")


def exported(bundle, *arguments, **options):
    export_bundle(bundle, *arguments, **options)
    return sorted((item.key.source, item.key.target) for item in archive.read(bundle))


def test_entries_travel_and_host_code_does_not(fresh_cache, bundle):
    toy_build("a")
    toy_build("b")
    host_code.store("key", b"code")
    assert export_bundle(bundle) == 2
    shutil.rmtree(fresh_cache)
    assert import_bundle(bundle) == (2, 0, [])
    assert is_cached("a") and is_cached("b")
    assert host_code.load("key") is None
    entry_file(fresh_cache, "a").write_bytes(b"")
    assert import_bundle(bundle) == (1, 1, [])
    assert is_cached("a")


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_equal_entries_give_equal_bytes(tmp_path, monkeypatch, suffix):
    for order, now in [("abc", 1e9), ("cba", 2e9)]:
        monkeypatch.setattr("time.time", lambda now=now: now)
        ex_jit.configure(cache_dir=tmp_path / order)
        for text in order:
            toy_build(text)
        export_bundle(str(tmp_path / f"{order}{suffix}"))
    assert (tmp_path / f"abc{suffix}").read_bytes() == (tmp_path / f"cba{suffix}").read_bytes()
    with tarfile.open(tmp_path / f"abc{suffix}", "r:gz" if suffix == ".tar.gz" else "r:") as tar:
        assert len(tar.getnames()) == 4


def test_an_architecture_brings_its_special_forms(bundle):
    for arch in ("sm_80", "sm_90", "sm_90a"):
        toy_build(arch=arch)
    assert exported(bundle, archs=["sm_90"]) == [("k.toy", "sm_90"), ("k.toy", "sm_90a")]
    assert exported(bundle, archs=["sm_80", "sm_90a"]) == [("k.toy", "sm_80"), ("k.toy", "sm_90a")]
    with pytest.raises(ex_jit.CacheMissError, match="nothing for sm_86"):
        export_bundle(bundle, archs=["sm_80", "sm_86"])


def test_a_trace_chooses_its_own_entries(tmp_path, bundle):
    project, trace = Project(tmp_path / "project"), str(tmp_path / "trace.jsonl")
    project.write_source()
    ex_jit.configure(record=trace)
    project.launch(device="cpu:sm_80")
    ex_jit.configure(record=None)
    ex_jit.prewarm([trace], ["sm_90"])
    toy_build(arch="sm_86")
    assert exported(bundle, [trace]) == [("k.cu", "sm_80"), ("k.cu", "sm_90")]
    assert exported(bundle, [trace], ["sm_90"]) == [("k.cu", "sm_90")]
    os.unlink(bundle)
    with pytest.raises(ex_jit.CacheMissError, match=r"k\.cu.* \(sm_86\) is not cached"):
        export_bundle(bundle, [trace], ["sm_80", "sm_86"])
    assert not os.path.exists(bundle)


def test_a_damaged_entry_is_left_out_and_an_empty_cache_is_an_error(fresh_cache, bundle):
    with pytest.raises(ex_jit.CacheMissError, match="empty"):
        export_bundle(bundle)
    toy_build("a")
    toy_build("b")
    entry_file(fresh_cache, "b").write_bytes(b"")
    with pytest.warns(RuntimeWarning, match="Leaving out"):
        assert export_bundle(bundle) == 1


def test_only_whole_entries_are_imported_and_only_into_the_cache(fresh_cache, tmp_path, bundle):
    toy_build("a")
    export_bundle(bundle)
    shutil.rmtree(fresh_cache)
    other = toy_entry("b")
    place = str(entry_file(fresh_cache, "b").relative_to(fresh_cache))
    members = [
        (place, tarfile.REGTYPE, other.data[:-1]),
        (place, tarfile.REGTYPE, toy_entry("c").data),
        (place, tarfile.SYMTYPE, b""),
        (place, tarfile.LNKTYPE, b""),
        (place, tarfile.FIFOTYPE, b""),
        (f"../{place}", tarfile.REGTYPE, other.data),
        (str(tmp_path / "absolute"), tarfile.REGTYPE, other.data),
        (f"v1/host/00/{'0' * 40}.host", tarfile.REGTYPE, other.data),
    ]
    with tarfile.open(bundle, "a") as tar:
        for name, kind, data in members:
            member = tarfile.TarInfo(name)
            member.type, member.size, member.linkname = kind, len(data), bundle
            tar.addfile(member, io.BytesIO(data))
    report = import_bundle(bundle)
    assert (report.added, len(report.problems)) == (1, len(members))
    assert set(files_in(tmp_path)) == {
        entry_file(fresh_cache),
        fresh_cache / "v1/usage",
        tmp_path / "bundle.tar",
    }


def test_a_cache_that_is_too_small_or_unwritable_is_a_problem(tmp_path, bundle):
    for text in "abc":
        toy_build(text, size=10_000)
    export_bundle(bundle)
    ex_jit.configure(cache_dir=tmp_path / "small", cache_max_size=25_000)
    [problem] = import_bundle(bundle).problems
    assert "dropped 1 of" in problem
    ex_jit.configure(cache_dir=bundle)
    [problem] = import_bundle(bundle).problems
    assert "cannot be written" in problem
