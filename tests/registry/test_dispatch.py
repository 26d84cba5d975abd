import ctypes
import warnings

import numpy as np
import pytest

import ex_jit
from ex_jit import ArgumentError
from tests.registry.factors import SCALE_SOURCE, plain_factor, write_factor

X = np.arange(100, dtype="f4")


def test_arrays_and_bare_addresses(device, tmp_path):
    registry = ex_jit.Registry(device)
    registry.load(write_factor(tmp_path))
    on_host = np.zeros_like(X)
    registry.dispatch("scale", on_host, X, [X], [100])
    np.testing.assert_array_equal(on_host, 3 * X)

    x, stream = device.array(X), device.stream()
    for spell, null in [
        (lambda a: a, None),
        (lambda a: a.ptr, 0),
        (lambda a: np.uint64(a.ptr), np.int64(0)),
        (lambda a: ctypes.c_void_p(a.ptr), ctypes.c_void_p()),
    ]:
        output = device.zeros(100, "f4")
        registry.dispatch(100, spell(output), spell(x), (null,), np.array([100]), stream)
        np.testing.assert_array_equal(output.numpy(stream), 2 * X)


def test_run_gets_the_callers_arrays_plain_ints_and_a_stream_on_the_registrys_device():
    calls, device = [], ex_jit.get_device("cpu:sm_70")
    registry = ex_jit.Registry(device)
    registry.register(plain_factor(run=lambda *arguments: calls.append(arguments)))
    stream = device.stream()
    assert registry.dispatch("plain", X, None, [X], np.array([1, 2])) is None
    registry.dispatch("plain", None, None, stream=stream)
    (output, input, aux, dims, default_stream), second = calls
    assert output is X and input is None and aux[0] is X
    assert dims == (1, 2) and type(dims[0]) is int and default_stream.device is device
    assert second == (None, None, (), (), stream)


def test_without_a_device_the_arguments_choose_it_and_the_tuning(tmp_path):
    registry, old_device = ex_jit.Registry(), ex_jit.get_device("cpu:sm_75")
    path = write_factor(tmp_path)
    path.write_text(path.read_text().replace('"BY": 2', '"BY": threads'))
    registry.load(path)
    for device, threads in [(old_device, 32), (ex_jit.get_device(), 64)]:
        output = device.empty(100, "f4")
        registry.dispatch("scale", output, X, dims=[100])
        np.testing.assert_array_equal(output.numpy(), threads * X)
    registry.load(write_factor(tmp_path, by=5))
    registry.dispatch("scale", on_host := np.zeros_like(X), X, dims=[100], stream=old_device.stream())
    np.testing.assert_array_equal(on_host, 5 * X)


def test_bad_arguments(registry):
    registry.register(plain_factor(run=pytest.fail))
    elsewhere = ex_jit.get_device("cpu:sm_70").empty(1, "f4")
    for arguments, message in [
        ((X, X, X), "aux must be a list"),
        ((X, X, [], [1.5]), "dims must be a list of integers"),
        ((X, X, [], 3), "dims must be a list of integers"),
        ((-1, X), "not an address"),
        ((elsewhere, X), "cpu:sm_70"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            registry.dispatch("plain", *arguments)


def with_fallback(kernels, listed=True):
    def run(output, input, aux, dims, stream):
        for kernel in kernels:
            kernel(output, output, None, len(output), grid=1, block=len(output), stream=stream)

    def fallback(output, input, aux, dims, stream):
        output += 100

    return plain_factor(run=run, fallback=fallback, kernels=kernels if listed else [])


def doubling():
    return ex_jit.Module(source=SCALE_SOURCE, defines={"BY": 2}).kernel("scale")


def broken():
    return ex_jit.Module(source="__global__ void broken() { nonsense; }").kernel("broken")


@pytest.mark.parametrize("listed", [True, False])
def test_the_fallback_runs_alone_and_warns_once(registry, listed):
    registry.register(with_fallback([doubling(), broken()] if listed else [broken()], listed))
    values = np.ones(1, "f4")
    with pytest.warns(RuntimeWarning, match=r"(?s)'plain'.*fallback.*nonsense") as caught:
        registry.dispatch("plain", values, None)
        registry.dispatch("plain", values, None)
    assert (values[0], len(caught)) == (201, 1)


def test_the_fallback_covers_a_forbidden_compile(registry, fresh_cache):
    ex_jit.configure(compile="never")
    registry.register(with_fallback([doubling()]))
    with pytest.warns(RuntimeWarning, match="fallback"):
        registry.dispatch("plain", values := np.ones(1, "f4"), None)
    assert values[0] == 101


def test_the_fallback_hides_nothing_else(registry):
    registry.register(with_fallback([doubling()]))
    with warnings.catch_warnings(action="error"):
        with pytest.raises(ArgumentError):
            registry.dispatch("plain", np.ones(1, "f8"), None)
        registry.dispatch("plain", values := np.ones(1, "f4"), None)
    assert values[0] == 2


def test_without_a_fallback_the_compile_error_is_raised(registry):
    kernel = broken()
    registry.register(plain_factor(run=lambda *_: kernel(grid=1, block=1), kernels=[kernel]))
    with pytest.raises(ex_jit.CompileError, match="nonsense"):
        registry.dispatch("plain", None, None)
