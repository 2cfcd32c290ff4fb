// The driver's linker for PTX. It compiles nothing, so a "cubin" is the objects one after the other. Part of cuda.cpp.
//
// | Variable              | Effect                                                                          |
// | TEST_GPU_LINK_REJECTS | a link fails if an object has this text                                         |
// | TEST_GPU_LOAD_REJECTS | the device has no room for a linked image with this text                        |
// | TEST_GPU_LOADED       | a file to which each linked image that is loaded is appended, for NVIDIA's tools |

namespace {

struct Link : Object {
    // Each object follows a line with the options for ptxas, and ends with a zero.
    std::string cubin;
    bool is_complete = false;
    // The caller's arrays, which the driver uses for as long as the link lives.
    unsigned option_count;
    CUjit_option *options;
    void **values;

    void **value_of(CUjit_option wanted) {
        CUjit_option *found = std::find(options, options + option_count, wanted);
        require(found < options + option_count, "a link has an error log");
        return values + (found - options);
    }
    bool has_text_of(const char *variable) {
        return getenv(variable) && cubin.find(getenv(variable)) != cubin.npos;
    }
};

Link *link_with_cubin(const void *image) {
    for (auto [handle, object] : objects)
        if (auto *link = dynamic_cast<Link *>(object); link && link->is_complete && link->cubin.data() == image)
            return link;
    return nullptr;
}

CUresult load_linked(CUmodule *module, Link &link) {
    if (link.has_text_of("TEST_GPU_LOAD_REJECTS"))
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (FILE *file = fopen(setting("TEST_GPU_LOADED", ""), "a")) {
        fwrite(link.cubin.data(), 1, link.cubin.size(), file);
        fclose(file);
    }
    return load_module(module, "") ? CUDA_SUCCESS : CUDA_ERROR_JIT_COMPILER_NOT_FOUND;
}

} // namespace

extern "C" {

CUresult cuLinkCreate(unsigned count, CUjit_option *options, void **values, CUlinkState *state) {
    ENTER;
    Link &link = create<Link>(state);
    link.option_count = count, link.options = options, link.values = values;
    test_gpu_counts.links++;
    return CUDA_SUCCESS;
}

CUresult cuLinkAddData(CUlinkState state, CUjitInputType type, void *code, size_t size, const char *, unsigned count,
                       CUjit_option *options, void **values) {
    ENTER;
    Link &link = object<Link>(state);
    require(type == CU_JIT_INPUT_PTX && !link.is_complete, "PTX is added to a link that is not complete");
    require(strnlen((char *)code, size) == size - 1, "PTX ends with its only zero");
    require(count == 0 || (count == 1 && options[0] == CU_JIT_MAX_REGISTERS), "an object's option is known");
    link.cubin += count ? "--maxrregcount=" + std::to_string(size_t(values[0])) + "\n" : "\n";
    link.cubin.append((char *)code, size);
    return CUDA_SUCCESS;
}

CUresult cuLinkComplete(CUlinkState state, void **image, size_t *size) {
    ENTER;
    Link &link = object<Link>(state);
    require(!std::exchange(link.is_complete, true) && !link.cubin.empty(), "a link with objects is completed once");
    size_t &log_bytes = *(size_t *)link.value_of(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
    bool fails = link.has_text_of("TEST_GPU_LINK_REJECTS");
    log_bytes =
        snprintf((char *)*link.value_of(CU_JIT_ERROR_LOG_BUFFER), log_bytes, "%s", fails ? "rejected text" : "");
    *image = link.cubin.data(), *size = link.cubin.size();
    return fails ? CUDA_ERROR_INVALID_PTX : CUDA_SUCCESS;
}

CUresult cuLinkDestroy(CUlinkState state) {
    ENTER;
    delete &object<Link>(state);
    objects.erase(state);
    test_driver_counts.objects--, test_gpu_counts.links--;
    return CUDA_SUCCESS;
}
}
