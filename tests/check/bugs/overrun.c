/* A loop that is one element too long. */
#include "bug.h"

int main(void) {
    double *x = omp_target_alloc(N * sizeof *x, DEVICE), last;    /* allocated */
#pragma omp target teams distribute parallel for is_device_ptr(x) /* region */
    for (int i = 0; i < BUG(N + 1, N); i++)
        x[i] = i;
    omp_target_memcpy(&last, x, sizeof last, 0, (N - 1) * sizeof *x, HOST, DEVICE);
    omp_target_free(x, DEVICE); /* freed, found */
    printf("%g\n", last);
}
