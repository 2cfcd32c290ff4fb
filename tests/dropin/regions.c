/* The path of most programs, on a test driver: map clauses, a kernel, and its results. */
#include "driver.h"

enum { STEPS = 5, SMALL = 1000, LARGE = 400000 };

/* The arrays come back right only if the kernel runs between the upload and the download. */
static void step(double *sum, const double *added, double *twice, int n) {
#pragma omp target teams distribute parallel for map(sum[ : n]) map(to : added[ : n]) map(from : twice[ : n])
    for (int i = 0; i < n; i++)
        twice[i] = 2 * (sum[i] += added[i]);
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
    CHECK(*counter("regions") == 2 * STEPS);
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
    CHECK(*counter("regions") == 2);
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
    SCENARIO(deferred_regions);
    SCENARIO(one_region);
    SCENARIO(between_routines);
    SCENARIO(read_from_the_host);
    return 2;
}
