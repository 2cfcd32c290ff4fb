/* Correct programs that come close to a mistake, or to what the checker itself does. Each must print what it does
 * alone.
 */
#include "arrays.h"
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static void add_on_device(double *array, int count, double value) {
#pragma omp target map(alloc : array[0 : count])
    for (int i = 0; i < count; i++)
        array[i] += value;
}

/* Both sides use one work array, each for itself. */
static double scratch(void) {
    double *work = filled(N, 1), *out = filled(N, 0), sum = 0;
#pragma omp target data map(to : work[0 : N]) map(from : out[0 : N])
    for (int step = 0; step < 4; step++) {
        for (int i = 0; i < N; i++)
            work[i] = step + i;
        sum += total(work, N);
#pragma omp target
        for (int i = 0; i < N; i++)
            work[i] = 5;
#pragma omp target
        for (int i = 0; i < N; i++)
            out[i] = work[N - 1 - i];
    }
    return sum + total(out, N);
}

/* Only the edges of a grid move, and the host reads and writes only those. */
static double halos(void) {
    enum { SIDE = 60 };
    double *grid = filled(SIDE * SIDE, 1), sum = 0;
#pragma omp target data map(tofrom : grid[0 : SIDE * SIDE])
    for (int step = 0; step < 3; step++) {
        add_on_device(grid, SIDE * SIDE, 0.1);
        for (int row = 0; row < SIDE; row += 3) {
#pragma omp target update from(grid[row * SIDE + 1 : 1])
        }
        for (int row = 0; row < SIDE; row += 3)
            sum += grid[row * SIDE] = grid[row * SIDE + 1];
        for (int row = 0; row < SIDE; row += 3) {
#pragma omp target update to(grid[row * SIDE : 1])
        }
    }
    return sum + total(grid, SIDE * SIDE);
}

/* The host changes a part that the device never reads, and the device one that the host never does. */
static double disjoint_parts(void) {
    struct {
        int id;
        float value;
    } *items = calloc(N, sizeof *items);
    double sum = 0;
#pragma omp target data map(to : items[0 : N])
    for (int step = 0; step < 3; step++) {
#pragma omp target map(sum)
        for (int i = 0; i < N; i++)
            sum += items[i].value += 1;
        for (int i = 0; i < 100; i++)
            sum += items[i].id++;
    }
    return sum;
}

static double nested(void) {
    double *u = filled(N, 1);
#pragma omp target data map(tofrom : u[0 : N])
    for (int step = 0; step < 3; step++) {
#pragma omp target data map(tofrom : u[0 : N])
#pragma omp target map(tofrom : u[10 : 100])
        for (int i = 10; i < 110; i++)
            u[i] *= 2;
    }
    return total(u, N);
}

static double always(void) {
    double *u = filled(N, 1), sum = 0;
#pragma omp target data map(alloc : u[0 : N])
    for (int step = 0; step < 3; step++) {
        u[step] = 4;
#pragma omp target map(always, tofrom : u[0 : N])
        for (int i = 0; i < N; i++)
            u[i] *= 2;
        sum += total(u, N);
    }
    return sum;
}

static double cleared_before_download(void) {
    double *out = filled(N, 1), sum = 0;
#pragma omp target data map(to : out[0 : N])
    for (int step = 0; step < 3; step++) {
        add_on_device(out, N, 1);
        memset(out, 0, N * sizeof *out);
#pragma omp target update from(out[0 : N])
        sum += total(out, N);
    }
    return sum;
}

/* The host finishes a sum in the downloaded array, and the next region writes the same values as the last. */
static double reduced_in_place(void) {
    double *partial = filled(N, 0), sum = 0;
#pragma omp target data map(alloc : partial[0 : N])
    for (int step = 0; step < 3; step++) {
#pragma omp target
        for (int i = 0; i < N; i++)
            partial[i] = i;
#pragma omp target map(sum)
        sum += partial[0];
#pragma omp target update from(partial[0 : N])
        for (int i = 1; i < N; i++)
            partial[0] += partial[i];
        sum += partial[0];
    }
    return sum;
}

