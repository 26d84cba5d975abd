void matmul(float* c, const float* a, const float* b, int n) {
    for (int row = 0; row < n; ++row) {
        for (int column = 0; column < n; ++column) {
            float sum = 0;
            for (int i = 0; i < n; ++i) sum += a[row * n + i] * b[i * n + column];
            c[row * n + column] = sum;
        }
    }
}
