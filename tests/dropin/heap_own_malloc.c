/* A program that replaces `malloc` on the device, so that libgomp's allocations reach it too. */
#include <stddef.h>

#pragma omp declare target
static char arena[1 << 24] __attribute__((aligned(16)));
static size_t used;

void *malloc(size_t bytes) {
    return arena + __atomic_fetch_add(&used, (bytes + 15) & -16, __ATOMIC_RELAXED);
}
#pragma omp end declare target

int main(void) {
#pragma omp target teams
#pragma omp parallel
    arena[sizeof arena - 1] = 1;
}
