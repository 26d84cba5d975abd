import pytest

import ex_jit
from ex_jit.registry import default


@pytest.fixture
def registry():
    with ex_jit.Registry("cpu") as registry:
        yield registry


@pytest.fixture(autouse=True)
def own_default_registry(monkeypatch):
    monkeypatch.setattr(default, "_default", None)
