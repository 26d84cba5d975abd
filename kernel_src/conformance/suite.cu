// The kernels of ex_jit.testing. A back end for another language supplies the same ones.

struct Record {
    signed char tag;
    long long count;
    float weight;
};

__device__ int total[2] = {5, 6};

// out = a x + y
__global__ void saxpy(float a, const float* x, const float* y, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a * x[i] + y[i];
}

// data = data * factor + term. Two of these do not commute, so the result shows their order.
__global__ void advance(int* data, int factor, int term, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) data[i] = data[i] * factor + term;
}

// Keeps a stream busy: repeats data[0] = data[0] * 1664525 + 1013904223, modulo 2^32.
__global__ void churn(unsigned* data, int rounds) {
    unsigned value = data[0];
    for (int i = 0; i < rounds; ++i) value = value * 1664525u + 1013904223u;
    data[0] = value;
}

// Mixed widths, so that the arguments need padding.
__global__ void scalars(signed char a, long long b, unsigned short c, float d, unsigned e,
                        long long* integers, float* real) {
    integers[0] = a;
    integers[1] = b;
    integers[2] = c;
    integers[3] = e;
    real[0] = d;
}

__global__ void aggregates(signed char pad, Record record, float4 vector, const Record* table, float* out) {
    out[0] = pad + record.tag;
    out[1] = record.count;
    out[2] = record.weight;
    out[3] = vector.x + 10 * vector.y + 100 * vector.z + 1000 * vector.w;
    out[4] = table[1].count;
}

// Each thread writes its block's number and its own into out[z][y][x], counting x fastest.
__global__ void positions(int* out) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z;
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    out[(z * gridDim.y * blockDim.y + y) * gridDim.x * blockDim.x + x] = 1000 * block + thread;
}

// Reverses each block's part of data, through dynamic shared memory.
__global__ void reverse(int* data) {
    extern __shared__ int staged[];
    int* part = data + blockIdx.x * blockDim.x;
    staged[threadIdx.x] = part[threadIdx.x];
    __syncthreads();
    part[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}

// Sets target[index] to 7. Then out[0] = source[0], or -1 if source is null.
__global__ void write_then_read(int* target, int index, const int* source, int* out) {
    target[index] = 7;
    out[0] = source ? source[0] : -1;
}

// The reload tests edit this number.
__global__ void stamp(int* out) { out[0] = 1111; }

// Only for devices with module variables.
__global__ void accumulate() { total[0] += total[1]; }
