/* Calls at awkward moments: before and after main, while threads end, around fork, and with no memory left. */
#include "scenarios.h"

static unsigned char *early;

/* glibc passes main's arguments to constructors. */
__attribute__((constructor(101))) static void before_main(int count, char **arguments) {
    if (count == 2 && !strcmp(arguments[1], "constructors_destructors_and_atexit_may_call"))
        early = filled(100, 1, 0);
}

__attribute__((destructor(101))) static void after_main(void) {
    if (early) {
        CHECK(holds(early, 100, 2, 0));
        omp_target_free(early, 0);
        REFUSED_VOID(omp_target_free, (early, 0), "already freed");
        works(1, 9 * MIB);
        puts("destructor");
    }
}

static void at_exit(void) {
    works(0, 9 * MIB);
    puts("atexit");
}

SCENARIO(constructors_destructors_and_atexit_may_call) {
    CHECK(holds(early, 100, 1, 0) && omp_target_memset(early, 2, 100, 0));
    atexit(at_exit);
    exit(7);
}

SCENARIO(the_first_call_may_come_from_atexit) {
    atexit(at_exit);
    exit(7);
}

static pthread_key_t key;
static atomic_int cleaned_up;

/* It sets its key again, so that it also runs after every other destructor of the thread. */
static void clean_up(void *round) {
    works(0, 100);
    REFUSED_NULL(omp_target_alloc, (1, 99), "no device 99");
    omp_set_default_device(1);
    CHECK(omp_get_default_device() == 1);
    cleaned_up++;
    if (round == (void *)1)
        pthread_setspecific(key, (void *)2);
}

static void *short_lived(void *call_first) {
    if (call_first)
        works(1, 9 * MIB);
    pthread_setspecific(key, (void *)1);
    return NULL;
}

SCENARIO(a_thread_may_call_while_it_ends) {
    CHECK(pthread_key_create(&key, clean_up) == 0);
    for (int i = 0; i < 4; i++)
        pthread_join(start(short_lived, i % 2), NULL);
    CHECK(cleaned_up == 8);
}

static atomic_int rounds, stop;

/* Keeps every lock of the library busy; thread 0 also keeps its helper threads so. */
static void *busy(void *number) {
    int device = (intptr_t)number % 2;
    for (char host = 0; !stop; rounds++) {
        void *block = filled(number ? 100 : 9 * MIB, 1, device);
        CHECK(omp_target_associate_ptr(&host, block, 1, 0, device) == 0);
        omp_target_free(block, device);
        ompx_target_trim(device);
    }
    return NULL;
}

/* How many children came before this one, each of which meets the threads at another moment. */
static int children;

static void in_child(void (*body)(void), int expected) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        body();
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == expected);
    children++;
}

static void exit_among_threads(void) {
    for (int i = 0; i < 4; i++)
        start(busy, i);
    while (rounds < children % 3 * 20)
        usleep(100);
    exit(7);
}

SCENARIO(exit_keeps_its_status_while_threads_call) {
    for (int i = 0; i < 30; i++)
        in_child(exit_among_threads, 7);
}

static unsigned char *inherited;

static void use_everything(void) {
    static char host;
    for (int device = 0; device < 2; device++) {
        works(device, children % 8 ? 100 : 9 * MIB);
        CHECK(omp_target_associate_ptr(&host, filled(1, 0, device), 1, 0, device) == 0);
        ompx_target_trim(device);
    }
    CHECK(!inherited || (holds(inherited, 100, 5, 0) && omp_target_memset(inherited, 6, 100, 0)));
}

static void fork_among_threads(int forks, int rounds_before) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        threads[i] = start(busy, i);
    while (rounds < rounds_before)
        usleep(100);
    while (forks--)
        in_child(use_everything, 0);
    stop = 1;
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
}

SCENARIO(a_child_works_though_threads_were_in_mid_call) {
    inherited = filled(100, 5, 0);
    fork_among_threads(100, 1);
    CHECK(rounds > 0 && holds(inherited, 100, 5, 0));
}

static void fork_at_the_start(void) {
    fork_among_threads(2, 0);
}

SCENARIO(a_child_works_though_threads_were_in_their_first_call) {
    for (int i = 0; i < 50; i++)
        in_child(fork_at_the_start, 0);
}

SCENARIO(a_full_device_is_an_error) {
    works(0, 100);
    leave_room_for(64 * MIB);
    REFUSED_NULL(omp_target_alloc, (100 * MIB, 0), "device 0 has no room for 104857600 bytes");
    REFUSED_NULL(ompx_target_alloc_pinned, (SIZE_MAX, 0), "no room");
    works(0, MIB);
}

/* Whether a call succeeded, or else said that memory had run out. */
#define DONE_OR_NO_ROOM(routine, arguments) CHECK(routine arguments == 0 || said(#routine, "no room"))

/* Returns a chain of all the blocks that `malloc` has left. */
static void *use_up_the_heap(void) {
    void *chain = NULL;
    leave_room_for(MIB);
    for (size_t size = 65536; size >= sizeof chain; size -= size > 1024 ? size / 2 : 8)
        for (void **link; (link = malloc(size)); chain = link)
            *link = chain;
    return chain;
}

