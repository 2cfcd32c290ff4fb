/* A library that holds device memory from its constructor to its destructor. */
#include <ompmem.h>

static void *held;

__attribute__((constructor)) static void take(void) {
    held = omp_target_alloc(512, 0);
}

__attribute__((destructor)) static void give_back(void) {
    omp_target_free(held, 0);
}
