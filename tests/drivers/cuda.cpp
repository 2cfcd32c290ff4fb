// A libcuda.so.1 for tests. NVIDIA's header gives it the names, constants and layouts, so a binding
// that disagrees with the header breaks one of its rules.
//
// TEST_CUDA_PAGEABLE is `ats` for devices that use the host's page tables, and `hmm` for ones to which pages migrate.
#include <cuda.h>

#include "gpu.h"

namespace {

// The thread's stack of contexts, as their devices.
thread_local int stack[8] = {NO_DEVICE}, depth;

int &current_device() {
    return stack[depth];
}

// A context is the address of one of these, which says whether it exists. Each device has its primary
// one, and one that the program can make.
bool contexts[DEVICES][2];
// The second device's is set up as libomptarget does it.
unsigned primary_flags[DEVICES] = {CU_CTX_SCHED_AUTO, CU_CTX_SCHED_BLOCKING_SYNC};
thread_local bool is_made[std::size(stack)];
// Whether the thread runs a stream's callback, in which the driver refuses every call.
thread_local bool is_in_callback;

bool is_amd() {
    return false;
}

bool in_made_context() {
    return is_made[depth];
}

CUcontext context_of(int device, bool made = false) {
    return device == NO_DEVICE ? nullptr : CUcontext(&contexts[device][made]);
}

int device_of(CUcontext context) {
    size_t index = (bool *)context - contexts[0];
    require(index < 2 * DEVICES && *(bool *)context, "a context exists");
    return int(index / 2);
}

void open_context(CUcontext *context, int device, bool made) {
    require(!contexts[device][!made], "a device has one context, as in exclusive-process mode");
    test_driver_counts.objects += !std::exchange(contexts[device][made], true);
    *context = context_of(device, made);
}

void push(CUcontext context) {
    require(depth + 1 < int(std::size(stack)), "a pushed context is popped");
    stack[++depth] = device_of(context);
    is_made[depth] = context == context_of(stack[depth], true);
}

// A stream knows its context. libomptarget relies on that in the threads of deferred directives, which have none.
struct StreamsContext {
    bool is_pushed = false;

    explicit StreamsContext(CUstream stream) {
        if (!has_runtime() || current_device() != NO_DEVICE || forked)
            return;
        std::lock_guard held(lock);
        if ((is_pushed = objects.count(stream)))
            push(context_of(objects[stream]->device, objects[stream]->in_made_context));
    }
    ~StreamsContext() {
        depth -= is_pushed;
    }
};

// A CUdevice is not its ordinal here, unless a runtime is in the process: those rely on it.
CUdevice first_device() {
    return has_runtime() ? 0 : 40;
}

void finish_context() {
    finish_default_stream();
    for (auto [handle, object] : objects)
        if (auto *stream = dynamic_cast<Stream *>(object); stream && stream->device == current())
            while (!stream->commands.empty())
                run_next(*stream);
}

// Only libgomp's own context has work on its default stream.
CUresult wait_for(const char *name, CUstream stream) {
    if (stream || !in_made_context())
        return CUresult(wait(name, stream));
    Call call(name);
    finish_default_stream();
    return CUresult(call.fault);
}

// cuda_runtimes.h defines them.
size_t argument_bytes_of(const Module &module, const char *kernel);
void launch_region(Region region, Dimensions grid, Dimensions block, CUstream stream, void **arguments, void **extra);

int ordinal(CUdevice device) {
    return valid(device - first_device());
}

template <class Pointer> CUresult allocate_to(Pointer *pointer, size_t size, Kind kind) {
    disturb_captures();
    test_gpu_counts.device_allocations += kind == Kind::Device && size > 1;
    *pointer = Pointer(allocate(size, kind, current()));
    if (*pointer)
        find(Address(*pointer))->in_made_context = in_made_context();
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
    if (is_in_callback)                                                                                                \
        return CUDA_ERROR_NOT_PERMITTED;                                                                               \
    Call call(__func__);                                                                                               \
    if (call.fault)                                                                                                    \
    return CUresult(call.fault)

// The body of a call that succeeds unless it is made to fail.
#define DO(...)                                                                                                        \
    ENTER;                                                                                                             \
    __VA_ARGS__;                                                                                                       \
    return CUDA_SUCCESS

#include "cuda_linker.h"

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
    DO(*count = getenv("TEST_GPU_SINGLE") ? 1 : DEVICES);
}

CUresult cuDeviceGet(CUdevice *device, int number) {
    DO(*device = first_device() + valid(number));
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
        {CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, getenv("TEST_CUDA_PAGEABLE") != nullptr},
        {CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, reaches_pageable_memory()},
        // libgomp allocates stacks for as many threads as these allow.
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 1},
        {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 1024},
    };
    require(values.count(attribute) || has_runtime(), "the attribute is one that cuda.cpp lists");
    // A runtime asks for the sizes of grids and blocks.
    *value = values.count(attribute) ? values.at(attribute) : 32;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    DO(*can = can_reach(ordinal(device), ordinal(peer)));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    DO(open_context(context, ordinal(device), false));
}

CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device) {
    DO(require(flags == CU_CTX_SCHED_AUTO, "the flags are libgomp's"), open_context(context, ordinal(device), true),
       push(*context));
}

CUresult cuCtxDestroy(CUcontext context) {
    ENTER;
    int device = device_of(context);
    default_streams[device].clear();
    std::erase_if(allocations, [=](const auto &entry) {
        const Allocation &block = *entry.second;
        bool ends = block.in_made_context && block.device == device;
        if (ends)
            account(block, -1);
        return ends;
    });
    *(bool *)context = false;
    depth -= in_made_context() && current_device() == device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    DO(*context = context_of(current_device(), in_made_context()));
}

CUresult cuCtxGetFlags(unsigned *flags) {
    DO(*flags = in_made_context() ? unsigned(CU_CTX_SCHED_AUTO) : primary_flags[current()]);
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER;
    *device = first_device() + current_device();
    return current_device() == NO_DEVICE ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
    DO(require(!test_gpu_counts.capturing, "a context is not waited for during a capture"), finish_context());
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    DO(*free = free_bytes(), *total = device_bytes());
}

CUresult cuCtxPushCurrent(CUcontext context) {
    DO(push(context));
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    DO(require(depth > 0, "only a pushed context is popped"), *context = context_of(stack[depth], is_made[depth]),
       depth--);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    static_assert(CU_STREAM_CAPTURE_MODE_RELAXED == CAPTURE_RELAXED);
    swap_capture_mode((int *)mode);
    return CUDA_SUCCESS;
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
    test_gpu_counts.frees++;
    has_runtime() ? finish_context() : finish_default_stream();
    // libgomp frees the arguments of a region of OpenACC's that has none.
    if (pointer || !has_runtime())
        release(pointer, false);
    return CUresult(call.fault);
}

// It waits for nothing, so no command on any stream may be using the block.
CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream) {
    Call call(__func__);
    Stream &queue = use_stream(stream);
    require(!queue.blocking, "a stream-ordered free does not wait for the default stream");
    size_t size = find(pointer) ? find(pointer)->size : 0;
    release(pointer, false);
    if (!call.fault)
        used(queue.device) += footprint(size), queue.freed_bytes += footprint(size);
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
    Shared block = find_mapped(pointer), range = find(pointer);
    for (unsigned i = 0; i < count; i++)
        switch (attributes[i]) {
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            *(unsigned *)data[i] = !block ? 0 : block->on_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
            break;
        case CU_POINTER_ATTRIBUTE_CONTEXT:
            *(CUcontext *)data[i] =
                block && block->kind != Kind::Reserved ? context_of(block->device, block->in_made_context) : nullptr;
            break;
        case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
            *(CUmemoryPool *)data[i] = nullptr;
            break;
        case CU_POINTER_ATTRIBUTE_IS_MANAGED:
            *(unsigned *)data[i] = block && block->kind == Kind::Managed;
            break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
            *(int *)data[i] = block ? block->device : CU_DEVICE_INVALID;
            break;
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
            *(CUdeviceptr *)data[i] = range ? range->base : 0;
            break;
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
            *(size_t *)data[i] = range ? range->size : 0;
            break;
        default:
            breach("the attribute is one that cuda.cpp lists");
        }
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr pointer) {
    ENTER;
    current();
    Shared block = find_mapped(pointer);
    if (!block)
        return CUDA_ERROR_NOT_FOUND;
    *base = block->piece_at(pointer), *size = block->piece_bytes();
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *pointer) {
    ENTER;
    Shared block = find_mapped(Address(pointer));
    if (!block || block->kind != Kind::Reserved)
        return CUDA_ERROR_INVALID_VALUE;
    *handle = ++test_driver_counts.objects;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    DO(require(handle > 0, "a handle was retained"), test_driver_counts.objects--);
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr pointer) {
    static_assert(CU_MEM_ACCESS_FLAGS_PROT_READ == 1 && CU_MEM_ACCESS_FLAGS_PROT_READWRITE == 3);
    ENTER;
    Shared block = find_mapped(pointer);
    require(location->type == CU_MEM_LOCATION_TYPE_DEVICE && block, "access is a device's, to a mapping");
    *flags = valid(location->id) == block->device ? block->access(pointer) : 0;
    return CUDA_SUCCESS;
}

