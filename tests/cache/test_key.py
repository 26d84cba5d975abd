import re

import pytest

from ex_jit.cache.key import NAME_PATTERN, Key, kernel_tag, source_tag, stem_of

FIELDS = {
    "source": "k.cu",
    "kernel": "",
    "target": "sm_80",
    "compiler": "c 1",
    "inputs": {"a": "1", "b": "2"},
}


def key(**changes):
    return Key(**FIELDS | changes)


def test_every_field_changes_the_name():
    changes = [
        {},
        {"source": "j.cu"},
        {"source": "k\udcff.cu"},
        {"kernel": "f<1>"},
        {"target": "sm_80a"},
        {"compiler": "c 2"},
        {"inputs": {"a": "1"}},
        {"inputs": {"a": "2", "b": "1"}},
        {"inputs": {"a": "1", "b": "2", "c": ""}},
        # Text that only moves from one field to the next.
        {"inputs": {"a1": "", "b": "2"}},
        {"inputs": {"a": "1b2"}},
        {"inputs": {"a": "11:b1:2"}},
        {"source": "k.c", "kernel": "u"},
    ]
    names = {key(**change).name for change in changes}
    assert len(names) == len(changes)
    assert all(re.fullmatch(NAME_PATTERN, name) for name in names)


def test_the_order_of_inputs_does_not():
    assert key(inputs={"b": "2", "a": "1"}).name == key().name


@pytest.mark.parametrize(
    ("change", "shared"),
    [
        ({"compiler": "c 2"}, {stem_of, kernel_tag, source_tag}),
        ({"inputs": {}, "target": "sm_90"}, {kernel_tag, source_tag}),
        ({"kernel": "f<1>"}, {source_tag}),
        ({"source": "j.cu"}, set()),
    ],
)
def test_related_entries_share_parts_of_their_names(change, shared):
    parts = (stem_of, kernel_tag, source_tag)
    assert {part for part in parts if part(key(**change).name) == part(key().name)} == shared
