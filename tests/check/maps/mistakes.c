/* Wrong and missing map clauses. A second argument mends the scenario. A comment at the end of a line names a scenario
 * and a place in its finding. */
#include "arrays.h"
#include <stdint.h>
#include <unistd.h>

static int mended;

static double no_upload(void) {
    double *rho = filled(N, 1), sum = 0;
#pragma omp target enter data map(to : rho[0 : N]) /* no_upload:transfer */
    for (int i = 16; i < 48; i++)
        rho[i] = 0.1;
    if (mended) {
#pragma omp target update to(rho[16 : 32])
    }
#pragma omp target map(sum) map(alloc : rho[0 : N]) /* no_upload:region */
    for (int i = 0; i < N; i++)
        sum += rho[i];
#pragma omp target exit data map(release : rho[0 : N])
    return sum;
}

static double by_address(void) {
    double *rho = filled(N, 1), sum = 0;
#pragma omp target data map(to : rho[0 : N])
    {
        rho[5] = 0.1;
        if (mended) {
#pragma omp target update to(rho[5 : 1])
        }
#pragma omp target data use_device_ptr(rho)
#pragma omp target map(sum) is_device_ptr(rho) /* by_address:region */
        sum = rho[5];
    }
    return sum;
}

static double short_upload(void) {
    enum { LONG = 300000 };
    int *cells = calloc(LONG, sizeof *cells);
    long sum = 0;
#pragma omp target data map(to : cells[0 : LONG])
    {
        for (int i = 0; i < LONG; i++)
            cells[i] = 3;
        int count = mended ? LONG : LONG / 2;
#pragma omp target update to(cells[0 : count])
#pragma omp target map(sum) /* short_upload:region */
        for (int i = 0; i < LONG; i++)
            sum += cells[i];
    }
    return sum;
}

static double to_of_present(void) {
    double *weights = filled(N, 1), sum = 0;
#pragma omp target enter data map(to : weights[0 : N]) /* to_of_present:open */
    for (int step = 0; step < 3; step++) {
        if (mended) {
#pragma omp target update to(weights[0 : N])
        }
#pragma omp target map(sum) map(to : weights[0 : N]) /* to_of_present:region */
        for (int i = 0; i < N; i++)
            sum += weights[i];
        weights[step] = 7;
    }
#pragma omp target exit data map(release : weights[0 : N])
    return sum;
}

#pragma omp declare target
float viscosity[4] = {1, 1, 1, 1};
#pragma omp end declare target

static double global(void) {
    float got;
    viscosity[2] = 0.3f;
    if (mended) {
#pragma omp target update to(viscosity)
    }
#pragma omp target map(from : got) /* global:region */
    got = viscosity[2];
    return got;
}

static double no_download(void) {
    double *u = filled(100, 0), first;
#pragma omp target data map(tofrom : u[0 : 100])
    {
#pragma omp target /* no_download:region */
        for (int i = 0; i < 100; i++)
            u[i] = i;
        if (mended) {
#pragma omp target update from(u[0 : 100])
        }
        first = ((volatile double *)u)[0];
        first += ((volatile double *)u)[1]; /* no_download:host_read */
    }
    return first;
}

static double short_download(void) {
    double *u = filled(N, 1), sum;
    int count = mended ? N : N - 10;
#pragma omp target data map(to : u[0 : N])
    {
#pragma omp target /* short_download:region */
        for (int i = 0; i < N; i++)
            u[i] = 0.1;
#pragma omp target update from(u[0 : count]) /* short_download:transfer */
        sum = total(u, N);
    }
    return sum;
}

static double field[N];

static double static_array(void) {
    double sum = 0;
#pragma omp target data map(tofrom : field)
    {
#pragma omp target teams distribute parallel for /* static_array:region */
        for (int i = 0; i < N; i++)
            field[i] = i;
        if (mended) {
#pragma omp target update from(field)
        }
#pragma omp parallel for num_threads(4) reduction(+ : sum)
        for (int i = 0; i < N; i++)
            sum += field[i];
    }
    return sum;
}

static double stack_array(void) {
    double local[N] = {0};
#pragma omp target enter data map(to : local)
#pragma omp target /* stack_array:region */
    for (int i = 0; i < N; i++)
        local[i] = 2;
    if (mended) {
#pragma omp target update from(local)
    }
#pragma omp target exit data map(delete : local) /* stack_array:unmapped */
    return total(local, N);
}