SCENARIO(the_first_copy_to_the_host_works_with_a_full_heap) {
    unsigned char *block = omp_target_alloc(100, 0), copy[100] = {0};
    CHECK(omp_target_memset(block, 5, 100, 0) && use_up_the_heap());
    CHECK(omp_target_memcpy(copy, block, 100, 0, 0, omp_get_initial_device(), 0) == 0 && copy[99] == 5);
}

SCENARIO(a_full_heap_is_an_error) {
    unsigned char *block = filled(24 * MIB, 1, 0), *spare = filled(100, 1, 0);
    const size_t *two = SIZES(2, 2, 2, 2), *zero = SIZES(0, 0, 0, 0), *three = SIZES(3, 3, 3, 3);
    void *chain = use_up_the_heap();

    REFUSED_NULL(omp_target_alloc, (1000, 0), "no room for 1000 bytes");
    REFUSED_NULL(omp_target_alloc, (1, 99), "no device 99");
    REFUSED_NULL(omp_target_memset, (spare, 0, 101, 0), "overrun");
    CHECK(omp_target_memset(block, 2, 24 * MIB, 0) && holds(block, 24 * MIB, 2, 0));
    CHECK(ompx_target_fill(block, "abc", 3, 24 * MIB, 0) == 0 && repeats(block, 24 * MIB, "abc", 3, 0));
    CHECK(omp_target_memcpy(block, block, 12 * MIB, 0, 12 * MIB, 0, 0) == 0);
    CHECK(omp_target_memset_async(spare, 2, 100, 0, 0, NULL) || said("omp_target_memset_async", "no room"));
    DONE_OR_NO_ROOM(ompx_target_fill_async, (spare, "ab", 2, 100, 0, 0, NULL));
    DONE_OR_NO_ROOM(ompx_target_fill_batch, ((void *[]){block, spare}, two, 2, "x", 1, 0));
    DONE_OR_NO_ROOM(ompx_target_fill_rect, (block, "x", 1, 4, two, zero, three, 0));
    DONE_OR_NO_ROOM(omp_target_memcpy_rect_async, (block, spare, 1, 4, two, zero, zero, three, two, 0, 0, 0, NULL));
    DONE_OR_NO_ROOM(omp_target_associate_ptr, (&chain, spare, 1, 0, 0));
    omp_target_free(spare, 0);

    for (void *next; chain; free(chain), chain = next)
        next = *(void **)chain;
    works(0, 1000);
}

SCENARIO(the_cache_reuses_blocks_until_it_is_trimmed) {
    void *first = omp_target_alloc(256 * MIB, 0);
    omp_target_free(first, 0);
    CHECK(ompx_target_trim(1) == 0 && omp_target_alloc(256 * MIB - 5, 0) == first);
    REFUSED_NULL(omp_target_memset, (first, 0, 256 * MIB, 0), "overrun");
    CHECK(ompx_target_trim(0) == 0);
    omp_target_free(first, 0);
    CHECK(ompx_target_alloc_pinned(256 * MIB, 0) != first);
    CHECK(ompx_target_trim(0) == 256 * MIB && ompx_target_trim(0) == 0);
}

/* Frees 12 blocks of 64 MiB, and prints how many the cache kept. */
SCENARIO(the_cache_has_a_cap) {
    void *blocks[12];
    for (int i = 0; i < 12; i++)
        CHECK(blocks[i] = omp_target_alloc(64 * MIB, 0));
    for (int i = 0; i < 12; i++)
        omp_target_free(blocks[i], 0);
    printf("%zu", ompx_target_trim(0) / (64 * MIB));
}

SCENARIO(the_cache_makes_way_when_the_device_is_full) {
    omp_target_free(omp_target_alloc(200 * MIB, 0), 0);
    leave_room_for(64 * MIB);
    CHECK(omp_target_alloc(150 * MIB, 0) && ompx_target_trim(0) == 0);
}

/* Host-backed devices and the host draw on the same memory. */
SCENARIO(the_cache_makes_way_for_a_device_with_the_same_memory) {
    omp_target_free(omp_target_alloc(200 * MIB, 0), 0);
    leave_room_for(64 * MIB);
    CHECK(omp_target_alloc(150 * MIB, 1) && ompx_target_trim(0) == 0);
}

SCENARIO(a_thousand_refusals) {
    for (int device = 1000; device < 2000; device++)
        CHECK(!omp_target_alloc(1, device));
    CHECK(strstr(ompx_target_last_error(), "no device 1999"));
}

static void *errs_alone(void *device) {
    char cause[32];
    CHECK(!*ompx_target_last_error() && omp_get_default_device() == 0);
    sprintf(cause, "no device %d:", (int)(intptr_t)device);
    for (int i = 0; i < 1000; i++)
        REFUSED_NULL(omp_target_alloc, (1, (intptr_t)device), cause);
    return NULL;
}

SCENARIO(the_last_error_and_default_device_are_per_thread) {
    omp_set_default_device(1);
    CHECK(!omp_target_alloc(1, 99));
    pthread_t threads[] = {start(errs_alone, 50), start(errs_alone, 51)};
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    works(0, 100);
    CHECK(said("omp_target_alloc", "no device 99") && omp_get_default_device() == 1);
}
