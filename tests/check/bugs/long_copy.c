/* A size in elements where bytes are meant, and a result that no one looks at. */
#include "bug.h"

int main(void) {
    double start[N] = {1}, *x = omp_target_alloc(BUG(N, sizeof start), DEVICE); /* allocated */
    omp_target_memcpy(x, start, sizeof start, 0, 0, DEVICE, HOST);              /* found */
    omp_target_free(x, DEVICE);
    puts("done");
}
