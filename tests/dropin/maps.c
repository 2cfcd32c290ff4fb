/* Data directives, and what the driver under them is asked. The first three scenarios run on any driver, and
 * the others need a test driver's counters. Those that use DRIVER are for CUDA. */
#include "driver.h"
#include <pthread.h>

#ifndef MODULE
/* At least `size` bytes of noise, each of which differs from turn to turn. */
static byte *noise(size_t size, int turn) {
    uint64_t *words = malloc(size + 8), state = 1;
    for (size_t i = 0; i <= size / 8; i++) {
        state = state * 6364136223846793005u + 1;
        words[i] = state ^ state >> 32 ^ turn * 0x0101010101010101u;
    }
    return (byte *)words;
}

/* Three rounds in quick succession, at an odd address, between bytes that must not change. */
static void round_trips(size_t size, int device) {
    byte *array = memset(malloc(size + 2), 7, size + 2), *part = array + 1;
    enter(array, size + 2, device), upload(array, size + 2, device);
    for (int turn = 0; turn < 3; turn++) {
        byte *expected = noise(size, turn);
        memcpy(part, expected, size);
        array[0] = array[size + 1] = 9;
        upload(part, size, device), upload(part, size, device);
        memset(part, 0, size);
        for (size_t at = size - 1; at > 0; at /= 3) {
            download(part + at, 1, device);
            CHECK(part[at] == expected[at]);
        }
        download(part, size, device), download(part, size, device);
        CHECK(memcmp(part, expected, size) == 0 && array[0] == 9 && array[size + 1] == 9);
        free(expected);
    }
    download(array, size + 2, device), leave(array, size + 2, device);
    CHECK(array[0] == 7 && array[size + 1] == 7);
    free(array);
}

static void *every_size(void *device) {
    static const size_t sizes[] = {1, 4096, 65537, 262144, 300001, MIB + 3, 2 * MIB, 2 * MIB + 1, 9 * MIB + 5};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        round_trips(sizes[i], (int)(intptr_t)device % omp_get_num_devices());
    return NULL;
}

static void transfers(void) {
    run_a_region();
    every_size(0);
    pthread_t threads[3];
    for (intptr_t i = 0; i < 3; i++)
        CHECK(pthread_create(&threads[i], NULL, every_size, (void *)i) == 0);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
}

/* Only with ompmem. */
static void ranges(void) {
    run_a_region();
    byte *array = malloc(MIB + 4096);
    enter(array, MIB + 4096, 0);
    byte *mapped = on_device(array, 0);
    CHECK(omp_target_memset(mapped, 1, MIB + 4096, 0) && !omp_target_memset(mapped, 2, MIB + 4096 + 64, 0));
    download(array, MIB + 4096, 0), leave(array, MIB + 4096, 0);
    CHECK(array[0] == 1 && array[MIB + 4095] == 1 && !omp_target_memset(mapped, 3, 1, 0));
}

/* The runtime may keep its own record of a block that the program frees with our routine. */
static void freed_by_routine(void) {
    run_a_region();
    void *(*allocate)(size_t, int) = of_the_runtime("omp_target_alloc");
    for (size_t size = 100; size < 4 * MIB; size *= 150) {
        byte *blocks[3] = {allocate(size, 0)};
        omp_target_free(blocks[0], 0);
        blocks[0] = omp_target_alloc(size, 0), blocks[1] = allocate(size, 0), blocks[2] = allocate(size, 0);
        for (int i = 0; i < 3; i++)
            set(blocks[i], i, size, 0);
        for (int i = 0; i < 3; i++) {
            CHECK(HOLDS(blocks[i], i, size, 0));
            omp_target_free(blocks[i], 0);
        }
    }
}

/* The block is larger than the limit of a device whose maps are not served. */
static void counts(void) {
    byte *array = calloc(128, MIB);
    /* A runtime may bind this thread only now. */
#pragma omp parallel num_threads(1)
    scratch(600 * MIB);
    printf("allocations %ld\n", GROWTH("device_allocations", for (int i = 0; i < 20; i++) scratch(600 * MIB)));
    enter(array, 128 * MIB, 0);
    printf("sleeps %ld\n", GROWTH("sleeps", for (int i = 0; i < 20; i++) upload(array, 8, 0)));
    printf("small %ld\n", GROWTH("pageable_bytes", download(array, 4096, 0)));
    printf("first %ld\n", GROWTH("pageable_bytes", upload(array, 8 * MIB, 0)));
    printf("large %ld\n", GROWTH("pageable_bytes", download(array, 128 * MIB, 0), upload(array, 8 * MIB, 0)));
}

static void pinned(void) {
    byte *array;
    scratch(1);
    CHECK(!DRIVER(cuMemAllocHost)((void **)&array, 9 * MIB));
    enter(array, 9 * MIB, 0);
    printf("%ld\n", GROWTH("commands", upload(array, 9 * MIB, 0), download(array, 9 * MIB, 0)));
}

static void own_calls(void) {
    CUdeviceptr block;
    Dl_info place;
    scratch(MIB);
    CHECK(GROWTH("device_allocations", for (int i = 0; i < 3; i++)
                                           CHECK(!DRIVER(cuMemAlloc)(&block, MIB) && !DRIVER(cuMemFree)(block))) == 3);
    CHECK(dladdr(DRIVER(cuMemcpyHtoD), &place) && strstr(place.dli_fname, "libcuda.so"));
    CHECK(dlsym(RTLD_NEXT, "puts") == dlsym(dlopen("libc.so.6", RTLD_LAZY), "puts"));
}

