// What libomptarget and libgomp's plugin need of CUDA beyond what ompmem does, to move data, load an image and launch
// its regions. Part of cuda.cpp.

namespace {

bool primary_exists(CUdevice device) {
    return contexts[ordinal(device)][false];
}

size_t l2_fetch_bytes = 64;

// Runs a stream until the mark has been reached.
void reach(const Mark &mark) {
    while (!mark.reached && mark.stream && !mark.stream->commands.empty())
        run_next(*mark.stream);
    while (mark.is_on_default_stream && !mark.reached) {
        auto &commands = default_streams[mark.device];
        auto command = std::move(commands.front());
        commands.erase(commands.begin());
        command();
    }
}

// For sm_86, a kernel's arguments follow 0x160 bytes of the driver's in a section of their own. GCC's image is no
// cubin.
size_t argument_bytes_of(const Module &module, const char *kernel) {
    const char *file = module.image;
    if (strncmp(file, ELFMAG, SELFMAG) != 0)
        return sizeof(void *);
    const Elf64_Ehdr &header = *(const Elf64_Ehdr *)file;
    const Elf64_Shdr *sections = sections_of(file);
    for (auto *section = sections; section < sections + header.e_shnum; section++)
        if (std::string(".nv.constant0.") + kernel == file + sections[header.e_shstrndx].sh_offset + section->sh_name)
            return section->sh_size - 0x160;
    breach("the image has the kernel");
}

// Both runtimes pass the arguments in one buffer, which the driver copies at the call. For OpenACC, libgomp lists the
// only one.
void launch_region(Region region, Dimensions grid, Dimensions block, CUstream stream, void **arguments, void **extra) {
    require(grid.x && grid.y && grid.z && block.x && block.y && block.z, "a launch has threads");
    int device = stream ? object<Stream>(stream).device : current();
    if (arguments && !extra)
        return submit(stream, region_command(region, device, arguments[0], sizeof(void *)));
    require(!arguments && extra && extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER &&
                extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE && extra[4] == CU_LAUNCH_PARAM_END,
            "a region's arguments are in one buffer");
    submit(stream, region_command(region, device, extra[1], *(size_t *)extra[3]));
}

} // namespace

extern "C" {

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult status, const char **text) {
    *text = status == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "an injected fault";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    return cuDeviceGetUuid_v2(uuid, device);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    DO(*flags = primary_flags[ordinal(device)], *active = primary_exists(device));
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
    DO(primary_flags[ordinal(device)] = flags);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    DO(require(primary_exists(device), "a context was retained"));
}

CUresult cuCtxSetCurrent(CUcontext context) {
    DO(depth -= depth > 0, push(context));
}

CUresult cuCtxGetLimit(size_t *value, CUlimit limit) {
    DO(current(), *value = limit == CU_LIMIT_MAX_L2_FETCH_GRANULARITY ? l2_fetch_bytes : 1024);
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
    DO(current(), l2_fetch_bytes = limit == CU_LIMIT_MAX_L2_FETCH_GRANULARITY ? value : l2_fetch_bytes);
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *, CUmemAllocationGranularity_flags) {
    DO(*bytes = 2 << 20);
}

CUresult cuMemAllocHost(void **pointer, size_t size) {
    ENTER;
    return allocate_to(pointer, size, Kind::Pinned);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return stream ? cuMemcpyAsync(to, from, size, stream) : cuMemcpyDtoD(to, from, size);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t size, CUstream stream) {
    return cuMemcpyAsync(to, from, size, stream);
}

// A module takes the bytes that TEST_GPU_MODULE_BYTES gives, for as long as it is being loaded.
CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned, CUjit_option *, void **) {
    ENTER;
    if (strtoull(setting("TEST_GPU_MODULE_BYTES", "0"), nullptr, 0) > free_bytes())
        return CUDA_ERROR_OUT_OF_MEMORY;
    create<Module>(module).image = (const char *)image;
    return CUDA_SUCCESS;
}

// A runtime asks for a kernel's registers and the size of its blocks.
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute, CUfunction function) {
    DO(object<Function>(function), *value = 32);
}

CUresult cuOccupancyMaxPotentialBlockSize(int *blocks, int *threads, CUfunction function, CUoccupancyB2DSize, size_t,
                                          int) {
    DO(object<Function>(function), *blocks = 1, *threads = 32);
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
    ENTER;
    *size = sizeof(uint64_t), *offset = index * *size;
    return *offset < object<Function>(function).argument_bytes ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuModuleGetGlobal(CUdeviceptr *, size_t *, CUmodule, const char *) {
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule) {
    DO();
}

CUresult cuStreamDestroy(CUstream stream) {
    DO(require(object<Stream>(stream).commands.empty(), "a stream is idle at its end"));
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    StreamsContext context(stream);
    DO(submit(stream, [waited = object<Event>(event).mark] { reach(*waited); }));
}

// As on a GPU, another thread runs the callback, and the stream waits for that.
CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void *data, unsigned flags) {
    auto run = [=] { is_in_callback = true, callback(stream, CUDA_SUCCESS, data); };
    DO(require(flags == 0, "the flags are 0"), submit(stream, [=] { std::thread(run).join(); }));
}

CUresult cuEventSynchronize(CUevent event) {
    DO(reach(*object<Event>(event).mark));
}

CUresult cuEventDestroy(CUevent) {
    DO();
}

// libomptarget asks for the older name.
#undef cuEventDestroy
CUresult cuEventDestroy(CUevent event) {
    return cuEventDestroy_v2(event);
}

// As the CUDA runtime finds every function. Those that the tests ask for are all in their second version.
CUresult cuGetProcAddress(const char *name, void **function, int, cuuint64_t, CUdriverProcAddressQueryResult *) {
    const std::map<std::string, void *> functions = {{"cuGetProcAddress", (void *)cuGetProcAddress},
                                                     {"cuMemAlloc", (void *)cuMemAlloc},
                                                     {"cuMemFree", (void *)cuMemFree},
                                                     {"cuMemGetInfo", (void *)cuMemGetInfo}};
    *function = functions.at(name);
    return CUDA_SUCCESS;
}

// A runtime does not start unless it finds every function that it could call.
void test_gpu_unexpected() {
    running_call = "a runtime";
    breach("the function is one that cuda_runtimes.h defines");
}
}

asm(".irp name, cuEventQuery, cuFuncSetAttribute, cuLaunchHostFunc, "
    "cuLaunchKernelEx, cuLinkAddData, cuLinkCreate, cuMemAddressFree, "
    "cuMemAddressReserve, cuMemAllocAsync, cuMemcpy, cuMemCreate, cuMemHostGetDevicePointer_v2, "
    "cuMemMap, cuMemPrefetchAsync, cuMemSetAccess, cuMemUnmap, cuModuleLoad, cuPointerGetAttribute, "
    "cuOccupancyMaxActiveBlocksPerMultiprocessor\n"
    ".globl \\name\n"
    ".set \\name, test_gpu_unexpected\n"
    ".endr");
