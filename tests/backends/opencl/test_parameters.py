"""Signatures from argument information, and the launches that OpenCL alone can refuse."""

import numpy as np
import pytest

import ex_jit

SOURCE = """
typedef float real;
typedef real scalar;
typedef ushort4 pixel;
typedef signed char tiny;
typedef struct { char tag; long count; } Pair;
struct __attribute__((packed)) Packed { char tag; int value; };
union Either { int whole; char bytes[6]; };
enum Mode { OFF = -1, ON = 1 };
struct Opaque;

kernel void values(scalar a, pixel b, tiny c, Pair d, struct Packed e, union Either f, enum Mode g, float3 h,
                   unsigned long i, global float* out) {
    out[0] = a; out[1] = b.w; out[2] = c; out[3] = d.count; out[4] = e.value; out[5] = f.whole; out[6] = g;
    out[7] = h.z; out[8] = i;
}
kernel void pointers(global const real* restrict a, constant uint* b, global Pair* c, global void* d,
                     global half* e, global float (*f)[4], global volatile int* g, global struct Opaque* h,
                     global float4* i, global size_t* j) {}
kernel void two_locals(local int* first, global int* out, local int* second) {
    local int fixed[100];
    int i = get_local_id(0);
    first[i] = i; second[i] = 10 * i; fixed[i] = 100 * i;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[i] = first[3 - i] + second[3 - i] + fixed[3 - i];
}
__attribute__((reqd_work_group_size(4, 2, 1))) kernel void fixed_block(global int* out) { out[0] = 1; }
kernel void pictures(read_only image2d_t picture, sampler_t how) {}
"""


@pytest.fixture
def module(opencl):
    ex_jit.configure(device="opencl")
    return ex_jit.Module(source=SOURCE, name="types.cl")


def parameters(module, name):
    return module.kernel(name).compile().signature.parameters


def test_values_have_their_true_size_and_type(module):
    assert [(p.type, p.size, p.alignment, p.dtype, p.lanes) for p in parameters(module, "values")[:-1]] == [
        ("scalar", 4, 4, "float32", 1),
        ("pixel", 8, 8, "uint16", 4),
        ("tiny", 1, 1, "int8", 1),
        ("Pair", 16, 8, None, 1),
        ("struct Packed", 5, 1, None, 1),
        ("union Either", 8, 4, None, 1),
        ("enum Mode", 4, 4, "int32", 1),
        ("float3", 16, 16, "float32", 3),
        ("ulong", 8, 8, "uint64", 1),
    ]


def test_values_arrive(module):
    pair = np.array((0, 2**40), np.dtype("i1,i8", align=True))
    packed = np.array((0, 5), "i1,i4")
    out = np.zeros(9, "f4")
    arguments = (1.5, (0, 0, 0, 2), -3, pair, packed, (6).to_bytes(8, "little"), -1, (0, 0, 8), 2**63)
    module.kernel("values")(*arguments, out, grid=1, block=1)
    assert out.tolist() == [1.5, 2, -3, 2**40, 5, 6, -1, 8, 2**63]


def test_pointers_know_their_target(module):
    assert [(p.type, p.dtype, p.const, p.pointee_size) for p in parameters(module, "pointers")] == [
        ("global const real*", "float32", True, 4),
        ("constant uint*", "uint32", True, 4),
        ("global Pair*", None, False, 16),
        ("global void*", "void", False, 0),
        ("global half*", "float16", False, 2),
        ("global float*", "float32", False, 4),
        ("global int*", "int32", False, 4),
        ("global struct Opaque*", None, False, 0),
        ("global float4*", "float32", False, 16),
        ("global size_t*", "uint64", False, 8),
    ]


def test_each_local_pointer_gets_shared_bytes(module, opencl):
    kernel, out = module.kernel("two_locals"), np.zeros(4, "i4")
    assert [p.name for p in parameters(module, "two_locals")] == ["out"]
    assert kernel.compile().shared_bytes >= 400
    kernel(out, grid=1, block=4, shared_bytes=16)
    assert out.tolist() == [333, 222, 111, 0]
    with pytest.raises(ex_jit.ArgumentError, match="Give its size as shared_bytes"):
        kernel(out, grid=1, block=4)
    limit = opencl.hardware.max_shared_bytes
    with pytest.raises(ex_jit.ArgumentError, match=f"the limit is {limit}"):
        kernel(out, grid=1, block=4, shared_bytes=limit // 2)


def test_required_block_is_named(module):
    kernel, out = module.kernel("fixed_block"), np.zeros(1, "i4")
    with pytest.raises(ex_jit.ArgumentError, match=r"reqd_work_group_size\(4, 2, 1\)"):
        kernel(out, grid=1, block=8)
    kernel(out, grid=1, block=(4, 2))
    assert out[0] == 1


def test_images_are_refused_by_name(module):
    with pytest.raises(ex_jit.DeviceError, match="image2d_t picture, sampler_t how"):
        module.kernel("pictures")(grid=1, block=1)


def test_a_pointer_to_an_atomic_takes_its_plain_type(opencl):
    if opencl.hardware.compute_capability < (3, 0):
        pytest.skip("needs a driver for OpenCL 3.0")
    source = """kernel void count(volatile global atomic_int* total) {
        atomic_fetch_add_explicit(total, 1, memory_order_relaxed, memory_scope_work_group);
    }"""
    count, total = ex_jit.Module(source=source, options=["-cl-std=CL3.0"]).kernel("count"), np.zeros(1, "i4")
    count(total, grid=1, block=8, device=opencl)
    assert total[0] == 8
    with pytest.raises(ex_jit.ArgumentError, match="int32"):
        count(np.zeros(1, "f4"), grid=1, block=8, device=opencl)
