"""The operators at the sizes of real models, and the benchmark that times them there."""

import numpy as np
import pytest

import ex_jit
from tests.ops.harness import assert_elementwise, assert_same_bits
from tests.ops.livox import assert_compacted
from tests.ops.test_code import MATRIX_OPERATORS
from tests.standin import idle_variables
from tests.support import ROOT, run_cli, run_python
from tools.benchmarks import operators
from tools.benchmarks.operator_cases import all_cases


def test_after_a_prewarm_nothing_compiles_at_any_model_size_or_token_count():
    run_cli("prewarm", "--builtin", "--arch", "sm_80")
    code = """
        import ex_jit
        from tools.benchmarks.operator_cases import all_cases

        device = ex_jit.get_device("cuda")
        cases = list(all_cases())
        for case in cases:
            case.call(case.on_device(device, filled=False))
        print(*sorted({case.operator for case in cases}))
    """
    result = run_python(code, cwd=ROOT, EX_JIT_COMPILE="never", **idle_variables())
    assert result.stdout.split() == ex_jit.ops.__all__


def small_cases():
    return [
        case
        for case in all_cases([1, 64])
        if case.operator not in MATRIX_OPERATORS and "T=1" not in case.label
    ]


def as_tensor(torch, value):
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(value.copy().view(f"i{value.itemsize}")).view(getattr(torch, value.dtype.name))


def as_numpy(torch, tensor):
    return (
        tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
        .numpy()
        .view(str(tensor.dtype).removeprefix("torch."))
    )


@pytest.mark.torch
@pytest.mark.parametrize("case", small_cases(), ids=str)
def test_on_tensors_each_operator_agrees_with_its_pytorch_baseline(case):
    import torch

    inputs, outcomes = case.on_host(), []
    for function in (case.call, lambda arguments: case.baseline()(**arguments)):
        arguments = {name: as_tensor(torch, value) for name, value in inputs.items()}
        outcome = arguments | dict(enumerate(function(arguments) or ()))
        outcomes.append(
            {name: as_numpy(torch, value) for name, value in outcome.items() if not np.isscalar(value)}
        )
    ours, theirs = outcomes
    assert ours.keys() == theirs.keys()
    for name, array in ours.items():
        if (case.operator, name) == ("slot_compactor", "assembly"):
            sizes = [
                inputs[size]
                for size in ("num_slots", "slot_stride", "slot_size", "first_slot_offset", "n_succeeded")
            ]
            assert_compacted(array, inputs[name], *sizes)
            assert_compacted(theirs[name], inputs[name], *sizes)
        elif name == "sorted_token_ids":
            owners = np.append(inputs["topk_ids"], -1)
            assert_same_bits(owners[array], owners[theirs[name]])
        elif array.dtype.kind in "iu":
            assert_same_bits(array, theirs[name])
        else:
            assert_elementwise(array, theirs[name])


@pytest.mark.parametrize("with_pytorch", [False, pytest.param(True, marks=pytest.mark.torch)])
def test_the_benchmark_rehearses_on_the_cpu_device(with_pytorch):
    timer = operators.Timer(ex_jit.get_device("cpu"), buffer_bytes=1 << 12)
    pytorch = operators.PyTorch(timer) if with_pytorch else None
    case = next(case for case in all_cases([1]) if case.consumes)
    rows = list(operators.measure_case(case, timer, pytorch, compiled=False, rounds=1))
    assert [row.peer for row in rows] == ["floor", "eager PyTorch"][: 1 + with_pytorch]
    assert all(row.measured > 0 and row.peer_measured > 0 for row in rows)
