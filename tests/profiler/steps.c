/* A program with directives only, for the profiler's tests. Its first argument names a scenario.
 * The tests find a directive's line by the comment after it. */
#include <dlfcn.h>
#include <omp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GRID = 1 << 17, KEPT = 1 << 22 };

void step(double *grid) {
#ifdef NO_REGIONS
#pragma omp target data map(tofrom : grid[0 : GRID]) /* data */
    fflush(stdout);
#else
#pragma omp target map(tofrom : grid[0 : GRID]) /* region */
    for (int i = 0; i < 100; i++)
        grid[i] += 1;
#endif
    (void)grid;
}

#ifndef MODULE
static double *array(size_t count) {
    return calloc(count, sizeof(double));
}

static void leak(double *kept) {
#pragma omp target enter data map(to : kept[0 : KEPT]) /* leak */
    (void)kept;
}

static void steps(double *grid) {
    for (int i = 0; i < 40; i++)
        step(grid);
}

static void waste(double *grid, double *table) {
    for (int i = 0; i < GRID; i++)
        grid[i] = i;
#pragma omp target data map(alloc : grid[0 : GRID], table[0 : GRID])
    {
        for (int i = 0; i < 100; i++) {
#pragma omp target update to(grid[8 * i : 8]) /* small */
        }
        for (int i = 0; i < 5; i++) {
#pragma omp target update to(table[0 : GRID]) /* same */
        }
#pragma omp target update from(table[0 : GRID]) /* back */
    }
    (void)table;
}

static void deferred(double *grid) {
    for (int i = 0; i < 3; i++) {
#pragma omp target enter data map(to : grid[0 : GRID]) nowait depend(inout : grid[0]) /* enter */
#pragma omp target exit data map(from : grid[0 : GRID]) nowait depend(inout : grid[0])
    }
#pragma omp taskwait
    (void)grid;
}

#ifdef __clang__
void *llvm_omp_target_alloc_device(size_t, int), *llvm_omp_target_alloc_host(size_t, int);
void llvm_omp_target_free_device(void *, int);

static void allocators(void) {
    llvm_omp_target_free_device(llvm_omp_target_alloc_device(5 << 20, 0), 0);
    llvm_omp_target_alloc_device(1 << 20, 0); /* device */
    llvm_omp_target_alloc_host(2 << 20, 0);   /* pinned */
}

struct vector {
    int length;
    double *items;
};
#pragma omp declare mapper(struct vector it) map(it, it.items[0 : it.length])

static void deep(double *items) {
    static double grid[100];
    struct vector vector = {4096, items};
#pragma omp target data map(to : vector) map(alloc : grid) /* mapper */
    {
#pragma omp target update from(grid[0 : 50 : 2]) /* strided */
    }(void)vector,
        (void)grid;
}
#else
#define allocators() abort()
#define deep(items) abort()
#endif

int main(int argc, char **argv) {
    double *grid = array(GRID);
    if (argc < 2)
        return 1;
    if (!strcmp(argv[1], "steps") || !strcmp(argv[1], "killed")) {
        leak(array(KEPT));
        steps(grid);
    } else if (!strcmp(argv[1], "mended")) {
#pragma omp target data map(tofrom : grid[0 : GRID])
        steps(grid);
    } else if (!strcmp(argv[1], "waste")) {
        waste(grid, array(GRID));
    } else if (!strcmp(argv[1], "deferred")) {
#pragma omp parallel num_threads(2)
#pragma omp single
        deferred(grid);
    } else if (!strcmp(argv[1], "allocators")) {
        allocators();
    } else if (!strcmp(argv[1], "deep")) {
        deep(grid);
    } else if (!strcmp(argv[1], "module")) {
        step(grid);
        void *module = dlopen(argv[2], RTLD_NOW);
        for (int i = 0; i < 3; i++)
            ((void (*)(double *))dlsym(module, "step"))(grid);
        if (dlclose(module) || dlopen(argv[2], RTLD_NOW | RTLD_NOLOAD))
            puts("still loaded");
    }
    if (!strcmp(argv[1], "killed"))
        raise(SIGKILL);
    printf("%g\n", grid[99]);
    return 0;
}
#endif
