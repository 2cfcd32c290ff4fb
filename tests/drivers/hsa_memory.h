// The agents and the memory of the HSA test driver, with the answers that ROCr 6.3 gives.
//
// | Variable          | Effect                                                           |
// | TEST_ROCM_ISA     | the devices' target, gfx942 if not set                           |
// | TEST_ROCM_VERSION | the version, as HIP counts it; 6.3.3 if not set                  |
// | TEST_ROCM_XNACK   | `gpu` or `apu`: the devices can use all host memory              |
// | TEST_ROCM_TWINS   | the devices are partitions of one GPU, with one address and UUID |
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

#include "gpu.h"

#include <bit>
#include <climits>
#include <ranges>
#include <span>

// The body of a call that succeeds unless it is made to fail.
#define HSA(...)                                                                                                       \
    Call call(__func__);                                                                                               \
    if (call.fault)                                                                                                    \
        return hsa_status_t(call.fault);                                                                               \
    __VA_ARGS__;                                                                                                       \
    return HSA_STATUS_SUCCESS

namespace {

bool is_amd() {
    return true;
}

std::string isa() {
    return setting("TEST_ROCM_ISA", "gfx942");
}

std::string family() {
    return (isa().starts_with("gfx103") ? "gfx10-3" : isa().substr(0, isa().size() - 2)) + "-generic";
}

int version() {
    return atoi(setting("TEST_ROCM_VERSION", "60342134"));
}

bool has_xnack() {
    return getenv("TEST_ROCM_XNACK");
}

// Which GPU a device is. The second has no UUID.
int board(int device) {
    return getenv("TEST_ROCM_TWINS") ? 0 : valid(device);
}

const char *uuid_digits(int device) {
    return board(device) ? "XX" : "1234567890abcde0";
}

// The agents after the GPUs. The first node of CPUs has no memory.
constexpr int EMPTY_CPU = DEVICES, CPU = DEVICES + 1;

hsa_agent_t agent_of(int number) {
    return {uint64_t(0xa000 + number)};
}

int number_of(hsa_agent_t agent) {
    require(agent.handle - 0xa000 <= CPU, "an agent is one that the runtime has listed");
    return int(agent.handle - 0xa000);
}

struct Pool {
    int owner;
    hsa_amd_segment_t segment;
    uint32_t flags;
};

constexpr uint32_t KERNARG = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT,
                   FINE = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED,
                   COARSE = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;
constexpr Pool POOLS[] = {
    {0, HSA_AMD_SEGMENT_GROUP, 0},
    {0, HSA_AMD_SEGMENT_GLOBAL, COARSE},
    {0, HSA_AMD_SEGMENT_GLOBAL, FINE},
    {1, HSA_AMD_SEGMENT_GLOBAL, COARSE},
    {1, HSA_AMD_SEGMENT_GLOBAL, FINE},
    {CPU, HSA_AMD_SEGMENT_GLOBAL, FINE},
    {CPU, HSA_AMD_SEGMENT_GLOBAL, KERNARG | FINE},
    {CPU, HSA_AMD_SEGMENT_GLOBAL, COARSE},
};

const Pool &pool_at(uint64_t handle) {
    require(handle - Address(POOLS) < sizeof POOLS, "a pool is one that the runtime has listed");
    return *(const Pool *)handle;
}

hsa_amd_memory_pool_access_t access_to(const Pool &pool, int agent) {
    return agent == pool.owner ? HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT
           : pool.owner == CPU || agent >= DEVICES || can_reach(agent, pool.owner)
               ? HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT
               : HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED;
}

// The callback may call the runtime.
template <class Handle>
hsa_status_t iterate(const char *name, const std::vector<uint64_t> &handles, hsa_status_t (*visit)(Handle, void *),
                     void *data) {
    if (int fault = Call(name).fault)
        return hsa_status_t(fault);
    for (uint64_t handle : handles)
        if (hsa_status_t status = visit({handle}, data))
            return status;
    return HSA_STATUS_SUCCESS;
}

std::vector<uint64_t> pools_of(std::initializer_list<int> owners) {
    std::vector<uint64_t> found;
    for (int owner : owners)
        for (const Pool &pool : POOLS)
            if (pool.owner == owner)
                found.push_back(Address(&pool));
    return found;
}

template <class T> hsa_status_t answer(void *place, T value) {
    memcpy(place, &value, sizeof value);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t answer_text(void *place, const std::string &text, size_t room) {
    strncpy((char *)place, text.c_str(), room);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t allocate_from(const Pool &pool, size_t size, void **pointer) {
    require(pool.segment == HSA_AMD_SEGMENT_GLOBAL, "memory is allocated from a global pool");
    require(pool.owner == CPU ? pool.flags & FINE : pool.flags & COARSE,
            "host memory is fine-grained, and device memory coarse-grained");
    if (size > device_bytes())
        return HSA_STATUS_ERROR_INVALID_ALLOCATION;
    Kind kind = pool.owner != CPU ? Kind::Pool : pool.flags & KERNARG ? Kind::Arguments : Kind::HostPool;
    *pointer = (void *)allocate(size, kind, pool.owner == CPU ? 0 : pool.owner);
    if (!*pointer)
        return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    find(Address(*pointer))->users = pool.owner == CPU ? 0 : 1 << pool.owner;
    // The plugin takes one such block for each stream.
    test_gpu_counts.streams += kind == Kind::Arguments;
    test_gpu_counts.device_allocations += kind == Kind::Pool && size > 1;
    return HSA_STATUS_SUCCESS;
}

hsa_status_t release_to_pool(const char *name, void *pointer) {
    Call call(name);
    Shared block = find(Address(pointer));
    require(block && block->is_from_pool(), "only a pool's live allocation is freed");
    block.reset();
    release(Address(pointer));
    return hsa_status_t(call.fault);
}

// What only a runtime asks. hsa_runtimes.h defines it.
hsa_status_t further_agent_info(int attribute, void *value);

} // namespace

extern "C" {

hsa_status_t hsa_init() {
    start();
    HSA();
}

hsa_status_t hsa_status_string(hsa_status_t status, const char **text) {
    switch (status) {
    case HSA_STATUS_ERROR:
        return answer(text, "HSA_STATUS_ERROR: A generic error has occurred.");
    case HSA_STATUS_ERROR_OUT_OF_RESOURCES:
        return answer(text, "HSA_STATUS_ERROR_OUT_OF_RESOURCES: out of memory");
    case HSA_STATUS_ERROR_EXCEPTION:
        return answer(text, "HSA_STATUS_ERROR_EXCEPTION: an injected fault");
    default:
        return has_runtime() ? answer(text, "an injected fault") : HSA_STATUS_ERROR_INVALID_ARGUMENT;
    }
}

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void *value) {
    HSA(switch (attribute) {
        case HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY:
            return answer<uint64_t>(value, 100'000'000);
        case HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED:
            return answer(value, true);
        case HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT:
            return answer(value, has_xnack());
        case HSA_SYSTEM_INFO_VERSION_MAJOR:
        case HSA_SYSTEM_INFO_VERSION_MINOR:
            return answer<uint16_t>(value, 1);
        default:
            breach("the attribute is one that hsa_memory.h lists");
    });
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void *), void *data) {
    std::vector<uint64_t> agents;
    for (int number : {EMPTY_CPU, CPU, 0, 1})
        agents.push_back(agent_of(number).handle);
    return iterate(__func__, agents, visit, data);
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value) {
    Call call(__func__);
    int device = number_of(agent);
    if (call.fault)
        return hsa_status_t(call.fault);
    switch (int(attribute)) {
    case HSA_AGENT_INFO_DEVICE:
        return answer(value, device < DEVICES ? HSA_DEVICE_TYPE_GPU : HSA_DEVICE_TYPE_CPU);
    case HSA_AGENT_INFO_NAME:
        return answer_text(value, isa(), 64);
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
        return answer_text(value, "Test GPU " + std::to_string(valid(device)), 64);
    case HSA_AMD_AGENT_INFO_UUID:
        return answer_text(value, std::string("GPU-") + uuid_digits(device), 21);
    case HSA_AMD_AGENT_INFO_DOMAIN:
        return answer<uint32_t>(value, 0xa3d);
    case HSA_AMD_AGENT_INFO_BDFID:
        return answer<uint32_t>(value, (3 + board(device)) << 8 | 7 << 3 | (device - board(device)));
    case HSA_AMD_AGENT_INFO_NEAREST_CPU:
        return answer(value, agent_of(valid(device) ? EMPTY_CPU : CPU));
    case HSA_AMD_AGENT_INFO_MEMORY_AVAIL:
        return answer<uint64_t>(value, device_bytes() - used(valid(device)));
    case HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES:
        return answer<uint64_t>(value, !strcmp(setting("TEST_ROCM_XNACK", ""), "apu")
                                           << HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU);
    default:
        require(has_runtime(), "the attribute is one that hsa_memory.h lists");
        return further_agent_info(attribute, value);
    }
}

// From ROCm 6.4 on a GPU has its family's target too.
hsa_status_t hsa_agent_iterate_isas(hsa_agent_t, hsa_status_t (*visit)(hsa_isa_t, void *), void *data) {
    return iterate(__func__, version() >= 60400000 ? std::vector<uint64_t>{1, 2} : std::vector<uint64_t>{1}, visit,
                   data);
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t which, hsa_isa_info_t attribute, void *value) {
    std::string name = "amdgcn-amd-amdhsa--" + (which.handle == 1 ? isa() : family()) + ":sramecc+:xnack";
    name += getenv("TEST_ROCM_XNACK") ? '+' : '-';
    HSA(require(attribute == HSA_ISA_INFO_NAME || attribute == HSA_ISA_INFO_NAME_LENGTH, "a target's name is asked"),
        attribute == HSA_ISA_INFO_NAME ? answer_text(value, name, name.size() + 1)
                                       : answer<uint32_t>(value, name.size() + 1));
}

hsa_status_t hsa_amd_agent_iterate_memory_pools(hsa_agent_t agent, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void *),
                                                void *data) {
    return iterate(__func__, pools_of({number_of(agent)}), visit, data);
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t attribute,
                                          void *value) {
    HSA(switch (attribute) {
        case HSA_AMD_MEMORY_POOL_INFO_SEGMENT:
            return answer(value, pool_at(pool.handle).segment);
        case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS:
            return answer(value, pool_at(pool.handle).flags);
        case HSA_AMD_MEMORY_POOL_INFO_SIZE:
            return answer(value, device_bytes());
        case HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE:
            return answer<size_t>(value, 4096);
        default:
            breach("the attribute is one that hsa_memory.h lists");
    });
}

hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t agent, hsa_amd_memory_pool_t pool,
                                                hsa_amd_agent_memory_pool_info_t attribute, void *value) {
    Call call(__func__);
    require(attribute == HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS, "the access is asked");
    // libomptarget takes a failure for a no.
    return call.fault && !has_runtime() ? hsa_status_t(call.fault)
                                        : answer(value, access_to(pool_at(pool.handle), number_of(agent)));
}

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags, void **pointer) {
    HSA(require(flags == 0, "the flags are 0"); return allocate_from(pool_at(pool.handle), size, pointer));
}

hsa_status_t hsa_amd_memory_pool_free(void *pointer) {
    return release_to_pool(__func__, pointer);
}

// The list replaces the one before.
hsa_status_t hsa_amd_agents_allow_access(uint32_t count, const hsa_agent_t *agents, const uint32_t *flags,
                                         const void *pointer) {
    Call call(__func__);
    Shared block = find(Address(pointer));
    require(count > 0 && !flags && block && block->base == Address(pointer), "access is given to an allocation");
    if (call.fault)
        return hsa_status_t(call.fault);
    block->users = block->on_device() << block->device;
    for (int device : std::span(agents, count) | std::views::transform(number_of)) {
        require(!block->on_device() || device == block->device || can_reach(device, block->device),
                "access is given only where it is possible");
        *block->users |= 1 << device;
    }
    return HSA_STATUS_SUCCESS;
}

