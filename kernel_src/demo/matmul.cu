// c[m, n] = a[m, k] * b[k, n], all row-major, through tiles in shared memory.
// Launch with blocks of TILE x TILE threads, one for each element of c.
#ifndef TILE
#define TILE 16
#endif

__global__ void matmul(float* c, const float* a, const float* b, int m, int n, int k) {
    __shared__ float a_tile[TILE][TILE];
    __shared__ float b_tile[TILE][TILE];
    const int tx = threadIdx.x, ty = threadIdx.y;
    const long long row = blockIdx.y * TILE + ty, column = blockIdx.x * TILE + tx;

    float sum = 0.0f;
    for (long long start = 0; start < k; start += TILE) {
        a_tile[ty][tx] = row < m && start + tx < k ? a[row * k + start + tx] : 0.0f;
        b_tile[ty][tx] = start + ty < k && column < n ? b[(start + ty) * n + column] : 0.0f;
        __syncthreads();  // Each thread reads what others loaded.
        for (int i = 0; i < TILE; ++i) {
            sum += a_tile[ty][i] * b_tile[i][tx];
        }
        __syncthreads();  // The next round overwrites the tiles.
    }
    if (row < m && column < n) {
        c[row * n + column] = sum;
    }
}
