"""The way into every driver function: the checks that all of them share, and failures on request."""

import ctypes
import inspect
import os
import sys
import traceback

from cuda.bindings import driver as cu

from tests.standin.model.state import Refusal, machine, thread
from tests.standin.model.work import check_unsafe_call

# The C types of parameters. A Word is a handle, an address or a size.
Int, Flags, Word, Text = ctypes.c_int, ctypes.c_uint, ctypes.c_uint64, ctypes.c_char_p
IntOut, WordOut, FloatOut = map(ctypes.POINTER, (Int, Word, ctypes.c_float))

_addresses = {}


def find(name, version):
    """The bindings ask for each function with the version of CUDA that gave it its present form."""
    name = name.decode()
    machine.versions_asked.setdefault(name, []).append(version)
    return _addresses.get(name) if version <= machine.driver_version else None


def permanent_address(function, result_type, parameter_types):
    callback = ctypes.CFUNCTYPE(result_type, *parameter_types)(function)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
    return ctypes.cast(callback, ctypes.c_void_p).value


def driver_function(*, needs="context", unsafe=False):
    """Export a function whose annotations are its C parameter types. It fails by raising `Refusal`.

    It `needs` "nothing", "init", or a current "context" with no sticky error. An `unsafe` one is of the kind
    that a graph capture forbids.
    """

    def export(function):
        is_finalizing = sys.is_finalizing
        deinitialized = status_code("DEINITIALIZED")

        def enter(*arguments):
            if is_finalizing():
                return deinitialized
            try:
                _run(function, arguments, needs, unsafe)
            except Refusal as refusal:
                return status_code(refusal.status)
            except BaseException:
                machine.report(f"{function.__name__} raised {traceback.format_exc()}")
                return status_code("UNKNOWN")
            return 0

        types = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
        _addresses[function.__name__] = permanent_address(enter, Int, types)
        return function

    return export


def status_code(name):
    return int(getattr(cu.CUresult, f"CUDA_ERROR_{name}"))


def _run(function, arguments, needs, unsafe):
    name = function.__name__
    if os.getpid() != machine.pid:
        machine.calls[name] += 1
        raise Refusal("NOT_INITIALIZED")
    with machine.exclusive():
        machine.calls[name] += 1
        if needs != "nothing" and not machine.started:
            raise Refusal("NOT_INITIALIZED")
        if needs == "context":
            thread.context.check()
        if unsafe:
            check_unsafe_call()
        if (failure := machine.failures.get(name)) and (status := next(failure, None)):
            raise Refusal(status)
        function(*arguments)
