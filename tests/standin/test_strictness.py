"""The stand-in catches the mistakes that it exists to catch. These tests call the driver directly."""

import numpy as np
import pytest
from cuda.bindings import driver as cu

import ex_jit
from tests.backends.cuda.support import KERNELS, checked, current, in_new_thread, primary_context

Status = cu.CUresult


def cubin(arch):
    return ex_jit.Module(KERNELS).kernel("saxpy").compile(arch).cubin


class Saxpy:
    """One element of it, on memory and a stream of its own."""

    def __init__(self):
        self.module = checked(cu.cuModuleLoadData(cubin("sm_80")))
        self.function = checked(cu.cuModuleGetFunction(self.module, b"saxpy"))
        self.stream = checked(cu.cuStreamCreate(1))
        self.memory = int(checked(cu.cuMemAlloc(4)))
        self.values = np.array([np.float32(2).view("u4"), *[self.memory] * 3, 1], "u8")
        self.table = np.array([self.values.ctypes.data + 8 * index for index in range(5)], "u8")
        self.one = np.ones(1, "f4")
        checked(cu.cuMemcpyHtoDAsync(self.memory, self.one, 4, self.stream))

    def launch(self, shared_bytes=0):
        shape = (1, 1, 1, 1, 1, 1, shared_bytes)
        return cu.cuLaunchKernel(self.function, *shape, self.stream, self.table.ctypes.data, 0)[0]

    def read(self, stream):
        result = np.zeros(1, "f4")
        checked(cu.cuMemcpyDtoHAsync(result, self.memory, 4, stream))
        checked(cu.cuStreamSynchronize(stream))
        return result[0]


@pytest.fixture
def saxpy(standin):
    checked(cu.cuInit(0))
    with current(primary_context()):
        yield Saxpy()


def test_a_missing_ordering_gives_a_wrong_result(saxpy):
    assert not saxpy.launch()
    assert saxpy.read(0) != 3
    assert saxpy.read(saxpy.stream) == 3


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda saxpy: cu.cuMemFree(saxpy.memory), "after it was freed"),
        (lambda saxpy: cu.cuModuleUnload(saxpy.module), "unloaded before it ran"),
    ],
)
def test_an_early_release_is_caught(standin, saxpy, mistake, complaint):
    assert not saxpy.launch()
    checked(mistake(saxpy))
    assert cu.cuStreamSynchronize(saxpy.stream)[0]
    assert complaint in standin.violations.pop()


@pytest.mark.parametrize(
    ("shift", "complaint"), [(None, "was given 2"), (-4, "4 bytes for a parameter of 8")]
)
def test_wrong_parameters_are_caught(standin, saxpy, shift, complaint):
    saxpy.table[2] = 0 if shift is None else int(saxpy.table[2]) + shift
    assert saxpy.launch() == Status.CUDA_ERROR_INVALID_VALUE
    assert complaint in standin.violations.pop()


def test_contexts_images_and_symbols_are_checked(standin, saxpy):
    assert in_new_thread(saxpy.launch) == Status.CUDA_ERROR_INVALID_CONTEXT
    with current(primary_context(1)):
        assert saxpy.launch() == Status.CUDA_ERROR_INVALID_HANDLE
        assert cu.cuModuleLoadData(cubin("sm_80"))[0] == Status.CUDA_ERROR_NO_BINARY_FOR_GPU
    assert cu.cuModuleGetFunction(saxpy.module, b"daxpy")[0] == Status.CUDA_ERROR_NOT_FOUND
    assert saxpy.launch(shared_bytes=49 << 10) == Status.CUDA_ERROR_INVALID_VALUE


def test_an_allocation_in_another_thread_ruins_a_global_capture(saxpy):
    def allocate():
        with current(primary_context()):
            return cu.cuMemAlloc(4)[0]

    checked(cu.cuStreamBeginCapture(saxpy.stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    assert in_new_thread(allocate) == Status.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
    assert cu.cuStreamEndCapture(saxpy.stream)[0] == Status.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
