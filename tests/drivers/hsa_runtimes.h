// What libomptarget and libgomp's plugin need of HSA beyond what ompmem does, to move data, load an image and launch
// its regions.
#include "hsa_executables.h"

namespace {

hsa_status_t further_agent_info(int attribute, void *value) {
    switch (attribute) {
    case HSA_AGENT_INFO_FEATURE:
        return answer(value, HSA_AGENT_FEATURE_KERNEL_DISPATCH);
    case HSA_AGENT_INFO_QUEUE_TYPE:
        return answer<uint32_t>(value, HSA_QUEUE_TYPE_MULTI);
    case HSA_AGENT_INFO_VENDOR_NAME:
        return answer_text(value, "AMD", 64);
    case HSA_AGENT_INFO_WORKGROUP_MAX_DIM:
        return answer(value, std::array<uint16_t, 3>{1024, 1024, 1024});
    case HSA_AGENT_INFO_GRID_MAX_DIM:
        return answer(value, hsa_dim3_t{UINT32_MAX, UINT32_MAX, UINT32_MAX});
    case HSA_AGENT_INFO_WAVEFRONT_SIZE:
    case HSA_AGENT_INFO_QUEUE_MAX_SIZE:
    case HSA_AGENT_INFO_QUEUES_MAX:
    case HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT:
    case HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU:
        return answer<uint32_t>(value, 64);
    // That of an MI300X, which is no APU.
    case HSA_AMD_AGENT_INFO_CHIP_ID:
        return answer<uint32_t>(value, 0x74a1);
    default:
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    }
}

// The GPUs' addresses of the locked memory at each of the host's.
auto &locks = *new std::multimap<void *, Address>;

char *bytes_at(const void *pointer, size_t size) {
    Shared block = find(Address(pointer));
    require(!block || block->holds(Address(pointer), size), "a command stays in its allocation");
    return block ? block->bytes + (Address(pointer) - block->base) : (char *)pointer;
}

} // namespace

extern "C" {

hsa_status_t hsa_shut_down() {
    HSA();
}

hsa_status_t hsa_amd_register_system_event_handler(hsa_amd_system_event_callback_t, void *) {
    HSA();
}

// A GPU's regions are its pools and the host's.
hsa_status_t hsa_agent_iterate_regions(hsa_agent_t agent, hsa_status_t (*visit)(hsa_region_t, void *), void *data) {
    return iterate(__func__, pools_of({number_of(agent), CPU}), visit, data);
}

hsa_status_t hsa_region_get_info(hsa_region_t region, hsa_region_info_t attribute, void *value) {
    if (attribute > HSA_REGION_INFO_SIZE)
        return HSA_STATUS_ERROR_INVALID_ARGUMENT;
    return hsa_amd_memory_pool_get_info({region.handle}, hsa_amd_memory_pool_info_t(attribute), value);
}

// Unlike a pool's, the host memory of a region is open to every GPU.
hsa_status_t hsa_memory_allocate(hsa_region_t region, size_t size, void **pointer) {
    HSA(if (hsa_status_t status = allocate_from(pool_at(region.handle), size, pointer)) return status;
        if (pool_at(region.handle).owner == CPU) find(Address(*pointer))->users = (1 << DEVICES) - 1);
}

hsa_status_t hsa_memory_assign_agent(void *, hsa_agent_t, hsa_access_permission_t) {
    HSA();
}

hsa_status_t hsa_memory_free(void *pointer) {
    return release_to_pool(__func__, pointer);
}

// It never fails, because libgomp would go on as if it had not.
hsa_status_t hsa_memory_copy(void *to, const void *from, size_t size) {
    auto held = enter(__func__);
    memmove(bytes_at(to, size), bytes_at(from, size), size);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_fill(void *to, uint32_t value, size_t count) {
    HSA(fill_bytes(find(Address(to)).get(), bytes_at(to, count * sizeof value), count, value));
}

hsa_status_t hsa_amd_memory_lock(void *pointer, size_t size, hsa_agent_t *, int, void **alias) {
    Call call(__func__);
    if (call.fault)
        return hsa_status_t(call.fault);
    static Address next = Address(1) << 60;
    allocations[next] =
        std::make_shared<Allocation>(Allocation{next, size, Kind::Alias, 0, (char *)pointer, nullptr, 0});
    *alias = (void *)locks.emplace(pointer, next)->second;
    next += size + 64;
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_unlock(void *pointer) {
    HSA(require(locks.count(pointer), "only locked memory is unlocked"),
        allocations.erase(locks.extract(pointer).mapped()));
}

hsa_status_t hsa_amd_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t *, uint64_t,
                                   hsa_signal_t *signal) {
    return hsa_signal_create(value, 0, nullptr, signal);
}

hsa_status_t hsa_signal_destroy(hsa_signal_t signal) {
    HSA(destroy<Signal>(signal.handle));
}

void hsa_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
    store(__func__, signal, value);
}

void hsa_signal_subtract_screlease(hsa_signal_t signal, hsa_signal_value_t value) {
    auto held = enter(__func__);
    of_handle<Signal>(signal.handle).value -= value;
}

hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t signal, hsa_signal_condition_t, hsa_signal_value_t,
                                          hsa_amd_signal_handler handler, void *argument) {
    HSA(handlers.push_back({commands_so_far++, &of_handle<Signal>(signal.handle), [=] { handler(0, argument); }}));
}

