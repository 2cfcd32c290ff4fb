/* Two owners of one block. */
#include "bug.h"

int main(void) {
    void *first = omp_target_alloc(N, DEVICE); /* allocated */
    void *second = BUG(first, omp_target_alloc(N, DEVICE));
    omp_target_free(first, DEVICE);  /* freed */
    omp_target_free(second, DEVICE); /* found */
    puts("done");
}
