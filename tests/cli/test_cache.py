import json
import os

import pytest

from ex_jit import settings
from ex_jit.cache import host_code, tiers
from ex_jit.cache.lock import Lock
from ex_jit.cli import main
from tests.cache.support import entry_file, files_in, is_cached, toy_build, toy_entry, tree_state


@pytest.fixture(autouse=True)
def cache(fresh_cache):
    for text in "abc":
        toy_build(text, size=10_000)
    host_code.store("key", b"code")
    return fresh_cache


@pytest.fixture
def command(capsys):
    def run(*arguments, code=0):
        assert main(["cache", *map(str, arguments)]) == code
        output = capsys.readouterr()
        return json.loads(output.out) if "--json" in arguments else output.out + output.err

    return run


def test_list_shows_the_most_recently_used_first(command, cache):
    toy_build("a")
    before = tree_state(cache)
    listed = command("list", "--json")["entries"]
    assert [row["name"] for row in listed] == [toy_entry(text).key.name for text in "acb"]
    assert command("list").splitlines()[1].split()[:6] == ["k.toy", "second,", "first", "sm_80", "toy", "1.0"]
    assert tree_state(cache) == before


def test_stats_counts_sizes_and_hides_credentials(command, cache, tmp_path):
    settings.configure(remote_cache="s3://key:secret@bucket", cache_readonly=tmp_path / "absent")
    stats = command("stats", "--json")
    stored = files_in(cache / "v1/entries") + files_in(cache / "v1/host")
    assert (stats["entries"], stats["host_code_files"], stats["remote"]) == (3, 1, "s3://bucket")
    assert stats["bytes"] == sum(path.stat().st_size for path in stored)
    assert stats["layers"] == [{"folder": str(tmp_path / "absent"), "entries": 0}]
    text = command("stats")
    assert "of 2.0 GiB" in text and "Check EX_JIT_CACHE_READONLY" in text and "secret" not in text


def test_verify_reports_damage_and_prune_removes_it(command, cache):
    assert "Checked 4 files: none damaged" in command("verify")
    damaged = [entry_file(cache, "b"), *files_in(cache / "v1/host")]
    for path in damaged:
        path.write_bytes(path.read_bytes()[:-1])
    assert [row["path"] for row in command("verify", "--json", code=1)["damaged"]] == list(map(str, damaged))
    assert "does not match its checksum" in command("list")
    assert command("prune", "--json")["removed"] == 2
    assert command("verify", "--json") == {"checked": 2, "damaged": []}


def test_prune_by_size_keeps_the_most_recently_used(command):
    toy_build("a")
    command("prune", "--max-size", "25kB")
    assert [text for text in "abc" if is_cached(text)] == ["a", "c"]
    toy_build("a")
    settings.configure(cache_max_size="15kB")
    command("prune")
    assert [text for text in "abc" if is_cached(text)] == ["a"]


def test_prune_by_age(command, cache):
    used = entry_file(cache, "b").stat().st_mtime - 8 * 86400
    os.utime(entry_file(cache, "b"), (used, used))
    assert command("prune", "--older-than", "9", "--json")["removed"] == 0
    assert "Removed 1 file" in command("prune", "--older-than", "7")
    assert not is_cached("b")


def test_clear_spares_held_locks_layers_and_everyone_elses_files(command, cache, tmp_path):
    layer = tmp_path / "layer"
    settings.configure(cache_dir=layer)
    toy_build("d")
    settings.configure(cache_dir=None, cache_readonly=layer)
    link = cache / "v1/entries" / entry_file(layer, "d").parent.name
    link.symlink_to(entry_file(layer, "d").parent)
    names = [
        "README.md",
        "mine.entry",
        "v1/notes",
        "v1/entries/notes",
        "v1/work/mine.lock",
        "v1/work/mine.tmp",
    ]
    strangers = [*(cache / name for name in names), entry_file(cache).with_name("mine.entry")]
    abandoned = [cache / f"v1/work/{'0' * 32}.tmp", cache / f"v1/work/{toy_entry('e').key.name}.lock"]
    for path in strangers + abandoned:
        path.write_text("text")
    held = toy_entry("f").key.name
    with Lock(tiers.own_folder(), held, 1):
        assert "Removed 4 files" in command("clear")
        assert set(files_in(cache)) == {*strangers, cache / f"v1/work/{held}.lock"}
    assert is_cached("d")


@pytest.mark.parametrize("action", ["list", "stats", "verify", "prune", "clear"])
def test_a_cache_that_does_not_exist_is_empty_and_is_not_made(command, tmp_path, action):
    settings.configure(cache_dir=tmp_path / "absent")
    command(action)
    assert not (tmp_path / "absent").exists()


@pytest.mark.parametrize("action", [["prune"], ["clear"], ["import", "any.tar"]])
def test_a_folder_that_is_also_a_layer_is_not_changed(command, cache, action):
    settings.configure(cache_readonly=cache)
    assert "never written" in command(*action, code=1)
    assert is_cached()


def test_export_and_import(command, tmp_path):
    bundle = tmp_path / "kernels.tgz"
    assert "Wrote 3 entries" in command("export", bundle, "--arch", "sm_80")
    command("clear")
    assert command("import", bundle, "--json") == {"added": 3, "present": 0, "problems": []}
    assert "Added 0 entries; 3 already cached" in command("import", bundle)


def test_export_replaces_only_a_bundle(command, tmp_path):
    (tmp_path / "trace.jsonl").write_text("precious")
    assert "no bundle" in command("export", tmp_path / "trace.jsonl", code=1)
    assert (tmp_path / "trace.jsonl").read_text() == "precious"
    for bundle in (tmp_path / "b.tar", tmp_path / "b.tgz"):
        bundle.touch()
        command("export", bundle)
        bundle.write_bytes(bundle.read_bytes()[:300])
        assert "Wrote 3 entries" in command("export", bundle)


def test_a_name_that_promises_another_format_is_pointed_out(command, tmp_path):
    assert "is a plain tar archive" in command("export", tmp_path / "b.zip")


def test_bad_paths_and_options_are_named(command, tmp_path):
    (tmp_path / "notes.txt").write_text("no bundle")
    assert "no tar archive" in command("import", tmp_path / "notes.txt", code=1)
    assert "No such file" in command("import", tmp_path / "absent.tar", code=1)
    assert "cannot be written" in command("export", tmp_path / "absent/b.tar", code=1)
    assert "not a regular file" in command("export", tmp_path, code=1)
    assert "absent.jsonl" in command(
        "export", tmp_path / "b.tar", "--trace", tmp_path / "absent.jsonl", code=1
    )
    assert "give its path" in command("export", "-", code=2)
    assert "is no size" in command("prune", "--max-size", "much", code=2)
    assert "no number of days" in command("prune", "--older-than", "nan", code=2)
