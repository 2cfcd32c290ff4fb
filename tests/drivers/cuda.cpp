// A libcuda.so.1 for tests. NVIDIA's header gives it the names, constants and layouts, so a binding
// that disagrees with the header breaks one of its rules.
#include <cuda.h>

#include "gpu.h"

namespace {

// The thread's stack of contexts, as their devices.
thread_local int stack[8] = {NO_DEVICE}, depth;

int &current_device() {
    return stack[depth];
}

// A primary context is the address of one of these.
bool retained[DEVICES];

CUcontext context_of(int device) {
    return device == NO_DEVICE ? nullptr : CUcontext(&retained[device]);
}

int device_of(CUcontext context) {
    int device = context == context_of(1);
    require(context == context_of(device) && retained[device], "a context has been retained");
    return device;
}

// A CUdevice is not its ordinal here.
constexpr CUdevice FIRST_DEVICE = 40;

int ordinal(CUdevice device) {
    return valid(device - FIRST_DEVICE);
}

template <class Pointer> CUresult allocate_to(Pointer *pointer, size_t size, Kind kind) {
    *pointer = Pointer(allocate(size, kind, current()));
    return *pointer ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

Box side_of(CUmemorytype type, const void *host, CUdeviceptr device, size_t row_pitch, size_t height, Extent extent) {
    require(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE, "the memory type is host or device");
    require(height >= extent.rows, "a side's height is at least the copy's");
    bool on_host = type == CU_MEMORYTYPE_HOST;
    return {on_host ? Address(host) : Address(device), on_host ? Side::Host : Side::Device,
            pitch(row_pitch, extent.width), height};
}

} // namespace

#define ENTER                                                                                                          \
    Call call(__func__);                                                                                               \
    if (call.fault)                                                                                                    \
    return CUresult(call.fault)

// The body of a call that succeeds unless it is made to fail.
#define DO(...)                                                                                                        \
    ENTER;                                                                                                             \
    __VA_ARGS__;                                                                                                       \
    return CUDA_SUCCESS

extern "C" {

CUresult cuInit(unsigned flags) {
    start();
    DO(require(flags == 0, "the flags are 0"));
}

CUresult cuGetErrorName(CUresult status, const char **name) {
    *name = status == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : nullptr;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count) {
    DO(*count = DEVICES);
}

CUresult cuDeviceGet(CUdevice *device, int number) {
    DO(*device = FIRST_DEVICE + valid(number));
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    DO(snprintf(name, length, "Test GPU %d", ordinal(device)));
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    DO(for (int i = 0; i < 16; i++) uuid->bytes[i] = char(16 * i + ordinal(device)));
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    DO(ordinal(device), *bytes = device_bytes());
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER;
    const std::map<CUdevice_attribute, int> values = {
        {CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 0xc0da},
        {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 3 + ordinal(device)},
        {CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, 7},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 8},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 6},
        {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1},
    };
    require(values.count(attribute), "the attribute is one that cuda.cpp lists");
    *value = values.at(attribute);
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    DO(*can = can_reach(ordinal(device), ordinal(peer)));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER;
    test_driver_counts.objects += !retained[ordinal(device)];
    retained[ordinal(device)] = true;
    *context = context_of(ordinal(device));
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    DO(*context = context_of(current_device()));
}

// The second device's context is set up as libomptarget does it.
CUresult cuCtxGetFlags(unsigned *flags) {
    DO(require(current_device() >= 0, "a context is current"),
       *flags = current_device() ? CU_CTX_SCHED_BLOCKING_SYNC : CU_CTX_SCHED_AUTO);
}

CUresult cuCtxPushCurrent(CUcontext context) {
    DO(require(depth + 1 < int(std::size(stack)), "a pushed context is popped"), stack[++depth] = device_of(context));
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    DO(require(depth > 0, "only a pushed context is popped"), *context = context_of(stack[depth--]));
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    ENTER;
    return enable_peer(device_of(peer), flags) ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t size) {
    ENTER;
    return allocate_to(pointer, size, Kind::Device);
}

CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t size, unsigned flags) {
    ENTER;
    require(flags == CU_MEM_ATTACH_GLOBAL, "managed memory is for every stream");
    return allocate_to(pointer, size, Kind::Managed);
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
    ENTER;
    require(flags == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP), "pinned memory is portable and mapped");
    return allocate_to(pointer, size, Kind::Pinned);
}

