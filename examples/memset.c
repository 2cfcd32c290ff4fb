/* Sets device memory, reads it back, and shows the error for an out-of-bounds memset.
 *
 *   cc examples/memset.c -Iinclude -Ltarget/release -Wl,-rpath,target/release -lompmem
 */
#include <ompmem.h>
#include <stdio.h>

int main(void) {
    int device = omp_get_default_device();
    unsigned char bytes[100];
    unsigned char *buffer = omp_target_alloc(sizeof bytes, device);

    if (!omp_target_memset(buffer, 0x2a, sizeof bytes, device) ||
        omp_target_memcpy(bytes, buffer, sizeof bytes, 0, 0, omp_get_initial_device(), device))
        return 1;
    printf("the last byte is %#x\n", bytes[99]);

    if (!omp_target_memset(buffer + 1, 0, sizeof bytes, device))
        printf("refused: %s\n", ompx_target_last_error());

    omp_target_free(buffer, device);
    return 0;
}
