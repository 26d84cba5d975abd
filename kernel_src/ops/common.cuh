// Wide accesses with a narrow fallback, and the other parts that the operators share.
#pragma once

constexpr int kWarpSize = 32;
constexpr unsigned kWholeWarp = 0xffffffffu;

// The widest access that one thread can make, and how many elements it holds.
constexpr int kVectorBytes = 16;
template <class T>
constexpr int kVectorSize = kVectorBytes / sizeof(T);

template <class T, int N = kVectorSize<T>>
struct alignas(sizeof(T) * N < kVectorBytes ? sizeof(T) * N : kVectorBytes) Vector {
    T item[N];
    __device__ T& operator[](int i) { return item[i]; }
    __device__ const T& operator[](int i) const { return item[i]; }
};

// Whether a pointer is aligned to `kBytes`, and stays so after any multiple of each of these element counts.
template <int kBytes = kVectorBytes, class T, class... Counts>
__device__ __forceinline__ bool is_aligned(const T* pointer, Counts... counts) {
    const auto bits = (reinterpret_cast<unsigned long long>(pointer) | ... | (counts * sizeof(T)));
    return bits % kBytes == 0;
}

namespace detail {

// Moving built-in words keeps the compiler from splitting an access into its elements.
template <int kBytes> struct Word { using type = uint4; };
template <> struct Word<8> { using type = uint2; };
template <> struct Word<4> { using type = unsigned; };

template <class T, int N>
__device__ __forceinline__ void copy_words(T* to, const T* from) {
    using Word = typename Word<sizeof(T) * N>::type;
#pragma unroll
    for (int i = 0; i < sizeof(T) * N / sizeof(Word); ++i) {
        reinterpret_cast<Word*>(to)[i] = reinterpret_cast<const Word*>(from)[i];
    }
}

}  // namespace detail

// Reads N elements. `wide` promises that `from` is aligned like the vector and that all N exist. Otherwise
// the first `count` are read one at a time, and the rest are zero.
template <class T, int N = kVectorSize<T>>
__device__ __forceinline__ Vector<T, N> load_vector(const T* from, bool wide, long long count = N) {
    Vector<T, N> vector;
    if (wide) {
        detail::copy_words<T, N>(vector.item, from);
    } else {
#pragma unroll
        for (int i = 0; i < N; ++i) vector[i] = i < count ? from[i] : T{};
    }
    return vector;
}

// Writes all N elements if `wide`, and otherwise the first `count`.
template <class T, int N>
__device__ __forceinline__ void store_vector(
    T* to, const Vector<T, N>& vector, bool wide, long long count = N) {
    if (wide) {
        detail::copy_words<T, N>(to, vector.item);
    } else {
#pragma unroll
        for (int i = 0; i < N; ++i) {
            if (i < count) to[i] = vector[i];
        }
    }
}

// An array of int64 or int32. Choosing at run time costs less than compiling each kernel twice.
__device__ __forceinline__ long long load_index(const void* indices, int index_bytes, long long position) {
    return index_bytes == 8 ? static_cast<const long long*>(indices)[position]
                            : static_cast<const int*>(indices)[position];
}

// This thread's cell in the launch shape that `tile_rows` makes. Either coordinate may lie past the end.
struct Place {
    long long row;
    int column;
};

__device__ __forceinline__ Place place_in_rows(unsigned tiles_per_row) {
    const unsigned group = blockIdx.x / tiles_per_row;
    const unsigned tile = blockIdx.x - group * tiles_per_row;
    const int column = tile * blockDim.x + threadIdx.x;
    return {static_cast<long long>(group) * blockDim.y + threadIdx.y, column};
}
