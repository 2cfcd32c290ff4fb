// The core of the CUDA, HIP and HSA test drivers: two devices that end the process when a rule is broken.
// This part has the calls, the current device and the memory; gpu.h has the rest.
//
// | Variable            | Effect                                  |
// | TEST_GPU_MEMORY     | each device's bytes, 16 GiB if not set  |
// | TEST_GPU_NO_PEERS   | the devices cannot reach each other     |
// | TEST_GPU_NO_KERNELS | no module loads                         |
// | TEST_GPU_SINGLE     | CUDA counts only the first device       |
// | TEST_GPU_RUNTIME    | a real OpenMP runtime calls it too      |
// | TEST_GPU_POLLS      | the queries until a stream is done: 3   |
// | TEST_GPU_SHARED     | a file by which processes share devices |
#include "counts.h"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <pthread.h>
#include <string>
#include <sys/mman.h>
#include <unistd.h>

// `Gpu` in tests/gpu/control.rs mirrors it.
struct GpuCounts {
    Counter launches, streams, modules, pinned_bytes, downloaded_bytes;
    // The tests set these: the status of a call that is made to fail, which by default is in neither
    // vendor's list, and how many more threads must come to a wait before any goes on.
    Counter fail_status{1001}, absent_threads;
    // And this, while another thread of theirs captures a stream in global mode.
    Counter capturing;
    // And these, under HSA: the copy, or the kernel, that brings one down to 0 fails on the device.
    Counter copies_to_failure, kernels_to_failure;
    // The allocations of more than a byte of device memory, the bytes of pageable memory in copies, and the waits that
    // sleep.
    Counter device_allocations, pageable_bytes, sleeps;
    // Programs set this under CUDA, while a kernel on the default stream runs until the host lets it end.
    Counter endless_kernel;
    // The program's regions that have run.
    Counter regions;
    // The links of PTX that have been begun and not destroyed, and the calls of cuMemFree.
    Counter links, frees;
} test_gpu_counts;

namespace {

using Address = uintptr_t;

constexpr int DEVICES = 2, NO_DEVICE = -1;

std::mutex lock;
const char *running_call;
bool started, forked;

[[noreturn]] void breach(const char *rule) {
    fprintf(stderr, "GPU test driver: %s broke the rule: %s\n", running_call, rule);
    abort();
}

inline void require(bool condition, const char *rule) {
    if (!condition)
        breach(rule);
}

const char *setting(const char *name, const char *otherwise) {
    return getenv(name) ? getenv(name) : otherwise;
}

// Whether the devices are like Grace Hopper or an MI300A, whose kernels use pageable memory where it is.
bool reaches_pageable_memory() {
    return !strcmp(setting("TEST_CUDA_PAGEABLE", ""), "ats") || !strcmp(setting("TEST_ROCM_XNACK", ""), "apu");
}

// A runtime does what CUDA allows, where ompmem keeps to stricter rules.
bool has_runtime() {
    return getenv("TEST_GPU_RUNTIME");
}

void start() {
    if (!started)
        pthread_atfork(nullptr, nullptr, [] { forked = true; });
    started = true;
}

// One call of the vendor's API. Calls run one at a time.
struct Call {
    std::unique_lock<std::mutex> held;
    // The status that the call must fail with, or 0.
    int fault;

