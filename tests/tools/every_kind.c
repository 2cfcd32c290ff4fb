/* One operation of each kind on a device, and then some on the host. */
#include "../common/check.h"
#include <ompmem.h>

int main(void) {
    static char array[64];
    int host = omp_get_initial_device();
    char *block = omp_target_alloc(sizeof array, 0), *on_host = NULL;
    CHECK(omp_target_memset(block, 7, sizeof array, 0));
    CHECK(!omp_target_memcpy(array, block, sizeof array, 0, 0, host, 0) && array[63] == 7);
    CHECK(!omp_target_associate_ptr(array, block, sizeof array, 0, 0) && !omp_target_disassociate_ptr(array, 0));
#ifdef BETWEEN_DEVICES
    CHECK(!omp_target_memcpy(omp_target_alloc(sizeof array, 1), block, sizeof array, 0, 0, 1, 0));
#endif
    omp_target_free(block, 0);
    CHECK((on_host = omp_target_alloc(sizeof array, host)));
    CHECK(!omp_target_memcpy(on_host, array, sizeof array, 0, 0, host, host) && on_host[63] == 7);
    omp_target_free(on_host, host);
}
