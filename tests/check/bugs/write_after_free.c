/* A region uses the old block of an array that has grown. */
#include "bug.h"

int main(void) {
    int *old = omp_target_alloc(N * sizeof *old, DEVICE); /* allocated */
    int *grown = omp_target_alloc(2 * N * sizeof *grown, DEVICE), *x = BUG(old, grown);
    omp_target_free(old, DEVICE);                                 /* freed */
#pragma omp target teams distribute parallel for is_device_ptr(x) /* region */
    for (int i = 10; i < 20; i++)
        x[i] = i;
    omp_target_free(grown, DEVICE);
    puts("done");
}