    explicit Call(const char *name) {
        // The lock may belong to a thread that the child lacks.
        if (!forked)
            held = std::unique_lock(lock);
        running_call = name;
        require(!forked, "a driver does not survive fork");
        require(started, "the driver is initialised first");
        fault = must_fail() ? int(test_gpu_counts.fail_status) : 0;
    }
};

// Both vendors number the modes alike.
constexpr int CAPTURE_RELAXED = 2;
thread_local int capture_mode;

// For the calls that would fail during another thread's capture, and ruin it.
void disturb_captures() {
    require(!test_gpu_counts.capturing || capture_mode == CAPTURE_RELAXED, "another thread's capture is not disturbed");
}

void swap_capture_mode(int *mode) {
    require(!forked && *mode >= 0 && *mode <= CAPTURE_RELAXED, "the capture mode exists");
    std::swap(*mode, capture_mode);
}

struct Device {
    // Its live allocations that share a page with others.
    long small_blocks;
    bool reaches_peer;
} devices[DEVICES];

// The bytes in use on a device, by all processes that share it.
Counter &used(int device) {
    static Counter own[DEVICES], *all = [] {
        if (!getenv("TEST_GPU_SHARED"))
            return own;
        int file = open(getenv("TEST_GPU_SHARED"), O_RDWR | O_CLOEXEC);
        require(ftruncate(file, sizeof own) == 0, "the shared file exists");
        return (Counter *)mmap(nullptr, sizeof own, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }();
    return all[device];
}

// Each front defines them.
int &current_device();
bool is_amd();

int current() {
    require(current_device() != NO_DEVICE, "a context is current");
    return current_device();
}

int valid(int device) {
    require(device >= 0 && device < DEVICES, "the device exists");
    return device;
}

size_t device_bytes() {
    return strtoull(setting("TEST_GPU_MEMORY", "0x400000000"), nullptr, 0);
}

size_t free_bytes() {
    return device_bytes() - used(current());
}

bool can_reach(int device, int peer) {
    return valid(device) != valid(peer) && !getenv("TEST_GPU_NO_PEERS");
}

// False if it was enabled already.
bool enable_peer(int peer, unsigned flags) {
    require(flags == 0, "the flags are 0");
    require(can_reach(current(), peer), "the hardware has peer access");
    bool before = devices[current()].reaches_peer;
    devices[current()].reaches_peer = true;
    return !before;
}

// `Kind` in tests/gpu/control.rs mirrors it. Pool memory, on a device or on the host, is from below HIP.
// An alias is the GPUs' address for registered memory, which the host cannot use.
// Reserved memory is an address range of four equal pieces: two that the device may write, one that it
// may read, and one that is not mapped.
enum class Kind { Device, Pinned, Managed, Registered, Pool, Reserved, HostPool, Alias, Arguments };

struct Allocation {
    Address base;
    size_t size;
    Kind kind;
    int device;
    // The bytes. Those of device memory are not at `base`, where the host finds nothing readable.
    char *bytes;
    void *mapping;
    size_t mapped;
    // Whether it is in a context that the program made, and not the primary one.
    bool in_made_context = false;
    // A bit for each device that may use it, where access is given to each allocation.
    std::optional<unsigned> users{};

    bool on_device() const {
        return kind == Kind::Device || kind == Kind::Pool || kind == Kind::Reserved || kind == Kind::Alias;
    }
    bool is_from_pool() const {
        return kind == Kind::Pool || kind == Kind::HostPool || kind == Kind::Arguments;
    }
    size_t piece_bytes() const {
        return kind == Kind::Reserved ? size / 4 : size;
    }
    Address piece_at(Address address) const {
        return address - (address - base) % piece_bytes();
    }
    // Both vendors have one bit for reading and the next for writing.
    int access(Address address) const {
        size_t piece = (address - base) / piece_bytes();
        return piece < 2 ? 3 : piece == 2;
    }
    bool on_host() const {
        return kind == Kind::Pinned || kind == Kind::Registered || kind == Kind::HostPool || kind == Kind::Arguments;
    }
    bool holds(Address address, size_t length) const {
        return address - base < size && length <= size - (address - base);
    }
    bool is_open_to(int from) const {
        return users ? *users >> from & 1
                     : !on_device() || kind == Kind::Alias || device == from ||
                           (kind != Kind::Pool && devices[from].reaches_peer);
    }
    void check_reach(int from) const {
        require(is_open_to(from), "peer access is enabled");
    }
};

// Commands share what they use. The map is never destroyed, because calls come during exit.
using Shared = std::shared_ptr<Allocation>;
auto &allocations = *new std::map<Address, Shared, std::greater<>>;

Shared find(Address address) {
    auto found = allocations.lower_bound(address);
    return found != allocations.end() && found->second->holds(address, 1) ? found->second : nullptr;
}

Shared find_mapped(Address address) {
    Shared block = find(address);
    return block && block->access(address) ? block : nullptr;
}

constexpr size_t PAGE = 2 << 20;

// CUDA gives an allocation of more than 1 MiB whole pages.
size_t footprint(size_t size) {
    return has_runtime() && !is_amd() && size > PAGE / 2 ? (size + PAGE - 1) & -PAGE : size;
}

void account(const Allocation &block, long sign) {
    // It is part of a stream.
    if (block.kind == Kind::Arguments)
        return void(test_driver_counts.objects += sign);
    test_driver_counts.allocations += sign;
    if (block.on_device()) {
        used(block.device) += sign * footprint(block.size);
        devices[block.device].small_blocks += sign * (block.size <= PAGE / 2);
    }
    if (block.on_host())
        test_gpu_counts.pinned_bytes += sign * block.size;
}

// Returns 0 if there is no room. The bytes end at a page that faults. They do not start as zeros, except in a new page
// of a runtime's device, as on hardware.
Address allocate(size_t size, Kind kind, int device) {
    require(size > 0, "an allocation has bytes");
    Allocation block{0, size, kind, device, nullptr, nullptr, 0};
    if (footprint(size) > device_bytes() - (block.on_device() ? used(device).load() : 0))
        return 0;
    size_t page = getpagesize(), padded = (size + 63) & ~size_t(63), pages = (padded + page - 1) & -page;
    block.mapped = pages + page + (block.on_device() ? pages + page : 0);
    block.mapping = mmap(nullptr, block.mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (block.mapping == MAP_FAILED)
        return 0;
    require(mprotect(block.mapping, pages, PROT_READ | PROT_WRITE) == 0, "the host has memory");
    // The tests use all of such a block, and little of a larger one.
    if (size >= 2 * PAGE && size <= 32 * PAGE)
        madvise(block.mapping, pages, MADV_HUGEPAGE);
    block.bytes = (char *)block.mapping + pages - padded;
    block.base = Address(block.bytes) + (block.on_device() ? pages + page : 0);
    bool has_new_pages = has_runtime() && block.on_device() && (size > PAGE / 2 || !devices[device].small_blocks);
    if (!has_new_pages)
        memset(block.bytes, 0xcd, std::min(size, page));
    allocations[block.base] = std::make_shared<Allocation>(block);
    account(block, 1);
    return block.base;
}

// Whole pages of zeros in a device's memory cost nothing until they are used, so a large block is quick to clear.
template <class T> void fill_bytes(const Allocation *block, char *start, size_t count, T value) {
    Address page = getpagesize(), end = Address(start) + count * sizeof value;
    Address first = (Address(start) + page - 1) & -page, last = end & -page;
    if (value != 0 || !block || !block->mapping || !block->on_device() || count < PAGE)
        return void(std::fill_n((T *)start, count, value));
    memset(start, 0, first - Address(start));
    require(madvise((void *)first, last - first, MADV_DONTNEED) == 0, "the host can drop pages");
    memset((void *)last, 0, end - last);
}

// A free that is made to fail still frees, so that nothing can depend on its not having happened.
void release(Address address) {
    Shared block = find(address);
    require(block && block->base == address, "only a live allocation is freed");
    allocations.erase(address);
    require(block.use_count() == 1, "no pending command uses memory that is freed");
    account(*block, -1);
    munmap(block->mapping, block->mapped);
}

// The same, by CUDA's and HIP's rules.
inline void release(Address address, bool pinned) {
    if (Shared block = find(address)) {
        require(block->on_host() == pinned, "memory is freed by the call for its kind");
        require(block->device == current(), "memory is freed on its own device");
    }
    disturb_captures();
    release(address);
}

} // namespace

// What a program would do with the vendor's API behind the library's back.
extern "C" {

Address test_gpu_allocate(size_t size, Kind kind, int device) {
    std::lock_guard held(lock);
    return allocate(size, kind, device);
}

// For programs in C.
Counter *test_gpu_counter(const char *name) {
    Counts &all = test_driver_counts;
    GpuCounts &gpu = test_gpu_counts;
    const std::map<std::string, Counter *> counters = {
        {"calls", &all.calls},
        {"failures", &all.failures},
        {"commands", &all.commands},
        {"fail_from", &all.fail_from},
        {"fail_until", &all.fail_until},
        {"device_allocations", &gpu.device_allocations},
        {"pageable_bytes", &gpu.pageable_bytes},
        {"sleeps", &gpu.sleeps},
        {"endless_kernel", &gpu.endless_kernel},
        {"regions", &gpu.regions},
        {"links", &gpu.links},
        {"frees", &gpu.frees},
        {"absent_threads", &gpu.absent_threads},
        {"capturing", &gpu.capturing},
        {"waits", &all.waits},
        {"fills", &all.fills},
        {"used", &used(0)},
    };
    return counters.at(name);
}

int *test_gpu_current_device() {
    return &current_device();
}

int test_gpu_capture_mode() {
    return capture_mode;
}

void test_gpu_enable_peer(int device) {
    devices[device].reaches_peer = true;
}
}
