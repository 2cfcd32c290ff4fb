/* For programs that have data directives, and also call the GPU's driver as another library would. */
#include "unaware.h"
#include <cuda.h>

#define MIB ((size_t)1 << 20)

#ifdef ON_HSA
#define DRIVER_FILE "libhsa-runtime64.so.1"
#else
#define DRIVER_FILE "libcuda.so.1"
#endif

/* From this size on, a new block has pages of its own, which are zero. */
#ifdef ON_GPU
#define OWN_PAGES (4 * MIB)
#else
#define OWN_PAGES (MIB + 1)
#endif

#define NAME_OF(function) #function
/* The program's own way to the driver. */
#define DRIVER(function) ((__typeof__(&function))driver(NAME_OF(function)))

static inline void *driver(const char *name) {
    void *found = dlsym(dlopen(DRIVER_FILE, RTLD_LAZY), name);
    CHECK(found);
    return found;
}

/* Whether the devices are GPUs or a test driver's, under the runtime's real plugin. */
static inline int has_driver(void) {
#ifdef ON_GPU
    return 1;
#else
    return getenv("TEST_GPU_RUNTIME") != NULL;
#endif
}

static inline int has_cuda(void) {
#ifdef ON_HSA
    return 0;
#else
    return has_driver() && dlopen(DRIVER_FILE, RTLD_LAZY | RTLD_NOLOAD);
#endif
}

/* Only a test driver has them. */
static inline _Atomic long *counter(const char *name) {
    return ((_Atomic long *(*)(const char *))driver("test_gpu_counter"))(name);
}

/* How much a counter grows during some statements. */
#define GROWTH(name, ...)                                                                                              \
    ({                                                                                                                 \
        long before = *counter(name);                                                                                  \
        __VA_ARGS__;                                                                                                   \
        *counter(name) - before;                                                                                       \
    })

/* The bytes that ompmem takes to be allocated; 0 without it. */
static inline size_t live_bytes(int device) {
    size_t info[4] = {0};
    int (*ask)(int, size_t *) = (int (*)(int, size_t *))dlsym(RTLD_DEFAULT, "ompx_target_memory_info");
    CHECK(!ask || !ask(device, info));
    return info[2];
}

/* Returns a new stream of the current context, which is still setting these bytes to 0xee. */
static inline CUstream keep_writing(byte *block, size_t size) {
    CUstream stream;
    CHECK(!DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
    __typeof__(&cuMemsetD8Async) fill = DRIVER(cuMemsetD8Async);
    /* A test driver does nothing before a wait. A GPU must be kept busy. */
    for (int left = getenv("TEST_GPU_RUNTIME") ? 1 : 200; left--;)
        CHECK(!fill((CUdeviceptr)block, 0xee, size, stream));
    return stream;
}

/* GCC does not count a clause as a use. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

static inline void enter(byte *array, size_t size, int device) {
#pragma omp target enter data map(alloc : array[ : size]) device(device)
}

static inline void leave(byte *array, size_t size, int device) {
#pragma omp target exit data map(delete : array[ : size]) device(device)
}

static inline void upload(byte *array, size_t size, int device) {
#pragma omp target update to(array[ : size]) device(device)
}

static inline void download(byte *array, size_t size, int device) {
#pragma omp target update from(array[ : size]) device(device)
}

/* Also makes the device's context current. */
static inline void scratch(size_t size) {
    byte *array = (byte *)malloc(size);
    enter(array, size, 0), leave(array, size, 0);
    free(array);
}
