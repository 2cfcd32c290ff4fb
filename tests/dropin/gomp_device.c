/* An offload device for GCC 12's libgomp, built as its NVIDIA plugin. It runs no regions.
 *
 * Its addresses are not the host's, so whatever does not go through libgomp crashes. With -DON_CUDA
 * its memory is that of the CUDA test driver, whose devices it numbers the other way round. Like the
 * real plugin, it then makes its own contexts, and waits for no upload and no copy on the device. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t uploaded, copies;

#ifdef ON_CUDA
#include "check.h"
#include <cuda.h>

static CUcontext contexts[2];

#define WITHIN(device, call) CHECK(!cuCtxPushCurrent(contexts[device]) && !(call) && !cuCtxPopCurrent(&(CUcontext){0}))

static void start(int device) {
    CUdevice handle;
    CHECK(!cuInit(0) && !cuDeviceGet(&handle, 1 - device) && !cuCtxCreate(&contexts[device], 0, handle));
#ifndef KEEPS_CONTEXT
    /* The real plugin leaves it current, which is how ompmem learns of it. */
    CHECK(!cuCtxPopCurrent(&(CUcontext){0}));
#endif
}

static void *allocate(int device, size_t size) {
    CUdeviceptr block;
    WITHIN(device, cuMemAlloc(&block, size));
    return (void *)block;
}

static void release(int device, void *block) {
    WITHIN(device, cuMemFree((CUdeviceptr)block));
}

#define stop(device) CHECK(!cuCtxDestroy(contexts[device]))
#define upload(device, to, from, size) WITHIN(device, cuMemcpyHtoD((CUdeviceptr)to, from, size))
#define download(device, to, from, size) WITHIN(device, cuMemcpyDtoH(to, (CUdeviceptr)from, size))
#define copy(device, to, from, size) WITHIN(device, cuMemcpyDtoD((CUdeviceptr)to, (CUdeviceptr)from, size))
#else
static void *reach(const void *address) {
    return (void *)((uintptr_t)address ^ (uintptr_t)1 << 55);
}

#define start(device) (void)(device)
#define allocate(device, size) ((void)(device), reach(calloc(1, size)))
#define release(device, block) ((void)(device), free(reach(block)))
#define stop(device) (void)(device)
#define upload(device, to, from, size) ((void)(device), memcpy(reach(to), from, size))
#define download(device, to, from, size) ((void)(device), memcpy(to, reach(from), size))
#define copy(device, to, from, size) ((void)(device), memmove(reach(to), reach(from), size))
#endif

unsigned GOMP_OFFLOAD_version(void) {
    return 1;
}
const char *GOMP_OFFLOAD_get_name(void) {
    return "nvptx";
}
unsigned GOMP_OFFLOAD_get_caps(void) {
    return 4; /* OpenMP 4.0 */
}
int GOMP_OFFLOAD_get_type(void) {
    return 5; /* NVIDIA PTX */
}
int GOMP_OFFLOAD_get_num_devices(void) {
    return 2;
}
bool GOMP_OFFLOAD_init_device(int device) {
    start(device);
    return true;
}
int GOMP_OFFLOAD_load_image(void) {
    abort();
}
bool GOMP_OFFLOAD_unload_image(void) {
    abort();
}
void GOMP_OFFLOAD_run(void) {
    abort();
}

bool GOMP_OFFLOAD_fini_device(int device) {
    stop(device);
    fprintf(stderr, "test device: %zu bytes uploaded, %zu copies\n", uploaded, copies);
    return true;
}

void *GOMP_OFFLOAD_alloc(int device, size_t size) {
    return allocate(device, size);
}

bool GOMP_OFFLOAD_free(int device, void *block) {
    release(device, block);
    return true;
}

bool GOMP_OFFLOAD_dev2host(int device, void *to, const void *from, size_t size) {
    download(device, to, from, size);
    return true;
}

bool GOMP_OFFLOAD_host2dev(int device, void *to, const void *from, size_t size) {
    uploaded += size;
    upload(device, to, from, size);
    return true;
}

bool GOMP_OFFLOAD_dev2dev(int device, void *to, const void *from, size_t size) {
    copies++;
    copy(device, to, from, size);
    return true;
}
