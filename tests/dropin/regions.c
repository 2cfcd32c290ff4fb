/* The path of most programs, on a test driver: map clauses, a kernel, and its results. */
#include "driver.h"
#include <sched.h>

enum { STEPS = 5, SMALL = 1000, LARGE = 400000 };

/* The arrays come back right only if the kernel runs between the upload and the download. */
static void step(double *sum, const double *added, double *twice, int n) {
#pragma omp target teams distribute parallel for map(sum[ : n]) map(to : added[ : n]) map(from : twice[ : n])
    for (int i = 0; i < n; i++)
        twice[i] = 2 * (sum[i] += added[i]);
}

/* The checker's trials run a region more often. */
static void check_regions(long count) {
    CHECK(getenv("OMPMEM_CHECK") ? *counter("regions") >= count : *counter("regions") == count);
}

/* Prints how often the driver allocated after the first step of each size. */
static void steps(void) {
    long allocations = 0;
    for (int count = SMALL; count <= LARGE; count += LARGE - SMALL) {
        double *sum = calloc(count, sizeof *sum), *added = malloc(count * sizeof *added);
        double *twice = calloc(count, sizeof *twice);
        for (int i = 0; i < count; i++)
            added[i] = i;
        step(sum, added, twice, count);
        allocations += GROWTH("device_allocations", for (int n = 1; n < STEPS; n++) step(sum, added, twice, count));
        for (int i = 0; i < count; i++)
            CHECK(sum[i] == (double)STEPS * i && twice[i] == 2 * sum[i]);
        free(sum), free(added), free(twice);
    }
    check_regions(2 * STEPS);
    printf("%ld", allocations);
}

/* A kernel sees what a routine has set, and a routine what a deferred kernel has written, on each device. */
static void between_routines(void) {
    static byte array[SMALL];
    for (int device = 0; device < 2; device++) {
        enter(array, SMALL, device);
        byte *mapped = on_device(array, device);
        set(mapped, 3, SMALL, device);
#pragma omp target nowait device(device) is_device_ptr(mapped)
        for (int i = 0; i < SMALL; i++)
            mapped[i] += 4;
#pragma omp taskwait
        CHECK(HOLDS(mapped, 7, SMALL, device) && array[0] == 0);
        leave(array, SMALL, device);
    }
    check_regions(2);
}

/* Sums into arrays that no upload fills, which works only if they are zeroed before the kernel and not after it. */
static void sum_into_new_memory(double *now, double *later) {
#pragma omp target map(from : later[ : LARGE]) nowait
    for (int i = 0; i < LARGE; i++)
        later[i] += i;
#pragma omp target map(from : now[ : LARGE])
    for (int i = 0; i < LARGE; i++)
        now[i] += i;
#pragma omp taskwait
    for (int i = 0; i < LARGE; i++)
        CHECK(now[i] == i && later[i] == i);
}

static void new_memory(void) {
    double *now = malloc(LARGE * sizeof *now), *later = malloc(LARGE * sizeof *later);
    for (int n = 0; n < STEPS; n++)
        sum_into_new_memory(now, later);
}

static void with_scratch(byte *array) {
#pragma omp target map(alloc : array[ : 2 * MIB])
    array[0] = 1;
}

/* Only with ompmem. Prints what a region with a reused block asks of the driver. */
static void region_costs(void) {
    byte *array = calloc(2, MIB);
    with_scratch(array), with_scratch(array);
    long waits = 0, fills = GROWTH("fills", waits = GROWTH("waits", with_scratch(array)));
    printf("fills %ld, waits %ld, frees %ld", fills, waits, GROWTH("frees", with_scratch(array)));
    /* Outside a region the runtime does not wait for its context, and neither may we. */
    *counter("capturing") = 1;
    enter(array, 2 * MIB, 0), leave(array, 2 * MIB, 0);
    *counter("capturing") = 0;
}

/* Only with ompmem, as one of several ranks. A fill would wait for the process's turn on the GPU. */
static void small_region_among_ranks(void) {
    static byte array[64 << 10];
    for (int step = 0; step < 3; step++) {
        long fills = *counter("fills");
#pragma omp target map(from : array)
        array[0] += 7;
        CHECK(*counter("fills") == fills && (step == 0 || array[0] == 7));
    }
}

/* A second thread's kernel reads a new block whose zeroing is still queued on the first thread's stream. */
static void beside_queued_zeroes(void) {
    byte *array = memset(malloc(2 * MIB), 9, 2 * MIB), *seen = omp_target_alloc(1, 0);
#pragma omp target map(to : array[ : 2 * MIB]) is_device_ptr(seen)
    *seen = array[1];
    CHECK(HOLDS(seen, 9, 1, 0));
    *counter("absent_threads") = 2;
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 0) {
        with_scratch(array);
    } else {
        while (*counter("absent_threads") == 2)
            sched_yield();
#pragma omp target map(alloc : array[ : 2 * MIB]) is_device_ptr(seen)
        *seen = array[1];
    }
    CHECK(HOLDS(seen, 0, 1, 0));
}

