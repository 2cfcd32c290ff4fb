/* Calls that work without ompmem, and must give the same answers with it. */
#include "unaware.h"

enum { BYTES = 4096 };

static byte *ramp(size_t count) {
    byte *bytes = malloc(count);
    for (size_t i = 0; i < count; i++)
        bytes[i] = (byte)(i % 251);
    return bytes;
}

static int holds(const byte *block, const byte *expected, size_t count, int device) {
    byte *copy = malloc(count);
    int same = !omp_target_memcpy(copy, block, count, 0, 0, HOST, device) && !memcmp(copy, expected, count);
    free(copy);
    return same;
}

/* Once a directive has returned, a routine sees its bytes and can replace them. */
static void order(void) {
    for (size_t count = BYTES; count <= 4 << 20; count *= 32) {
        byte *array = calloc(count, 1), *block = omp_target_alloc(count, 0), zero = 0;
#pragma omp target enter data map(alloc : array[0 : count])
        byte *last = on_device(array, 0) + count - 1;
        int stale = 0, lost = 0;
        for (byte round = 1; round <= 60; round++) {
            array[count - 1] = round;
#pragma omp target update to(array[0 : count])
            if (round % 2)
                CHECK(omp_target_memcpy(block, last, 1, 0, 0, 0, 0) == 0);
            stale += !holds(round % 2 ? block : last, &round, 1, 0);
#pragma omp target update to(array[0 : count])
            if (round % 2)
                set(last, 0, 1, 0);
            else
                CHECK(omp_target_memcpy(last, &zero, 1, 0, 0, 0, HOST) == 0);
#pragma omp target update from(array[0 : count])
            lost += array[count - 1] != 0;
        }
#pragma omp target exit data map(delete : array[0 : count])
        CHECK(!stale && !lost);
    }
}

/* The base of an array section lies below its mapping: in a block that is in use or was freed, or in nothing. */
static void sections(void) {
    byte *array = calloc(BYTES, 1), *source = ramp(BYTES), *live = omp_target_alloc(BYTES, 0);
    byte *freed = omp_target_alloc(BYTES, 0), *of_the_host = omp_target_alloc(BYTES, HOST);
    byte *bases[] = {live, live + BYTES - 1, freed, of_the_host, (byte *)(uintptr_t)4096};
    omp_target_free(freed, 0);
#pragma omp target enter data map(to : array[0 : BYTES])
    byte *mapped = on_device(array, 0);
    for (size_t i = 0; i < sizeof bases / sizeof *bases; i++) {
        size_t offset = (uintptr_t)mapped - (uintptr_t)bases[i], whole = SIZE_MAX / 2, zero = 0, count = 100;
        if (bases[i] > mapped)
            continue;
        CHECK(omp_target_memcpy(bases[i], source, 100, offset, i, 0, HOST) == 0 && holds(mapped, source + i, 100, 0));
        CHECK(!omp_target_memcpy_rect(bases[i], source, 1, 1, &count, &offset, &zero, &whole, &count, 0, HOST));
        CHECK(holds(mapped, source, 100, 0));
    }
    /* A base below a block, and a negative offset. */
    CHECK(omp_target_memcpy(live - 64, source, BYTES, 64, 0, 0, HOST) == 0 && holds(live, source, BYTES, 0));
    CHECK(omp_target_memcpy(live + 9, source, 5, (size_t)-9, 7, 0, HOST) == 0 && holds(live, source + 7, 5, 0));
    CHECK(omp_target_memcpy(live, source + 20, 5, 0, (size_t)-9, 0, HOST) == 0 && holds(live, source + 11, 5, 0));
    CHECK(omp_target_memcpy(mapped + 50, source, 5, (size_t)-9, 3, 0, HOST) == 0 &&
          holds(mapped + 41, source + 3, 5, 0));
}

