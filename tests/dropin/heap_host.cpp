// The device heap's own source on the host. Each thread is one lane in a `simd` loop.
#include "../common/check.h"
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <random>
#include <sched.h>
#include <thread>
#include <vector>

static thread_local unsigned team;
static std::atomic<long> from_cuda;

// Another thread often gets in between a look at a word and the swap.
static unsigned compare_and_swap(unsigned *word, unsigned expected, unsigned value) {
    static thread_local unsigned calls;
    if (++calls % 64 == 0)
        sched_yield();
    return __sync_val_compare_and_swap(word, expected, value);
}

#define TEAM team
#define LANE 0
#define IS_UNIFORM false
#define ACTIVE_LANES() 1u
#define SYNC_LANES(lanes) CHECK(lanes == 1)
#define FROM_LANE_0(value) (abort(), value)
#define FENCE() __sync_synchronize()
#define COMPARE_AND_SWAP(is_on, ...) compare_and_swap(__VA_ARGS__)
#define ATOMIC_AND(is_on, ...) __sync_fetch_and_and(__VA_ARGS__)
#include "../../src/plugin/gpu/kernels/heap.cpp"

void *__nvptx_malloc(u64 bytes) {
    return from_cuda++, malloc(bytes);
}

void ompmem_original___nvptx_free(void *block) {
    from_cuda -= block != nullptr, free(block);
}

void *ompmem_original___nvptx_realloc(void *block, u64 bytes) {
    return realloc(block, bytes);
}

static void check_all_is_free() {
    for (u32 word : taken)
        CHECK(word == 0);
    CHECK(from_cuda == 0);
}

static bool holds(const char *block, u64 bytes, char value) {
    return block[0] == value && memcmp(block, block + 1, bytes - 1) == 0;
}

// Blocks of each number of slots fill the heap as far as they can, and then come from CUDA.
static void fills() {
    for (u32 slots = 1; slots <= SLOTS_PER_WORD + 1; slots++) {
        std::vector<void *> blocks;
        for (team = 0; team < WORDS; team++)
            for (u32 i = 0; i < SLOTS_PER_WORD / slots; i++)
                blocks.push_back(ompmem_malloc(slots * SLOT_BYTES - HEADER_BYTES));
        CHECK(from_cuda == 0);
        blocks.push_back(ompmem_malloc((slots - 1) * SLOT_BYTES - HEADER_BYTES * (slots > 1) + 1));
        CHECK(from_cuda == 1);
        for (void *block : blocks) {
            CHECK(u64(block) % 16 == 0);
            __nvptx_free(block);
        }
        check_all_is_free();
    }
}

// The threads are of two teams, so that they compete for the same words.
static void churn(char owner) {
    team = owner % 2;
    std::minstd_rand random(owner);
    struct {
        char *block;
        u64 bytes;
    } held[12] = {};
    for (int turn = 0; turn < 20000; turn++) {
        auto &[block, bytes] = held[random() % 12];
        CHECK(!block || holds(block, bytes, owner));
        u64 wanted = 1 + random() % (random() % 8 ? 2000 : 20000);
        if (block && turn % 4 == 0) {
            block = (char *)__nvptx_realloc(block, wanted);
            CHECK(holds(block, std::min(bytes, wanted), owner));
        } else {
            __nvptx_free(block);
            block = (char *)(turn % 4 == 1 ? ompmem_calloc(1, wanted) : ompmem_malloc(wanted));
            CHECK(turn % 4 != 1 || holds(block, wanted, 0));
        }
        memset(block, owner, bytes = wanted);
    }
    for (auto [block, bytes] : held) {
        CHECK(holds(block, bytes, owner));
        __nvptx_free(block);
    }
}

int main() {
    fills();
    std::vector<std::thread> threads;
    for (char owner = 1; owner <= 8; owner++)
        threads.emplace_back(churn, owner);
    for (std::thread &thread : threads)
        thread.join();
    check_all_is_free();
}
