// The executables of the HSA test driver, and their symbols.
#include "hsa_commands.h"

namespace {

struct Executable : Object {
    std::string_view code;
    bool is_frozen = false;
};

// What a region's kernel descriptor says in its third word. GCC's regions have none here, and take one pointer.
size_t argument_bytes_of(const Executable &executable, const char *descriptor) {
    const char *file = executable.code.data();
    const Elf64_Sym *symbol = find_symbol(file, descriptor);
    if (!symbol)
        return sizeof(void *);
    const Elf64_Shdr &section = sections_of(file)[symbol->st_shndx];
    return ((const uint32_t *)(file + section.sh_offset + (symbol->st_value - section.sh_addr)))[2];
}

} // namespace

extern "C" {

hsa_status_t hsa_code_object_reader_create_from_memory(const void *code, size_t size,
                                                       hsa_code_object_reader_t *reader) {
    HSA(make<Executable>(reader->handle).code = {(const char *)code, size});
}

hsa_status_t hsa_code_object_reader_destroy(hsa_code_object_reader_t reader) {
    auto held = enter(__func__);
    destroy<Executable>(reader.handle);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_create_alt(hsa_profile_t profile, hsa_default_float_rounding_mode_t, const char *,
                                       hsa_executable_t *executable) {
    HSA(require(profile == HSA_PROFILE_FULL, "the profile is the full one"), make<Executable>(executable->handle));
}

hsa_status_t hsa_executable_destroy(hsa_executable_t executable) {
    auto held = enter(__func__);
    destroy<Executable>(executable.handle);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t handle, hsa_agent_t agent,
                                                   hsa_code_object_reader_t reader, const char *,
                                                   hsa_loaded_code_object_t *) {
    Call call(__func__);
    if (call.fault || getenv("TEST_GPU_NO_KERNELS"))
        return call.fault ? hsa_status_t(call.fault) : HSA_STATUS_ERROR_INVALID_CODE_OBJECT;
    Executable &executable = of_handle<Executable>(handle.handle);
    std::string_view code = executable.code = of_handle<Executable>(reader.handle).code;
    auto is_for = [&](const std::string &target) { return code.find("amdhsa--" + target) != code.npos; };
    require(code.starts_with("\177ELF"), "code is an ELF file, and not a bundle");
    require(is_for(isa()) || (version() >= 60400000 && is_for(family())), "code is for the device");
    executable.device = valid(number_of(agent));
    test_gpu_counts.modules++;
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_freeze(hsa_executable_t executable, const char *) {
    HSA(of_handle<Executable>(executable.handle).is_frozen = true);
}

hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t handle, const char *name, const hsa_agent_t *agent,
                                               hsa_executable_symbol_t *found) {
    Call call(__func__);
    Executable &executable = of_handle<Executable>(handle.handle);
    require(executable.is_frozen && agent && number_of(*agent) == executable.device, "a symbol is a frozen device's");
    if (call.fault || !std::string_view(name).ends_with(".kd"))
        return call.fault ? hsa_status_t(call.fault) : HSA_STATUS_ERROR_INVALID_SYMBOL_NAME;
    std::string_view function(name, strlen(name) - strlen(".kd"));
    auto *kernel = std::ranges::find(KERNELS, function, &Kernel::name);
    bool is_ours = kernel != std::end(KERNELS) && executable.code.find(name) != executable.code.npos;
    auto region = find_region(function);
    if (!is_ours && !region)
        return HSA_STATUS_ERROR_INVALID_SYMBOL_NAME;
    Symbol &symbol = make<Symbol>(found->handle);
    symbol.kernel = is_ours ? kernel : nullptr;
    symbol.region = region;
    symbol.argument_bytes = is_ours ? kernel->argument_bytes : argument_bytes_of(executable, name);
    symbol.device = executable.device;
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t symbol, hsa_executable_symbol_info_t attribute,
                                            void *value) {
    HSA(switch (attribute) {
        case HSA_EXECUTABLE_SYMBOL_INFO_TYPE:
            return answer(value, HSA_SYMBOL_KIND_KERNEL);
        case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK:
            return answer(value, false);
        case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT:
            return answer(value, symbol.handle);
        case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE:
            return answer<uint32_t>(value, of_handle<Symbol>(symbol.handle).argument_bytes);
        case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE:
            return answer(value, GROUP_BYTES);
        case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE:
            return answer<uint32_t>(value, 0);
        default:
            breach("the attribute is one that hsa_executables.h lists");
    });
}
}