/* An association that has no effect leaves nothing behind. */
static void reassociate(void) {
    static byte array[BYTES];
    byte *block = omp_target_alloc(BYTES, 0);
#pragma omp target enter data map(to : array)
    printf("same pair: %d\n", omp_target_associate_ptr(array, on_device(array, 0), BYTES, 0, 0));
    printf("another pair: %d\n", omp_target_associate_ptr(array, block, BYTES, 0, 0));
#pragma omp target exit data map(delete : array)
    CHECK(!omp_target_is_present(array, 0) && omp_target_associate_ptr(array, block, BYTES, 0, 0) == 0);
    set(block, 3, BYTES, 0);
#pragma omp target update from(array)
    CHECK(array[BYTES - 1] == 3 && omp_target_disassociate_ptr(array, 0) == 0);
}

/* Under unified shared memory, any memory is valid on any device. */
static void unified(void) {
    byte *source = ramp(BYTES), *places[] = {omp_target_alloc(BYTES, 0), omp_target_alloc(BYTES, HOST), malloc(BYTES)};
    byte *other = omp_target_alloc(BYTES, HOST - 1);
    for (int place = 0; place < 3; place++)
        for (int named = 0; named <= HOST; named++) {
            CHECK(omp_target_memcpy(places[place], source, 99, 1, named, named, HOST) == 0);
            set(places[place], 7, 1, named);
            CHECK(omp_target_memcpy(other, places[place], 100, 0, 0, HOST - 1, named) == 0);
            CHECK(other[0] == 7 && !memcmp(other + 1, source + named, 99));
        }
}

/* The next scenarios bend the standard, each more than once. */
static void free_elsewhere(void) {
    for (int round = 0; round < 3; round++) {
        /* Too large for libomptarget's own cache, which would free it a second time. */
        byte *block = omp_target_alloc(1 << 20, 0);
        set(block, round, 1 << 20, 0);
        omp_target_free(block, 1);
    }
}

static void short_dimension(void) {
    byte *source = ramp(BYTES), *block = omp_target_alloc(BYTES, 0);
    const size_t volume[] = {8, 16}, at[] = {2, 0}, origin[] = {0, 0}, none[] = {0, 16};
    for (size_t rows = 0; rows < 3; rows++) {
        size_t said[] = {rows == 2 ? SIZE_MAX : rows, 16};
        set(block, 0, BYTES, 0);
        CHECK(omp_target_memcpy_rect(block, source, 2, 2, volume, at, origin, said, said, 0, HOST) == 0);
        CHECK(holds(block + 64, source, 256, 0));
        CHECK(omp_target_memcpy_rect(block, source, 2, 2, none, at, origin, said, said, 0, HOST) == 0);
    }
}

/* Prints the result of a copy and the first bytes of a block. */
static void show(int status, const byte *block, int device) {
    byte bytes[64];
    CHECK(omp_target_memcpy(bytes, block, sizeof bytes, 0, 0, HOST, device) == 0);
    printf("%d:", status);
    for (size_t i = 0; i < sizeof bytes; i++)
        printf(" %d", bytes[i]);
    puts("");
}

/* Rows that end in the next row, rows that overlap, rows that all fall in one place, and a negative offset. */
static void inner_dimension(void) {
    byte *source = ramp(BYTES), *block = omp_target_alloc(64, 0);
    const size_t volume[] = {3, 8}, origin[] = {0, 0}, whole[] = {8, 8};
    const size_t cases[][2][2] = {{{0, 1}, {3, 8}}, {{1, 0}, {9, 5}}, {{2, 3}, {9, 0}}, {{2, -3}, {8, 8}}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const size_t *at = cases[i][0], *shape = cases[i][1];
        set(block, 0, 64, 0);
        int status = omp_target_memcpy_rect(block, source, 1, 2, volume, at, origin, shape, whole, 0, HOST);
        CHECK(status == 0);
        show(status, block, 0);
        show(omp_target_memcpy_rect(source + 99, block, 1, 2, volume, origin, at, whole, shape, HOST, 0), source + 99,
             HOST);
    }
    /* libgomp takes a negative offset of wider elements for an overflow. */
    show(omp_target_memcpy_rect(block, source, 2, 2, volume, (size_t[]){1, -1}, origin, whole, whole, 0, HOST), block,
         0);
}

