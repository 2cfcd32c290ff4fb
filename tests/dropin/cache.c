/* What a program could notice of a cache of freed blocks. Every scenario passes alone, or is ended by the runtime. */
#include "driver.h"
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef ON_HSA
#include <hsa/hsa_ext_amd.h>
/* Debian's header is older. */
#define AGENT_INFO_MEMORY_AVAIL 0xa015
#endif

/* The cache keeps a block of this size, on a test driver's device of 1 GiB too. */
#define KEPT (200 * MIB)

static void free_waits(void) {
    run_a_region();
#ifdef ON_GPU
    const size_t size = 64 * MIB;
#else
    const size_t size = MIB;
#endif
    for (int turn = 0; turn < 5; turn++) {
        byte *block = omp_target_alloc(size, 0), sent = 7;
        CUstream stream = keep_writing(block, size);
        omp_target_free(block, 0);
        block = omp_target_alloc(size, 0);
        CHECK(!omp_target_memcpy(block, &sent, 1, 0, 0, 0, HOST) && HOLDS(block, 7, 1, 0));
        CHECK(!DRIVER(cuStreamSynchronize)(stream) && HOLDS(block, 7, 1, 0));
        omp_target_free(block, 0);
    }
}

/* libomptarget keeps a small block, so its free waits for nothing, and work on it harms no block of another size. */
static void small_free(void) {
    scratch(MIB);
    byte *block = omp_target_alloc(1000, 0);
    CUstream stream = keep_writing(block, 1000);
    size_t unused, total;
    *counter("endless_kernel") = 1;
    omp_target_free(block, 0);
    block = omp_target_alloc(1001, 0);
    set(block, 7, 1001, 0);
    CHECK(!DRIVER(cuMemGetInfo)(&unused, &total) && !DRIVER(cuStreamSynchronize)(stream) && HOLDS(block, 7, 1001, 0));
    *counter("endless_kernel") = 0;
}

static void *use_the_context(void *device) {
    CUdevice current;
    byte *block = omp_target_alloc(MIB, (int)(intptr_t)device), one = 1;
    CHECK(!DRIVER(cuCtxGetDevice)(&current) && current == (intptr_t)device);
    CHECK(omp_target_alloc(MIB, omp_get_num_devices() - 1 - current));
    CHECK(!omp_target_memcpy(block, &one, 1, 0, 0, current, HOST));
    CHECK(!DRIVER(cuCtxGetDevice)(&current) && current == (intptr_t)device);
    return NULL;
}

/* A routine leaves its device's context current, and the thread's next call of CUDA works in that. */
static void context_is_current(void) {
    run_a_region();
    for (intptr_t device = 0; device < omp_get_num_devices(); device++) {
        pthread_t thread;
        scratch(1);
        CHECK(!pthread_create(&thread, NULL, use_the_context, (void *)device) && !pthread_join(thread, NULL));
    }
}

/* A library's way to the memory of device 0. */
typedef struct {
    size_t (*free_bytes)(void);
    /* It frees the block again, and returns whether it had one. */
    int (*can_allocate)(size_t);
} Library;

#ifdef ON_HSA
static hsa_agent_t gpu;
static hsa_amd_memory_pool_t pool;

static hsa_status_t note_pool(hsa_amd_memory_pool_t found, void *unused) {
    uint32_t flags;
    CHECK(!DRIVER(hsa_amd_memory_pool_get_info)(found, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags));
    pool = flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED ? found : pool;
    return HSA_STATUS_SUCCESS;
}

static size_t free_bytes(void) {
    hsa_amd_pointer_info_t info = {.size = sizeof info};
    uint64_t bytes;
    if (!gpu.handle) {
        CHECK(!DRIVER(hsa_amd_pointer_info)(omp_target_alloc(1, 0), &info, NULL, NULL, NULL));
        CHECK(!DRIVER(hsa_amd_agent_iterate_memory_pools)(gpu = info.agentOwner, note_pool, NULL));
    }
    CHECK(!DRIVER(hsa_agent_get_info)(gpu, (hsa_agent_info_t)AGENT_INFO_MEMORY_AVAIL, &bytes));
    return bytes;
}

static int can_allocate(size_t size) {
    void *block;
    return !DRIVER(hsa_amd_memory_pool_allocate)(pool, size, 0, &block) && !DRIVER(hsa_amd_memory_pool_free)(block);
}
#else
static size_t free_bytes(void) {
    size_t free, total;
    CHECK(!DRIVER(cuMemGetInfo)(&free, &total));
    return free;
}

