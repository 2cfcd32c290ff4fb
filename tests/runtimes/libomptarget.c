/* A libomptarget that is linked with its driver, as ROCm's is. It has one device, maps whole items and runs no region.
 *
 * -DON_HSA     on HSA and not on CUDA
 * -DPLUGIN     only the plugin, as a library of its own
 * -DNO_PLUGIN  the rest, which loads the library that TEST_PLUGIN names, as ROCm 6.2 does
 * -DWITH_OMPT  it reports to libomp's tool, and is linked with ompt_libomp_connect, as ROCm 7 is */
#include "../common/check.h"
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifndef NO_PLUGIN
#ifdef ON_HSA
#include <hsa/hsa_ext_amd.h>

static hsa_agent_t gpu;
static hsa_amd_memory_pool_t pool;

static hsa_status_t take_first_gpu(hsa_agent_t agent, void *unused) {
    hsa_device_type_t type;
    CHECK(!unused && !hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
    if (type == HSA_DEVICE_TYPE_GPU && !gpu.handle)
        gpu = agent;
    return HSA_STATUS_SUCCESS;
}

static hsa_status_t take_coarse_pool(hsa_amd_memory_pool_t candidate, void *unused) {
    uint32_t flags = 0;
    hsa_amd_memory_pool_get_info(candidate, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags);
    if (flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED && !pool.handle && !unused)
        pool = candidate;
    return HSA_STATUS_SUCCESS;
}

void __tgt_rtl_init_plugin(void) {
    CHECK(!hsa_init() && !hsa_iterate_agents(take_first_gpu, NULL));
    CHECK(!hsa_amd_agent_iterate_memory_pools(gpu, take_coarse_pool, NULL));
}

void *__tgt_rtl_data_alloc(size_t bytes) {
    void *block;
    CHECK(!hsa_amd_memory_pool_allocate(pool, bytes, 0, &block) && !hsa_amd_agents_allow_access(1, &gpu, NULL, block));
    return block;
}

void __tgt_rtl_data_delete(void *block) {
    CHECK(!hsa_amd_memory_pool_free(block));
}

void __tgt_rtl_data_copy(void *to, const void *from, size_t bytes, int is_upload) {
    (void)is_upload;
    CHECK(!hsa_memory_copy(to, from, bytes));
}
#else
#include <cuda.h>

static CUstream stream;

void __tgt_rtl_init_plugin(void) {
    CUcontext context;
    CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    CHECK(!cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
}

void *__tgt_rtl_data_alloc(size_t bytes) {
    CUdeviceptr block;
    CHECK(!cuMemAlloc(&block, bytes));
    return (void *)block;
}

void __tgt_rtl_data_delete(void *block) {
    CHECK(!cuMemFree((CUdeviceptr)block));
}

void __tgt_rtl_data_copy(void *to, const void *from, size_t bytes, int is_upload) {
    CHECK(!(is_upload ? cuMemcpyHtoDAsync((CUdeviceptr)to, from, bytes, stream)
                      : cuMemcpyDtoHAsync(to, (CUdeviceptr)from, bytes, stream)));
    CHECK(!cuStreamSynchronize(stream));
}
#endif
#define FIND(function) __tgt_rtl_##function
#else
#define FIND(function) dlsym(dlopen(getenv("TEST_PLUGIN"), RTLD_LAZY | RTLD_GLOBAL), "__tgt_rtl_" #function)
#endif

#ifndef PLUGIN
enum { TO = 1, FROM = 2, ATTACH = 0x4000, MOST_MAPPINGS = 8 };
enum { ALLOC = 1, UPLOAD = 2, DOWNLOAD = 3, DELETE = 4, BEGIN = 1, END = 2, DATA_OP_EMI = 34 };

static void *(*allocate)(size_t);
static void (*release)(void *), (*copy)(void *, const void *, size_t, int);
static void (*on_operation)(int, void *, uint64_t *, uint64_t *, int, const void *, int, void *, int, size_t, void *);

static struct Mapping {
    const void *host;
    void *device;
} mappings[MOST_MAPPINGS];

static struct Mapping *find(const void *host) {
    for (int i = 0; i < MOST_MAPPINGS; i++)
        if (mappings[i].host == host)
            return &mappings[i];
    return NULL;
}

static void report(int endpoint, int operation, const void *from, void *to, size_t bytes) {
    int is_from_device = operation == DOWNLOAD || operation == DELETE;
    if (on_operation)
        on_operation(endpoint, NULL, &(uint64_t){0}, &(uint64_t){0}, operation, from, !is_from_device, to,
                     is_from_device, bytes, NULL);
}

static void transfer(void *to, const void *from, size_t bytes, int is_upload) {
    report(BEGIN, is_upload ? UPLOAD : DOWNLOAD, from, to, bytes);
    copy(to, from, bytes, is_upload);
    report(END, is_upload ? UPLOAD : DOWNLOAD, from, to, bytes);
}

#ifdef WITH_OMPT
static int connected(void *(*look_up)(const char *), int host, void *data) {
    (void)host, (void)data;
    CHECK(look_up("ompt_set_frame_enter") || getenv("OMP_TOOL_LIBRARIES"));
    ((int (*)(int, void *))look_up("ompt_get_callback"))(DATA_OP_EMI, &on_operation);
    return 1;
}

static struct {
    int (*initialize)(void *(*)(const char *), int, void *);
    void (*finalize)(void *);
    uint64_t data;
} connector = {connected, free, 0};

void ompt_libomp_connect(void *);
#endif

void __tgt_register_lib(void *binary) {
    (void)binary;
#ifdef WITH_OMPT
    ompt_libomp_connect(&connector);
#endif
    void (*start)(void) = FIND(init_plugin);
    allocate = FIND(data_alloc), release = FIND(data_delete), copy = FIND(data_copy);
    start();
}

void __tgt_unregister_lib(void *binary) {
    (void)binary;
}

#define DIRECTIVE(name)                                                                                                \
    void name(void *place, int64_t device, int count, void **bases, void **starts, int64_t *sizes, int64_t *types,     \
              void **names, void **mappers)

DIRECTIVE(__tgt_target_data_begin_mapper) {
    (void)place, (void)device, (void)bases, (void)names, (void)mappers;
    for (int i = 0; i < count; i++) {
        if (types[i] & ATTACH)
            continue;
        report(BEGIN, ALLOC, starts[i], NULL, sizes[i]);
        void *block = allocate(sizes[i]);
        report(END, ALLOC, starts[i], block, sizes[i]);
        *find(NULL) = (struct Mapping){starts[i], block};
        if (types[i] & TO)
            transfer(block, starts[i], sizes[i], 1);
    }
}

DIRECTIVE(__tgt_target_data_end_mapper) {
    (void)place, (void)device, (void)bases, (void)names, (void)mappers;
    for (int i = 0; i < count; i++) {
        if (types[i] & ATTACH)
            continue;
        struct Mapping *mapping = find(starts[i]);
        if (types[i] & FROM)
            transfer(starts[i], mapping->device, sizes[i], 0);
        report(BEGIN, DELETE, mapping->device, NULL, 0);
        release(mapping->device);
        report(END, DELETE, mapping->device, NULL, 0);
        mapping->host = NULL;
    }
}

/* What a region would do: it writes to the device's copy of `host`. */
void write_on_device(const void *host, size_t offset, const void *data, size_t bytes) {
    copy((char *)find(host)->device + offset, data, bytes, 1);
}

int omp_get_num_devices(void) {
    return allocate != NULL;
}

int omp_target_is_present(const void *host, int device) {
    return device == 0 && find(host);
}

void *omp_get_mapped_ptr(const void *host, int device) {
    return device == 0 && find(host) ? find(host)->device : NULL;
}

#define UNUSED(routine)                                                                                                \
    void routine(void) {                                                                                               \
        abort();                                                                                                       \
    }
UNUSED(omp_target_alloc)
UNUSED(omp_target_free)
UNUSED(omp_target_memcpy)
UNUSED(omp_target_memcpy_rect)
UNUSED(omp_target_associate_ptr)
UNUSED(omp_target_disassociate_ptr)
#endif
