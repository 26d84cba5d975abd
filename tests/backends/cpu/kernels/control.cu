#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void coordinates(int* out) {
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    int* own = out + 8 * (block * blockDim.x * blockDim.y * blockDim.z + thread);
    own[0] = blockIdx.z, own[1] = blockIdx.y, own[2] = blockIdx.x;
    own[3] = threadIdx.z, own[4] = threadIdx.y, own[5] = threadIdx.x;
    asm("mov.u32 %0, %%laneid;" : "=r"(own[6]));
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(own[7]));
}

__global__ void collatz(int* steps) {
    int count = 0;
    for (long long n = THREAD + 1; n != 1; count++) n = n % 2 ? 3 * n + 1 : n / 2;
    steps[THREAD] = count;
}

__global__ void branch_table(int* out, int entries) {
    asm("{ table: .branchtargets zero, one, two;\n brx.idx %1, table;\n"  // table
        "zero: mov.u32 %0, 10; bra end;\n one: mov.u32 %0, 11; bra end;\n two: mov.u32 %0, 12;\n end: }"
        : "=r"(out[THREAD]) : "r"(THREAD % entries));
}

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ int square(int n) { return n * n; }
__device__ int (*functions[])(int) = {fibonacci, square};

struct Shape { virtual __device__ int corners() const = 0; };
struct Triangle : Shape { __device__ int corners() const override { return 3; } };
struct Polygon : Shape {
    int count;
    __device__ Polygon(int count) : count(count) {}
    __device__ int corners() const override { return count; }
};

__global__ void by_pointer(int* out, int* corners) {
    out[THREAD] = functions[THREAD % 2](THREAD / 2);
    Shape* shape = THREAD % 3 ? (Shape*)new Polygon(THREAD) : new Triangle;
    corners[THREAD] = shape->corners();
    free(shape);
}

struct Record { char tag; double weight; short items[7]; };

__device__ __noinline__ Record rotate(Record record, int* calls, int depth) {
    ++*calls;
    record.items[depth % 7] += record.tag;
    record.weight *= 2;
    return depth ? rotate(record, calls, depth - 1) : record;
}

__global__ void structs_by_value(double* out) {
    int calls = 0;
    Record record = rotate({3, 0.5, {}}, &calls, THREAD);
    out[THREAD] = record.weight + record.items[THREAD % 7] + 1000 * calls;
}

// A tree reduction with one level of recursion, and one barrier, for each step.
__device__ __noinline__ int fold(int* values, int width) {
    __syncthreads();
    if (width == 0) return values[0];
    if (threadIdx.x < width) values[threadIdx.x] += values[threadIdx.x + width];
    return fold(values, width / 2) + 1;
}

__global__ void barrier_in_function(int* out) {
    __shared__ int values[128];
    values[threadIdx.x] = THREAD;
    out[THREAD] = fold(values, 64);
}

__global__ void early_exit(int* out, int count) {
    __shared__ int values[128];
    if (threadIdx.x >= count) return;
    values[threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = values[count - 1 - threadIdx.x];
}

__global__ void barrier_votes(int* out) {
    out[5 * THREAD] = __syncthreads_count(threadIdx.x % 3 == 0);
    out[5 * THREAD + 1] = __syncthreads_and(threadIdx.x != 70);
    out[5 * THREAD + 2] = __syncthreads_and(threadIdx.x < 1000);
    out[5 * THREAD + 3] = __syncthreads_or(threadIdx.x == 70);
    out[5 * THREAD + 4] = __syncthreads_or(threadIdx.x > 1000);
}

// The second warp produces for the first. The third takes no part in their barriers.
__global__ void producer_consumer(int* out, int rounds) {
    __shared__ int slot[32];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (int round = 0; round < rounds && warp < 2; round++) {
        if (warp == 1) {
            slot[lane] = round * lane;
            asm volatile("bar.arrive 1, 64;\n bar.sync 2, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            out[lane] += slot[31 - lane];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
    __syncthreads();
}

// Each block waits for the one after it, which has not started yet.
__global__ void wait_for_next_block(volatile int* chain) {
    __shared__ int seen;
    bool ready = blockIdx.x + 1 == gridDim.x;
    while (!ready) {
        if (threadIdx.x == 0) seen = chain[blockIdx.x + 1];
        __syncthreads();
        ready = seen;
        __syncthreads();
    }
    if (threadIdx.x == 0) chain[blockIdx.x] = blockIdx.x + 1 == gridDim.x ? 1 : seen + 1;
}

__global__ void lock_in_shared_memory(int* out) {
    __shared__ int lock, total;
    if (threadIdx.x == 0) lock = total = 0;
    __syncthreads();
    while (atomicCAS(&lock, 0, 1)) __nanosleep(10);
    __threadfence_block();
    total += threadIdx.x;
    __syncwarp(1 << threadIdx.x % 32);
    __threadfence_block();
    atomicExch(&lock, 0);
    __syncthreads();
    *out = total;
}

__global__ void timed_wait(long long* out) {
    long long start = clock64();
    while (clock64() - start < 100000) {}
    out[THREAD] = clock64() - start;
}

__global__ void tickets(int* order, int* counter, float* total, const float* values) {
    order[THREAD] = atomicAdd(counter, 1);
    __syncthreads();
    atomicAdd(total, values[THREAD]);
}

__global__ void greet(const char* name) {
    printf("%s %d.%d|%5.2f|%-4d|%+e|%#x|%llu|%c|%05d|%%\n", name, blockIdx.x, threadIdx.x, 3.14159f, -7, 1234.5,
           255u, 1ull << 63, 'z', -42);
}

__global__ void dependent_launch(int* out) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;\n griddepcontrol.launch_dependents;" ::: "memory");
#endif
    out[THREAD] += 1;
}

// Neither wait is volatile or atomic, yet both see the flag on a GPU.
__global__ void wait_with_plain_loads(int* flags, bool fences) {
    if (blockIdx.x == 1) flags[0] = 1;
    else if (fences) while (!flags[0]) __threadfence();
    else while (!__ldcv(flags)) {}
    flags[1 + blockIdx.x] = 1;
}
