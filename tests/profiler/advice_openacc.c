// A loop that copies a constant, a result and what the host reads in each step.
#include <openacc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// No region uses the array. A library could, if the program has its address on the device from this routine.
static void without_a_region(const char *routine, double *input, int n) {
#pragma acc enter data copyin(input[0 : n])
    void *address = NULL;
    if (!strcmp(routine, "acc_deviceptr"))
        address = acc_deviceptr(input);
    else if (!strcmp(routine, "acc_copyin"))
        address = acc_copyin(input, n * sizeof *input);
    else if (!strcmp(routine, "acc_create"))
        address = acc_create(input, n * sizeof *input);
    if (address)
        acc_memcpy_from_device(input, address, n * sizeof *input);
#pragma acc exit data delete(input[0 : n]) finalize
}

int main(int count, char **arguments) {
    const int n = 1 << 15;
    double *table = malloc(n * sizeof *table), *field = calloc(n, sizeof *field), *probe = calloc(n, sizeof *probe);
    for (int i = 0; i < n; i++)
        table[i] = i;
    if (count > 1 && *arguments[1]) {
        without_a_region(arguments[1], table, n);
        return 0;
    }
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
