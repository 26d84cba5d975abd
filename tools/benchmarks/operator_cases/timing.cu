// Evicts everything else from the L2 cache. Reading leaves no dirty lines for the timed kernel to write back.
__global__ void flush(int* never_written, const int4* zeros, long long count) {
    const long long i = blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x;
    if (i < count && zeros[i].x) *never_written = 1;
}

// Keeps the GPU busy while the host queues the timed work, so that no host time is in the figure.
__global__ void hold(int microseconds) {
    for (int i = 0; i < microseconds; ++i) __nanosleep(1000);
}

// The floor of a memory-bound kernel.
__global__ void copy(int4* to, const int4* from, long long count) {
    const long long i = blockIdx.x * 2LL * blockDim.x + threadIdx.x, j = i + blockDim.x;
    const int4 first = from[min(i, count - 1)], second = from[min(j, count - 1)];
    if (i < count) to[i] = first;
    if (j < count) to[j] = second;
}
