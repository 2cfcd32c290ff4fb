/* What data directives cost, in microseconds. It calls no routine, and checks what arrives.
 *
 *   clang -O2 -fopenmp --offload-arch=sm_90 benches/directives.c -o directives     # or gcc with -foffload
 *   benches/compare.sh ./directives
 *   benches/compare.sh ./directives 81000    # instead: map 95% of a GPU with that many MiB, again and again
 *   LAUNCHER='mpirun -n 8' benches/compare.sh ./directives    # ranks that share the GPU
 */
#include <fcntl.h>
#include <omp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { KIB = 1024 / sizeof(long), MIB = 1024 * KIB, LARGEST = 256 * MIB, STAGES = 8, MOST_SAMPLES = 1001 };

static long *a, *b, *c;

static void expect(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "wrong result: %s\n", what);
        exit(1);
    }
}

static int ascending(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

/* The ranks of a node work on one row at a time. Otherwise a row would time whatever rows the other ranks are in. */
static struct {
    atomic_int arrivals, leaving;
} own_counts, *counts = &own_counts;
static int ranks = 1;

/* Returns when all ranks have called it as often as this one. */
static void barrier(void) {
    static int calls;
    calls++, counts->arrivals++;
    while (counts->arrivals < calls * ranks)
        usleep(20);
}

/* The ranks find each other by their launcher's process, so that the program needs no MPI. */
static void join_ranks(void) {
    const char *variables[] = {"SLURM_STEP_TASKS_PER_NODE", "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"};
    for (int i = 0; i < 3; i++)
        ranks = getenv(variables[i]) ? atoi(getenv(variables[i])) : ranks;
    if (ranks == 1)
        return;
    char name[64];
    snprintf(name, sizeof name, "/ompmem-directives-%d", getppid());
    int file = shm_open(name, O_RDWR | O_CREAT, 0600);
    expect(file >= 0 && ftruncate(file, sizeof *counts) == 0, "a file for the ranks");
    counts = mmap(0, sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    expect(counts != MAP_FAILED, "memory for the ranks");
    barrier();
    shm_unlink(name);
}

/* Prints the median time of `work`. Before each sample the host rests for `pause` microseconds. Ranks disturb each
 * other, so they take as many samples as fit into a fixed time. */
static void measure(const char *name, void (*work)(size_t), size_t count, int samples, int pause) {
    static int rows;
    double times[MOST_SAMPLES];
    int taken = 0;
    barrier();
    double end = omp_get_wtime() + 0.25;
    while (ranks == 1 ? taken < samples : taken == 0 || (taken < MOST_SAMPLES && omp_get_wtime() < end)) {
        if (pause)
            usleep(pause);
        double start = omp_get_wtime();
        work(count);
        times[taken++] = omp_get_wtime() - start;
    }
    /* The slower ranks are not to have the GPU to themselves. */
    rows++, counts->leaving++;
    while (counts->leaving < rows * ranks && omp_get_wtime() < end) {
        if (pause)
            usleep(pause);
        work(count);
    }
    qsort(times, taken, sizeof *times, ascending);
    printf("%s, %zu %s %.1f\n", name, count / (count < MIB ? KIB : MIB), count < MIB ? "KiB" : "MiB",
           times[taken / 2] * 1e6);
}

static void three_arrays(size_t n) {
    long *x = a, *y = b, *z = c, before = z[n - 1];
#pragma omp target map(to : x[ : n], y[ : n]) map(tofrom : z[ : n])
    z[n - 1] += x[n - 1] + y[n - 1];
    expect(z[n - 1] == before + (long)n, "a region's sum");
}

static void scratch(size_t n) {
#pragma omp target enter data map(alloc : b[ : n])
#pragma omp target exit data map(delete : b[ : n])
}

static void resident(size_t n) {
    long *x = a;
#pragma omp target teams distribute parallel for
    for (size_t i = 0; i < n; i++)
        x[i] = i;
}

static void reduction(size_t n) {
    long *x = a, sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
    for (size_t i = 0; i < n; i++)
        sum += x[i];
    expect(sum == (long)(n * (n - 1) / 2), "a reduction");
}

static void update_to(size_t n) {
#pragma omp target update to(a[ : n])
}

static void update_from(size_t n) {
    a[n - 1] = -1;
#pragma omp target update from(a[ : n])
    expect(a[n - 1] == (long)n - 1, "an update");
}

/* Independent regions, whose transfers and kernels may overlap. */
static void pipeline(size_t n) {
    for (int stage = 0; stage < STAGES; stage++) {
        long *from = b + stage * n, *to = c + stage * n;
        to[n - 1] = 0;
#pragma omp target teams distribute parallel for nowait map(to : from[ : n]) map(from : to[ : n])
        for (size_t i = 0; i < n; i++) {
            unsigned long mixed = from[i];
            for (int turn = 0; turn < 2000; turn++)
                mixed = (mixed ^ mixed >> 29) * 0x9e3779b97f4a7c15;
            to[i] = mixed | 1;
        }
    }
#pragma omp taskwait
    for (int stage = 0; stage < STAGES; stage++)
        expect(c[stage * n + n - 1] != 0 && c[stage * n + n - 1] == c[n - 1], "a stage");
}

/* Each call cuts the whole into another number of pieces. The host's pages are never touched. */
static void in_pieces(size_t n) {
    static int calls;
    size_t pieces = (size_t[]){7, 61, 19, 300, 33}[calls++ % 5], each = n / pieces;
    for (size_t i = 0; i < pieces; i++) {
        long *piece = a + i * each, last = 0;
#pragma omp target enter data map(alloc : piece[ : each])
#pragma omp target map(from : last)
        last = piece[each - 1] = each;
        expect(last == (long)each, "a piece");
    }
    for (size_t i = 0; i < pieces; i++) {
#pragma omp target exit data map(delete : a[i * each : each])
    }
}

static long *array(size_t count) {
    void *memory =
        mmap(0, count * sizeof *a, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    expect(memory != MAP_FAILED, "room on the host");
    return memory;
}

int main(int count, char **arguments) {
    expect(omp_get_num_devices() > 0, "a device");
    join_ranks();
    if (count > 1) {
        size_t all = strtoull(arguments[1], 0, 10) * 95 / 100 * MIB;
        a = array(all);
        measure("Mapping in pieces", in_pieces, all, 15, 0);
        return 0;
    }
    a = array(LARGEST), b = array(LARGEST), c = array(LARGEST);
#pragma omp parallel for
    for (size_t i = 0; i < LARGEST; i++)
        a[i] = i, b[i] = 1, c[i] = 0;
    /* This starts the device. */
    three_arrays(1);
    for (size_t n = 4 * KIB; n <= LARGEST; n *= 16)
        measure("Region that maps three arrays", three_arrays, n, n > MIB ? 7 : 51, 0);
    measure("Enter and exit data", scratch, LARGEST, 51, 0);
    for (size_t n = MIB; n <= 16 * MIB; n *= 16)
        measure("Eight nowait regions", pipeline, n, 11, 0);
#pragma omp target enter data map(to : a[ : LARGEST])
    measure("Region on resident data", resident, MIB, 301, 0);
    measure("Region with a reduction", reduction, MIB, 301, 0);
    for (size_t n = 4 * KIB; n <= LARGEST; n *= 4) {
        measure("Update to", update_to, n, n > 4 * MIB ? 7 : 51, 0);
        measure("Update from", update_from, n, n > 4 * MIB ? 7 : 51, 0);
    }
    measure("Update to after a pause", update_to, MIB, 21, 3000);
    measure("Update from after a pause", update_from, MIB, 21, 3000);
}