#ifndef __clang__
/* libgomp runs the tasks that it waits for inside this region's call. */
static void dependent_region(int *token) {
#pragma omp target nowait depend(inout : token[0]) map(token[ : 1])
    ++*token;
}

/* Only with ompmem. The region's block is all uploaded, so it needs no zeroing. */
static void dependent_region_costs(void) {
    int token = 0;
    dependent_region(&token);
    CHECK(GROWTH("fills", dependent_region(&token)) == 0 && token == 2);
}

/* What a task allocates inside the region's call is not the region's, to be zeroed later or only in part. */
static void openacc_in_a_task(void) {
    void *(*allocate)(size_t) = dlsym(RTLD_DEFAULT, "acc_malloc");
    void (*release)(void *) = dlsym(RTLD_DEFAULT, "acc_free");
    int token = 0;
    byte *block = NULL;
    release(allocate(2 * MIB));
#pragma omp parallel num_threads(1)
    {
#pragma omp task depend(out : token)
        CHECK(!DRIVER(cuStreamSynchronize)(keep_writing(block = allocate(2 * MIB), 2 * MIB)));
        CHECK(!block);
        dependent_region(&token);
    }
    CHECK(HOLDS(block, 0xee, 2 * MIB, 0));
    release(block);
}

static void enter_data_as_a_task(void) {
    byte *array = memset(malloc(2 * MIB), 9, 2 * MIB);
    int token = 0;
    enter(array, 2 * MIB, 0), upload(array, 2 * MIB, 0), leave(array, 2 * MIB, 0);
#pragma omp parallel num_threads(1)
    {
#pragma omp task depend(out : token) shared(token)
        token++;
#pragma omp target enter data map(alloc : array[ : 2 * MIB]) nowait depend(out : token)
        CHECK(!omp_target_is_present(array, 0));
        dependent_region(&token);
    }
    CHECK(HOLDS(on_device(array, 0), 0, 2 * MIB, 0));
}
#endif

/* Prints how often a thread has slept in the driver after the first region. */
static void deferred_regions(void) {
    long at_start = 0;
    for (int n = 0; n < STEPS; n++) {
        at_start = n == 1 ? *counter("sleeps") : at_start;
#pragma omp target nowait
        {
        }
#pragma omp taskwait
    }
    printf("%ld", *counter("sleeps") - at_start);
}

/* A region that runs shows that its image has been loaded. */
static void one_region(void) {
    double sum = 1, added = 2, twice = 0;
    step(&sum, &added, &twice, 1);
    CHECK(twice == 6 && *counter("regions") == 1 && *counter("links") == 0);
}

/* Prints what a miss of the L2 cache fetches after that many more regions. */
static void print_fetch_size_after(int regions) {
    double sum = 0, added = 0, twice = 0;
    while (regions--)
        step(&sum, &added, &twice, 1);
    size_t bytes = 0;
    CHECK(!DRIVER(cuCtxGetLimit)(&bytes, CU_LIMIT_MAX_L2_FETCH_GRANULARITY));
    printf("%zu ", bytes);
}

/* After few regions, after many, and after a kernel of the program's own. */
static void fetch_sizes(void) {
    print_fetch_size_after(10);
    if (getenv("CHOSEN_BYTES"))
        CHECK(!DRIVER(cuCtxSetLimit)(CU_LIMIT_MAX_L2_FETCH_GRANULARITY, atoi(getenv("CHOSEN_BYTES"))));
    print_fetch_size_after(200);
    CUmodule module;
    CUfunction kernel;
    size_t argument = 0, bytes = sizeof argument;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &argument, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                     CU_LAUNCH_PARAM_END};
    CHECK(!DRIVER(cuModuleLoadDataEx)(&module, "", 0, NULL, NULL));
    CHECK(!DRIVER(cuModuleGetFunction)(&kernel, module, "region_at_0"));
    CHECK(!DRIVER(cuLaunchKernel)(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, extra));
    print_fetch_size_after(1);
}

/* This ends the program, as it would beside a GPU. */
static void read_from_the_host(void) {
    volatile byte *block = omp_target_alloc(1, 0);
#pragma omp target is_device_ptr(block)
    *block = 1;
    puts("launched"), fflush(stdout);
    printf("%d", *block);
}

int main(int argc, char **argv) {
    SCENARIO(steps);
    SCENARIO(new_memory);
    SCENARIO(region_costs);
    SCENARIO(small_region_among_ranks);
    SCENARIO(beside_queued_zeroes);
#ifndef __clang__
    SCENARIO(dependent_region_costs);
    SCENARIO(openacc_in_a_task);
    SCENARIO(enter_data_as_a_task);
#endif
    SCENARIO(deferred_regions);
    SCENARIO(one_region);
    SCENARIO(fetch_sizes);
    SCENARIO(between_routines);
    SCENARIO(read_from_the_host);
    return 2;
}
