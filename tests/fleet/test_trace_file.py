"""Reading traces as they come: torn, saved by other tools, joined, or not traces at all."""

import json
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ex_jit
from ex_jit.fleet.plan import plan
from ex_jit.fleet.tasks import Failure
from tests.fleet.projects import SCALE

RECORD = {
    "version": 1,
    "kernel": "scale<int, 1>",
    "platform": "cuda",
    "name": "scale.cu",
    "source": SCALE + "// é \u2028 \x85\n",
    "defines": {"A": "1"},
    "options": ["--use_fast_math", {"flag": "-I", "path": "include"}],
    "include_dirs": ["include", {"installed": "numpy/include"}],
    "recorded": {"folder": "/app", "cwd": "."},
}
FIRST = json.dumps(RECORD)
SECOND = json.dumps({**RECORD, "kernel": "scale<int, 2>"})
BOTH = ["scale<int, 1>", "scale<int, 2>"]


def read(path, content):
    """The kernels, the failures and the warnings."""
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        planned = list(plan(path, "sm_80"))
    kernels = [step.job.instantiation for step in planned if not isinstance(step, Failure)]
    failures = [step for step in planned if isinstance(step, Failure)]
    return kernels, failures, [str(warning.message) for warning in caught]


HARMLESS = {
    "no final newline": f"{FIRST}\n{SECOND}",
    "CRLF": f"{FIRST}\r\n{SECOND}\r\n",
    "CR": f"{FIRST}\r{SECOND}\r",
    "blank lines": f"\n\n{FIRST}\n \t\n\n{SECOND}\n\n",
    "a byte-order mark": f"\ufeff{FIRST}\n{SECOND}\n",
    "two joined, each with a mark": f"\ufeff{FIRST}\n\ufeff{SECOND}\n",
    "two joined, the first without a newline": f"{FIRST}{SECOND}\n",
    "UTF-16": f"{FIRST}\r\n{SECOND}\r\n".encode("utf-16"),
    "NULs after a crash": f"{FIRST}\n\0\0\0\0{SECOND}\n",
    "unescaped line separators": f"{json.dumps(RECORD, ensure_ascii=False)}\n{SECOND}\n",
    "a field of a later release": f"{json.dumps({**RECORD, 'note': [1]})}\n{SECOND}\n",
}


@pytest.mark.parametrize("content", HARMLESS.values(), ids=HARMLESS)
@pytest.mark.parametrize("name", ["trace.jsonl", "kernels.log"])
def test_harmless_forms(content, name, tmp_path):
    assert read(tmp_path / name, content) == (BOTH, [], [])


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (f"{FIRST}\n{SECOND}\n{FIRST[:50]}", 3),
        (f"{FIRST}\n{FIRST[:50]}\n{SECOND}\n", 2),
        (f"{FIRST}\n{FIRST[:50]}{SECOND}\n", 2),
        (f"{FIRST}\n{SECOND}\n".encode() + b'{"source": "\xc3', 3),
        (f"{FIRST}\n{'[' * 100_000}\n{SECOND}\n", 2),
    ],
    ids=["last", "in the middle", "joined to the next", "inside a character", "deeply nested"],
)
def test_a_torn_line_costs_a_warning(content, line, tmp_path):
    kernels, failures, [warning] = read(tmp_path / "trace.jsonl", content)
    assert (kernels, failures) == (BOTH, [])
    assert f"line {line}." in warning


def test_a_trace_cut_anywhere_keeps_its_whole_lines(tmp_path):
    content = f"{FIRST}\n{SECOND}\n"
    for length in range(len(content)):
        whole = (length >= len(FIRST)) + (length >= len(content) - 1)
        assert read(tmp_path / "trace.jsonl", content[:length])[:2] == (BOTH[:whole], [])


def test_an_empty_trace_is_pointed_out(tmp_path):
    assert "records no kernels" in read(tmp_path / "trace.jsonl", "")[2][0]


@pytest.mark.parametrize(
    ("line", "mentions"),
    [
        (json.dumps({**RECORD, "version": 2}), "Upgrade ex-jit"),
        ('{"prompt": "hello"}', "no version"),
        (json.dumps({**RECORD, "defines": ["A"]}), "'defines'"),
        (json.dumps({**RECORD, "file": "a.cu"}), "either 'file' or 'source'"),
        (json.dumps({**RECORD, "factor": {"builtin": "no_such_operator"}}), "no_such_operator"),
    ],
)
def test_a_whole_line_that_is_no_record_fails_alone(line, mentions, tmp_path):
    kernels, [failure], _ = read(tmp_path / "trace.jsonl", f"{FIRST}\n{line}\n{SECOND}\n")
    assert kernels == BOTH
    assert mentions in str(failure.error)


@pytest.mark.parametrize("content", ["hello\n", b"\x1f\x8b\x08\xff\xfe", json.dumps(RECORD, indent=2)])
def test_what_is_no_trace_is_a_failure(content, tmp_path):
    kernels, [failure], _ = read(tmp_path / "trace.jsonl", content)
    assert not kernels and "not a trace" in str(failure.error)


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text(max_size=8)
    | st.sampled_from(["/", "..", "a.cu", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["installed", "flag", "path", "builtin", "variant", "cwd", "folder"]), inner
        )
    ),
    max_leaves=5,
)
FIELDS = st.sampled_from([*RECORD, "file", "headers", "arch_specific", "directory", "factor"])
CHANGED = st.dictionaries(FIELDS, JSON, max_size=2).map(
    lambda changes: json.dumps({**RECORD, **changes}).encode()
)
SPLICED = st.builds(
    lambda start, junk, end: FIRST.encode()[:start] + junk + FIRST.encode()[end:],
    st.integers(0, len(FIRST)),
    st.binary(max_size=6),
    st.integers(0, len(FIRST)),
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(line=CHANGED | SPLICED)
def test_any_line_gives_a_task_or_a_clear_failure_and_spares_its_neighbours(line, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "fuzzed.jsonl"
    kernels, failures, _ = read(path, FIRST.encode() + b"\n" + line + b"\n" + SECOND.encode())
    assert [kernels[0], kernels[-1]] == BOTH
    for failure in failures:
        assert isinstance(failure.error, ex_jit.ExJitError)
        assert failure.error.__cause__ is None or type(failure.error) is not ex_jit.ExJitError