static void many_dimensions(void) {
    enum { RANK = 40 };
    byte *source = ramp(BYTES), *block = omp_target_alloc(BYTES, 0);
    size_t volume[RANK], at[RANK] = {0}, origin[RANK] = {0}, whole[RANK];
    for (int i = 0; i < RANK; i++)
        volume[i] = i % 13 ? 1 : 2, whole[i] = i % 13 ? 1 : 3;
    at[RANK - 1] = 1;
    set(block, 0, BYTES, 0);
    printf("at most %d\n", omp_target_memcpy_rect(NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, 0, HOST));
    CHECK(omp_target_memcpy_rect(block, source, 1, RANK, volume, at, origin, whole, volume, 0, HOST) == 0);
    show(0, block, 0);
}

/* Two rows in reserved ranges of the CUDA test driver, each of which ends with a piece that is not mapped. */
static void reserved_gap(void) {
    enum { RESERVED = 5 };
    typedef byte *Allocate(size_t, int, int);
    Allocate *allocate = (Allocate *)dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), "test_gpu_allocate");
    byte *one = allocate(4 * BYTES, RESERVED, 0), *other = allocate(4 * BYTES, RESERVED, 0);
    byte *lower = one < other ? one : other, *upper = one < other ? other : one;
    const size_t volume[] = {2, 64}, origin[] = {0, 0}, whole[] = {2, upper - lower};
    show(omp_target_memcpy_rect(lower, ramp(BYTES), 1, 2, volume, origin, origin, whole, volume, 0, HOST), upper, 0);
}

/* A block of device 0 is named with device 1. Whether that works is the matter of the runtime and its driver. */
static void wrong_gpu(void) {
    byte *source = ramp(BYTES), *block = omp_target_alloc(64, 0), back[64] = {0};
    const size_t volume[] = {2, 4}, origin[] = {0, 0}, whole[] = {8, 8};
    set(block, 0, 64, 0);
    show(omp_target_memcpy(block, source, 20, 3, 1, 1, HOST), block, 0);
    show(omp_target_memcpy(back, block, 64, 0, 0, HOST, 1), back, HOST);
    show(omp_target_memcpy_rect(block, source + 90, 1, 2, volume, origin, origin, whole, whole, 1, HOST), block, 0);
}

/* On LLVM's host devices it works, and so does naming the host. */
static void wrong_device(void) {
    wrong_gpu();
#ifdef __clang__
    byte *source = ramp(BYTES), *block = omp_target_alloc(64, 0);
    set(block, 0, 64, 0);
    show(omp_target_memset(block + 30, 9, 5, 1) != block + 30, block, 0);
    show(omp_target_memset(block + 40, 8, 5, HOST) != block + 40, block, 0);
    show(omp_target_memcpy(block, source, 4, 50, 7, HOST, HOST), block, 0);
    CHECK(omp_target_memcpy_async(block, source, 4, 60, 7, 1, HOST, 0, NULL) == 0);
#pragma omp taskwait
    show(0, block, 0);
#endif
}

/* Associations that are longer than their block, or overlap. Which of them pass is the runtime's matter. */
static void odd_associations(void) {
    static byte array[BYTES];
    byte *block = omp_target_alloc(100, 0);
    CHECK(omp_target_associate_ptr(array, block, 200, 0, 0) == 0 && omp_target_is_present(array + 150, 0));
    printf("overlapping: %d\n", omp_target_associate_ptr(array + 50, block, 10, 0, 0));
    printf("the same pair, longer: %d\n", omp_target_associate_ptr(array, block, 300, 0, 0));
    printf("the same pair, shorter: %d\n", omp_target_associate_ptr(array, block, 20, 0, 0));
    printf("no bytes: %d\n", omp_target_associate_ptr(array + 1000, block, 0, 0, 0));
    omp_target_free(block, 0);
    printf("present after the free: %d\n", omp_target_is_present(array, 0));
    printf("ended: %d\n", omp_target_disassociate_ptr(array, 0));
    printf("present at last: %d\n", omp_target_is_present(array, 0));
}

/* libgomp fills the host's memory, from GCC 16 on. */
static void missing_device(void) {
    byte bytes[64] = {0};
    CHECK(of_the_runtime("omp_target_memset"));
    show(omp_target_memset(bytes, 3, 9, HOST + 5) != bytes, bytes, HOST);
}

