/* A library that calls a driver or the heap through its global offset table, as HIP calls HSA. */
#include "check.h"
#include <stdint.h>

void give_to_free(void *block) {
    free(block);
}

#ifdef ON_DRIVER
int cuMemAlloc_v2(void **, size_t), cuMemFree_v2(void *);
int hsa_amd_memory_pool_allocate(uint64_t, size_t, uint32_t, void **), hsa_amd_memory_pool_free(void *);

int can_allocate(uint64_t pool, size_t size) {
    void *block;
#ifdef ON_HSA
    return !hsa_amd_memory_pool_allocate(pool, size, 0, &block) && !hsa_amd_memory_pool_free(block);
#else
    return !pool && !cuMemAlloc_v2(&block, size) && !cuMemFree_v2(block);
#endif
}

__attribute__((constructor)) static void construct(void) {
    uintmax_t pool;
    size_t size;
    CHECK(sscanf(getenv("MODULE_ALLOCATES"), "%ju %zu", &pool, &size) == 2 && can_allocate(pool, size));
}
#endif