/* Bytes that were never written are copied, and written a byte at a time. */
static double padding(void) {
    struct Item {
        char kind;
        double value;
    } *first = malloc(N * sizeof *first), *second = malloc(N * sizeof *second);
    double sum = 0;
#pragma omp target map(alloc : first[0 : N], second[0 : N]) map(sum)
    for (int i = 0; i < N; i++) {
        first[i].kind = 1, first[i].value = i;
        second[i] = first[i];
        sum += second[i].kind + second[i].value;
    }
    return sum;
}

/* The order of the additions, and so the last bits of the result, differ from run to run. */
static double unordered_sums(void) {
    float *bins = calloc(N, sizeof *bins), *terms = malloc(N * sizeof *terms), sum = 0;
    for (int step = 0; step < 3; step++) {
#pragma omp target teams distribute parallel for map(bins[0 : N], sum) map(from : terms[0 : N])
        for (int i = 0; i < N; i++) {
            terms[i] = 1.f / (1 + i);
#pragma omp atomic
            sum += terms[i];
#pragma omp atomic
            bins[i % 3 * 1024] += terms[i];
        }
    }
    return (int)sum;
}

/* A trial on one device changes its redzones, while another thread's regions end and verify those of all devices. */
static double thread_per_device(void) {
    double sum = 0;
#pragma omp parallel for num_threads(2) reduction(+ : sum)
    for (int device = 0; device < (omp_get_num_devices() > 1 ? 2 : 1); device++) {
        double *u = filled(N, 1);
#pragma omp target data device(device) map(to : u[0 : N])
        for (int step = 0; step < 100; step++) {
            /* The device never reads this element, but only a trial shows that. */
            u[0] = step;
#pragma omp target device(device) map(sum)
            sum += u[1];
        }
    }
    return sum;
}

/* A region reaches an array that is not among its arguments. */
static double pointer_on_device(void) {
    double *counts = filled(N, 0), **slot = malloc(64);
    *slot = NULL;
#pragma omp target data map(tofrom : counts[0 : N]) map(to : slot[0 : 1])
    {
#pragma omp target
        *slot = counts;
#pragma omp target
        for (int i = 0; i < N; i++)
            (*slot)[i] += 1;
    }
    return total(counts, N);
}

static double routines(void) {
    int device = omp_get_default_device(), host = omp_get_initial_device();
    double *u = filled(N, 1), *block = omp_target_alloc(N * sizeof *u, device), sum;
    omp_target_memcpy(block, u, N * sizeof *u, 0, 0, device, host);
#pragma omp target data map(to : u[0 : N])
    {
#pragma omp target is_device_ptr(block)
        for (int i = 0; i < N; i++)
            u[i] += block[i]++;
#pragma omp target data use_device_ptr(u)
        omp_target_memcpy(block, u, sizeof *u, 0, 0, device, device);
        omp_target_memcpy(u, block, N * sizeof *u, 0, 0, host, device);
        sum = total(u, N);
    }
    omp_target_free(block, device);
    return sum;
}

/* The kernel writes and reads pages whose host copy is stale. */
static double system_calls(void) {
    struct {
        char path[64];
        double values[N];
    } *job = calloc(1, sizeof *job);
    double *u = job->values, sum = 0;
    strcpy(job->path, "/dev/zero");
#pragma omp target data map(to : job[0 : 1])
    for (int way = 0; way < 5; way++) {
#pragma omp target map(sum)
        for (int i = 0; i < N; i++)
            sum += u[i] = 1 + way;
        int file = open(way ? "/dev/zero" : job->path, O_RDONLY);
        FILE *stream = fdopen(file, "r");
        assert(stream);
        struct iovec all = {u, sizeof job->values};
        long got = way == 1   ? read(file, u, all.iov_len)
                   : way == 2 ? readv(file, &all, 1)
                   : way == 3 ? syscall(SYS_read, file, u, all.iov_len)
                              : (long)fread(u, 1, all.iov_len, stream);
        assert(got == (long)all.iov_len);
        sum += total(u, N);
        fclose(stream);
    }
    return sum;
}

