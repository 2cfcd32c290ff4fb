/* Scenarios of a program that has an OpenMP runtime and is linked with ompmem. */
#include "check.h"
#include <ompmem.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { BYTES = 4096 };
static char array[BYTES];

/* A region makes the program an offload program, and shows on which side it runs. */
static int read_in_region(const char *byte, int device) {
    int value = 0;
#ifdef NO_REGIONS
    CHECK(omp_target_memcpy(&value, byte, 1, 0, 0, omp_get_initial_device(), device) == 0);
#else
#pragma omp target device(device) is_device_ptr(byte) map(from : value)
    value = *byte;
#endif
    return value;
}

static void count(void) {
    printf("%d\n", omp_get_num_devices());
}

static void work(void) {
    int device = omp_get_default_device();
    char *block = omp_target_alloc(BYTES, device);
    CHECK(omp_target_memset(block, 7, BYTES, device) == block && HOLDS(block, 7, BYTES, device));
    omp_target_free(block, device);
}

/* Needs no symbol that a runtime has, so it reaches us whatever the link order. */
static void extension(void) {
    int device = omp_get_default_device();
    char *block = omp_target_alloc(BYTES, device);
    CHECK(ompx_target_fill(block, "\3\4", 2, BYTES, device) == 0 && read_in_region(block + 1, device) == 4);
    omp_target_free(block, device);
    count();
}

static void events(void) {
    int host = omp_get_initial_device();
    const size_t volume[] = {4, 4}, whole[] = {8, 8}, origin[] = {0, 0};
#define CALL(name, ...) printf(name), __VA_ARGS__, printf("\n")
    char *block;
    CALL("alloc", block = omp_target_alloc(BYTES, 0));
    CALL("memset", omp_target_memset(block, 1, BYTES, 0));
    CALL("memcpy", omp_target_memcpy(array, block, BYTES, 0, 0, host, 0));
    CALL("rect", omp_target_memcpy_rect(block, array, 1, 2, volume, origin, origin, whole, whole, 0, host));
    CALL("fill", ompx_target_fill(block, "abc", 3, 999, 0));
    if (host > 0) {
        CALL("associate", omp_target_associate_ptr(array, block, BYTES, 0, 0));
        CALL("disassociate", omp_target_disassociate_ptr(array, 0));
    }
    CALL("free", omp_target_free(block, 0));
}

static long peak_mebibytes(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_maxrss >> 10;
}

/* Prints what each large fill adds to the most memory in use. The device's own is all in use by then. */
static void host_memory_of_fills(void) {
    enum { MIB = 1 << 20, SIZE = 128 * MIB };
    const size_t volume[] = {2, SIZE / 2 - 1}, origin[] = {0, 0}, whole[] = {2, SIZE / 2};
    char *block = omp_target_alloc(SIZE, 0);
    for (size_t at = 0; at < SIZE; at += MIB)
        CHECK(omp_target_memset(block + at, 1, MIB, 0));
    long before = peak_mebibytes();
    CHECK(omp_target_memset(block, 2, SIZE, 0) && HOLDS(block + SIZE - MIB, 2, MIB, 0));
    printf("%ld\n", peak_mebibytes() - before);
    CHECK(!ompx_target_fill_rect(block, "\3", 1, 2, volume, origin, whole, 0) &&
          HOLDS(block + SIZE - MIB, 3, MIB - 1, 0));
    CHECK(!ompx_target_fill(block, "\4\5", 2, SIZE, 0) && HOLDS(block + SIZE - 1, 5, 1, 0));
    printf("%ld\n", peak_mebibytes() - before);
}

static void region(void) {
    CHECK(read_in_region("\5", 0) == 5);
}

static void large_fill(void) {
    enum { LARGE = 12 << 20 };
    char *block = omp_target_alloc(LARGE, 0), last[3];
    CHECK(omp_target_memset(block, 9, LARGE, 0) && HOLDS(block, 9, LARGE, 0));
    CHECK(ompx_target_fill(block, "xyz", 3, LARGE, 0) == 0);
    CHECK(omp_target_memcpy(last, block, 3, 0, LARGE - 3, -1, 0) == 0 && memcmp(last, "xyz", 3) == 0);
    omp_target_free(block, 0);
}

/* Strided copies whose pitches differ, and those between two devices. */
static void boxes(void) {
    const size_t volume[] = {2, 3, 2, 5}, whole[] = {3, 4, 3, 7}, corner[] = {1, 1, 1, 2}, origin[] = {0, 0, 0, 0};
    char sent[60], back[60], *first = omp_target_alloc(252, 0), *second = omp_target_alloc(252, 1);
    for (int i = 0; i < 60; i++)
        sent[i] = (char)(i + 1);
    CHECK(omp_target_memcpy_rect(first, sent, 1, 4, volume, corner, origin, whole, volume, 0, -1) == 0);
    CHECK(omp_target_memcpy_rect(second, first, 1, 4, volume, origin, corner, whole, whole, 1, 0) == 0);
    CHECK(omp_target_memcpy_rect(back, second, 1, 4, volume, origin, origin, volume, whole, -1, 1) == 0);
    CHECK(memcmp(sent, back, 60) == 0 && HOLDS(first + 251, 60, 1, 0));
}

