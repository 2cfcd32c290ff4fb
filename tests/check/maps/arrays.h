/* What the programs of this folder share. Each runs the scenario that its first argument names. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 3000 };

static double *filled(int count, double value) {
    double *array = (double *)malloc(count * sizeof *array);
    for (int i = 0; i < count; i++)
        array[i] = value;
    return array;
}

static inline double total(const double *array, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += array[i];
    return sum;
}

#define SCENARIO(name)                                                                                                 \
    if (!strcmp(words[1], #name))                                                                                      \
        return printf("%g\n", name()), 0;
