// The device heap: an allocator for what libgomp allocates on an NVIDIA GPU, such as each team's state. It is linked
// into GCC's images (see src/runtime/libgomp_image.rs), and scripts/kernels.sh compiles it.
//
// - The heap is an array of slots in the image's global memory. One bit says whether a slot is taken.
// - A block is a run of slots whose bits are in one word, so one compare-and-swap takes it. No thread waits for another.
// - Each team starts its search at a word of its own.
// - What is too large, or finds no room in a few words, goes to CUDA's heap, as it would without ompmem.
//
// GCC runs each OpenMP thread as a warp. Outside `simd` loops all 32 lanes make the same call and need the same result,
// so one lane does the work. Inside, each lane is a caller of its own.

using u32 = unsigned int;
using u64 = unsigned long;

// A test that runs this source on the host defines these itself.
#ifndef TEAM
// GCC's state for each warp: 0 outside `simd` loops.
extern "C" __attribute__((address_space(3))) u32 __nvptx_uni[32];
#define TEAM u32(__nvvm_read_ptx_sreg_ctaid_x())
#define LANE u32(__nvvm_read_ptx_sreg_laneid())
#define IS_UNIFORM (__nvptx_uni[__nvvm_read_ptx_sreg_tid_y()] == 0)
#define SYNC_WARP() __nvvm_bar_warp_sync(~0u)
#define FROM_LANE_0(value) u32(__nvvm_shfl_sync_idx_i32(~0u, int(value), 0, 31))
#define FENCE() __nvvm_membar_gl()
// The compiler's own atomics would each add a fence for the whole system.
#define ATOMIC(operation, operands, ...)                                                                               \
    ({                                                                                                                 \
        u32 before;                                                                                                    \
        asm volatile("atom." operation ".b32 %0, " operands ";" : "=r"(before) : __VA_ARGS__ : "memory");              \
        before;                                                                                                        \
    })
#define COMPARE_AND_SWAP(word, old, value) ATOMIC("cas", "[%1], %2, %3", "l"(word), "r"(old), "r"(value))
#define ATOMIC_AND(word, value) ATOMIC("and", "[%1], %2", "l"(word), "r"(value))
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
// A block's first bytes hold its bits. What follows is aligned as CUDA's `malloc` aligns.
constexpr u32 HEADER_BYTES = 16;
// How many words a search tries, and how far apart they are. The step is odd, so no word comes twice.
constexpr u32 WORDS_TRIED = 32, WORD_STEP = 197;
constexpr u32 NO_ROOM = ~0u;

alignas(SLOT_BYTES) char heap[HEAP_BYTES];
u32 taken[WORDS];

bool is_ours(void *block) {
    return u64(block) - u64(heap) < HEAP_BYTES;
}

u32 &bits_of(void *block) {
    return *(u32 *)((char *)block - HEADER_BYTES);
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

// Takes `count` slots in a row, and returns the offset of the first in the heap.
u32 take_slots(u32 count) {
    u32 run = ~0u >> (SLOTS_PER_WORD - count);
    for (u32 tried = 0; tried < WORDS_TRIED; tried++) {
        u32 word = (TEAM + tried * WORD_STEP) % WORDS;
        // The guess that the word is empty saves a load.
        for (u32 seen = 0, starts; (starts = starts_of_runs(~seen, count));) {
            u32 first = __builtin_ctz(starts), expected = seen;
            seen = COMPARE_AND_SWAP(&taken[word], expected, expected | run << first);
            if (seen == expected) {
                u32 offset = word * WORD_BYTES + first * SLOT_BYTES;
                // Our writes come after those of the slots' last owner.
                FENCE();
                bits_of(heap + offset + HEADER_BYTES) = run << first;
                return offset;
            }
        }
    }
    return NO_ROOM;
}

} // namespace

extern "C" {

// These two replace `malloc` and `calloc` only in libgomp's `gomp_malloc` and its siblings.
__attribute__((noinline)) void *ompmem_malloc(u64 bytes) {
    u32 offset = NO_ROOM;
    if (bytes <= WORD_BYTES - HEADER_BYTES) {
        bool is_uniform = IS_UNIFORM;
        if (!is_uniform || LANE == 0)
            offset = take_slots((u32(bytes) + HEADER_BYTES + SLOT_BYTES - 1) / SLOT_BYTES);
        if (is_uniform) {
            SYNC_WARP();
            offset = FROM_LANE_0(offset);
        }
    }
    return offset == NO_ROOM ? __nvptx_malloc(bytes) : heap + offset + HEADER_BYTES;
}

void *ompmem_calloc(u64 count, u64 size) {
    void *block = ompmem_malloc(count * size);
    return block ? memset(block, 0, count * size) : block;
}

// These two replace `free` and `realloc` for the whole image, because libgomp frees its blocks in many places.
__attribute__((noinline)) void __nvptx_free(void *block) {
    if (!is_ours(block))
        return ompmem_original___nvptx_free(block);
    bool is_uniform = IS_UNIFORM;
    // No lane may still be using the block.
    if (is_uniform)
        SYNC_WARP();
    if (!is_uniform || LANE == 0) {
        u32 bits = bits_of(block);
        FENCE();
        ATOMIC_AND(&taken[u32((char *)block - heap) / WORD_BYTES], ~bits);
    }
    // GCC's code expects the lanes to return together.
    if (is_uniform)
        SYNC_WARP();
}

void *__nvptx_realloc(void *block, u64 bytes) {
    if (!is_ours(block))
        return ompmem_original___nvptx_realloc(block, bytes);
    void *moved = ompmem_malloc(bytes);
    if (moved) {
        u64 held = __builtin_popcount(bits_of(block)) * SLOT_BYTES - HEADER_BYTES;
        memcpy(moved, block, bytes < held ? bytes : held);
        __nvptx_free(block);
    }
    return moved;
}
}
