/* The device heap in images that GCC's offload compiler has built. Each scenario passes alone too. */
#include "check.h"
#include <dlfcn.h>
#include <omp.h>
#include <stdint.h>

#ifdef REVERSE_OFFLOAD
#pragma omp requires reverse_offload
#endif

enum { HEAP_BYTES = 8 << 20, SLOTS = HEAP_BYTES / 512, KIB = 1 << 10 };

#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wdeprecated-openmp"
#pragma omp declare target
/* libgomp's own, which the host's libgomp hides. */
__attribute__((weak)) void *gomp_malloc(size_t), *gomp_malloc_cleared(size_t), *gomp_realloc(void *, size_t);

#ifdef AS_LIBGOMP
/* With this name the object passes for one of libgomp's, so its calls of those three reach ompmem's heap. */
void gomp_doacross_init(void) {}
#endif

static void stamp(volatile unsigned *block, size_t words, unsigned owner) {
    for (size_t i = 0; i < words; i++)
        block[i] = owner;
}

static int count_foreign(const volatile unsigned *block, size_t words, unsigned owner) {
    int foreign = 0;
    for (size_t i = 0; i < words; i++)
        foreign += block[i] != owner;
    return foreign;
}

/* Holds two blocks at a time, and returns how many of their words another caller has changed. */
__attribute__((noinline)) static int churn(unsigned owner, size_t most_words, int rounds) {
    unsigned random = owner * 2654435761u, *held = NULL;
    size_t held_words = 0;
    int wrong = 0;
    for (int round = 0; round < rounds; round++) {
        random = random * 1664525 + 1013904223;
        size_t words = 1 + (random >> 8) % most_words;
        unsigned *block = round % 3 ? gomp_malloc(4 * words) : gomp_malloc_cleared(4 * words);
        wrong += round % 3 ? 0 : count_foreign(block, words, 0);
        stamp(block, words, owner);
        if (round % 5 == 4)
            held = gomp_realloc(held, 4 * (held_words + words));
        wrong += count_foreign(held, held_words, owner);
        free(held);
        held = block, held_words = words;
    }
    wrong += count_foreign(held, held_words, owner);
    free(held);
    return wrong;
}
#pragma omp end declare target

/* A slot that two callers hold at once has the stamp of only one. */
static void stress(void) {
    static int wrong[1 << 14];
    /* Whole warps call; then each lane, with more blocks than slots; then a few, with blocks too large for the heap. */
    const int callers[] = {1 << 12, 1 << 14, 1 << 5}, most_words[] = {200, 8, 6000};
    for (int turn = 0; turn < 3; turn++) {
        int count = callers[turn], words = most_words[turn];
        memset(wrong, -1, sizeof wrong);
        if (turn == 1) {
#pragma omp target teams distribute parallel for simd num_teams(count / 256) map(wrong)
            for (int i = 0; i < count; i++)
                wrong[i] = churn(i + 1, words, 40);
        } else {
#pragma omp target teams distribute parallel for map(wrong)
            for (int i = 0; i < count; i++)
                wrong[i] = churn(i + 1, words, 40);
        }
        for (int i = 0; i < count; i++)
            CHECK(wrong[i] == 0);
    }
}

/* Prints how many blocks lie within the heap's size of the first. Once the heap is full, the others are CUDA's. */
static void full(void) {
    enum { COUNT = SLOTS + 4000, WORDS = 10 };
    static unsigned *blocks[COUNT];
    for (int turn = 0; turn < 2; turn++) {
        int wrong = 0, near = 0;
#pragma omp target map(from : blocks[ : 1])
        blocks[0] = gomp_malloc(4 * WORDS);
#pragma omp target teams distribute num_teams(512) map(blocks)
        for (int i = 0; i < COUNT; i++)
            stamp(blocks[i] = i ? gomp_malloc(4 * WORDS) : blocks[0], WORDS, i);
#pragma omp target teams distribute map(to : blocks) reduction(+ : wrong)
        for (int i = 0; i < COUNT; i++)
            wrong += count_foreign(blocks[i], WORDS, i), free(blocks[i]);
        for (int i = 0; i < COUNT; i++)
            near += llabs((intptr_t)blocks[i] - (intptr_t)blocks[0]) < HEAP_BYTES;
        CHECK(wrong == 0);
        printf("%d of %d\n", near, COUNT);
    }
}

/* Each task's copy of its data is a block, and lives until the task has run. */
static int run_tasks(void) {
    int wrong = 0;
#pragma omp target teams num_teams(100) reduction(+ : wrong)
#pragma omp parallel
    for (int i = 0; i < 4; i++) {
        struct {
            unsigned owner, words[100];
        } data = {.owner = (omp_get_team_num() * 32 + omp_get_thread_num()) * 4 + i};
        stamp(data.words, 100, data.owner);
#pragma omp task firstprivate(data) shared(wrong)
#pragma omp atomic
        wrong += count_foreign(data.words, 100, data.owner);
    }
    return wrong;
}

