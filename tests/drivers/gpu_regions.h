// The kernels that a compiler has made of a program's `target` regions. No GPU code can run here, so a launch runs the
// copy of the region that every compiler also makes for the host, on the launch's arguments. Only while that runs is
// the device's memory at its device addresses.
//
// The host's copy does not see `declare target` variables on the device, and takes itself for the initial device.
// Clang keeps it as a function only in a program that is not optimised.
#include "gpu_kernels.h"

#include <array>
#include <elf.h>
#include <link.h>
#include <string_view>
#include <sys/stat.h>
#include <thread>
#include <vector>

namespace {

// A region takes each argument in a word of its own, and ignores those that it does not have. No test has more.
using RegionArguments = std::array<uint64_t, 24>;

struct Region {
    // 0 for a kernel that has nothing to do.
    Address host_code;
    // The words that a launch has before the region's arguments.
    size_t skipped_words;
};

const Elf64_Shdr *sections_of(const char *file) {
    return (const Elf64_Shdr *)(file + ((const Elf64_Ehdr *)file)->e_shoff);
}

// An entry of an ELF file's symbol table, or null.
const Elf64_Sym *find_symbol(const char *file, std::string_view name) {
    const Elf64_Shdr *sections = sections_of(file);
    for (auto *table = sections; table < sections + ((const Elf64_Ehdr *)file)->e_shnum; table++)
        for (size_t at = 0; table->sh_type == SHT_SYMTAB && at < table->sh_size; at += sizeof(Elf64_Sym)) {
            auto *symbol = (const Elf64_Sym *)(file + table->sh_offset + at);
            if (name == file + sections[table->sh_link].sh_offset + symbol->st_name)
                return symbol;
        }
    return nullptr;
}

// The address of a loaded object's function, which need not be exported, or 0.
Address function_in(const link_map &object, std::string_view name) {
    int descriptor = open(*object.l_name ? object.l_name : "/proc/self/exe", O_RDONLY | O_CLOEXEC);
    struct stat status;
    // The vDSO has no file.
    if (fstat(descriptor, &status) != 0)
        return 0;
    auto *file = (char *)mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    const Elf64_Sym *symbol = find_symbol(file, name);
    Address found = symbol ? object.l_addr + symbol->st_value : 0;
    munmap(file, status.st_size);
    close(descriptor);
    return found;
}

// The region that a kernel was made of, unless it is one of ompmem's. gomp_image.c names GCC's by their addresses.
// Clang gives a kernel the name of the host's copy, and a first argument of the runtime's.
std::optional<Region> find_region(std::string_view name) {
    if (name.starts_with("region_at_"))
        return Region{strtoull(name.data() + strlen("region_at_"), nullptr, 16), 0};
    // libgomp runs these when it loads and unloads an image for AMD.
    if (name == "_init_array" || name == "_fini_array")
        return Region{0, 0};
    if (!name.starts_with("__omp_offloading_"))
        return std::nullopt;
    // Not dl_iterate_phdr, whose lock a test may be holding.
    for (link_map *object = _r_debug.r_map; object; object = object->l_next)
        if (Address found = function_in(*object, name))
            return Region{found, 1};
    breach("the program has the host's copy of a region");
}

void move_pages(void *from, void *to, size_t size) {
    require(mremap(from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, to) == to,
            "the host can move pages, as Linux does since 5.7");
}

template <size_t... index>
void call_region(Address code, const RegionArguments &arguments, std::index_sequence<index...>) {
    ((void (*)(decltype(arguments[index] + 0)...)) code)(arguments[index]...);
}

// What will run a region on a device, with a copy of the launch's arguments. The driver's lock is held as it runs.
auto region_command(Region region, int device, const void *words, size_t bytes) {
    RegionArguments arguments{};
    size_t skipped = std::min(bytes, region.skipped_words * sizeof(uint64_t));
    memcpy(arguments.data(), (const char *)words + skipped, std::min(bytes - skipped, sizeof arguments));
    return [=] {
        if (!region.host_code)
            return;
        std::vector<Shared> reachable;
        for (auto &[base, block] : allocations)
            if (block->mapping && block->on_device() && block->is_open_to(device))
                reachable.push_back(block);
        // An allocation's mapping has the bytes in its first half, and the device addresses in its second.
        auto half = [](const Shared &block, int which) { return (char *)block->mapping + which * block->mapped / 2; };
        auto size = [](const Shared &block) { return block->mapped / 2 - getpagesize(); };
        for (const Shared &block : reachable)
            move_pages(half(block, 0), half(block, 1), size(block));
        // A new thread is in no parallel region and in no task of the program's.
        std::thread([&] {
            call_region(region.host_code, arguments, std::make_index_sequence<RegionArguments().size()>());
        }).join();
        for (const Shared &block : reachable) {
            move_pages(half(block, 1), half(block, 0), size(block));
            mprotect(half(block, 1), size(block), PROT_NONE);
        }
        test_gpu_counts.regions++;
    };
}

} // namespace
