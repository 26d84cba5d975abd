"""Small kernels for the runtime's tests."""

import ex_jit

MACROS = """
// Each echo_NAME writes the bytes of its value; each at_NAME only takes a pointer.
#define ECHO(name, ...) __global__ void echo_##name(char first, __VA_ARGS__ value, void* out) { \\
    memcpy(out, &value, sizeof value); }
#define AT(name, ...) __global__ void at_##name(__VA_ARGS__* pointer) {}
"""

# Apart, because it needs the CCCL headers, which PyTorch's CUDA wheels do not bring.
COMPLEX = """
#include <cupy/complex.cuh>
ECHO(complex, complex<float>) AT(complex, complex<float>)
"""

SOURCE = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>

struct Pair { char tag; double value; };
struct alignas(64) TensorMap { unsigned long long words[16]; };
enum class Mode : unsigned char { off, on };

__global__ void saxpy(float a, const float* x, const float* y, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a * x[i] + (y ? y[i] : 0.0f);
}
__global__ void add(float* x, float y) { x[threadIdx.x] += y; }
__global__ void add_strided(float* x, long long step, float y) { x[threadIdx.x * step] += y; }
__global__ void geometry(int* out) { out[0] = gridDim.x; out[1] = gridDim.y; out[2] = blockDim.x; }
__global__ void distance(long long* out, const float* from, float* to) { *out = to - from; }
__global__ void widen(float* out, const __nv_bfloat16* a, const __nv_fp8_e4m3* b) {
    out[threadIdx.x] = float(a[threadIdx.x]) + float(b[threadIdx.x]);
}

ECHO(bool, bool) ECHO(i8, signed char) ECHO(u16, unsigned short) ECHO(i32, int) ECHO(u32, unsigned)
ECHO(i64, long long) ECHO(u64, size_t) ECHO(mode, Mode) ECHO(half, __half) ECHO(bf16, __nv_bfloat16)
ECHO(fp8, __nv_fp8_e4m3) ECHO(f32, float) ECHO(f64, double)
ECHO(float3, float3) ECHO(int4, int4) ECHO(half2, __half2) ECHO(pair, Pair) ECHO(map, TensorMap)
AT(f32, float) AT(const_f32, const float) AT(i32, int) AT(u8, unsigned char) AT(bool, bool) AT(half, __half)
AT(bf16, __nv_bfloat16) AT(float4, float4) AT(float2, float2)
AT(void, void) AT(pair, Pair) AT(table, float*)
"""


def kernel(name):
    """A kernel that has never been called, of a module that is loaded nowhere."""
    source = MACROS + (COMPLEX if name.endswith("complex") else SOURCE)
    return ex_jit.Module(source=source, name="runtime.cu").kernel(name)
