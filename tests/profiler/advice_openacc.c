// A loop that copies a constant, a result and what the host reads in each step.
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    const int n = 1 << 15;
    double *table = malloc(n * sizeof *table), *field = calloc(n, sizeof *field), *probe = calloc(n, sizeof *probe);
    for (int i = 0; i < n; i++)
        table[i] = i;
    for (int step = 0; step < 20; step++) {
#pragma acc parallel loop copy(table[0 : n], field[0 : n], probe[0 : n])
        for (int i = 0; i < n; i++)
            probe[i] += field[i] += table[i];
        printf("%g\n", probe[step]);
    }
    printf("%g\n", field[n - 1]);
    free(table), free(field), free(probe);
    return 0;
}
