/* A program that knows nothing of tools. It frees its memory in an exit handler that is older than the runtime. */
#include <ompmem.h>
#include <stdlib.h>

static void *memory;

static void clean_up(void) {
    omp_target_free(memory, 0);
}

int main(void) {
    atexit(clean_up);
    memory = omp_target_alloc(100, 0);
    return omp_target_memset(memory, 1, 100, 0) != memory || omp_target_memset(memory, 2, 50, 0) != memory;
}
