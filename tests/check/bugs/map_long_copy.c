/* A copy into one of a data region's arrays is one byte too long. */
#include "bug.h"

int main(void) {
    float *a = calloc(N, sizeof *a), *b = calloc(N, sizeof *b), values[N + 1] = {1};
#pragma omp target data map(tofrom : a[0 : N], b[0 : N]) /* allocated */
#pragma omp target data use_device_ptr(a)
    omp_target_memcpy(a, values, N * sizeof *a + BUG(1, 0), 0, 0, DEVICE, HOST); /* found */
    printf("%g %g\n", a[0], b[0]);
}
