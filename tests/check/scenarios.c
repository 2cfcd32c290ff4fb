/* The checker's limits and its life in a process. On a host-backed device, a plain store stands for a kernel's. */
#include "../programs/scenarios.h"

#include <signal.h>

static void overrun(size_t size) {
    char *block = omp_target_alloc(size, 0);
    block[size] = 0;
    omp_target_free(block, 0);
}

/* A driver vouches for the front guard, so this reaches it on any device. */
static void write_before(char *block) {
    CHECK(omp_target_memset(block - 3, 0, 2, 0));
}

SCENARIO(has_every_kind) {
    printf(ompx_target_alloc_pinned(1, 0) && ompx_target_alloc_shared(1, 0) ? "yes" : "no");
}

SCENARIO(on_any_device) {
    static const size_t sizes[] = {1, 13, 4096, 4097, 3 * MIB + 2};
    void *(*const kinds[])(size_t, int) = {omp_target_alloc, ompx_target_alloc_pinned, ompx_target_alloc_shared};
    for (size_t kind = 0; kind < 3; kind++)
        for (size_t i = 0; i < 5; i++) {
            char *block = kinds[kind](sizes[i], 0);
            if (!block && kind > 0 && strstr(ompx_target_last_error(), "driver has no"))
                continue;
            CHECK(block && (uintptr_t)block % 64 == 0 && omp_target_memset(block, 7, sizes[i], 0));
            CHECK(holds(block, sizes[i], 7, 0));
            omp_target_free(block, 0);
        }
    for (int i = 0; i < 5000; i++)
        omp_target_free(omp_target_alloc(i % 9 ? 8 + i % 1000 : 40001, 0), 0);
    double *fresh = omp_target_alloc(MIB, 0), numbers[2];
    CHECK(!omp_target_memcpy(numbers, fresh, sizeof numbers, 0, MIB - sizeof numbers, HOST, 0));
    CHECK(numbers[0] != numbers[0] && numbers[1] != numbers[1]);
    omp_target_free(fresh, 0);
}

SCENARIO(damage_on_any_device) {
    char *small = omp_target_alloc(100, 0), *large = omp_target_alloc(5 * MIB, 0);
    char *stale = omp_target_alloc(5 * MIB, 0), *pushed_out = omp_target_alloc(70000, 0);
    omp_target_free(stale, 0);
    omp_target_free(pushed_out, 0);
    write_before(pushed_out);
    for (int i = 0; i < 70; i++)
        omp_target_free(omp_target_alloc(70000, 0), 0);
    write_before(small);
    write_before(large);
    CHECK(!omp_target_memcpy(large - 1, "ab", 2, 1 + 5 * MIB, 0, 0, HOST));
    write_before(stale);
    omp_target_free(small, 0);
    omp_target_free(large, 0);
}

SCENARIO(every_size_and_edge) {
    static const size_t sizes[] = {1, 2, 3, 4, 63, 64, 4095, 4096, 4097, 4099, MIB + 1};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        overrun(sizes[i]);
    char *block = omp_target_alloc(10, 0);
    block[-256] = block[10 + 255] = 0;
    omp_target_free(block, 0);
}

SCENARIO(guard_copied_to_guard) {
    double *a = omp_target_alloc(80, 0), *b = omp_target_alloc(80, 0);
    for (int i = 0; i <= 10; i++)
        a[i] = b[i];
    omp_target_free(a, 0);
    omp_target_free(b, 0);
}

SCENARIO(live_at_exit) {
    char *block = omp_target_alloc(10, 0);
    block[10] = 0;
    printf("buffered");
}

SCENARIO(own_status) {
    overrun(8);
    exit(3);
}

SCENARIO(without_exit_handlers) {
    overrun(8);
    _exit(0);
}

SCENARIO(crash) {
    overrun(8);
    raise(SIGKILL);
}

static void free_late(void) {
    overrun(8);
}

SCENARIO(in_an_exit_handler) {
    atexit(free_late);
    works(0, 100);
}

static void write_after_free(size_t size) {
    double *block = omp_target_alloc(size, 0);
    omp_target_free(block, 0);
    block[1] += 1;
}

SCENARIO(evicted_by_count) {
    write_after_free(100);
    for (int i = 0; i < 5000; i++)
        omp_target_free(omp_target_alloc(101 + i, 0), 0);
}

/* Blocks of one size come round again, fresh and with their guards, and push no other out. */
SCENARIO(evicted_by_its_like) {
    double *stale = omp_target_alloc(200, 0);
    omp_target_free(stale, 0);
    write_after_free(100);
    for (int i = 0; i < 5000; i++) {
        double *block = omp_target_alloc(100, 0);
        CHECK(block[0] != block[0] && block[11] != block[11]);
        memset(block, 0, i == 4990 ? 101 : 100);
        omp_target_free(block, 0);
    }
    *stale = 0;
}