#define REFUSED(call, text) (call), ({ CHECK(strstr(ompx_target_last_error(), text)); })

static void misuse(void) {
    char *block = omp_target_alloc(BYTES, 0);
    CHECK(omp_target_memset(block, 1, BYTES, 0));
    REFUSED(omp_target_memset(block + 1, 2, BYTES, 0), "overrun");
    REFUSED(omp_target_memset(block, 2, 1, 99), "OpenMP runtime numbers them");
    REFUSED(ompx_target_fill(block, "\2", 1, 1, -1), "belongs to device 0");
    /* The wrong device, and too long. */
    CHECK(omp_target_memcpy(block, array, 2, BYTES - 1, 0, -1, -1) != 0);
#ifdef NO_REGIONS
    /* The runtime would crash. */
    REFUSED(omp_target_memcpy(block, array, 1, 0, 0, -1, -1), "belongs to device 0");
#endif
    REFUSED(omp_target_memcpy(block, array, 8, -4, 0, 0, -1), "overrun");
    /* The last row ends one byte past the block. */
    const size_t whole[] = {64, 64}, shifted[] = {0, 1}, origin[] = {0, 0};
    REFUSED(omp_target_memcpy_rect(block, array, 1, 2, whole, shifted, origin, whole, whole, 0, -1), "overrun");
    REFUSED(ompx_target_fill_rect(block, "\2", 1, 2, (size_t[]){2, 64}, shifted, whole, 0), "runs past the 64");
    REFUSED(omp_target_free(block + 64, 0), "not at its start");
    REFUSED(omp_target_memcpy(block, array, 100, BYTES - 99, 0, 0, -1), "overrun");
    REFUSED(omp_target_disassociate_ptr(array, 0), "not the start of an association");
    CHECK(omp_target_associate_ptr(array, block, 100, 0, 0) == 0);
    REFUSED(omp_target_associate_ptr(array, block, 100, 200, 0), "already associated");
    CHECK(HOLDS(block, 1, BYTES, 0) && omp_get_mapped_ptr(array + 1, 0) == block + 1);
    omp_target_free(block, 0);
    CHECK(omp_target_disassociate_ptr(array, 0) == 0 && !omp_target_is_present(array, 0));
}

static void bad_free(void) {
    _Alignas(64) char local[64];
    char *block = omp_target_alloc(BYTES, 0), *huge = omp_target_alloc(1 << 30, 0);
    omp_target_free(block, 0);
    omp_target_free(huge, 0);
    REFUSED(omp_target_free(local, 0), "not allocated");
    REFUSED(omp_target_free(block, 0), "that was already freed");
    REFUSED(omp_target_free(array, 0), "not allocated");
    REFUSED(omp_target_memset(block, 0, 1, 0), "that was already freed");
    REFUSED(omp_target_free(huge, 0), "not allocated");
}

/* Our own devices, while the runtime goes on with its own. */
static void standalone(void) {
    omp_set_default_device(1);
    work();
    CHECK(read_in_region("\5", 0) == 5);
    count();
}

static void forked(void) {
    work();
    int status;
    pid_t child = fork();
    if (child == 0)
        work(), _exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static char *early;

/* Before the program's image is registered, and after it is gone. */
#ifdef __clang__
__attribute__((constructor(100)))
#else
__attribute__((constructor))
#endif
static void first_of_all(void) {
    if (getenv("OUTSIDE_MAIN"))
        CHECK(omp_target_memset(early = omp_target_alloc(BYTES, -1), 3, BYTES, omp_get_initial_device()));
}

__attribute__((destructor)) static void last_of_all(void) {
    if (early) {
        work();
        CHECK(HOLDS(early, 3, BYTES, omp_get_initial_device()) && !omp_target_is_present(array, 0));
        CHECK(omp_target_is_present(array, -1) && omp_get_mapped_ptr(array, -1) == array);
        omp_target_free(early, omp_get_initial_device());
        count();
    }
}

static long answers;

static void *keep_asking(void *block) {
    for (;; __atomic_add_fetch(&answers, 1, __ATOMIC_SEQ_CST))
        omp_target_memset(block, omp_target_is_present(array, 0) + omp_get_num_devices(), BYTES, 0);
    return NULL;
}

static void exit_while_called(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, keep_asking, omp_target_alloc(BYTES, 0));
    while (__atomic_load_n(&answers, __ATOMIC_SEQ_CST) < 1000)
        usleep(100);
    exit(5);
}

int main(int argc, char **argv) {
    SCENARIO(count);
    SCENARIO(work);
    SCENARIO(extension);
    SCENARIO(events);
    SCENARIO(host_memory_of_fills);
    SCENARIO(region);
    SCENARIO(large_fill);
    SCENARIO(boxes);
    SCENARIO(misuse);
    SCENARIO(bad_free);
    SCENARIO(standalone);
    SCENARIO(forked);
    SCENARIO(exit_while_called);
    return 2;
}