static int can_allocate(size_t size) {
    CUdeviceptr block;
    return !DRIVER(cuMemAlloc)(&block, size) && !DRIVER(cuMemFree)(block);
}
#endif

/* Each question comes while the cache has a block from a map, and again one from the routine. */
static void has_the_memory(Library library) {
    run_a_region(), scratch(MIB);
    size_t needed = library.free_bytes() - KEPT / 4;
    for (int turn = 0; turn < 4; turn++) {
        turn % 2 ? scratch(KEPT) : omp_target_free(omp_target_alloc(KEPT, 0), 0);
        CHECK(turn < 2 ? library.can_allocate(needed) : library.free_bytes() > needed);
    }
    CHECK(!library.can_allocate(needed + KEPT));
}

static void looked_up(void) {
    has_the_memory((Library){free_bytes, can_allocate});
}

static __typeof__(&cuMemAlloc) found_alloc;
static __typeof__(&cuMemFree) found_free;
static __typeof__(&cuMemGetInfo) found_info;

static size_t found_free_bytes(void) {
    size_t free, total;
    CHECK(!found_info(&free, &total));
    return free;
}

static int found_can_allocate(size_t size) {
    CUdeviceptr block;
    return !found_alloc(&block, size) && !found_free(block);
}

/* As the CUDA runtime does, static or shared, and before the first directive. */
static void like_the_cuda_runtime(void) {
    __typeof__(&cuGetProcAddress) find;
    CHECK(!DRIVER(cuGetProcAddress)("cuGetProcAddress", (void **)&find, 12000, 0, NULL));
    CHECK(!find("cuMemAlloc", (void **)&found_alloc, 3020, 0, NULL));
    CHECK(!find("cuMemFree", (void **)&found_free, 3020, 0, NULL));
    CHECK(!find("cuMemGetInfo", (void **)&found_info, 3020, 0, NULL));
    has_the_memory((Library){found_free_bytes, found_can_allocate});
}

static int (*linked_can_allocate)(uint64_t, size_t);

static uint64_t device_pool(void) {
#ifdef ON_HSA
    return pool.handle;
#else
    return 0;
#endif
}

static int through_the_module(size_t size) {
    return linked_can_allocate(device_pool(), size);
}

/* linked_library.c is loaded while the cache has a block, and allocates in its constructor too. */
static void linked(void) {
    char order[64];
    run_a_region(), scratch(MIB);
    size_t needed = free_bytes() - KEPT / 4;
    sprintf(order, "%ju %zu", (uintmax_t)device_pool(), needed);
    setenv("MODULE_ALLOCATES", order, 1);
    scratch(KEPT);
    CHECK(linked_can_allocate = dlsym(dlopen(getenv("MODULE"), RTLD_NOW), "can_allocate"));
    has_the_memory((Library){free_bytes, through_the_module});
}

/* The memory comes back although the process calls nothing, and also during a kernel. */
static void expires(void) {
    scratch(MIB);
    long before = *counter("used");
    for (int turn = 0; turn < 2; turn++) {
        scratch(KEPT);
        *counter("endless_kernel") = turn && has_cuda();
        while (*counter("used") > before + (long)MIB)
            usleep(1000);
        *counter("endless_kernel") = 0;
    }
}

/* Two processes take turns with nearly all of one GPU: by a map, by a library's allocation, and by its query. */
static void ranks(void) {
    const char *other = getenv("OTHER_RANK");
    int to[2], from[2];
    if (!other) {
        CHECK(!pipe(to) && !pipe(from));
        if (fork() == 0) {
            dup2(to[0], 0), dup2(from[1], 1), close(to[1]), setenv("OTHER_RANK", "1", 1);
            execl("/proc/self/exe", "rank", "ranks", NULL);
        }
        close(from[1]);
    }
    size_t needed;
    run_a_region(), scratch(MIB);
    if (other) {
        CHECK(write(1, "", 1) == 1);
        while (read(0, &needed, sizeof needed) > 0) {
            scratch(KEPT);
            CHECK(write(1, "", 1) == 1);
        }
        return;
    }
    CHECK(read(from[0], &needed, 1) == 1);
    needed = free_bytes() - KEPT / 4;
    for (int turn = 0; turn < 6; turn++) {
        char done;
        CHECK(write(to[1], &needed, sizeof needed) > 0 && read(from[0], &done, 1) == 1);
        void *block = turn % 3 == 0 ? omp_target_alloc(needed, 0) : NULL;
        CHECK(turn % 3 == 0 ? block != NULL : turn % 3 == 1 ? can_allocate(needed) : free_bytes() > needed);
        omp_target_free(block, 0);
    }
    int status;
    CHECK(!close(to[1]) && wait(&status) > 0 && status == 0);
}

