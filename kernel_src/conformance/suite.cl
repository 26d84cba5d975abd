// The kernels of ex_jit.testing in OpenCL C. suite.cu says what each one does.

typedef struct {
    char tag;
    long count;
    float weight;
} Record;

kernel void saxpy(float a, global const float* x, global const float* y, global float* out, int n) {
    int i = get_global_id(0);
    if (i < n) out[i] = a * x[i] + y[i];
}

kernel void advance(global int* data, int factor, int term, int n) {
    int i = get_global_id(0);
    if (i < n) data[i] = data[i] * factor + term;
}

kernel void churn(global uint* data, int rounds) {
    uint value = data[0];
    for (int i = 0; i < rounds; ++i) value = value * 1664525u + 1013904223u;
    data[0] = value;
}

kernel void scalars(char a, long b, ushort c, float d, uint e, global long* integers, global float* real) {
    integers[0] = a;
    integers[1] = b;
    integers[2] = c;
    integers[3] = e;
    real[0] = d;
}

kernel void aggregates(char pad, Record record, float4 vector, global const Record* table,
                       global float* out) {
    out[0] = pad + record.tag;
    out[1] = record.count;
    out[2] = record.weight;
    out[3] = vector.x + 10 * vector.y + 100 * vector.z + 1000 * vector.w;
    out[4] = table[1].count;
}

kernel void positions(global int* out) {
    int block = (get_group_id(2) * get_num_groups(1) + get_group_id(1)) * get_num_groups(0) + get_group_id(0);
    int thread = (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
    int row = get_global_id(2) * get_global_size(1) + get_global_id(1);
    out[row * get_global_size(0) + get_global_id(0)] = 1000 * block + thread;
}

kernel void reverse(global int* data, local int* staged) {
    staged[get_local_id(0)] = data[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    data[get_global_id(0)] = staged[get_local_size(0) - 1 - get_local_id(0)];
}

kernel void write_then_read(global int* target, int index, global const int* source, global int* out) {
    target[index] = 7;
    out[0] = source ? source[0] : -1;
}

kernel void stamp(global int* out) { out[0] = 1111; }
