import pytest

from ex_jit import build, settings
from tests.cache.support import ToyCompiler, entry_file, toy_build, toy_job

BASE = {"header": "a" * 32, "define": "1"}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"header": "b" * 32}, "header has changed"),
        ({"define": "2"}, "define is 2, and was 1"),
        ({"define": ""}, "define is empty, and was 1"),
        ({"define": None}, "define is gone (it was 1)"),
        ({"option": "-G"}, "option is new (it is -G)"),
        ({"arch": "sm_90"}, "the target is sm_90, and was sm_80"),
        ({"instantiation": "f<1>"}, "the kernel is f<1>, and was the non-template kernels"),
        ({"version": "toy 1.1"}, "the compiler is toy 1.1, and was toy 1.0"),
        ({"define": "2", "header": "b" * 32}, "define is 2, and was 1; header has changed"),
    ],
)
def test_the_difference_from_the_nearest_entry_is_named(change, expected):
    build.build(ToyCompiler(), toy_job(**BASE))
    build.build(ToyCompiler(), toy_job("further", header="c" * 32, define="3", more="4", arch="sm_86"))
    build.build(ToyCompiler(), toy_job(name="other.toy", **BASE))
    inputs = {label: value for label, value in (BASE | change).items() if value is not None}
    compiler = ToyCompiler(inputs.pop("version", "toy 1.0"))
    assert build.explain(compiler, toy_job(**inputs)).endswith(f"nearest entry: {expected}.")


def test_many_differences_are_cut_short():
    toy_build()
    assert "22 more inputs differ" in build.explain(
        ToyCompiler(), toy_job(**{f"h{n}": "" for n in range(30)})
    )


def test_a_new_source_a_hit_and_a_damaged_entry_are_told_apart(cache):
    assert f"no entry of a source named k.toy in {cache}" in build.explain(ToyCompiler(), toy_job())
    toy_build()
    assert build.explain(ToyCompiler(), toy_job()) == "k.toy for sm_80 is cached, built by toy 1.0."
    entry_file(cache).write_bytes(b"")
    assert f"{entry_file(cache)} is empty" in build.explain(ToyCompiler(), toy_job())


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        ("absent", "is not there"),
        ("bundle.tar", "is a file. Unpack"),
        ("cache/v1", "has no readable v1/entries"),
    ],
)
def test_a_layer_that_can_give_no_hit_is_named(layer, cause, tmp_path):
    toy_build("b")
    (tmp_path / "bundle.tar").touch()
    settings.configure(cache_readonly=[tmp_path / layer, tmp_path / "cache"])
    explanation = build.explain(ToyCompiler(), toy_job())
    assert f"{tmp_path / layer} {cause}" in explanation and explanation.count("read-only layer") == 1
