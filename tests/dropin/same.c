/* A program that knows nothing of ompmem, and must print the same with and without it.
 * It is C and C++. libomp alone lacks even the oldest routines; what the program can use goes to stderr. */
#include "unaware.h"

#pragma weak omp_target_alloc
#pragma weak omp_target_free
#pragma weak omp_target_memcpy
#pragma weak omp_target_memcpy_rect
#pragma weak omp_target_is_present
#pragma weak omp_target_associate_ptr
#pragma weak omp_target_disassociate_ptr

enum { SIDE = 30, BYTES = SIDE * SIDE * SIDE };
static int host;

/* Depends on every byte and its place. A target region reads them, where there are regions. */
static unsigned digest(const byte *bytes, int device) {
    unsigned sum = 0;
#ifdef NO_REGIONS
    static byte copy[BYTES];
    CHECK(omp_target_memcpy(copy, bytes, BYTES, 0, 0, host, device) == 0);
    bytes = copy;
#else
#pragma omp target device(device) is_device_ptr(bytes) map(tofrom : sum)
#endif
    for (int i = 0; i < BYTES; i++)
        sum = sum * 31 + bytes[i];
    return sum;
}

static void numbers(void) {
    printf("%d devices, initial %d, this %d, default %d\n", omp_get_num_devices(), host, omp_get_device_num(),
           omp_get_default_device());
    if (of_the_runtime("omp_get_uid_from_device")) {
        const char *uid = ((const char *(*)(int))dlsym(RTLD_DEFAULT, "omp_get_uid_from_device"))(host);
        int (*device_of)(const char *) = (int (*)(const char *))dlsym(RTLD_DEFAULT, "omp_get_device_from_uid");
        printf("the host's UID: %s, of %d\n", uid ? uid : "none", device_of(uid));
        printf("an unknown UID: %d\n", device_of("unknown"));
        if (!of_the_runtime("omp_target_alloc")) {
            uid = ((const char *(*)(int))dlsym(RTLD_DEFAULT, "omp_get_uid_from_device"))(7);
            printf("the UID of a missing device: %s\n", uid ? uid : "none");
        }
    }
    omp_set_default_device(host / 2);
#pragma omp parallel num_threads(2)
    CHECK(omp_get_default_device() == host / 2);
#ifndef NO_REGIONS
    int where[2];
#pragma omp target map(from : where)
    where[0] = omp_is_initial_device(), where[1] = omp_get_device_num();
    printf("in a region: initial %d, this %d\n", where[0], where[1]);
#endif
}

static void exercise(byte *to, int device, const char *name) {
    static byte ramp[BYTES];
    for (int i = 0; i < BYTES; i++)
        ramp[i] = (byte)(i % 251);
    const size_t volume[] = {3, 4, 5}, whole[] = {SIDE, SIDE, SIDE}, low[] = {1, 2, 3}, high[] = {20, 21, 22};
    set(to, 1, BYTES, device);
    set(to + 3, 0xA5, 10001, device);
    CHECK(omp_target_memcpy(to, ramp, 999, 11000, 7, device, host) == 0);
    CHECK(omp_target_memcpy(to, to, 500, 13001, 11100, device, device) == 0);
    CHECK(omp_target_memcpy_rect(to, ramp, 1, 3, volume, low, high, whole, whole, device, host) == 0);
    CHECK(omp_target_memcpy_rect(to, to, 1, 3, volume, high, low, whole, whole, device, device) == 0);
    unsigned sum = digest(to, device);
    static unsigned first;
    CHECK(sum == (first = first ? first : sum));
    if (host > 0)
        printf("device %d, %s: %u\n", device, name, sum);
    fprintf(stderr, "%s: %u\n", name, sum);
}

/* Under unified shared memory, `use_device_ptr` gives NULL in LLVM 19. */
static void mapped(int device) {
#if !defined NO_MAPS && !(defined UNIFIED && __clang_major__ < 20)
    byte *array = (byte *)calloc(BYTES, 1), *original = array;
    printf("present before: %d\n", omp_target_is_present(array, device));
#pragma omp target data device(device) map(tofrom : array[0 : BYTES])
    {
        printf("present within: %d\n", omp_target_is_present(array + 5, device));
#pragma omp target data device(device) use_device_ptr(array)
        {
            exercise(array, device, "mapped");
            /* Where regions use the host's memory, this copies the array onto itself. */
            CHECK(omp_target_memcpy(original, array, 100, 0, 0, host, device) == 0);
            if (omp_get_mapped_ptr && array != original)
                CHECK(omp_get_mapped_ptr(original + 5, device) == array + 5);
        }
    }
    printf("came back: %d %d\n", array[0], array[3]);
    free(array);
#endif
    (void)device;
}

static void associated(int device) {
    static byte array[BYTES];
    byte *block = (byte *)omp_target_alloc(BYTES + 64, device);
    CHECK(omp_target_associate_ptr(array, block, BYTES, 64, device) == 0);
    CHECK(omp_target_associate_ptr(array, block, BYTES, 64, device) == 0);
    set(block + 64, 40 + device, BYTES, device);
#ifndef NO_MAPS
#pragma omp target update device(device) from(array)
#endif
    printf("associated: %d, present %d\n", array[BYTES - 1], omp_target_is_present(array, device));
    CHECK(omp_target_disassociate_ptr(array, device) == 0);
    printf("disassociated: present %d\n", omp_target_is_present(array, device));
    /* The other order works on both runtimes too. */
    CHECK(omp_target_associate_ptr(array, block, BYTES, 0, device) == 0);
    omp_target_free(block, device);
    CHECK(omp_target_is_present(array, device));
    CHECK(omp_target_disassociate_ptr(array, device) == 0);
}

static void allocated_by_the_runtime(int device) {
    void *(*alloc)(size_t, int) = (void *(*)(size_t, int))of_the_runtime("omp_target_alloc");
    if (alloc) {
        byte *block = (byte *)alloc(BYTES, device);
        exercise(block, device, "the runtime's");
        omp_target_free(block, device);
    }
}

int main(void) {
    host = omp_get_initial_device();
    numbers();
    for (int device = 0; omp_target_alloc && device <= host; device++) {
        byte *block = (byte *)omp_target_alloc(BYTES, device), *on_host = (byte *)omp_target_alloc(BYTES, host);
        exercise(block, device, "allocated");
#if defined __clang__ && !defined ON_GPU
        /* LLVM's host devices take any memory, and copy among themselves. */
        static byte plain[BYTES];
        exercise(plain, device, "static");
        exercise(on_host, device, "the host's");
        byte *other = (byte *)omp_target_alloc(BYTES, 0);
        CHECK(omp_target_memcpy(other, block, BYTES, 0, 0, 0, device) == 0 &&
              digest(other, 0) == digest(block, device));
        omp_target_free(other, 0);
#endif
        omp_target_free(block, device);
        omp_target_free(on_host, host);
        allocated_by_the_runtime(device);
        mapped(device);
        if (device != host)
            associated(device);
    }
    return 0;
}
