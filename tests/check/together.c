/* Valid constructs whose variables libgomp would put into one block. The checker must not change what they do. */
#include <omp.h>
#include <stdio.h>

enum { N = 100 };

struct grid {
    int rows;
    double *cells, corner[4];
};

static void on_device(double *array, double value) {
    double *address;
#pragma omp target data use_device_ptr(array)
    address = array;
    omp_target_memcpy(address, &value, sizeof value, 0, 0, omp_get_default_device(), omp_get_initial_device());
}

static void data_regions(void) {
    double a[N] = {1}, b[N] = {2}, c[N] = {3};
#pragma omp target data map(tofrom : a) map(to : b) map(always, tofrom : c)
    {
        on_device(a, 10), on_device(b, 20), on_device(c, 30);
#pragma omp target data map(tofrom : a, b)
        printf("%g %g\n", a[0], b[0]);
#pragma omp target update from(b[0 : 1])
    }
    printf("%g %g %g %d\n", a[0], b[0], c[0], omp_target_is_present(a, omp_get_default_device()));
#pragma omp target data map(tofrom : a) if (0)
    a[0] = 4;
    printf("%g\n", a[0]);
}

#ifndef NO_REGIONS
static void regions(void) {
    double a[N] = {1}, b[N] = {2}, cells[N] = {3}, sum = 0;
    _Alignas(512) char aligned[3] = {5};
    struct grid whole = {1, cells, {4}}, part = {2, cells, {6}};
#pragma omp target map(tofrom : a, aligned) map(from : b) map(whole, whole.cells[0 : N], part.corner)
    {
        for (int i = 0; i < N; i++)
            b[i] = a[i] + i;
        a[0] += aligned[0]++;
        whole.cells[1] = whole.corner[0] + part.corner[0]++;
        part.corner[1] = 7;
    }
    printf("%g %g %d %g %g %g %d\n", a[0], b[9], aligned[0], cells[1], part.corner[0], part.corner[1],
           whole.cells == cells);
#pragma omp target teams distribute parallel for reduction(+ : sum) map(always, to : b)
    for (int i = 0; i < N; i++)
        sum += a[i] + b[i];
#pragma omp target map(tofrom : a) if (0)
    a[1] = 8;
#pragma omp target map(tofrom : b) nowait depend(out : b)
    b[1] = 9;
#pragma omp taskwait
#pragma omp target data map(tofrom : cells[10 : 20])
#pragma omp target
    cells[15] = 11;
    printf("%g %g %g %g\n", sum, a[1], b[1], cells[15]);
}
#endif

int main(void) {
    data_regions();
#ifndef NO_REGIONS
    regions();
#endif
}
