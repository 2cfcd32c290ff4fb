// A layer for the OpenCL loader (OPENCL_LAYERS) that makes a CPU runtime look like a lesser device.
//
// TEST_LAYER holds any of these words:
//   coarse       as with NVIDIA, its SVM is only coarse-grained, and an allocation fails while another
//                thread allocates or frees
//   no-pointers  it has no SVM
//   no-compiler  it has no compiler
//   bad-compiler its compiler fails
//   no-tables    its kernels reach only their arguments
//
// It also aborts if a kernel or a fill is given an address that is not SVM, which a CPU would forgive.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static cl_icd_dispatch layer;
static const cl_icd_dispatch *below;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct Block {
    uintptr_t start;
    size_t size;
} *blocks;
static size_t block_count;

static int acts(const char *word) {
    const char *words = getenv("TEST_LAYER");
    return words && strstr(words, word);
}

static void require(int condition, const char *rule) {
    if (!condition) {
        fprintf(stderr, "OpenCL test layer: broke the rule: %s\n", rule);
        abort();
    }
}

// Requires that an address is in a block, and forgets the block if asked.
static void require_svm(const void *address, int forget) {
    pthread_mutex_lock(&lock);
    size_t i = 0;
    while (i < block_count && (uintptr_t)address - blocks[i].start >= blocks[i].size)
        i++;
    require(i < block_count, "kernels, fills and frees are given only SVM");
    if (forget)
        blocks[i] = blocks[--block_count];
    pthread_mutex_unlock(&lock);
}

static cl_int device_info(cl_device_id device, cl_device_info name, size_t size, void *to, size_t *needed) {
    cl_int status = below->clGetDeviceInfo(device, name, size, to, needed);
    if (to && name == CL_DEVICE_SVM_CAPABILITIES && acts("coarse"))
        *(cl_device_svm_capabilities *)to = CL_DEVICE_SVM_COARSE_GRAIN_BUFFER;
    if (to && name == CL_DEVICE_SVM_CAPABILITIES && acts("no-pointers"))
        *(cl_device_svm_capabilities *)to = 0;
    if (to && name == CL_DEVICE_COMPILER_AVAILABLE && acts("no-compiler"))
        *(cl_bool *)to = CL_FALSE;
    return status;
}

// Lingers, so that calls which may overlap do. Returns whether this one met another.
static int meets_another_thread(void) {
    static atomic_int inside;
    if (!acts("coarse"))
        return 0;
    int met = inside++ > 0;
    usleep(100);
    return --inside > 0 || met;
}

static void *svm_alloc(cl_context context, cl_svm_mem_flags flags, size_t size, cl_uint alignment) {
    require(!acts("coarse") || !(flags & CL_MEM_SVM_FINE_GRAIN_BUFFER), "fine-grained SVM needs the capability");
    void *address = meets_another_thread() ? NULL : below->clSVMAlloc(context, flags, size, alignment);
    if (address) {
        pthread_mutex_lock(&lock);
        blocks = realloc(blocks, (block_count + 1) * sizeof *blocks);
        blocks[block_count++] = (struct Block){(uintptr_t)address, size};
        pthread_mutex_unlock(&lock);
    }
    return address;
}

static void svm_free(cl_context context, void *address) {
    require_svm(address, 1);
    meets_another_thread();
    below->clSVMFree(context, address);
}

static cl_int svm_fill(cl_command_queue queue, void *to, const void *pattern, size_t pattern_size, size_t size,
                       cl_uint waits, const cl_event *events, cl_event *event) {
    require_svm(to, 0);
    return below->clEnqueueSVMMemFill(queue, to, pattern, pattern_size, size, waits, events, event);
}

static cl_int set_pointer(cl_kernel kernel, cl_uint index, const void *address) {
    require_svm(address, 0);
    return below->clSetKernelArgSVMPointer(kernel, index, address);
}

static cl_int set_reached(cl_kernel kernel, cl_kernel_exec_info name, size_t size, const void *list) {
    return acts("no-tables") ? CL_INVALID_OPERATION : below->clSetKernelExecInfo(kernel, name, size, list);
}

static cl_int build(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                    void (*notify)(cl_program, void *), void *data) {
    require(!acts("no-compiler"), "nothing is built without a compiler");
    return acts("bad-compiler") ? CL_BUILD_PROGRAM_FAILURE
                                : below->clBuildProgram(program, count, devices, options, notify, data);
}

cl_int clGetLayerInfo(cl_layer_info name, size_t size, void *to, size_t *needed) {
    if (name != CL_LAYER_API_VERSION || (to && size < sizeof(cl_layer_api_version)))
        return CL_INVALID_VALUE;
    if (to)
        *(cl_layer_api_version *)to = CL_LAYER_API_VERSION_100;
    if (needed)
        *needed = sizeof(cl_layer_api_version);
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint count, const cl_icd_dispatch *target, cl_uint *own_count, const cl_icd_dispatch **own) {
    (void)count;
    below = target;
    layer = (cl_icd_dispatch){.clGetDeviceInfo = device_info,
                              .clSVMAlloc = svm_alloc,
                              .clSVMFree = svm_free,
                              .clEnqueueSVMMemFill = svm_fill,
                              .clSetKernelArgSVMPointer = set_pointer,
                              .clSetKernelExecInfo = set_reached,
                              .clBuildProgram = build};
    *own = &layer;
    *own_count = sizeof layer / sizeof(void *);
    return CL_SUCCESS;
}