/* An array of variable length is at the end of its frame. This one starts at a page, just above its reader's stack. */
static double stack_end(void) {
    char probe[mended * 16 + 16];
    size_t count = 1024 + (uintptr_t)probe % 4096 / sizeof(double);
    double local[count];
    memset(local, 0, sizeof local);
#pragma omp target enter data map(to : local[0 : count])
#pragma omp target /* stack_end:region */
    for (int i = 0; i < 1024; i++)
        local[i] = 2;
    if (mended) {
#pragma omp target update from(local[0 : count])
    }
#pragma omp target exit data map(delete : local[0 : count])
    return total(local, 1024);
}

static double written_to_file(void) {
    double *u = filled(N, 1), back[N];
    FILE *file = tmpfile();
#pragma omp target data map(tofrom : u[0 : N])
    {
#pragma omp target /* written_to_file:region */
        for (int i = 0; i < N; i++)
            u[i] = 2;
        if (mended) {
#pragma omp target update from(u[0 : N])
        }
        fwrite(u, sizeof *u, N, file); /* written_to_file:host_read */
    }
    rewind(file);
    return fread(back, sizeof *back, N, file) == N ? total(back, N) : -1;
}

/* The system gets a path that ends just before the array. */
static double path_beside(void) {
    double *u = filled(N, 1), sum;
#pragma omp target data map(tofrom : u[0 : N])
    {
#pragma omp target /* path_beside:region */
        for (int i = 0; i < N; i++)
            u[i] = 2;
        if (mended) {
#pragma omp target update from(u[0 : N])
        }
        /* Only the kernel reads it, and no file has such a name. */
        int is_there = !access((char *)((uintptr_t)u - 8), F_OK);
        sum = total(u, N) + is_there;
    }
    return sum;
}

static double to_for_tofrom(void) {
    double *y = filled(N, 1);
    if (mended) {
#pragma omp target map(tofrom : y[0 : N])
        for (int i = 0; i < N; i++)
            y[i] += 1;
    } else {
#pragma omp target map(to : y[0 : N]) /* to_for_tofrom:region */
        for (int i = 0; i < N; i++)
            y[i] += 1;
    }
    return ((volatile double *)y)[N - 1]; /* to_for_tofrom:host_read */
}

static double lost_scalar(void) {
    int count = 0;
#pragma omp target enter data map(to : count)
#pragma omp target map(alloc : count) /* lost_scalar:region */
    count = 5;
    if (mended) {
#pragma omp target update from(count)
    }
#pragma omp target exit data map(release : count) /* lost_scalar:unmapped */
    return count;
}

static double with_nowait(void) {
    double *u = filled(N, 1), sum;
#pragma omp target data map(tofrom : u[0 : N])
    {
#pragma omp target nowait depend(out : u[0]) /* with_nowait:region */
        for (int i = 0; i < N; i++)
            u[i] = 2;
        if (mended) {
#pragma omp target update from(u[0 : N]) nowait depend(in : u[0])
        }
#pragma omp taskwait
        sum = total(u, N);
    }
    return sum;
}

static double boundary_lost(void) {
    double *u = filled(N, 1);
#pragma omp target enter data map(to : u[0 : N])
#pragma omp target
    for (int i = 0; i < N; i++)
        u[i] = 2;
    ((volatile double *)u)[N - 1] = 0.1; /* boundary_lost:host_write */
    if (mended) {
#pragma omp target update to(u[N - 1 : 1])
    }
#pragma omp target exit data map(from : u[0 : N]) /* boundary_lost:transfer */
    return total(u, N);
}

static double entered_twice(void) {
    double *energy = filled(N, 1);
#pragma omp target enter data map(to : energy[0 : N]) /* entered_twice:open */
    if (!mended) {
#pragma omp target enter data map(alloc : energy[0 : N]) /* entered_twice:open */
    }
#pragma omp target
    for (int i = 0; i < N; i++)
        energy[i] = 2;
#pragma omp target exit data map(from : energy[0 : N]) /* entered_twice:no_copy */
    return total(energy, N);
}

static double freed(void) {
    double *old = filled(N, 1), sum = 0;
#pragma omp target enter data map(to : old[0 : N]) /* freed:open */
    if (mended) {
#pragma omp target exit data map(release : old[0 : N])
    }
    free(old); /* freed:freed */
    double *next = filled(N, 2);
#pragma omp target map(sum) map(to : next[0 : N]) /* freed:reused */
    sum = next[5];
    return sum;
}

