/* For programs that know nothing of ompmem, and run with and without it. Each runtime lacks some
 * routines, so those are weak, and the helpers here do without them. */
#include "check.h"
#include <dlfcn.h>
#include <omp.h>
#include <stdint.h>

#ifdef UNIFIED
#pragma omp requires unified_shared_memory
#endif

#if !defined __clang__ && __GNUC__ < 16
void *omp_target_memset(void *, int, size_t, int);
void *omp_target_memset_async(void *, int, size_t, int, int, omp_depend_t *);
#endif
#if !defined __clang__ && __GNUC__ < 13
int omp_target_memcpy_async(void *, const void *, size_t, size_t, size_t, int, int, int, omp_depend_t *);
void *omp_get_mapped_ptr(const void *, int);
#endif
#pragma weak omp_target_memset
#pragma weak omp_target_memset_async
#pragma weak omp_target_memcpy_async
#pragma weak omp_get_mapped_ptr

typedef unsigned char byte;
#define HOST omp_get_initial_device()

static inline void set(byte *to, int value, size_t count, int device) {
    if (omp_target_memset) {
        CHECK(omp_target_memset(to, value, count, device) == to);
    } else {
        byte *values = (byte *)malloc(count);
        CHECK(omp_target_memcpy(to, memset(values, value, count), count, 0, 0, device, HOST) == 0);
        free(values);
    }
}

/* Where a mapped address is on its device. */
static inline byte *on_device(byte *address, int device) {
    byte *result = address;
#if !defined NO_MAPS && !defined UNIFIED
#pragma omp target data device(device) use_device_ptr(address)
    result = address;
#endif
    (void)device;
    return result;
}

/* Without a region, a program built by clang has no devices. */
static inline void run_a_region(void) {
#ifndef NO_REGIONS
    int ran = 0;
#pragma omp target map(from : ran)
    ran = 1;
    CHECK(ran);
#endif
}

/* The runtime's own routine, which no one can interpose, or NULL. */
static inline void *of_the_runtime(const char *name) {
    void *runtime = dlopen(RUNTIME, RTLD_LAZY | RTLD_NOLOAD);
    CHECK(runtime);
    return dlsym(runtime, name);
}
