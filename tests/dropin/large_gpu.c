/* LLVM 22 caches blocks of up to 3 GiB itself on an AMD GPU with 64 GiB, which the test driver is made to have. */
#include "driver.h"

#define GIB (1024 * MIB)

/* The device has room for the last block only where the runtime keeps the one that was unmapped. */
static void nearly_full(void) {
    run_a_region();
    byte *array = malloc(2 * GIB), *most = omp_target_alloc(61 * GIB, 0);
    CHECK(array && most);
    enter(array, 2 * GIB, 0), leave(array, 2 * GIB, 0);
    byte *block = omp_target_alloc(2 * GIB, 0);
    CHECK(block);
    set(block + GIB, 7, 64, 0);
    CHECK(HOLDS(block + GIB, 7, 64, 0));
    omp_target_free(block, 0), omp_target_free(most, 0);
}

/* Prints LLVM's release, and whether a routine takes a range past the end of a mapped block, and one in the block once
 * it is unmapped. */
static void after_unmapping(void) {
    run_a_region();
    byte *array = calloc(1, MIB);
    enter(array, MIB, 0);
    byte *mapped = on_device(array, 0);
    printf("%d: %d", __clang_major__, omp_target_memset(mapped + 1, 0, MIB, 0) != NULL);
    leave(array, MIB, 0);
    printf(" %d\n", omp_target_memset(mapped, 0, 1, 0) != NULL);
}

int main(int argc, char **argv) {
    SCENARIO(nearly_full);
    SCENARIO(after_unmapping);
    return 2;
}
