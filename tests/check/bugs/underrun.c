/* A stencil that adds to its left neighbour from the first element on. */
#include "bug.h"

int main(void) {
    float start[N] = {0}, *x = omp_target_alloc(sizeof start, DEVICE); /* allocated */
    omp_target_memcpy(x, start, sizeof start, 0, 0, DEVICE, HOST);
#pragma omp target teams distribute parallel for is_device_ptr(x) /* region */
    for (int i = BUG(0, 1); i < N; i++)
        x[i - 1] += 0.5f;
    omp_target_memcpy(start, x, sizeof start, 0, 0, HOST, DEVICE);
    omp_target_free(x, DEVICE); /* freed, found */
    printf("%g\n", start[0]);
}