static void odd_depend_objects(void) {
    byte *source = ramp(BYTES), bytes[64] = {0};
    CHECK(of_the_runtime("omp_target_memcpy_async"));
    CHECK(omp_target_memcpy_async(bytes, source, 9, 0, 0, HOST, HOST, -1, NULL) == 0);
#ifndef __clang__
    CHECK(omp_target_memcpy_async(bytes, source, 9, 20, 0, HOST, HOST, 2, NULL) == 0);
#endif
#pragma omp taskwait
    show(0, bytes, HOST);
}

static void overlap(void) {
    enum { LARGE = 35 << 20, SIDE = 16 };
    byte *model = ramp(LARGE), *block = omp_target_alloc(LARGE, 0);
    CHECK(omp_target_memcpy(block, model, LARGE, 0, 0, 0, HOST) == 0);
    const size_t shifts[][3] = {{1, 0, 100}, {0, 7, 100}, {4099, 0, LARGE - 4099}, {3, 70, LARGE - 70}};
    for (int i = 0; i < 4; i++) {
        CHECK(omp_target_memcpy(block, block, shifts[i][2], shifts[i][0], shifts[i][1], 0, 0) == 0);
        memmove(model + shifts[i][0], model + shifts[i][1], shifts[i][2]);
        CHECK(holds(block, model, LARGE, 0));
    }
    /* The runtimes go row by row, so a shift downwards repeats the first row. */
    const size_t volume[] = {2, 5, SIDE}, whole[] = {4, SIDE, SIDE}, corners[][3] = {{0, 0, 0}, {0, 1, 0}};
    for (int to = 0; to < 2; to++) {
        CHECK(!omp_target_memcpy_rect(block, block, 1, 3, volume, corners[to], corners[!to], whole, whole, 0, 0));
        for (int row = 0; row < 10; row++) {
            byte *first = model + (row / 5 * SIDE + row % 5) * SIDE;
            memmove(first + to * SIDE, first + !to * SIDE, SIDE);
        }
        CHECK(holds(block, model, BYTES, 0));
    }
}

static void empty_copy(void) {
    byte one = 0;
    printf("%d ", omp_target_memcpy(&one, &one, 0, 0, 0, HOST + 1, HOST));
    printf("%d\n", omp_target_memcpy(&one, &one, 0, 0, 0, HOST, HOST + 7));
}

/* Calls that touch nothing. */
static void idle(void) {
    byte one = 0;
    omp_target_free(NULL, HOST + 1);
    void *empty = omp_target_alloc(0, HOST);
    printf("no bytes: %d %d\n", empty != NULL, omp_target_alloc(0, HOST + 1) != NULL);
    omp_target_free(empty, HOST);
    CHECK(!omp_target_memset || omp_target_memset(&one, 1, 0, HOST + 1) == &one);
    CHECK(omp_target_memcpy_rect(NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, HOST + 1, HOST + 1) >= 3);
    printf("NULL is present: %d\n", omp_target_is_present(NULL, HOST + 1));
}