uint64_t hsa_queue_add_write_index_relaxed(const hsa_queue_t *queue, uint64_t count) {
    auto held = enter(__func__);
    return (queue_at(queue).written += count) - count;
}

hsa_status_t hsa_code_object_deserialize(void *code, size_t size, const char *, hsa_code_object_t *object) {
    return hsa_code_object_reader_create_from_memory(code, size, (hsa_code_object_reader_t *)object);
}

hsa_status_t hsa_code_object_destroy(hsa_code_object_t object) {
    return hsa_code_object_reader_destroy({object.handle});
}

hsa_status_t hsa_executable_load_code_object(hsa_executable_t executable, hsa_agent_t agent, hsa_code_object_t object,
                                             const char *options) {
    return hsa_executable_load_agent_code_object(executable, agent, {object.handle}, options, nullptr);
}

hsa_status_t hsa_executable_validate(hsa_executable_t, uint32_t *result) {
    HSA(*result = 0);
}

hsa_status_t hsa_executable_create(hsa_profile_t profile, hsa_executable_state_t, const char *options,
                                   hsa_executable_t *executable) {
    return hsa_executable_create_alt(profile, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, options, executable);
}

// From here on, libgomp's older names of functions that ompmem calls too.
hsa_status_t hsa_executable_get_symbol(hsa_executable_t executable, const char *, const char *name, hsa_agent_t agent,
                                       int32_t, hsa_executable_symbol_t *found) {
    return hsa_executable_get_symbol_by_name(executable, name, &agent, found);
}

uint64_t hsa_queue_add_write_index_release(const hsa_queue_t *queue, uint64_t count) {
    return hsa_queue_add_write_index_relaxed(queue, count);
}

uint64_t hsa_queue_load_read_index_acquire(const hsa_queue_t *queue) {
    return hsa_queue_load_read_index_scacquire(queue);
}

void hsa_signal_store_release(hsa_signal_t signal, hsa_signal_value_t value) {
    store(__func__, signal, value);
}

hsa_signal_value_t hsa_signal_wait_acquire(hsa_signal_t signal, hsa_signal_condition_t condition,
                                           hsa_signal_value_t compared, uint64_t timeout, hsa_wait_state_t state) {
    return hsa_signal_wait_scacquire(signal, condition, compared, timeout, state);
}

// A runtime does not start unless it finds every function that it could call.
void test_hsa_unexpected() {
    running_call = "a runtime";
    breach("the function is one that hsa_runtimes.h defines");
}
}

asm(".irp name, hsa_amd_vmem_address_free, hsa_amd_vmem_address_reserve, hsa_amd_vmem_handle_create, "
    "hsa_amd_vmem_handle_release, hsa_amd_vmem_map, hsa_amd_vmem_set_access, hsa_amd_vmem_unmap, "
    "hsa_executable_global_variable_define, hsa_executable_iterate_symbols, hsa_signal_load_acquire\n"
    ".globl \\name\n"
    ".set \\name, test_hsa_unexpected\n"
    ".endr");
