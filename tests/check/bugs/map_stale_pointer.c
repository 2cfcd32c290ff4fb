/* A device address is kept from one mapping of an array to the next. */
#include "bug.h"

static int *address_of(int *mapped) {
    int *address;
#pragma omp target data use_device_ptr(mapped)
    address = mapped;
    return address;
}

int main(void) {
    int *counts = calloc(N, sizeof *counts);
#pragma omp target enter data map(to : counts[0 : N]) /* allocated */
    int *kept = address_of(counts);
#pragma omp target exit data map(from : counts[0 : N]) /* freed */
#pragma omp target enter data map(to : counts[0 : N])
    kept = BUG(kept + 0, address_of(counts));
#pragma omp target is_device_ptr(kept) /* region */
    kept[5] = 7;
#pragma omp target exit data map(from : counts[0 : N])
    printf("%d\n", counts[5]);
}