static int is_zero(const byte *bytes, size_t size) {
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0;
}

/* A driver's new pages are zero. CUDA gives a small block one if no other is allocated, as under libgomp here
 * before a region has needed stacks. */
static void new_blocks_are_zero(void) {
#if defined __clang__ || defined ON_HSA || defined ON_GPU
    run_a_region();
    const size_t sizes[] = {OWN_PAGES, 5 * MIB};
#else
    const size_t sizes[] = {1, 4099, 70001, MIB + 1, 5 * MIB};
#endif
    for (size_t step = 0; step < 4 * sizeof sizes / sizeof *sizes; step++) {
        size_t size = sizes[step / 4];
        byte *array = memset(malloc(size), 9, size), *block = omp_target_alloc(size, 0);
        CHECK(HOLDS(block, 0, size, 0));
        set(block, 9, size, 0), omp_target_free(block, 0);
        enter(array, size, 0), download(array, size, 0);
        CHECK(is_zero(array, size));
        memset(array, 9, size), upload(array, size, 0), leave(array, size, 0);
        free(array);
        if (has_cuda()) {
            CHECK(!DRIVER(cuMemAlloc)((CUdeviceptr *)&block, size) && HOLDS(block, 0, size, 0));
            set(block, 9, size, 0);
            CHECK(!DRIVER(cuMemFree)((CUdeviceptr)block));
        }
    }
}

/* libgomp puts both arrays into one block, of which an upload covers only a part. */
static void beside_an_upload(void) {
    run_a_region();
    for (int step = 0; step < 6; step++) {
        size_t size = OWN_PAGES + 3;
        byte *given = memset(malloc(size), 9, size), *sums = memset(malloc(size), 9, size);
#pragma omp target data map(from : sums[ : size]) map(tofrom : given[ : size])
        {
            CHECK(HOLDS(on_device(sums, 0), 0, size, 0));
            upload(sums, size, 0);
        }
        CHECK(given[0] == 9 && memcmp(given, sums, size) == 0);
#ifndef NO_REGIONS
#pragma omp target teams distribute parallel for map(from : sums[ : size]) map(to : given[ : size])
        for (size_t i = 0; i < size; i++)
            sums[i] += given[i];
        CHECK(memcmp(given, sums, size) == 0);
#endif
        free(given), free(sums);
    }
}

/* What a library writes to a new block is not zeroed afterwards. */
static void written_by_a_library(void) {
    run_a_region();
    byte *array = malloc(2 * MIB);
    for (int step = 0; step < 4; step++) {
        enter(array, 2 * MIB, 0);
        byte *block = omp_get_mapped_ptr ? omp_get_mapped_ptr(array, 0) : on_device(array, 0);
        CHECK(!DRIVER(cuStreamSynchronize)(keep_writing(block, 2 * MIB)));
        download(array, 2 * MIB, 0), leave(array, 2 * MIB, 0);
        CHECK(array[0] == 0xee && memcmp(array, array + 1, 2 * MIB - 1) == 0);
    }
}

/* Only with ompmem. */
static void fills(void) {
    static double array[1 << 18];
    for (int step = 0; step < 4; step++) {
        long before = *counter("fills");
#pragma omp target enter data map(to : array)
#pragma omp target exit data map(delete : array)
#pragma omp target data map(tofrom : array)
        array[0]++;
        CHECK(*counter("fills") == before || step == 0);
        before = *counter("fills");
#pragma omp target enter data map(alloc : array)
#pragma omp target exit data map(delete : array)
        CHECK(*counter("fills") == before + 1);
    }
}

/* Only with ompmem, as one of several ranks. A fill would wait for the process's turn on the GPU. */
static void small_block_among_ranks(void) {
    static byte array[64 << 10];
    for (int step = 0; step < 3; step++) {
        CHECK(GROWTH("fills", enter(array, sizeof array, 0)) == 0);
        CHECK(step == 0 || HOLDS(on_device(array, 0), 0, sizeof array, 0));
        set(on_device(array, 0), 9, sizeof array, 0), leave(array, sizeof array, 0);
    }
}

