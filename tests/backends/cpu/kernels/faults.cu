#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void store(float* out, const float* in, long long to, long long from) {
    if (blockIdx.y == 1 && threadIdx.x == 5) out[to] = in[from];  // store
}

__device__ __forceinline__ float fetch(const float* in, int index) {
    return in[index];  // fetch
}

__global__ void inlined(float* out, int index) {
    *out = fetch(out, index);  // inlined
}

__global__ void neighbours(int* out, int index) {
    __shared__ int first[32], second[32];
    second[threadIdx.x] = threadIdx.x;
    first[threadIdx.x + index] = threadIdx.x;  // neighbours
    __syncthreads();
    out[threadIdx.x] = first[31 - threadIdx.x] + second[31 - threadIdx.x];
}

__global__ void dynamic(int* out) {
    extern __shared__ int scratch[];
    scratch[threadIdx.x] = threadIdx.x;
    __syncthreads();
    *out = scratch[0];
}

namespace tables { __device__ int squares[4]; }
__constant__ int limits[4];

__global__ void variables(int* out, int square, int limit) { *out = tables::squares[square] + limits[limit]; }

struct Five { int items[5]; };
struct Span { int length; int* data; };

__global__ void by_value(int* out, const __grid_constant__ Five five, int index) { *out = five.items[index]; }
__global__ void in_struct(Span span) { span.data[span.length] = 1; }
__global__ void indirect(int** pointers) { **pointers = 1; }
__global__ void misaligned(const char* bytes, float4* out) { *out = *(const float4*)(bytes + 4); }
__global__ void overwrite(const int* in) { *const_cast<int*>(in) = 1; }
__global__ void overwrite_atomically(const int* in) { atomicAdd(const_cast<int*>(in), 1); }
__global__ void divide(int* cells) { cells[2] = cells[0] / cells[1], cells[3] = cells[0] % cells[1]; }
__global__ void print(const char* text) { printf("%s", text); }

__global__ void two_barriers() {
    if (threadIdx.x < 32) asm volatile("bar.sync 1;");  // first barrier
    else asm volatile("bar.sync 2;");  // second barrier
}

__global__ void counted_barrier(int count) {
    if (threadIdx.x < 32) asm volatile("bar.sync 1, %0;" ::"r"(count));
}

__global__ void lanes_elsewhere(int* out) {
    if (threadIdx.x < 16) *out = __shfl_sync(~0u, threadIdx.x, 0);  // shuffle
    __syncthreads();
}

__global__ void foreign_mask(int* out) { *out = __ballot_sync(0xFFFF, 1); }

__global__ void transpose(int* out) { asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(*out)); }

__global__ void check(const int* in) {
    int value = in[THREAD];
    assert(value >= 0);  // assert
}

__global__ void trap() { __trap(); }

__device__ __noinline__ int descend(volatile int* depth) { return ++*depth ? descend(depth) * *depth : 0; }
__global__ void bottomless(int* depth) { *depth = descend(depth); }

__device__ int identity(int x) { return x; }
__device__ int (*known)(int) = identity;
__global__ void call(int* out, long long offset) { *out = ((int (*)(int))((char*)known + offset))(1); }

__global__ void heap(int** kept, int index, int frees) {
    int* volatile items = *kept = (int*)malloc(16);
    for (int i = 0; i < frees; i++) free(items);
    items[index] = 1;
}

__global__ void exhaust_heap(int* out) { *out = malloc(1ull << 40) == nullptr; }

// Each thread reads and writes at addresses that its input makes up.
__global__ void scatter(long long* valid, const long long* offsets) {
    __shared__ long long shared[4];
    long long local[4] = {}, *bases[] = {valid, shared, local, nullptr};
    volatile long long* target = (long long*)((char*)bases[offsets[0]] + offsets[1]);
    *target = *target + 1;
}

__global__ void spin(volatile int* flags) {
    flags[1] = 1;
    while (!flags[0]) {}
}

__global__ void count_for_ever(unsigned long long* out, unsigned long long step) {
    out[1] = 1;
    unsigned long long x = 1;
    while (x) x = x * 3 + step;
    out[0] = x;
}

__global__ void __launch_bounds__(64) bounded() {}

#define TEST_WAIT "{ .reg .pred p; mbarrier.test_wait.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"

__global__ void unreached_mbarrier(unsigned expected) {
    __shared__ unsigned long long barrier;
    unsigned address = __cvta_generic_to_shared(&barrier), is_over = 0;
    if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(expected));
    __syncthreads();
    unsigned long long token;
    asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(token) : "r"(address));
    while (!is_over) {
        asm volatile(TEST_WAIT : "=r"(is_over) : "r"(address), "l"(token));  // test
        __nanosleep(20);
    }
}
