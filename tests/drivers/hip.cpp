// A libamdhip64.so.5 for tests, on AMD's header. It is the HSA runtime under it too, whose settings are in
// hsa_memory.h. Questions about pointers get HIP 6.3's answers. With HIP_5_0 defined it lacks what came later.
//
// | Variable          | Effect                                                |
// | TEST_HIP_REVERSED | HIP lists the devices in another order than HSA does |
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#include "hsa_runtimes.h"

namespace {

// By HSA's number.
thread_local int chosen_device = getenv("TEST_HIP_REVERSED") ? DEVICES - 1 : 0;
// From HIP 6.4 on it stays until it is fetched.
thread_local hipError_t last_error;

int &current_device() {
    return chosen_device;
}

bool in_made_context() {
    return false;
}

hipError_t status(int code) {
    return code || version() < 60400000 ? last_error = hipError_t(code) : hipSuccess;
}

// Whether HIP takes the address to be in its one allocation for all that it does not know.
bool is_in_arena(const Shared &block) {
    return block ? block->is_from_pool() : has_xnack() && version() < 50700000;
}

// HSA's number for one of HIP's devices, and the other way round.
int other_number(int device) {
    return getenv("TEST_HIP_REVERSED") ? DEVICES - 1 - valid(device) : valid(device);
}

hipError_t allocate_to(void **pointer, size_t size, Kind kind) {
    disturb_captures();
    *pointer = (void *)allocate(size, kind, current());
    return status(*pointer ? hipSuccess : hipErrorOutOfMemory);
}

// The bundle's code for the devices. Generic code serves a family, from HIP 6.4 on.
std::string_view code_in(const char *bundle) {
    constexpr std::string_view MAGIC = "__CLANG_OFFLOAD_BUNDLE__";
    require(Address(bundle) % 8 == 0 && !memcmp(bundle, MAGIC.data(), MAGIC.size()), "an image is an aligned bundle");
    const char *at = bundle + MAGIC.size();
    auto number = [&] {
        uint64_t value;
        memcpy(&value, at, sizeof value);
        at += sizeof value;
        return value;
    };
    for (uint64_t left = number(); left--;) {
        uint64_t offset = number(), size = number(), length = number();
        std::string_view target(at, length);
        at += length;
        if (target.ends_with("--" + isa()) || (version() >= 60400000 && target.ends_with("--" + family())))
            return {bundle + offset, size};
    }
    breach("a bundle has code for the device");
}

} // namespace

#define ENTER                                                                                                          \
    Call call(__func__);                                                                                               \
    if (call.fault)                                                                                                    \
    return status(call.fault)

// The body of a call that succeeds unless it is made to fail.
#define DO(...)                                                                                                        \
    ENTER;                                                                                                             \
    __VA_ARGS__;                                                                                                       \
    return status(hipSuccess)

extern "C" {

hipError_t hipInit(unsigned flags) {
    start();
    DO(require(flags == 0, "the flags are 0"));
}

hipError_t hipRuntimeGetVersion(int *number) {
    DO(*number = version());
}

const char *hipGetErrorName(hipError_t code) {
    return code == hipErrorIllegalAddress ? "hipErrorIllegalAddress" : "hipErrorUnknown";
}

hipError_t hipPeekAtLastError() {
    return last_error;
}

hipError_t hipGetLastError() {
    hipError_t code = last_error;
    last_error = hipSuccess;
    return code;
}

hipError_t hipGetDeviceCount(int *count) {
    DO(*count = DEVICES);
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    ENTER;
    device = other_number(device);
    memset((void *)properties, 0x55, sizeof *properties);
    snprintf(properties->name, sizeof properties->name, "Test GPU %d", valid(device));
    snprintf(properties->gcnArchName, sizeof properties->gcnArchName, "%s:sramecc+:xnack-", isa().c_str());
    properties->totalGlobalMem = device_bytes();
    properties->pciDomainID = 0xa3d;
    properties->pciBusID = 3 + board(device);
    properties->pciDeviceID = 7;
    return hipSuccess;
}

hipError_t hipGetDevice(int *device) {
    DO(*device = other_number(chosen_device));
}

hipError_t hipSetDevice(int device) {
    DO(chosen_device = other_number(device));
}

hipError_t hipDeviceCanAccessPeer(int *can, int device, int peer) {
    DO(*can = can_reach(device, peer));
}

hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags) {
    ENTER;
    return status(enable_peer(other_number(peer), flags) ? hipSuccess : hipErrorPeerAccessAlreadyEnabled);
}

hipError_t hipMalloc(void **pointer, size_t size) {
    ENTER;
    return allocate_to(pointer, size, Kind::Device);
}

hipError_t hipMemGetInfo(size_t *free, size_t *total) {
    ENTER;
    *free = free_bytes(), *total = device_bytes();
    return hipSuccess;
}

hipError_t hipMallocManaged(void **pointer, size_t size, unsigned flags) {
    ENTER;
    require(flags == hipMemAttachGlobal, "managed memory is for every stream");
    return allocate_to(pointer, size, Kind::Managed);
}

