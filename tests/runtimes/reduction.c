/* Sums a section that does not start at its array's first element, three times. */
#include <stdio.h>
#include <stdlib.h>

enum { N = 3000 };

int main(void) {
    double *terms = calloc(10 + N, sizeof *terms);
    for (int i = 0; i < N; i++)
        terms[10 + i] = i;
    for (int round = 0; round < 3; round++) {
        double sum = 0;
#pragma omp target teams distribute parallel for map(to : terms[10 : N]) reduction(+ : sum)
        for (int i = 0; i < N; i++)
            sum += terms[10 + i];
        printf("%.0f%c", sum, round < 2 ? ' ' : '\n');
    }
    free(terms);
}