__attribute__((noinline)) static int with_work_array(int value) {
    int work[32], sum = 0;
    for (int i = 0; i < 32; i++)
        work[i] = value;
#pragma omp target enter data map(to : work) /* frame_ended:open */
#pragma omp target map(sum)
    sum = work[3];
    if (mended) {
#pragma omp target exit data map(release : work)
    }
    return sum;
}

static double frame_ended(void) {
    int first = with_work_array(1);
    return first + with_work_array(2);
}

static double update_first(void) {
    double *table = filled(N, 1);
    if (!mended) {
#pragma omp target update to(table[0 : N]) /* update_first:update */
    }
#pragma omp target data map(to : table[0 : N])
    {
    }
    return table[0];
}

static double update_too_long(void) {
    double *table = filled(N, 1);
    int count = mended ? 1000 : 1500;
#pragma omp target data map(to : table[0 : 1000])
    {
#pragma omp target update from(table[0 : count]) /* update_too_long:update */
    }
    return table[0];
}

static double strided(void) {
    double *row = filled(N, 0), sum = 0;
#pragma omp target data map(to : row[0 : 100])
    {
        row[0] = 1;
#ifdef __clang__
        if (mended) {
#pragma omp target update to(row[0 : 25 : 4])
        } else {
#pragma omp target update to(row[0 : 100 : 4]) /* strided:update */
        }
#endif
#pragma omp target map(sum)
        sum = row[0];
    }
    return sum;
}

static double section_too_long(void) {
    double *nodes = filled(100, 1), sum = 0;
    int count = mended ? 100 : 101;
#pragma omp target map(sum) map(to : nodes[0 : count]) /* section_too_long:mapped */
    sum = nodes[0];
    return sum;
}

static double never_mapped(void) {
    double *mass = filled(N, 3), got = 0;
    if (mended) {
#pragma omp target enter data map(to : mass[0 : N])
    }
#pragma omp target map(got) /* never_mapped:region */
    got = mass[1];
#pragma omp target exit data map(release : mass[0 : N])
    return got;
}

static double shallow_copy(void) {
    struct {
        int count;
        double *x;
    } mesh = {N, filled(N, 3)};
    double got = 0;
#pragma omp target enter data map(to : mesh) /* shallow_copy:mapped */
    if (mended) {
#pragma omp target enter data map(to : mesh.x[0 : N])
    }
#pragma omp target map(got) /* shallow_copy:region */
    got = mesh.x[mesh.count - 1];
    if (mended) {
#pragma omp target exit data map(release : mesh.x[0 : N])
    }
#pragma omp target exit data map(release : mesh)
    return got;
}

static double integer_total(void) {
    long hits = 0;
#pragma omp target data map(from : hits)
    {
        if (mended) {
#pragma omp target update to(hits)
        }
#pragma omp target map(hits) /* integer_total:region */
        for (int i = 0; i < 100; i++)
            hits += i;
    }
    return hits;
}

static double flags(void) {
    int *visited = calloc(N, sizeof *visited), count = 0;
#pragma omp target data map(alloc : visited[0 : N]) /* flags:mapped */
    {
        if (mended) {
#pragma omp target update to(visited[0 : N])
        }
#pragma omp target map(count) /* flags:region */
        for (int i = 0; i < N; i++)
            count += !visited[i];
    }
    return count;
}

static double nan_spreads(void) {
    double *source = filled(N, 1), *flux = filled(N, 0), *result = filled(N, 0);
#pragma omp target data map(alloc : source[0 : N], flux[0 : N]) map(from : result[0 : N])
    {
        if (mended) {
#pragma omp target update to(source[0 : N])
        }
#pragma omp target /* nan_spreads:region */
        for (int i = 0; i < N; i++)
            flux[i] = 2 * source[i];
#pragma omp target
        for (int i = 0; i < N; i++)
            result[i] = flux[i] + 1;
    }
    return total(result, N);
}

static double only_copied(void) {
    double *from = filled(N, 1), *to = filled(N, 0);
#pragma omp target data map(alloc : from[0 : N]) /* only_copied:mapped */
    {
        if (mended) {
#pragma omp target update to(from[0 : N])
        }
#pragma omp target map(from : to[0 : N]) /* only_copied:region */
        for (int i = 0; i < N; i++)
            to[i] = from[i];
    }
    return total(to, N);
}