/* The program unmaps an array that its own stream is still to read, as the driver's free allows. */
static void still_in_use(void) {
    byte *first = memset(malloc(MIB), 1, MIB), *second = memset(malloc(MIB), 2, MIB), *seen;
    CUstream stream;
    enter(first, MIB, 0), upload(first, MIB, 0), download(first, 1, 0);
    CHECK(!DRIVER(cuMemAllocHost)((void **)&seen, MIB) && !DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(!DRIVER(cuMemcpyDtoHAsync)(seen, (CUdeviceptr)on_device(first, 0), MIB, stream));
    leave(first, MIB, 0), enter(second, MIB, 0), upload(second, MIB, 0), download(second, 1, 0);
    CHECK(!DRIVER(cuStreamSynchronize)(stream) && seen[0] == 1 && seen[MIB - 1] == 1);
}

/* These three are for a device of 1 GiB. The sizes are ones that a routine's block would round up. */
static void nearly_full(void) {
    byte *array = malloc(1024 * MIB);
    for (size_t turn = 0; turn < 6; turn++) {
        size_t each = (size_t[]){66, 34, 130}[turn % 3] * MIB - 4096, pieces = 1020 * MIB / each;
        for (size_t i = 0; i < pieces; i++)
            enter(array + i * each, each, 0);
        for (size_t i = 0; i < pieces; i++)
            leave(array + i * each, each, 0);
    }
}

static void room_for_others(void) {
    CUdeviceptr block;
    nearly_full();
    CHECK(!DRIVER(cuMemAlloc)(&block, 970 * MIB));
}

static void room_for_an_image(void) {
    scratch(200 * MIB);
    setenv("TEST_GPU_MODULE_BYTES", "1000000000", 1);
    CHECK(dlopen(getenv("MODULE"), RTLD_NOW));
    round_trips(1, 0);
}

static void too_large(void) {
    scratch(MIB), scratch(2048 * MIB);
}

/* Fails the driver's call with this number, and says if there are fewer. */
static void fault(void) {
    scratch(1);
    *counter("fail_from") = *counter("calls") + atol(getenv("FAULT"));
    *counter("fail_until") = *counter("fail_from") + 1;
    for (size_t size = 16384; size < 4 * MIB; size = size * 12 + 100000) {
        byte *array = memset(malloc(size), size % 251, size);
        enter(array, size, 0), upload(array, size, 0), upload(array, size, 0);
        memset(array, 0, size);
        download(array, size, 0), leave(array, size, 0);
        if (array[0] != size % 251 || memcmp(array, array + 1, size - 1))
            puts("wrong bytes"), fflush(stdout);
    }
    puts(*counter("failures") ? "survived" : "no more calls");
    *counter("fail_until") = 0;
}

static void events(void) {
    byte *array = calloc(9, MIB);
    for (int turn = 0; turn < 2; turn++)
        enter(array, 9 * MIB, 1), upload(array, 9 * MIB, 1), download(array, 8, 1), leave(array, 9 * MIB, 1);
}

/* In a reverse offload, libgomp copies on a non-blocking stream while the kernel on the default stream waits for it.
 * OpenACC makes the same calls in GCC 12. */
static void beside_a_kernel(void) {
    typedef void Copy(void *, void *, size_t, int);
    enum { QUEUE = 1, SIZE = 9 * MIB };
    byte *block = ((void *(*)(size_t))of_the_runtime("acc_malloc"))(SIZE), *sent = noise(SIZE, 1), *back = malloc(SIZE);
    CUstream stream;
    CHECK(!DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(((int (*)(int, void *))of_the_runtime("acc_set_cuda_stream"))(QUEUE, stream));
    *counter("endless_kernel") = 1;
    ((Copy *)of_the_runtime("acc_memcpy_to_device_async"))(block, sent, SIZE, QUEUE);
    ((Copy *)of_the_runtime("acc_memcpy_from_device_async"))(back, block, SIZE, QUEUE);
    CHECK(!DRIVER(cuStreamSynchronize)(stream) && memcmp(sent, back, SIZE) == 0);
    *counter("endless_kernel") = 0;
}

/* OpenACC ends libgomp's context with the blocks in it, and the next directive makes another. */
static void restarted(void) {
    enum { NVIDIA = 5 };
    for (int turn = 0; turn < 3; turn++) {
        ((void (*)(int))of_the_runtime("acc_init"))(NVIDIA);
        round_trips(300001, 0);
        byte *block = omp_target_alloc(MIB, 0);
        set(block, turn, MIB, 0);
        CHECK(HOLDS(block, turn, MIB, 0));
        omp_target_free(block, 0);
        CHECK(omp_target_alloc(1000, 0));
        ((void (*)(int))of_the_runtime("acc_shutdown"))(NVIDIA);
        CHECK(live_bytes(0) == 0);
    }
}

int main(int argc, char **argv) {
    SCENARIO(transfers);
    SCENARIO(ranges);
    SCENARIO(freed_by_routine);
    SCENARIO(counts);
    SCENARIO(pinned);
    SCENARIO(own_calls);
    SCENARIO(still_in_use);
    SCENARIO(nearly_full);
    SCENARIO(room_for_others);
    SCENARIO(room_for_an_image);
    SCENARIO(too_large);
    SCENARIO(fault);
    SCENARIO(events);
    SCENARIO(beside_a_kernel);
    SCENARIO(restarted);
    return 2;
}
#endif
