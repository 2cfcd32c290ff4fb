/* A data region maps a grid without its last row. */
#include "bug.h"

int main(void) {
    int rows = 64, columns = 32, cells = (BUG(rows - 1, rows)) * columns;
    float *grid = calloc(rows * columns, sizeof *grid), *other = calloc(N, sizeof *other);
#pragma omp target data map(tofrom : grid[0 : cells], other[0 : N]) /* allocated, freed, found */
    {
#pragma omp target teams distribute parallel for
        for (int i = 0; i < N; i++)
            other[i] = i;
#pragma omp target teams distribute parallel for /* region */
        for (int i = 0; i < rows * columns; i++)
            grid[i] = 1;
    }
    printf("%g %g\n", grid[0], other[N - 1]);
}