// It knows nothing of managed memory, which is the kernel's affair, nor of reserved ranges.
hsa_status_t hsa_amd_pointer_info(const void *pointer, hsa_amd_pointer_info_t *result, void *(*make)(size_t),
                                  uint32_t *count, hsa_agent_t **agents) {
    Call call(__func__);
    if (call.fault)
        return hsa_status_t(call.fault);
    require(result->size > offsetof(hsa_amd_pointer_info_t, agentOwner) || has_runtime(), "the result's size is set");
    hsa_amd_pointer_info_t info{};
    info.size = std::min<uint32_t>(result->size, sizeof info);
    Shared block = find(Address(pointer));
    if (block && block->kind != Kind::Managed && block->kind != Kind::Reserved) {
        bool is_locked = block->kind == Kind::Registered || block->kind == Kind::Alias;
        info.type = is_locked ? HSA_EXT_POINTER_TYPE_LOCKED : HSA_EXT_POINTER_TYPE_HSA;
        // The other address of locked memory is not one that the tests use.
        info.agentBaseAddress = (void *)(block->base ^ Address(block->kind == Kind::Registered) << 55);
        info.hostBaseAddress = block->kind == Kind::Alias ? block->bytes : (void *)block->base;
        info.sizeInBytes = block->size;
        info.agentOwner = agent_of(is_locked || block->on_host() ? CPU : block->device);
        if (make && count && agents) {
            *agents = (hsa_agent_t *)make(DEVICES * sizeof(hsa_agent_t));
            *count = 0;
            for (int device = 0; device < DEVICES; device++)
                if (block->is_open_to(device))
                    (*agents)[(*count)++] = agent_of(device);
        }
    }
    memcpy(result, &info, info.size);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_svm_attributes_get(void *pointer, size_t size, hsa_amd_svm_attribute_pair_t *asked, size_t count) {
    Call call(__func__);
    require(size > 0, "a range has bytes");
    Shared block = find(Address(pointer));
    for (auto &[attribute, value] : std::span(asked, count))
        if (attribute == HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG) {
            value = HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED;
        } else {
            require(attribute == HSA_AMD_SVM_ATTRIB_ACCESS_QUERY && number_of({value}) < DEVICES,
                    "a GPU's access is asked");
            attribute = block && block->kind == Kind::Managed ? HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE_IN_PLACE
                        : has_xnack()                         ? HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE
                                                              : HSA_AMD_SVM_ATTRIB_AGENT_NO_ACCESS;
        }
    return hsa_status_t(call.fault);
}

// The address at which the last mapping ends counts as part of it.
hsa_status_t hsa_amd_vmem_get_access(void *pointer, hsa_access_permission_t *permission, hsa_agent_t agent) {
    static_assert(HSA_ACCESS_PERMISSION_RO == 1 && HSA_ACCESS_PERMISSION_RW == 3);
    Call call(__func__);
    Address address = Address(pointer) - !find_mapped(Address(pointer));
    Shared block = find_mapped(address);
    if (call.fault || !block || block->kind != Kind::Reserved)
        return call.fault ? hsa_status_t(call.fault) : HSA_STATUS_ERROR_INVALID_ALLOCATION;
    return answer(permission, hsa_access_permission_t(number_of(agent) == block->device ? block->access(address) : 0));
}
}