static void concurrent(void) {
    enum { REGIONS = 16, N = 100000 };
    long sums[REGIONS] = {0};
    /* GCC 16 fails if several threads start its devices at once. */
    CHECK(run_tasks() == 0);
#pragma omp parallel for num_threads(4)
    for (int region = 0; region < REGIONS; region++) {
        long *sum = &sums[region];
#pragma omp target teams distribute parallel for nowait reduction(+ : sum[ : 1]) map(sum[ : 1])
        for (int i = 0; i < N; i++)
            *sum += i + region;
        CHECK(run_tasks() == 0);
    }
    for (int region = 0; region < REGIONS; region++)
        CHECK(sums[region] == (long)N * (N - 1) / 2 + (long)N * region);
}

/* After a barrier, each thread sees what its neighbour has written before it, also where tasks run in the barrier. */
static void barriers(void) {
    enum { TEAMS = 400, MOST_THREADS = 32, ROUNDS = 60 };
    static int cells[TEAMS][MOST_THREADS];
    for (int limit = 2; limit <= MOST_THREADS; limit += limit / 2 + 1) {
        int wrong = 0;
#pragma omp target teams num_teams(TEAMS) thread_limit(limit) map(alloc : cells) map(wrong)
#pragma omp parallel
        for (int round = 1; round <= ROUNDS; round++) {
            int *row = cells[omp_get_team_num()], me = omp_get_thread_num(), count = omp_get_num_threads();
#pragma omp task if (round % 10 == 0)
            row[me] = round * MOST_THREADS + me;
#pragma omp barrier
            if (row[(me + round) % count] != round * MOST_THREADS + (me + round) % count) {
#pragma omp atomic
                wrong++;
            }
#pragma omp barrier
        }
        CHECK(wrong == 0);
    }
}

/* Prints the numbers of teams and threads, which decide the order of a reduction. */
static void teams(void) {
    for (int limit = 1; limit <= 64; limit *= 2) {
        int teams = 0, threads = 0;
#pragma omp target teams thread_limit(limit) map(teams, threads)
#pragma omp parallel
        if (omp_get_team_num() == 0 && omp_get_thread_num() == 0)
            teams = omp_get_num_teams(), threads = omp_get_num_threads();
        printf("%d x %d\n", teams, threads);
        CHECK(teams > 1 && threads > 0);
    }
}

/* Takes all of CUDA's heap, as a list. */
static void *fill_cudas_heap(void) {
    void **list = NULL;
    int count = 0;
#pragma omp target map(list, count)
    for (void **block; (block = malloc(16 * KIB)); count++)
        *block = list, list = block;
    printf("%d blocks\n", count);
    return list;
}

/* This is called in a second image. */
void release(uintptr_t list, omp_allocator_handle_t allocator) {
#pragma omp target
    {
        for (void **block = (void **)list, **next; block; block = next)
            next = *block, free(block);
        omp_destroy_allocator(allocator);
    }
}

/* What the program allocates in one image it may free in another, and it gets as much as it does alone. */
static void two_images(void) {
    void *module = dlopen(getenv("MODULE"), RTLD_NOW);
    CHECK(module);
    __typeof__(&release) release_there = dlsym(module, "release");
    for (int turn = 0; turn < 3; turn++) {
        omp_allocator_handle_t allocator;
#pragma omp target map(from : allocator)
        allocator = omp_init_allocator(omp_default_mem_space, 0, NULL);
        release_there((uintptr_t)fill_cudas_heap(), allocator);
        CHECK(run_tasks() == 0);
    }
    ((void (*)(void))dlsym(module, "in_module"))();
    CHECK(!dlclose(module) && run_tasks() == 0);
}

void in_module(void) {
    CHECK(run_tasks() == 0);
}

/* The teams hold their blocks while the host runs a region for them. It takes GCC 13. */
static void reverse_offload(void) {
#ifdef REVERSE_OFFLOAD
    int sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int i = 0; i < 10000; i++) {
        int value = 1;
        if (i % 1000 == 0) {
#pragma omp target device(ancestor : 1) map(value)
            value += 100;
        }
        sum += value;
    }
    CHECK(sum == 11000);
#else
    CHECK(!"it is built with REVERSE_OFFLOAD");
#endif
}

int main(int argc, char **argv) {
    SCENARIO(stress);
    SCENARIO(full);
    SCENARIO(concurrent);
    SCENARIO(barriers);
    SCENARIO(teams);
    SCENARIO(two_images);
    SCENARIO(reverse_offload);
    return 2;
}