static double *sent;
static int channel[2];

static void *send_all(void *result) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    *(long *)result = write(channel[1], sent, 100 * N * sizeof *sent);
    return NULL;
}

/* Another thread is still writing out a download when the next region changes the array. */
static double output_thread(void) {
    long bytes = 100 * N * sizeof *sent, written, got = 0;
    double *u = sent = filled(100 * N, 1), *received = filled(100 * N, 0);
    pthread_t writer;
    assert(!pipe(channel));
#pragma omp target data map(tofrom : u[0 : 100 * N])
    {
        assert(!pthread_create(&writer, NULL, send_all, &written));
        got += read(channel[0], received, 8);
        add_on_device(u, 100 * N, 1);
        while (got < bytes)
            got += read(channel[0], (char *)received + got, bytes - got);
        pthread_join(writer, NULL);
    }
    return written + total(received, 100 * N) + total(u, 100 * N);
}

static sigjmp_buf recovery;

static void recover(int signal) {
    siglongjmp(recovery, signal);
}

/* The program handles faults of its own, before and after the checker has set its handler. */
static double own_handler(void) {
    volatile char *forbidden = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    double *u = filled(N, 1);
    volatile int caught = 0;
    signal(SIGSEGV, recover);
#pragma omp target data map(tofrom : u[0 : N])
    for (volatile int step = 0; step < 3; step++) {
        add_on_device(u, N, 1);
        if (step == 1)
            assert(signal(SIGSEGV, recover) == recover);
        if (sigsetjmp(recovery, 1))
            caught++;
        else
            *forbidden = 1;
    }
    return caught + total(u, N);
}

static double forked(void) {
    double *u = filled(N, 1);
    int status = -1;
#pragma omp target data map(tofrom : u[0 : N])
    {
        add_on_device(u, N, 1);
        if (!fork())
            _exit(total(u, N) != N);
        wait(&status);
    }
    return status + total(u, N);
}

/* Arrays on the stack are work space of the device, and other calls use that stack afterwards. */
__attribute__((noinline)) static double with_stack_scratch(void) {
    double work[N], sum = 0;
#pragma omp target map(alloc : work) map(sum)
    for (int i = 0; i < N; i++)
        sum += work[i] = i;
    return sum;
}

static double stack_reused(void) {
    double sum = with_stack_scratch();
    char path[8192];
    return sum + with_stack_scratch() + (getcwd(path, sizeof path) != NULL);
}

static double threads(void) {
    double sum = 0;
#pragma omp parallel num_threads(4) reduction(+ : sum)
    {
        double *own = filled(N, omp_get_thread_num());
#pragma omp target data map(tofrom : own[0 : N])
        for (int step = 0; step < 20; step++) {
            add_on_device(own, N, 1);
#pragma omp target update from(own[0 : N / 2])
            sum += total(own, N / 2);
        }
        sum += total(own, N);
        free(own);
    }
    return sum;
}

/* A struct with an attached pointer and much else, which the region changes. */
static double struct_with_pointer(void) {
    struct {
        double *far, near[N];
    } s = {filled(N, 2), {0}};
#pragma omp target map(tofrom : s) map(to : s.far[0 : N])
    for (int i = 0; i < N; i++)
        s.near[i] = s.far[i];
    return total(s.near, N) + s.far[0];
}

int main(int count, char **words) {
    /* clang-format off */
    SCENARIO(scratch) SCENARIO(halos) SCENARIO(disjoint_parts) SCENARIO(nested) SCENARIO(always)
    SCENARIO(cleared_before_download) SCENARIO(reduced_in_place) SCENARIO(padding) SCENARIO(unordered_sums)
    SCENARIO(pointer_on_device) SCENARIO(routines) SCENARIO(system_calls) SCENARIO(output_thread) SCENARIO(own_handler)
    SCENARIO(forked) SCENARIO(stack_reused) SCENARIO(threads) SCENARIO(struct_with_pointer)
    SCENARIO(thread_per_device)
        /* clang-format on */
        return count;
}
