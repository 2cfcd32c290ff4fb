/* Heat diffusion on a 3-D grid, written with nothing but standard OpenMP.
 *
 *   stencil [CELLS_PER_SIDE [STEPS]]
 *
 * Each step clears the next grid, sets the ghost cells and runs one target region. The two z faces
 * are cold, y wraps around on the device, and the x faces travel through host buffers: to the
 * neighbouring ranks with -DSTENCIL_MPI, and otherwise back to this one.
 *
 * The checksum goes to stdout and the time to stderr.
 *
 *   clang -O2 -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu stencil.c    (or --offload-arch=sm_90)
 *   gcc -O2 -fopenmp stencil.c -lompmem                                  (GCC 12 has no omp_target_memset)
 *
 * For an NVIDIA GPU and a clang without its device runtime, add -DSTENCIL_BARE -fopenmp-extensions.
 */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef STENCIL_MPI
#include <mpi.h>
#endif

#ifndef __clang__
void *omp_target_memset(void *ptr, int val, size_t count, int device_num);
#endif

#if !defined(STENCIL_BARE)
#define ON_DEVICE(...) PRAGMA(omp target teams distribute parallel for device(device) is_device_ptr(__VA_ARGS__))
#else
#define ON_DEVICE(...)                                                                                                 \
    PRAGMA(omp target teams ompx_bare num_teams(1024) thread_limit(256) device(device) is_device_ptr(__VA_ARGS__))
#endif
#define PRAGMA(...) _Pragma(#__VA_ARGS__)

#if defined(STENCIL_BARE) && defined(__NVPTX__)
#define FIRST (__nvvm_read_ptx_sreg_ctaid_x() * 256 + __nvvm_read_ptx_sreg_tid_x())
#define STRIDE (1024 * 256)
#else
#define FIRST 0
#define STRIDE 1
#endif

static int device, host, rank, ranks = 1;
/* The cells along a side, without and with the two ghost cells. */
static size_t inner, side;

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "stencil: %s failed\n", what);
        exit(1);
    }
}

static void clear(double *cells, size_t count) {
    require(omp_target_memset(cells, 0, count * sizeof *cells, device) != NULL, "omp_target_memset");
}

static void warm_up(double *grid) {
    const size_t n = inner, s = side, shift = (size_t)rank * inner;
    ON_DEVICE(grid)
    for (size_t i = FIRST; i < n * n * n; i += STRIDE) {
        size_t x = i % n + 1, y = i / n % n + 1, z = i / n / n + 1;
        grid[(z * s + y) * s + x] = (double)((7 * (x + shift) + 13 * y + 29 * z) % 101);
    }
}

static void diffuse(double *next, const double *grid) {
    const size_t n = inner, s = side;
    ON_DEVICE(next, grid)
    for (size_t i = FIRST; i < n * n * n; i += STRIDE) {
        size_t at = ((i / n / n + 1) * s + i / n % n + 1) * s + i % n + 1;
        double around = grid[at - 1] + grid[at + 1] + grid[at - s] + grid[at + s] + grid[at - s * s] + grid[at + s * s];
        next[at] += 0.25 * grid[at] + 0.125 * around;
    }
}

static void wrap_y(double *grid, size_t to, size_t from) {
    const size_t volume[] = {inner, 1, inner}, whole[] = {side, side, side};
    const size_t to_corner[] = {1, to, 1}, from_corner[] = {1, from, 1};
    require(!omp_target_memcpy_rect(grid, grid, sizeof *grid, 3, volume, to_corner, from_corner, whole, whole, device,
                                    device),
            "wrapping a y face");
}

/* Sends the face at x = from to the rank `direction` away, and puts what comes from the other side at x = to. */
static void exchange_x(double *grid, double *face, size_t to, size_t from, int direction) {
    const size_t volume[] = {inner, inner, 1}, whole[] = {side, side, side}, origin[] = {0, 0, 0};
    const size_t to_corner[] = {1, 1, to}, from_corner[] = {1, 1, from};
    require(
        !omp_target_memcpy_rect(face, grid, sizeof *grid, 3, volume, origin, from_corner, volume, whole, host, device),
        "fetching an x face");
#ifdef STENCIL_MPI
    MPI_Sendrecv_replace(face, (int)(inner * inner), MPI_DOUBLE, (rank + ranks + direction) % ranks, 0,
                         (rank + ranks - direction) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
#else
    (void)direction;
#endif
    require(
        !omp_target_memcpy_rect(grid, face, sizeof *grid, 3, volume, to_corner, origin, whole, volume, device, host),
        "storing an x face");
}

static void set_ghosts(double *grid, double *face) {
    clear(grid, side * side);
    clear(grid + (side - 1) * side * side, side * side);
    wrap_y(grid, 0, inner);
    wrap_y(grid, inner + 1, 1);
    exchange_x(grid, face, 0, inner, +1);
    exchange_x(grid, face, inner + 1, 1, -1);
}

/* Weighted by position, so that a face in the wrong place changes the sum. */
static double checksum(const double *grid, size_t cells) {
    double *copy = malloc(cells * sizeof *copy), sum = 0;
    require(copy && !omp_target_memcpy(copy, grid, cells * sizeof *copy, 0, 0, host, device), "fetching the grid");
    for (size_t i = 0; i < cells; i++)
        sum += copy[i] * (double)(1 + (i + (size_t)rank) % 17);
    free(copy);
#ifdef STENCIL_MPI
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
#endif
    return sum;
}

static long argument(const char *text, long most) {
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || value < 1 || value > most) {
        fprintf(stderr, "usage: stencil [CELLS_PER_SIDE [STEPS]]; '%s' is not a number from 1 to %ld\n", text, most);
        exit(2);
    }
    return value;
}

int main(int argc, char **argv) {
    inner = argc > 1 ? (size_t)argument(argv[1], 4096) : 32;
    long steps = argc > 2 ? argument(argv[2], 1000000000) : 10;
    side = inner + 2;
#ifdef STENCIL_MPI
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
#endif
    host = omp_get_initial_device();
    device = omp_get_num_devices() ? (omp_get_default_device() + rank) % omp_get_num_devices() : host;

    double start = omp_get_wtime();
    size_t cells = side * side * side;
    double *grid = omp_target_alloc(cells * sizeof *grid, device);
    double *next = omp_target_alloc(cells * sizeof *next, device);
    double *face = malloc(inner * inner * sizeof *face);
    require(grid && next && face, "allocation");
    clear(grid, cells);
    warm_up(grid);
    for (long step = 0; step < steps; step++) {
        clear(next, cells);
        set_ghosts(grid, face);
        diffuse(next, grid);
        double *old = grid;
        grid = next;
        next = old;
    }
    double sum = checksum(grid, cells);
    if (rank == 0) {
        printf("checksum %.17g\n", sum);
        fprintf(stderr, "%ld steps of %d x %zu^3 cells in %.6f s\n", steps, ranks, inner, omp_get_wtime() - start);
    }
    free(face);
    omp_target_free(next, device);
    omp_target_free(grid, device);
#ifdef STENCIL_MPI
    MPI_Finalize();
#endif
    return 0;
}