static double halo_not_uploaded(void) {
    double *received = filled(16, 0), *grid = filled(N, 1), sum = 0;
#pragma omp target data map(alloc : received[0 : 16]) map(to : grid[0 : N])
    {
        for (int i = 0; i < 16; i++)
            received[i] = i;
        int count = mended ? 16 : 8;
#pragma omp target update to(received[0 : count])
#pragma omp target /* halo_not_uploaded:region */
        for (int i = 0; i < 16; i++)
            grid[i * 100] = received[i];
#pragma omp target map(sum)
        for (int i = 0; i < N; i++)
            sum += grid[i];
    }
    return sum;
}

static double upper_bound(void) {
    double *limit = filled(16, 1000);
    int count = 0;
#pragma omp target data map(alloc : limit[0 : 16])
    {
        if (mended) {
#pragma omp target update to(limit[0 : 16])
        }
#pragma omp target map(count) /* upper_bound:region */
        for (int i = 1; i < N; i++)
            count += i < limit[3];
    }
    return count;
}

static double enum_tested(void) {
    int *shape = calloc(16, sizeof *shape), count = 0;
    shape[3] = 2;
#pragma omp target data map(alloc : shape[0 : 16])
    {
        if (mended) {
#pragma omp target update to(shape[0 : 16])
        }
#pragma omp target map(count) /* enum_tested:region */
        for (int i = 0; i < 16; i++)
            count += shape[i] == 2;
    }
    return count;
}

static double poison_comes_back(void) {
    double *grid = filled(N, 1), *sent = filled(64, 0), *received = filled(64, 0), sum = 0;
#pragma omp target data map(alloc : grid[0 : N], sent[0 : 64], received[0 : 64])
    {
        if (mended) {
#pragma omp target update to(grid[0 : N])
        }
#pragma omp target /* poison_comes_back:region */
        for (int i = 0; i < 16; i++)
            sent[i] = grid[i * 100];
#pragma omp target
        sent[16] = 1;
#pragma omp target update from(sent[0 : 17])
        memcpy(received, sent, 16 * sizeof *sent);
#pragma omp target update to(received[0 : 16])
#pragma omp target map(sum)
        for (int i = 0; i < 16; i++)
            sum += received[i];
    }
    return sum;
}

static double one_sum_lost(void) {
    double mass = 0, energy = 0;
    if (mended) {
#pragma omp target map(tofrom : mass, energy)
        mass += 1, energy += 2;
    } else {
#pragma omp target map(tofrom : mass) map(to : energy) /* one_sum_lost:region */
        mass += 1, energy += 2;
    }
    return mass + energy;
}

static double stencil_at_edge(void) {
    double *line = filled(N, 1), *slope = filled(N, 0);
    int count = mended ? 101 : 100;
#pragma omp target map(to : line[0 : count]) map(from : slope[0 : 100]) /* stencil_at_edge:region */
    for (int i = 0; i < 100; i++)
        slope[i] = line[i + 1] - line[i];
    return total(slope, 100);
}

static double overlap(void) {
    double *grid = filled(N, 1), *other = filled(10, 1);
    int count = mended ? 1000 : 2000;
#pragma omp target data map(to : grid[0 : 1000]) map(to : other[0 : 10])
#pragma omp target data map(to : grid[0 : count]) /* overlap:crash */
    {
    }
    return grid[0] + other[0];
}

int main(int count, char **words) {
    mended = count > 2;
    /* clang-format off */
    SCENARIO(no_upload) SCENARIO(short_upload) SCENARIO(to_of_present) SCENARIO(global) SCENARIO(no_download)
    SCENARIO(short_download) SCENARIO(static_array) SCENARIO(stack_array) SCENARIO(written_to_file)
    SCENARIO(path_beside) SCENARIO(to_for_tofrom) SCENARIO(lost_scalar) SCENARIO(with_nowait) SCENARIO(boundary_lost)
    SCENARIO(entered_twice) SCENARIO(freed) SCENARIO(frame_ended) SCENARIO(update_first) SCENARIO(update_too_long)
    SCENARIO(strided) SCENARIO(section_too_long) SCENARIO(never_mapped) SCENARIO(shallow_copy) SCENARIO(integer_total)
    SCENARIO(flags) SCENARIO(nan_spreads) SCENARIO(only_copied) SCENARIO(halo_not_uploaded) SCENARIO(upper_bound)
    SCENARIO(enum_tested) SCENARIO(poison_comes_back) SCENARIO(one_sum_lost) SCENARIO(by_address)
    SCENARIO(stencil_at_edge) SCENARIO(overlap) SCENARIO(stack_end)
        /* clang-format on */
        return 2;
}