// The calls without a stream are libgomp's. An upload returns once its bytes are staged, and a copy at once.
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    ENTER;
    Rows rows({to, Side::Device}, {size});
    test_gpu_counts.pageable_bytes += find(Address(from)) ? 0 : size;
    default_streams[current()].push_back(
        [rows, staged = std::string((const char *)from, size)] { staged.copy(rows.first, staged.size()); });
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
    ENTER;
    Rows written({to, Side::Device}, {size}), read({from, Side::Device}, {size}, 1);
    default_streams[current()].push_back([=] { memmove(written.first, read.first, size); });
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    DO(finish_default_stream(), test_gpu_counts.pageable_bytes += find(Address(to)) ? 0 : size,
       memcpy(to, Rows({from, Side::Device}, {size}, 1).first, size));
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    DO(create_stream(stream, flags == CU_STREAM_NON_BLOCKING));
}

CUresult cuStreamGetFlags(CUstream stream, unsigned *flags) {
    DO(*flags = object<Stream>(stream).blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING);
}

CUresult cuStreamQuery(CUstream stream) {
    thread_local unsigned polls;
    StreamsContext context(stream);
    return ++polls % atoi(setting("TEST_GPU_POLLS", "3")) ? CUDA_ERROR_NOT_READY : wait_for(__func__, stream);
}

CUresult cuStreamSynchronize(CUstream stream) {
    StreamsContext context(stream);
    test_gpu_counts.sleeps +=
        !in_made_context() && current_device() >= 0 && primary_flags[current_device()] && is_busy(stream);
    if (std::lock_guard held(lock); objects.count(stream))
        used(object<Stream>(stream).device) -= std::exchange(object<Stream>(stream).freed_bytes, 0);
    return wait_for(__func__, stream);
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
    if (Link *link = link_with_cubin(image))
        return load_linked(module, *link);
    require(strstr((const char *)image, "\n.address_size 64\n"), "an image is 64-bit PTX");
    return load_module(module, image) ? CUDA_SUCCESS : CUDA_ERROR_JIT_COMPILER_NOT_FOUND;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER;
    if (auto region = find_region(name)) {
        Function &made = create<Function>(function);
        made.region = region;
        made.argument_bytes = argument_bytes_of(object<Module>(module), name);
        return CUDA_SUCCESS;
    }
    char parameter[100];
    snprintf(parameter, sizeof parameter, " %s_param_0[%zu]", name,
             find_function(function, module, name).argument_bytes);
    require(strstr(object<Module>(module).image, parameter), "the PTX has the kernel, with the source's argument");
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared_bytes, CUstream stream, void **arguments, void **extra) {
    StreamsContext context(stream);
    ENTER;
    if (auto region = object<Function>(function).region)
        launch_region(*region, {gx, gy, gz}, {bx, by, bz}, stream, arguments, extra);
    else
        launch(function, {gx, gy, gz}, {bx, by, bz}, shared_bytes, stream, arguments, extra);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    DO(require(flags == CU_EVENT_DEFAULT || has_runtime(), "an event keeps time"), create<Event>(event));
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    StreamsContext context(stream);
    DO(record(event, stream));
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent first, CUevent second) {
    DO(*milliseconds = milliseconds_between(first, second));
}
}

#include "cuda_runtimes.h"