/* It runs with a quarantine of 4 MiB. */
SCENARIO(evicted_by_size) {
    write_after_free(MIB);
    leave_room_for(64 * MIB);
    for (int i = 0; i < 200; i++)
        omp_target_free(omp_target_alloc(MIB + i, 0), 0);
    omp_target_free(omp_target_alloc(5 * MIB, 0), 0);
}

SCENARIO(memory_is_short) {
    write_after_free(100 * MIB);
    leave_room_for(50 * MIB);
    works(0, 120 * MIB);
    CHECK(ompx_target_trim(0) >= 120 * MIB && !omp_target_alloc(1024 * MIB, 0) && !omp_target_alloc(SIZE_MAX - 300, 0));
}

SCENARIO(padding_and_parts) {
    static struct {
        double value;
        int tag;
    } cells[500];
    static double part[1000];
    __typeof__(&cells[0]) padded = omp_target_alloc(sizeof cells, 0);
    for (int i = 0; i < 500; i++)
        padded[i].value = padded[i].tag = i;
    CHECK(!omp_target_memcpy(cells, padded, sizeof cells, 0, 0, HOST, 0));
    omp_target_free(padded, 0);
    for (int step = 1; step <= 100; step++) {
        void *block = omp_target_alloc(sizeof part, 0);
        CHECK(omp_target_memset(block, 0, 8 * step, 0) && !omp_target_memcpy(part, block, sizeof part, 0, 0, HOST, 0));
        omp_target_free(block, 0);
    }
}

static void *churn(void *index) {
    for (int i = 0; i < 3000; i++)
        if (i % 500 == 0)
            overrun(16);
        else
            works(i % 2, 3 + (i * 37 + (intptr_t)index) % 5000);
    return NULL;
}

SCENARIO(threads) {
    pthread_t all[4];
    for (int i = 0; i < 4; i++)
        all[i] = start(churn, i);
    for (int i = 0; i < 4; i++)
        pthread_join(all[i], NULL);
}

/* The damage is the parent's to report, and the child's status is its own. */
SCENARIO(forked) {
    unsigned char *kept = filled(100, 1, 0), *damaged = omp_target_alloc(10, 0);
    int status;
    damaged[10] = 0;
    if (!fork()) {
        omp_target_free(kept, 0);
        works(0, 100);
        exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
    omp_target_free(kept, 0);
    omp_target_free(damaged, 0);
}

SCENARIO(odd_ranks) {
    if (atoi(getenv("OMPI_COMM_WORLD_RANK")) % 2)
        overrun(8);
    works(0, 100);
}

static void ignores_the_result(void *block) {
    omp_target_memset(block, 0, 101, 0); /* refused */
}

SCENARIO(refused) {
    ompx_pointer_info_t info;
    void *block = omp_target_alloc(100, 0);
    CHECK(ompx_target_pointer_info(&info, &info) != 0);
    ignores_the_result(block); /* caller */
    omp_target_free(block, 0);
    puts("went on");
}

SCENARIO(prints) {
    puts("started");
}

SCENARIO(only_asks) {
    CHECK(omp_get_num_devices() == 2);
}

SCENARIO(leaks) {
    CHECK(omp_target_alloc(10, 0));
}

SCENARIO(odd_ranks_and_leaks) {
    if (atoi(getenv("OMPI_COMM_WORLD_RANK")) % 2)
        overrun(8);
    else
        CHECK(omp_target_alloc(10, 0));
}

SCENARIO(warning_and_crash) {
    double numbers[10];
    CHECK(!omp_target_memcpy(numbers, omp_target_alloc(sizeof numbers, 0), sizeof numbers, 0, 0, HOST, 0));
    raise(SIGKILL);
}

SCENARIO(late_error_and_crash) {
    for (int i = 0; i < 200; i++)
        overrun(8);
    char *block = omp_target_alloc(8, 0);
    block[-1] = 0;
    omp_target_free(block, 0);
    raise(SIGKILL);
}

SCENARIO(handled) {
    ompx_pointer_info_t info;
    void *block = omp_target_alloc(sizeof info, 0);
    CHECK(!omp_target_alloc(8, 7));
    CHECK(!omp_target_is_present(&info, 7));
    CHECK(!omp_get_mapped_ptr(&info, 7));
    CHECK(omp_target_associate_ptr(&info, block, sizeof info, 0, 7));
    CHECK(omp_target_disassociate_ptr(&info, 0));
    omp_target_free(block, 0);
    CHECK(ompx_target_pointer_info(block, &info));
}
