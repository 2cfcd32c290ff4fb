// The device heap: an allocator for what libgomp allocates on an NVIDIA GPU, such as each team's state. It is linked
// into GCC's images (see src/runtime/libgomp_image.rs), and scripts/kernels.sh compiles it.
//
// - The heap is an array of slots in the image's global memory. One bit says whether a slot is taken.
// - A block is a run of slots whose bits are in one word, so one compare-and-swap takes it, with no lock.
// - Each team starts its search at a word of its own, and so does each lane in a `simd` loop.
// - What is too large, or finds no room in a few attempts, goes to CUDA's heap, as it would without ompmem.
//
// GCC runs each OpenMP thread as a warp. Outside `simd` loops all 32 lanes make the same call and need the same result,
// so lane 0 does each atomic for all. Inside, each lane is a caller of its own.
//
// GCC's code is right only while the lanes of a warp stay together. But where NVIDIA's compiler sees an atomic, it lets
// lanes that wait at the end of a branch go on without the others. So no loop surrounds an atomic, and lanes that
// have called together return together.

using u32 = unsigned int;
using u64 = unsigned long;

// A test that runs this source on the host defines these itself.
#ifndef TEAM
// GCC's state for each warp: 0 outside `simd` loops.
extern "C" __attribute__((address_space(3))) u32 __nvptx_uni[32];
#define TEAM u32(__nvvm_read_ptx_sreg_ctaid_x())
#define LANE u32(__nvvm_read_ptx_sreg_laneid())
#define IS_UNIFORM (__nvptx_uni[__nvvm_read_ptx_sreg_tid_y()] == 0)
#define ACTIVE_LANES() __nvvm_activemask()
#define SYNC_LANES(lanes) __nvvm_bar_warp_sync(lanes)
#define FROM_LANE_0(value) u32(__nvvm_shfl_sync_idx_i32(~0u, int(value), 0, 31))
#define FENCE() __nvvm_membar_gl()
// These two do nothing unless `is_on`. The compiler's own would take a branch, and a fence for the whole system.
#define ATOMIC(operation, is_on, ...)                                                                                  \
    ({                                                                                                                 \
        u32 before = 0;                                                                                                \
        asm volatile("{ .reg .pred on; setp.ne.b32 on, %1, 0; @on atom." operation "; }"                               \
                     : "+r"(before)                                                                                    \
                     : "r"(u32(is_on)), __VA_ARGS__                                                                    \
                     : "memory");                                                                                      \
        before;                                                                                                        \
    })
#define COMPARE_AND_SWAP(is_on, word, old, value)                                                                      \
    ATOMIC("cas.b32 %0, [%2], %3, %4", is_on, "l"(word), "r"(old), "r"(value))
#define ATOMIC_AND(is_on, word, value) ATOMIC("and.b32 %0, [%2], %3", is_on, "l"(word), "r"(value))
#endif

// The C library's functions in the image. The last two have been renamed, so that ours take their place.
extern "C" {
void *memcpy(void *to, const void *from, u64 bytes);
void *memset(void *to, int value, u64 bytes);
void *__nvptx_malloc(u64 bytes);
void ompmem_original___nvptx_free(void *block);
void *ompmem_original___nvptx_realloc(void *block, u64 bytes);
}

