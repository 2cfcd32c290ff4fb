/* An array that is added to is mapped with `from`. */
#include "bug.h"

int main(void) {
    double *sum = calloc(N, sizeof *sum);
#pragma omp target teams distribute parallel for map(BUG(from, tofrom) : sum[0 : N]) /* allocated, found */
    for (int i = 0; i < N; i++)
        sum[i] += i;
    printf("%g\n", sum[N - 1]);
}