hipError_t hipHostMalloc(void **pointer, size_t size, unsigned flags) {
    ENTER;
    require(!(flags & ~(hipHostMallocPortable | hipHostMallocMapped)), "pinned memory is of the ordinary sort");
    return allocate_to(pointer, size, Kind::Pinned);
}

hipError_t hipFree(void *pointer) {
    Call call(__func__);
    release(Address(pointer), false);
    return status(call.fault);
}

hipError_t hipHostFree(void *pointer) {
    Call call(__func__);
    release(Address(pointer), true);
    return status(call.fault);
}

hipError_t hipMemGetAddressRange(hipDeviceptr_t *base, size_t *size, hipDeviceptr_t pointer) {
    ENTER;
    Shared block = find_mapped(Address(pointer));
    if (is_in_arena(block)) {
        *base = (void *)0x100;
        *size = SIZE_MAX - 0x100;
        return status(hipSuccess);
    }
    if (!block)
        return status(hipErrorNotFound);
    bool has_base = block->kind != Kind::Registered && block->kind != Kind::Alias;
    *base = has_base ? (void *)block->piece_at(Address(pointer)) : nullptr;
    *size = block->piece_bytes();
    return status(hipSuccess);
}

#ifndef HIP_5_0
hipError_t hipDeviceGetUuid(hipUUID *uuid, hipDevice_t device) {
    DO(std::string digits = uuid_digits(other_number(device)); digits.resize(sizeof uuid->bytes);
       digits.copy(uuid->bytes, digits.size()));
}

hipError_t hipMemGetAccess(unsigned long long *flags, const hipMemLocation *location, void *pointer) {
    static_assert(hipMemAccessFlagsProtRead == 1 && hipMemAccessFlagsProtReadWrite == 3);
    ENTER;
    Shared block = find_mapped(Address(pointer));
    require(location->type == hipMemLocationTypeDevice, "access is a device's");
    if (!block || block->kind != Kind::Reserved)
        return status(hipErrorInvalidValue);
    *flags = other_number(location->id) == block->device ? block->access(Address(pointer)) : 0;
    return hipSuccess;
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode) {
    static_assert(hipStreamCaptureModeRelaxed == CAPTURE_RELAXED);
    swap_capture_mode((int *)mode);
    return hipSuccess;
}
#endif

// The memory type was renumbered in HIP 6 and the range's size has only 32 bits, so neither is here.
hipError_t hipPointerGetAttribute(void *data, hipPointer_attribute attribute, hipDeviceptr_t pointer) {
    ENTER;
    Shared block = find(Address(pointer));
    if (attribute == HIP_POINTER_ATTRIBUTE_IS_MANAGED)
        *(bool *)data = block && block->kind == Kind::Managed;
    else if (attribute == HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *(int *)data = is_in_arena(block) ? 0 : block ? other_number(block->device) : -2;
    else
        breach("the attribute is one that hip.cpp lists");
    return status(block || is_in_arena(block) ? hipSuccess : hipErrorInvalidValue);
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
    DO(create_stream(stream, flags == hipStreamNonBlocking));
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
    return status(wait(__func__, stream));
}

hipError_t hipMemcpyAsync(void *to, const void *from, size_t size, hipMemcpyKind kind, hipStream_t stream) {
    DO(require(kind == hipMemcpyDefault, "the kind is left to the runtime"),
       copy(stream, {Address(to), Side::Either}, {Address(from), Side::Either}, {size}));
}

hipError_t hipMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t rows,
                            hipMemcpyKind kind, hipStream_t stream) {
    DO(require(kind == hipMemcpyDefault, "the kind is left to the runtime"),
       copy(stream, {Address(to), Side::Either, pitch(to_pitch, width)},
            {Address(from), Side::Either, pitch(from_pitch, width)}, {width, rows}));
}

hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char value, size_t count, hipStream_t stream) {
    DO(fill(stream, Address(to), value, count));
}

hipError_t hipMemsetD16Async(hipDeviceptr_t to, unsigned short value, size_t count, hipStream_t stream) {
    DO(fill(stream, Address(to), value, count));
}

hipError_t hipMemsetD32Async(hipDeviceptr_t to, int value, size_t count, hipStream_t stream) {
    DO(fill(stream, Address(to), value, count));
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    ENTER;
    require(code_in((const char *)image).starts_with("\177ELF"), "the device's code is an ELF file");
    return status(load_module(module, image) ? hipSuccess : hipErrorSharedObjectInitFailed);
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    ENTER;
    find_function(function, module, name);
    std::string_view code = code_in(object<Module>(module).image);
    require(code.find(name + std::string(".kd")) != code.npos, "the device's code has the kernel");
    return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                 unsigned by, unsigned bz, unsigned shared_bytes, hipStream_t stream, void **arguments,
                                 void **extra) {
    DO(require(uint64_t(gx) * bx <= UINT32_MAX, "grid times block fits 32 bits"),
       launch(function, {gx, gy, gz}, {bx, by, bz}, shared_bytes, stream, arguments, extra));
}

hipError_t hipEventCreate(hipEvent_t *event) {
    DO(create<Event>(event));
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    DO(record(event, stream));
}

hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t first, hipEvent_t second) {
    DO(*milliseconds = milliseconds_between(first, second));
}
}
