/* Times a memset, a target region, and one after the other, on the default device. The pair should
 * take no longer than its parts: it does if ompmem and the runtime work in different contexts.
 *
 *   gcc -O2 -fopenmp -foffload=nvptx-none -Iinclude benches/region.c -Ltarget/release -lompmem -o region-bench
 *   LD_LIBRARY_PATH=target/release ./region-bench
 */
#include <ompmem.h>
#include <stdio.h>
#include <stdlib.h>

enum { BYTES = 4096, ROUNDS = 100, SAMPLES = 31, MEMSET = 1, REGION = 2 };

/* Microseconds a round. */
static double sample(unsigned char *block, int work) {
    double start = omp_get_wtime();
    for (int round = 0; round < ROUNDS; round++) {
        if (work & MEMSET)
            omp_target_memset(block, round, BYTES, omp_get_default_device());
        if (work & REGION) {
#pragma omp target is_device_ptr(block)
            block[0] = block[BYTES - 1] + 1;
        }
    }
    return (omp_get_wtime() - start) * 1e6 / ROUNDS;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void) {
    int device = omp_get_default_device();
    unsigned char *block = omp_target_alloc(BYTES, device), first = 0;
    double times[3][SAMPLES], medians[3];
    for (int i = 0; i < SAMPLES; i++)
        for (int work = MEMSET; work <= (MEMSET | REGION); work++)
            times[work - 1][i] = sample(block, work);
    for (int i = 0; i < 3; i++) {
        qsort(times[i], SAMPLES, sizeof(double), ascending);
        medians[i] = times[i][SAMPLES / 2];
    }
    printf("memset %.1f us, region %.1f us, both %.1f us: %.2f times their sum\n", medians[0], medians[1], medians[2],
           medians[2] / (medians[0] + medians[1]));
    omp_target_memcpy(&first, block, 1, 0, 0, omp_get_initial_device(), device);
    return first != ROUNDS;
}
