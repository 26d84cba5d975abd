__device__ __noinline__ int fetch(const int* items, int index) { return items[index]; }

// Each index is right from 0 to 3.
__global__ void neighbours(int* out, int first_index, int second_index) {
    int first[4] = {1, 2, 3, 4}, second[4] = {10, 20, 30, 40};
    *out = first[first_index] + fetch(second + 2, second_index - 2);
}

__device__ int descend(int depth, const int* above) {
    int ones[3] = {1, 1, 1}, totals[2] = {0, above[1] + fetch(ones, depth % 3)};
    return depth ? descend(depth - 1, totals) + fetch(totals, 0) : totals[1];
}

__global__ void recursive(int* out, int depth) {
    int totals[2] = {0, *out};
    *out = descend(depth, totals);
}

__device__ __noinline__ void lend(int** borrower) {
    int items[4] = {};
    *borrower = items;
}

__device__ void count(int* counter) { atomicAdd(counter, 1); }  // count

__global__ void count_in_function(int* counters, int index) { count(counters + index); }  // call

__global__ void dangling(int* out, int** borrower) {
    lend(borrower);
    *out = **(int* volatile*)borrower;
}
