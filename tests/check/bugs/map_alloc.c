/* An array is mapped with `alloc`, never written, and fetched. */
#include "bug.h"

int main(void) {
    float *field = calloc(N, sizeof *field);
#pragma omp target enter data map(BUG(alloc, to) : field[0 : N]) /* allocated */
#pragma omp target update from(field[0 : N])                     /* found */
#pragma omp target exit data map(delete : field[0 : N])
    printf("%g\n", field[0]);
}
