/* A library that uses its runtime's devices, in a process where another runtime or ompmem may have others.
 * Each call frees the block of the call before. */
#include "unaware.h"

int main(void) {
    static byte array[64], *earlier;
    int device = omp_get_default_device();
    omp_target_free(earlier, HOST);
    byte *block = omp_target_alloc(sizeof array, device), seven = 7, seen = 0;
    CHECK(block && omp_target_memcpy(block, &seven, 1, 0, 0, device, HOST) == 0);
    printf("%d devices, associated %d", omp_get_num_devices(), omp_target_associate_ptr(array, block, 64, 0, device));
#ifdef NO_REGIONS
#pragma omp target update from(array)
    seen = array[0];
#else
#pragma omp target is_device_ptr(block) map(from : seen)
    seen = block[0];
#endif
    printf(", read %d, present %d", seen, omp_target_is_present(array, device));
    printf(", disassociated %d\n", omp_target_disassociate_ptr(array, device));
    omp_target_free(block, device);
    earlier = omp_target_alloc(64, HOST);
    return 0;
}
