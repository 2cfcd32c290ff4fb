/* Uses the host's number, which is -2 in the libgomp of GCC 10 and earlier. */
#include "check.h"
#include <omp.h>

int main(void) {
    int host = omp_get_initial_device(), sent = 7, received = 0;
    int *block = omp_target_alloc(sizeof sent, host);
    CHECK(block && omp_target_memcpy(block, &sent, sizeof sent, 0, 0, host, host) == 0);
    CHECK(omp_target_memcpy(&received, block, sizeof sent, 0, 0, host, host) == 0);
    omp_target_free(block, host);
    printf("%d %d\n", host, received);
}
