/* No room for the zero that ends a string. */
#include "bug.h"

int main(void) {
    char text[14] = "", *copy = omp_target_alloc(BUG(13, 14), DEVICE); /* allocated */
#pragma omp target is_device_ptr(copy)                                 /* region */
    for (int i = 0; i <= 13; i++)
        copy[i] = i < 13 ? 'a' + i : 0;
    omp_target_memcpy(text, copy, 13, 0, 0, HOST, DEVICE);
    omp_target_free(copy, DEVICE); /* freed, found */
    puts(text);
}
