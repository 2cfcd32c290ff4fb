/* A loop that is one element too long, over the first of a region's arrays. */
#include "bug.h"

int main(void) {
    double *a = calloc(N, sizeof *a), *b = calloc(N, sizeof *b);
#pragma omp target teams distribute parallel for map(from : a[0 : N]) map(to : b[0 : N]) /* allocated, freed, found */
    for (int i = 0; i < BUG(N + 1, N); i++)
        a[i] = b[i % N] + i;
    printf("%g\n", a[N - 1]);
}
