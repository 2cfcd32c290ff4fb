/* Of two buffers, the one that is still to be written is downloaded. */
#include "bug.h"

int main(void) {
    double field[N] = {1}, *now = omp_target_alloc(sizeof field, DEVICE);
    double *next = omp_target_alloc(sizeof field, DEVICE); /* allocated */
    omp_target_memcpy(now, field, sizeof field, 0, 0, DEVICE, HOST);
    omp_target_memcpy(field, BUG(next, now), sizeof field, 0, 0, HOST, DEVICE); /* found */
    omp_target_free(now, DEVICE);
    omp_target_free(next, DEVICE);
    printf("%g\n", field[0]);
}
