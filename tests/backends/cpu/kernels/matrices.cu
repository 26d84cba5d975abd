// ldmatrix, stmatrix and movmatrix, with nothing around them but copies.

#define LOAD(form, registers) \
    asm volatile("ldmatrix.sync.aligned.m8n8." form ".shared.b16 " registers ", [%4];" \
                 : "+r"(r.x), "+r"(r.y), "+r"(r.z), "+r"(r.w) : "r"(row) : "memory")
#define STORE(form, registers) \
    asm volatile("stmatrix.sync.aligned.m8n8." form ".shared.b16 [%4], " registers ";" \
                 :: "r"(r.x), "r"(r.y), "r"(r.z), "r"(r.w), "r"(row) : "memory")
#define EACH_FORM(DO)                                                    \
    if (count == 1 && !transposed) DO("x1", "{%0}");                     \
    if (count == 2 && !transposed) DO("x2", "{%0, %1}");                 \
    if (count == 4 && !transposed) DO("x4", "{%0, %1, %2, %3}");         \
    if (count == 1 && transposed) DO("x1.trans", "{%0}");                \
    if (count == 2 && transposed) DO("x2.trans", "{%0, %1}");            \
    if (count == 4 && transposed) DO("x4.trans", "{%0, %1, %2, %3}");

__global__ void load_rows(void* registers, const void* memory, const int* rows, int count, bool transposed) {
    __shared__ uint4 tile[32];
    tile[threadIdx.x] = ((const uint4*)memory)[threadIdx.x];
    __syncwarp();
    unsigned row = __cvta_generic_to_shared(tile + rows[threadIdx.x]);
    uint4 r = {};
    EACH_FORM(LOAD)  // load
    ((uint4*)registers)[threadIdx.x] = r;
}

#if __CUDA_ARCH__ >= 900
__global__ void store_rows(void* memory, const void* registers, const int* rows, int count, bool transposed) {
    __shared__ uint4 tile[32];
    tile[threadIdx.x] = {};
    __syncwarp();
    unsigned row = __cvta_generic_to_shared(tile + rows[threadIdx.x]);
    uint4 r = ((const uint4*)registers)[threadIdx.x];
    EACH_FORM(STORE)
    __syncwarp();
    ((uint4*)memory)[threadIdx.x] = tile[threadIdx.x];
}
#endif

__global__ void transpose(void* registers) {
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(((unsigned*)registers)[threadIdx.x]));
}
