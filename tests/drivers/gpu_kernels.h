// The library's own kernels, run on the host with every access to memory checked.
#include "gpu_state.h"

namespace {
namespace kernel {

int device;
unsigned thread, block;
bool before_barrier, met_barrier;

// The allocations that this launch used last.
struct Window {
    Address base, size;
    char *bytes;
} windows[2];

[[gnu::noinline]] char *look_up(Address address, size_t size) {
    Shared found = find(address);
    if (!found && reaches_pageable_memory())
        return (char *)address;
    require(found != nullptr, "a kernel touches neither pageable nor freed memory");
    require(found->holds(address, size), "a kernel stays in its allocation");
    require(found->kind != Kind::Registered || !is_amd(), "a kernel uses registered memory by its alias");
    found->check_reach(device);
    windows[1] = windows[0];
    windows[0] = {found->base, found->size, found->bytes};
    return found->bytes + (address - found->base);
}

// Being constrained, this is chosen over the kernels' own.
template <class T>
    requires(sizeof(T) > 0)
inline T &global(unsigned long long address) {
    require(address % sizeof(T) == 0, "a kernel's accesses are aligned");
    for (const Window &window : windows)
        if (address - window.base < window.size && address - window.base + sizeof(T) <= window.size)
            return *(T *)(window.bytes + (address - window.base));
    return *(T *)look_up(address, sizeof(T));
}

// A block's threads run in turn up to the barrier, and then again from the start and through it.
#define BARRIER()                                                                                                      \
    if (before_barrier)                                                                                                \
    return void(met_barrier = true)
#define KERNEL inline void
#define DEVICE static inline
#define SHARED __attribute__((section("block_shared")))
#define GLOBAL
#define THREAD kernel::thread
#define BLOCK kernel::block
#include "../../src/plugin/gpu/kernels/kernels.cu"

} // namespace kernel
} // namespace

extern "C" [[gnu::visibility("hidden")]] char __start_block_shared[], __stop_block_shared[];

namespace {

// Blocks run last to first, and find rubbish in their shared memory.
template <class Job, void (*entry)(Job)> [[gnu::flatten]] void run_grid(const void *argument, unsigned blocks) {
    using namespace kernel;
    Job job;
    memcpy(&job, argument, sizeof job);
    windows[0] = windows[1] = {};
    for (block = blocks; block--;) {
        std::fill(__start_block_shared, __stop_block_shared, 0x5a);
        before_barrier = true;
        do {
            met_barrier = false;
            for (thread = 0; thread < THREADS; thread++)
                entry(job);
            before_barrier = false;
        } while (met_barrier);
    }
}

struct Kernel {
    const char *name;
    size_t argument_bytes;
    void (*run)(const void *argument, unsigned blocks);
};

#define ENTRY(name, Job) {#name, sizeof(kernel::Job), run_grid<kernel::Job, kernel::name>}
constexpr Kernel KERNELS[] = {
    ENTRY(ompmem_fill_box, FillBox),
    ENTRY(ompmem_fill_pieces, FillPieces),
    ENTRY(ompmem_copy_box, CopyBox),
    ENTRY(ompmem_scan, Scan),
};

} // namespace
