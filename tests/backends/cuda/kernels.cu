extern "C" __global__ void saxpy(float a, const float* x, const float* y, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a * x[i] + y[i];
}

__global__ void add(int* values, int amount) { values[blockIdx.x * blockDim.x + threadIdx.x] += amount; }

__global__ void copy(int* out, const int* in) { out[threadIdx.x] = in[threadIdx.x]; }

__global__ void architecture(int* out) { *out = __CUDA_ARCH__; }

__global__ void __launch_bounds__(128) narrow(int* out) { out[threadIdx.x] = 1; }

// 32 KiB of static shared memory, and `words` of dynamic.
__global__ void roomy(int* out, int words) {
    __shared__ int fixed[8192];
    extern __shared__ int dynamic[];
    fixed[8191 - threadIdx.x] = 1;
    dynamic[words - 1 - threadIdx.x] = 2;
    __syncthreads();
    *out = fixed[8191] + dynamic[words - 1];
}

struct alignas(64) TensorMap {
    unsigned long long words[16];
};

__global__ void last_word(char pad, const __grid_constant__ TensorMap map, unsigned long long* out) {
    *out = map.words[15] + pad;
}

__constant__ int offset;

__global__ void add_offset(int* values) { values[threadIdx.x] += offset; }