/* `malloc` takes new pages for so large a block. */
static void heap_is_zero(void) {
    run_a_region();
    for (int step = 0; step < 4; step++) {
        size_t size = 40 * MIB + 5;
        int device = step < 2 ? 0 : HOST;
        byte *block = omp_target_alloc(size, device);
        CHECK(is_zero(block, size));
        memset(block, 9, size), omp_target_free(block, device);
    }
    /* Alone, those of a program that frees nothing else. */
    for (int step = 0; step < 2 && dlsym(RTLD_DEFAULT, "ompx_target_trim"); step++) {
        byte *block = omp_target_alloc(200001, 0);
        CHECK(is_zero(block, 200001));
        memset(block, 9, 200001), omp_target_free(block, 0);
    }
}

/* libgomp ends the program in these two. */
static void copy_too_long(void) {
    static byte array[2000];
    byte *block = ((void *(*)(size_t))of_the_runtime("acc_malloc"))(1000);
    ((void (*)(void *, void *, size_t))of_the_runtime("acc_memcpy_to_device"))(block, array, 1016);
}

static void copy_after_free(void) {
    static byte array[2000];
    byte *block = ((void *(*)(size_t))of_the_runtime("acc_malloc"))(2 * MIB);
    ((void (*)(void *))of_the_runtime("acc_free"))(block);
    ((void (*)(void *, void *, size_t))of_the_runtime("acc_memcpy_to_device"))(block, array, 1000);
}

/* The driver bounds a library's copy by the size that the program asked for. */
static void exact_bounds(void) {
    run_a_region();
    for (size_t size = 9001; size < 9 * MIB; size *= 30) {
        size_t found;
        CUdeviceptr block = (CUdeviceptr)omp_target_alloc(size, 0), base;
        CHECK(!DRIVER(cuMemGetAddressRange)(&base, &found, block) && base == block && found == size);
    }
}

/* A block of `omp_target_alloc` goes to the runtime's other routine, or to the driver. */
static void freed_by_others(void) {
#ifndef __clang__
    enum { NOT_THE_HOST = 4 };
    if (has_driver())
        ((void (*)(int))of_the_runtime("acc_init"))(NOT_THE_HOST);
#endif
    run_a_region(), scratch(MIB);
    size_t before = live_bytes(0);
    for (int step = 0; step < 4; step++) {
        byte *block = omp_target_alloc(MIB, 0);
        set(block, step, MIB, 0);
        CHECK(HOLDS(block, step, MIB, 0));
#ifdef __clang__
        void (*of_runtime)(void *, int) = of_the_runtime("llvm_omp_target_free_device");
#else
        void (*of_runtime)(void *, int) = has_driver() ? of_the_runtime("acc_free") : NULL;
#endif
        if (step % 2 && of_runtime)
            of_runtime(block, 0);
        else if (has_cuda())
            CHECK(!DRIVER(cuMemFree)((CUdeviceptr)block));
        else
            has_driver() ? of_runtime(block, 0) : free(block);
        CHECK(live_bytes(0) == before);
    }
}

/* On the host a runtime's block is `malloc`'s. */
static void freed_to_the_heap(void) {
    run_a_region();
    byte *block = omp_target_alloc(100, HOST);
    set(block, 7, 100, HOST);
    block = realloc(block, 5000);
    CHECK(HOLDS(block, 7, 100, HOST) && live_bytes(HOST) == 0);
    set(block, 8, 5000, HOST), free(block);
    block = omp_target_alloc(100, HOST);
    ((void (*)(void *))dlsym(dlopen(getenv("MODULE"), RTLD_NOW), "give_to_free"))(block);
    CHECK(live_bytes(HOST) == 0);
}

int main(int argc, char **argv) {
    SCENARIO(free_waits);
    SCENARIO(small_free);
    SCENARIO(context_is_current);
    SCENARIO(looked_up);
    SCENARIO(like_the_cuda_runtime);
    SCENARIO(linked);
    SCENARIO(expires);
    SCENARIO(ranks);
    SCENARIO(new_blocks_are_zero);
    SCENARIO(beside_an_upload);
    SCENARIO(written_by_a_library);
    SCENARIO(fills);
    SCENARIO(small_block_among_ranks);
    SCENARIO(heap_is_zero);
    SCENARIO(copy_too_long);
    SCENARIO(copy_after_free);
    SCENARIO(exact_bounds);
    SCENARIO(freed_by_others);
    SCENARIO(freed_to_the_heap);
    return 2;
}
