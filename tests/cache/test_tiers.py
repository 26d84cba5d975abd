import pytest

from ex_jit import build, settings
from ex_jit.errors import CacheMissError
from tests.cache.support import ToyCompiler, entry_file, files_in, toy_build, toy_job, tree_state


def warm(folder, text="a", **options):
    settings.configure(cache_dir=folder)
    toy_build(text, **options)
    settings.configure(cache_dir=None)
    return folder


def test_a_hit_in_a_layer_writes_nothing_anywhere(tmp_path):
    layers = [tmp_path / "absent", warm(tmp_path / "one", "a"), warm(tmp_path / "two", "b")]
    settings.configure(cache_readonly=layers)
    before = tree_state(tmp_path)
    assert not toy_build("a") and not toy_build("b")
    assert tree_state(tmp_path) == before


def test_a_damaged_entry_in_a_layer_is_rebuilt_into_the_own_folder(cache, tmp_path):
    layer = warm(tmp_path / "layer")
    entry_file(layer).write_bytes(b"")
    settings.configure(cache_readonly=layer)
    before = tree_state(layer)
    assert toy_build() and not toy_build()
    assert tree_state(layer) == before


def test_a_damaged_own_entry_falls_through_to_a_layer(cache, tmp_path):
    toy_build()
    entry_file(cache).write_bytes(b"")
    settings.configure(cache_readonly=warm(tmp_path / "layer"))
    assert not toy_build()


@pytest.mark.parametrize(("newest_loadable", "chosen"), [(3, "3.0"), (2, "2.10"), (1, "1.0")])
def test_with_no_compiler_the_newest_loadable_entry_of_any_folder_serves(
    cache, tmp_path, newest_loadable, chosen
):
    layer = tmp_path / "layer"
    for folder, version in [(cache, "1.0"), (cache, "2.9"), (layer, "2.10"), (layer, "3.0")]:
        warm(folder, version=f"toy {version}")
    warm(cache, "b", version="toy 3.5")
    settings.configure(cache_readonly=layer)
    program = build.build(ToyCompiler(None, newest_loadable=newest_loadable), toy_job("a"))
    assert program.image == f"toy {chosen}: a".encode()


def test_with_no_compiler_a_miss_says_so():
    toy_build(version="toy 3.0")
    with pytest.raises(CacheMissError, match=r"built by toy 3.0, whose output .* No compiler is installed"):
        build.build(ToyCompiler(None, newest_loadable=2), toy_job("a"))
    with pytest.raises(CacheMissError, match=r"text is b, and was a\. No compiler is installed"):
        build.build(ToyCompiler(None), toy_job("b"))


def test_an_installed_compiler_never_takes_another_versions_entry(cache):
    assert toy_build(version="toy 1.0") and toy_build(version="toy 1.1")
    assert len(files_in(cache / "v1/entries")) == 2