CUresult cuMemFree(CUdeviceptr pointer) {
    Call call(__func__);
    release(pointer, false);
    return CUresult(call.fault);
}

CUresult cuMemFreeHost(void *pointer) {
    Call call(__func__);
    release(Address(pointer), true);
    return CUresult(call.fault);
}

// It needs no context, and succeeds for memory that it does not know.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data, CUdeviceptr pointer) {
    ENTER;
    Shared block = find(pointer);
    for (unsigned i = 0; i < count; i++)
        switch (attributes[i]) {
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            *(unsigned *)data[i] = !block ? 0 : block->on_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
            break;
        case CU_POINTER_ATTRIBUTE_IS_MANAGED:
            *(unsigned *)data[i] = block && block->kind == Kind::Managed;
            break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
            *(int *)data[i] = block ? block->device : CU_DEVICE_INVALID;
            break;
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
            *(CUdeviceptr *)data[i] = block ? block->base : 0;
            break;
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
            *(size_t *)data[i] = block ? block->size : 0;
            break;
        default:
            breach("the attribute is one that cuda.cpp lists");
        }
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    DO(create_stream(stream, flags == CU_STREAM_NON_BLOCKING));
}

CUresult cuStreamQuery(CUstream stream) {
    thread_local unsigned polls;
    return ++polls % 3 ? CUDA_ERROR_NOT_READY : CUresult(wait(__func__, stream));
}

CUresult cuStreamSynchronize(CUstream stream) {
    return CUresult(wait(__func__, stream));
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    DO(copy(stream, {to, Side::Either}, {from, Side::Either}, {size}));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    DO(copy(stream, {to, Side::Device}, {Address(from), Side::Host}, {size}));
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    DO(copy(stream, {Address(to), Side::Host}, {from, Side::Device}, {size}));
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *job, CUstream stream) {
    ENTER;
    const CUDA_MEMCPY3D &c = *job;
    require(!(c.srcXInBytes || c.srcY || c.srcZ || c.srcLOD || c.srcArray || c.reserved0 || c.dstXInBytes || c.dstY ||
              c.dstZ || c.dstLOD || c.dstArray || c.reserved1),
            "the fields that are not used are 0");
    Extent extent{c.WidthInBytes, c.Height, c.Depth};
    copy(stream, side_of(c.dstMemoryType, c.dstHost, c.dstDevice, c.dstPitch, c.dstHeight, extent),
         side_of(c.srcMemoryType, c.srcHost, c.srcDevice, c.srcPitch, c.srcHeight, extent), extent);
    return CUDA_SUCCESS;
}

#define MEMSETS(BITS, T)                                                                                               \
    CUresult cuMemsetD##BITS##Async(CUdeviceptr to, T value, size_t count, CUstream stream) {                          \
        DO(fill(stream, to, value, count));                                                                            \
    }                                                                                                                  \
    CUresult cuMemsetD2D##BITS##Async(CUdeviceptr to, size_t step, T value, size_t count, size_t rows,                 \
                                      CUstream stream) {                                                               \
        DO(fill(stream, to, value, count, rows, pitch(step, count * sizeof value)));                                   \
    }
MEMSETS(8, unsigned char)
MEMSETS(16, unsigned short)
MEMSETS(32, unsigned)

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER;
    require(strstr((const char *)image, "\n.address_size 64\n"), "an image is 64-bit PTX");
    return load_module(module, image) ? CUDA_SUCCESS : CUDA_ERROR_JIT_COMPILER_NOT_FOUND;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER;
    char parameter[100];
    snprintf(parameter, sizeof parameter, " %s_param_0[%zu]", name,
             find_function(function, module, name).argument_bytes);
    require(strstr(object<Module>(module).image, parameter), "the PTX has the kernel, with the source's argument");
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared_bytes, CUstream stream, void **arguments, void **extra) {
    DO(launch(function, {gx, gy, gz}, {bx, by, bz}, shared_bytes, stream, arguments, extra));
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    DO(require(flags == CU_EVENT_DEFAULT, "an event keeps time"), create<Event>(event));
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    DO(record(event, stream));
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent first, CUevent second) {
    DO(*milliseconds = milliseconds_between(first, second));
}
}
