/* An array is entered twice and left once. */
#include "bug.h"

int main(void) {
    double *table = calloc(512, sizeof *table);
#pragma omp target enter data map(to : table[0 : 512]) /* allocated */
#pragma omp target enter data map(to : table[0 : 512])
#pragma omp target exit data map(BUG(release, delete) : table[0 : 512])
    puts("done");
}
