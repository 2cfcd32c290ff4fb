/* Bugs that a memory checker finds without ompmem, and a program in which it finds none. */
#include "unaware.h"
#include <pthread.h>

/* Not a multiple of any block's alignment. */
enum { BYTES = 1001 };

static void overrun(void) {
    volatile byte *block = omp_target_alloc(BYTES, 0);
    block[BYTES] = 1;
}

static void use_after_free(void) {
    volatile byte *block = omp_target_alloc(BYTES, 0);
    omp_target_free((void *)block, 0);
    block[0] = 1;
}

static void leak(void) {
    for (int i = 0; i < 10; i++)
        set(omp_target_alloc(BYTES, 0), 1, BYTES, 0);
}

/* The routine itself runs over the end of the program's array. */
static void overrun_in_a_copy(void) {
    byte *block = omp_target_alloc(9 << 20, 0), *array = malloc((9 << 20) - 1);
    set(block, 1, 9 << 20, 0);
    omp_target_memcpy(array, block, 9 << 20, 0, 0, HOST, 0);
}

static void *take_turns(void *unused) {
    for (int round = 0; round < 200; round++) {
        size_t count = round % 100 ? BYTES : 9 << 20;
        byte *block = omp_target_alloc(count, 0), copy[BYTES];
        block[0] = (byte)round;
        set(block + 1, round, count - 1, 0);
        CHECK(omp_target_memcpy(copy, block, BYTES, 0, 0, HOST, 0) == 0 && copy[0] == copy[BYTES - 1]);
        omp_target_free(block, 0);
    }
    return unused;
}

static void *allocate_many(void *unused) {
    for (int round = 0; round < 20; round++) {
        void *blocks[40];
        for (int i = 0; i < 40; i++)
            CHECK(blocks[i] = omp_target_alloc(BYTES, 0));
        for (int i = 0; i < 40; i++)
            omp_target_free(blocks[i], 0);
    }
    return unused;
}

static void on_four_threads(void *(*work)(void *)) {
    pthread_t threads[4];
    /* libgomp's start is not something that ThreadSanitizer follows. */
    CHECK(HOST >= 0);
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

static void correct(void) {
    on_four_threads(take_turns);
}

static void only_allocations(void) {
    /* ThreadSanitizer does not follow the start of a driver's context either. */
    allocate_many(NULL);
    on_four_threads(allocate_many);
}

int main(int argc, char **argv) {
    SCENARIO(overrun);
    SCENARIO(use_after_free);
    SCENARIO(leak);
    SCENARIO(overrun_in_a_copy);
    SCENARIO(correct);
    SCENARIO(only_allocations);
    run_a_region();
    return 2;
}