/* The first definition of a routine, if the runtime has it at all. */
#define ROUTINE(type, name, arguments)                                                                                 \
    type(*name) arguments = of_the_runtime("omp_" #name) ? (type(*) arguments)dlsym(RTLD_DEFAULT, "omp_" #name) : NULL

static void queries(void) {
    ROUTINE(int, target_is_present, (const void *, int));
    ROUTINE(void *, get_mapped_ptr, (const void *, int));
    ROUTINE(int, target_is_accessible, (const void *, size_t, int));
    ROUTINE(const char *, get_uid_from_device, (int));
    ROUTINE(int, get_device_from_uid, (const char *));
    static byte array[BYTES];
    for (int device = 0; device <= omp_get_num_devices(); device++) {
        byte *block = target_is_present ? omp_target_alloc(BYTES, device) : NULL, *pointers[] = {NULL, array, block};
        for (int i = 0; i < 3; i++) {
            if (target_is_present)
                printf(" present %d", target_is_present(pointers[i], device));
            if (get_mapped_ptr)
                printf(" mapped %d", get_mapped_ptr(pointers[i], device) == pointers[i]);
            for (size_t count = 0; target_is_accessible && count < 2; count++)
                printf(" accessible %d", target_is_accessible(pointers[i], count, device));
        }
        const char *uid = get_uid_from_device ? get_uid_from_device(device) : NULL;
        printf(" UID %s, of %d\n", uid ? uid : "none", uid ? get_device_from_uid(uid) : 0);
    }
    if (get_device_from_uid)
        printf("unknown UIDs: %d %d\n", get_device_from_uid("unknown"), get_device_from_uid(NULL));
#if !defined __clang__ && __GNUC__ >= 16
    byte *block = omp_target_alloc(BYTES, omp_default_device);
    set(block, 5, BYTES, omp_default_device);
    CHECK(HOLDS(block, 5, BYTES, omp_default_device) && !omp_target_is_present(NULL, omp_invalid_device));
    omp_target_free(block, omp_default_device);
#endif
}

/* Both runtimes refuse these, each with its own status. */
static void failures(void) {
    byte array[4] = {0};
#ifdef __clang__
    const size_t none = 0;
    printf("%d ", omp_target_memcpy(NULL, array, 1, 0, 0, HOST, HOST));
    printf("%d ", omp_target_memcpy_async(NULL, array, 0, 0, 0, HOST, HOST, 0, NULL));
    printf("%d ", omp_target_memcpy_rect(array, NULL, 1, 1, &none, &none, &none, &none, &none, HOST, HOST));
#else
    printf("%d ", omp_target_memcpy(array, array + 1, 1, 0, 0, HOST + 1, HOST));
#endif
    printf("%d ", omp_target_associate_ptr(array, array + 1, 1, 0, HOST));
    printf("%d\n", omp_target_disassociate_ptr(array, 0));
}

/* From GCC 13 on this ends the program, though there is nothing to free. */
static void free_on_invalid_device(void) {
    omp_target_free(NULL, -4);
}

/* For a tool: the runtime's own operations, and the routines among them. */
static void events(void) {
    static byte array[BYTES], other[BYTES];
    (void)other;
    byte *block = omp_target_alloc(BYTES, 0);
    CHECK(omp_target_memcpy(block, array, BYTES, 0, 0, 0, HOST) == 0);
    CHECK(omp_target_associate_ptr(array, block, BYTES, 0, 0) == 0);
#pragma omp target enter data map(to : other)
    CHECK(omp_target_disassociate_ptr(array, 0) == 0 && omp_target_memcpy(array, block, BYTES, 0, 0, HOST, 0) == 0);
    omp_target_free(block, 0);
}

static byte *kept;

static void between_the_handlers(void) {
    set(kept, 2, BYTES, 0);
    CHECK(HOLDS(kept, 2, BYTES, 0));
    puts("the device still works");
}

static void after_the_handlers(void) {
    omp_target_free(kept, 0);
    puts("freed");
}

/* libgomp registers its exit handler at its first use, and ompmem at a device's. */
static void exit_handlers(void) {
    atexit(after_the_handlers);
    CHECK(omp_get_num_devices() > 0);
    atexit(between_the_handlers);
    kept = omp_target_alloc(BYTES, 0);
    set(kept, 1, BYTES, 0);
}

int main(int argc, char **argv) {
    setbuf(stdout, NULL);
    SCENARIO(exit_handlers);
    run_a_region();
    SCENARIO(order);
    SCENARIO(sections);
    SCENARIO(reassociate);
    SCENARIO(unified);
    SCENARIO(free_elsewhere);
    SCENARIO(short_dimension);
    SCENARIO(inner_dimension);
    SCENARIO(many_dimensions);
    SCENARIO(reserved_gap);
    SCENARIO(wrong_gpu);
    SCENARIO(wrong_device);
    SCENARIO(odd_associations);
    SCENARIO(missing_device);
    SCENARIO(odd_depend_objects);
    SCENARIO(free_on_invalid_device);
    SCENARIO(overlap);
    SCENARIO(empty_copy);
    SCENARIO(idle);
    SCENARIO(queries);
    SCENARIO(failures);
    SCENARIO(events);
    return 2;
}