namespace {

constexpr u32 SLOT_BYTES = 512, SLOTS_PER_WORD = 32, WORDS = 512;
constexpr u32 WORD_BYTES = SLOT_BYTES * SLOTS_PER_WORD, HEAP_BYTES = WORD_BYTES * WORDS;
// A block's first bytes hold its number of slots. What follows is aligned as CUDA's `malloc` aligns.
constexpr u32 HEADER_BYTES = 16;
// How many compare-and-swaps a search makes, and how far apart its words are. The step is odd, so none comes twice.
constexpr u32 ATTEMPTS = 16, WORD_STEP = 197;
constexpr u32 NO_ROOM = ~0u;

alignas(SLOT_BYTES) char heap[HEAP_BYTES];
u32 taken[WORDS];

bool is_ours(void *block) {
    return u64(block) - u64(heap) < HEAP_BYTES;
}

u32 &slots_of(void *block) {
    return *(u32 *)((char *)block - HEADER_BYTES);
}

u32 run_of(u32 count) {
    return ~0u >> (SLOTS_PER_WORD - count);
}

// A word with a bit wherever `count` bits in a row start in `bits`.
u32 starts_of_runs(u32 bits, u32 count) {
    for (u32 length = 1; length < count;) {
        u32 more = count - length < length ? count - length : length;
        bits &= bits >> more;
        length += more;
    }
    return bits;
}

// Takes `count` slots in a row, and returns the offset of the first in the heap. `seen` is the last known value of
// `word`. The guess that a word is empty saves a load.
template <u32 attempts_left>
__attribute__((always_inline)) inline u32 take_slots(u32 count, bool is_uniform, u32 word, u32 seen) {
    u32 starts = starts_of_runs(~seen, count);
    if (!starts)
        word = (word + WORD_STEP) % WORDS, seen = 0, starts = 1;
    u32 first = __builtin_ctz(starts), bits = run_of(count) << first;
    u32 found = COMPARE_AND_SWAP(!is_uniform || LANE == 0, &taken[word], seen, seen | bits);
    if (is_uniform)
        found = FROM_LANE_0(found);
    if (found == seen)
        return word * WORD_BYTES + first * SLOT_BYTES;
    if constexpr (attempts_left > 1)
        return take_slots<attempts_left - 1>(count, is_uniform, word, found);
    return NO_ROOM;
}

void *allocate(u64 bytes) {
    u32 offset = NO_ROOM, count = (u32(bytes) + HEADER_BYTES + SLOT_BYTES - 1) / SLOT_BYTES;
    bool is_uniform = IS_UNIFORM;
    if (bytes <= WORD_BYTES - HEADER_BYTES)
        offset = take_slots<ATTEMPTS>(count, is_uniform, (TEAM + (is_uniform ? 0 : LANE * WORDS / 32)) % WORDS, 0);
    if (offset == NO_ROOM)
        return __nvptx_malloc(bytes);
    // Our writes come after those of the slots' last owner.
    FENCE();
    void *block = heap + offset + HEADER_BYTES;
    slots_of(block) = count;
    return block;
}

// It is a function of its own, so that the program's own `free` meets no atomic of ours.
__attribute__((noinline)) void give_back(void *block) {
    bool is_uniform = IS_UNIFORM;
    u32 slot = u32((char *)block - heap) / SLOT_BYTES, bits = run_of(slots_of(block)) << slot % SLOTS_PER_WORD;
    // No lane may still be using the block.
    if (is_uniform)
        SYNC_LANES(~0u);
    FENCE();
    ATOMIC_AND(!is_uniform || LANE == 0, &taken[slot / SLOTS_PER_WORD], ~bits);
}

// The lanes that have entered a function together wait for each other at its end.
struct ReturnTogether {
    u32 lanes = ACTIVE_LANES();
    ~ReturnTogether() {
        SYNC_LANES(lanes);
    }
};

} // namespace

extern "C" {

// These two replace `malloc` and `calloc` only in libgomp's `gomp_malloc` and its siblings.
__attribute__((noinline)) void *ompmem_malloc(u64 bytes) {
    ReturnTogether together;
    return allocate(bytes);
}

void *ompmem_calloc(u64 count, u64 size) {
    void *block = ompmem_malloc(count * size);
    return block ? memset(block, 0, count * size) : block;
}

// These two replace `free` and `realloc` for the whole image, because libgomp frees its blocks in many places.
__attribute__((noinline)) void __nvptx_free(void *block) {
    ReturnTogether together;
    is_ours(block) ? give_back(block) : ompmem_original___nvptx_free(block);
}

void *__nvptx_realloc(void *block, u64 bytes) {
    ReturnTogether together;
    if (!is_ours(block))
        return ompmem_original___nvptx_realloc(block, bytes);
    void *moved = ompmem_malloc(bytes);
    if (moved) {
        u64 held = slots_of(block) * SLOT_BYTES - HEADER_BYTES;
        memcpy(moved, block, bytes < held ? bytes : held);
        give_back(block);
    }
    return moved;
}
}
