import dataclasses
import pickle

import pytest

from ex_jit.program import Parameter, Program, Signature

PARAMETER = Parameter(type="int", size=4, alignment=4)


def test_records_behave_as_dataclasses():
    named = dataclasses.replace(PARAMETER, name="n")
    assert (named.name, named.lanes, dataclasses.asdict(named)["size"]) == ("n", 1, 4)
    assert named != PARAMETER == pickle.loads(pickle.dumps(PARAMETER))
    assert len({named, PARAMETER, dataclasses.replace(named)}) == 2
    assert repr(Signature(name="f", parameters=())) == "Signature(name='f', parameters=())"
    first, second = (Program(arch="sm_80", image=b"", kernels={}) for _ in range(2))
    assert first.variables == {} and first.variables is not second.variables


def test_records_are_frozen_and_keyword_only():
    with pytest.raises(dataclasses.FrozenInstanceError):
        PARAMETER.size = 8
    with pytest.raises(dataclasses.FrozenInstanceError):
        del PARAMETER.size
    with pytest.raises(TypeError, match="positional"):
        Signature("f", ())
    with pytest.raises(TypeError, match="'parameters'"):
        Signature(name="f")
    with pytest.raises(TypeError, match="'colour'"):
        Signature(name="f", parameters=(), colour=1)
