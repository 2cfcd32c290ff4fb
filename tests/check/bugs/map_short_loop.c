/* A loop that stops one element early. */
#include "bug.h"

int main(void) {
    float *out = calloc(N, sizeof *out);
#pragma omp target teams distribute parallel for map(from : out[0 : N]) /* found */
    for (int i = 0; i < BUG(N - 1, N); i++)
        out[i] = i;
    printf("%g\n", out[N - 1]);
}
