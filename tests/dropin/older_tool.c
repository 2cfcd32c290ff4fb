/* A directive, the routines on a device, and the routines on the host. A tool prints its events on each one's line. */
#include "unaware.h"

static void use_routines(int device) {
    byte *block = omp_target_alloc(64, device), last = 0;
    set(block, 7, 64, device);
    CHECK(omp_target_memcpy(&last, block, 1, 0, 63, HOST, device) == 0 && last == 7);
    omp_target_free(block, device);
}

int main(void) {
    printf("region"), run_a_region();
    printf("\nroutines"), use_routines(0);
    printf("\nhost"), use_routines(HOST);
    printf("\n");
}
