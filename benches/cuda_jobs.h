/* The memory that cuda.c works on, and how it checks what was written there. */
#ifndef CUDA_JOBS_H
#define CUDA_JOBS_H

#include "cuda_timing.h"
#include <cuda.h>
#include <ompmem.h>

/* The size of the GPU's destination, and of every other buffer. */
#define LARGEST (4 * GIB)
#define ARENA (320 * MIB)
enum { GUARD = 4096, POISON = 0xEE, MOST_THREADS = 16 };

typedef unsigned char Byte;

/* Where rows lie: the bytes from one to the next, and the rows from one slice to the next. */
typedef struct {
    size_t pitch, height;
} Array;

typedef struct {
    size_t width, rows, slices;
} Box;

/* Sources hold the same noise in every kind of memory. Destinations have guard bytes on both sides. */
typedef struct {
    Byte *source, *destination;
    int device;
} Memory;

/* It writes `bytes` contiguous bytes or a box, with a pattern or from a source. */
struct Job {
    Byte *to;
    size_t bytes, pattern_size;
    const Byte *pattern;
    const Memory *into, *from;
    Array to_array, from_array;
    Box box;
    size_t calls; /* in one sample, if more than one */
};

static Memory gpu, pageable, pinned;
static CUcontext context;
static CUstream streams[MOST_THREADS];

#define NEED(call) need((call) == 0, #call)
static void need(bool held, const char *what) {
    if (!held) {
        fprintf(stderr, "cannot go on: %s %s\n", what, ompx_target_last_error());
        exit(2);
    }
}

static int wait_for(CUresult submitted) {
    return submitted || cuStreamSynchronize(streams[0]);
}

static bool repeats(const Byte *bytes, size_t count, const Byte *pattern, size_t period) {
    return count <= period ? !memcmp(bytes, pattern, count)
                           : !memcmp(bytes, pattern, period) && !memcmp(bytes, bytes + period, count - period);
}

static bool untouched(const Byte *bytes, size_t count) {
    return repeats(bytes, count, (const Byte[]){POISON}, 1);
}

static void poison(const Memory *memory, Byte *at, size_t bytes) {
    if (memory == &gpu)
        NEED(wait_for(cuMemsetD8Async((CUdeviceptr)(at - GUARD), POISON, bytes + 2 * GUARD, streams[0])));
    else
        memset(at - GUARD, POISON, bytes + 2 * GUARD);
}

/* Reads with the driver, so that no check depends on the code that it checks. */
static const Byte *read_back(const Memory *memory, const Byte *at, size_t bytes) {
    if (memory != &gpu)
        return at;
    NEED(wait_for(cuMemcpyDtoHAsync(pinned.destination, (CUdeviceptr)at, bytes, streams[0])));
    return pinned.destination;
}

static bool guards_hold(const Memory *memory, const Byte *at, size_t bytes) {
    return untouched(read_back(memory, at - GUARD, GUARD), GUARD) &&
           untouched(read_back(memory, at + bytes, GUARD), GUARD);
}

static bool fills_correctly(Side *side, Job *job) {
    poison(&gpu, job->to, job->bytes);
    bool correct = !side(job) && guards_hold(&gpu, job->to, job->bytes);
    size_t step = ARENA - ARENA % job->pattern_size;
    for (size_t at = 0; correct && at < job->bytes; at += step) {
        size_t bytes = job->bytes - at < step ? job->bytes - at : step;
        correct = repeats(read_back(&gpu, job->to + at, bytes), bytes, job->pattern, job->pattern_size);
    }
    return correct;
}

static size_t row_start(Array array, Box box, size_t row) {
    return (row / box.rows * array.height + row % box.rows) * array.pitch;
}

/* Every row is right, and no byte between the rows has changed. */
static bool writes_box_correctly(Side *side, Job *job) {
    Box box = job->box;
    size_t rows = box.rows * box.slices, span = row_start(job->to_array, box, rows - 1) + box.width, end = 0;
    need(span <= ARENA, "a shape is too large");
    poison(job->into, job->to, span);
    bool correct = !side(job) && guards_hold(job->into, job->to, span);
    const Byte *result = read_back(job->into, job->to, span);
    for (size_t row = 0; correct && row < rows; row++) {
        size_t start = row_start(job->to_array, box, row);
        const Byte *expected = job->from ? pageable.source + row_start(job->from_array, box, row) : job->pattern;
        correct = untouched(result + end, start - end) &&
                  repeats(result + start, box.width, expected, job->from ? box.width : job->pattern_size);
        end = start + box.width;
    }
    return correct;
}

/* Prints one line of the table. */
static void compare(const char *label, Side *ours, Side *other, Job job, Goal goal) {
    double times[2];
    race(ours, other, &job, times);
    for (int side = 0; side < 2 && job.calls; side++)
        times[side] /= job.calls;
    report(label, times, goal, job.box.width ? writes_box_correctly(ours, &job) : fills_correctly(ours, &job));
}

static void set_up(void) {
    CUdevice device;
    char name[128];
    NEED(cuInit(0) || cuDeviceGet(&device, 0) || cuDeviceGetName(name, sizeof name, device));
    NEED(cuDevicePrimaryCtxRetain(&context, device) || cuCtxSetCurrent(context));
    for (size_t i = 0; i < MOST_THREADS; i++)
        NEED(cuStreamCreate(&streams[i], CU_STREAM_NON_BLOCKING));
    size_t guarded = ARENA + 2 * GUARD;
    gpu = (Memory){omp_target_alloc(ARENA, 0), omp_target_alloc(LARGEST + 2 * GUARD, 0), 0};
    pinned = (Memory){ompx_target_alloc_pinned(ARENA, 0), ompx_target_alloc_pinned(guarded, 0), ompx_initial_device};
    pageable = (Memory){malloc(ARENA), malloc(guarded), ompx_initial_device};
    Memory *all[] = {&gpu, &pinned, &pageable};
    for (size_t i = 0; i < COUNT(all); i++) {
        need(all[i]->source && all[i]->destination, "out of memory");
        all[i]->destination += GUARD;
        poison(all[i], all[i]->destination, ARENA);
    }
    unsigned long long noise = 1;
    for (size_t at = 0; at < ARENA; at += sizeof noise) {
        noise = (noise ^ noise >> 29) * 0x9E3779B97F4A7C15 + 1;
        memcpy(pageable.source + at, &noise, sizeof noise);
    }
    memcpy(pinned.source, pageable.source, ARENA);
    NEED(wait_for(cuMemcpyHtoDAsync((CUdeviceptr)gpu.source, pinned.source, ARENA, streams[0])));
    printf("%s. The ratio is ompmem's time over the other's, and the goal is its limit.\n", name);
}

#endif
