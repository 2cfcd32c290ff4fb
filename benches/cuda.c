/* Times ompmem beside the CUDA driver on the first GPU, and reads every result back.
 *
 *   cc -O2 -pthread -Iinclude -I$CUDA/include benches/cuda.c -Ltarget/release -lompmem -lcuda -ldl -o cuda-bench
 *   LD_LIBRARY_PATH=target/release ./cuda-bench [SECTION...] [llvm=/path/to/libomptarget.so]
 *
 * Times are medians of interleaved samples, from the call to its completion. Both sides use the same
 * memory and the primary context; the driver gets a non-blocking stream. The exit status is 1 if a
 * result was wrong. A missed goal is only reported. It needs 5 GiB on the GPU and 1.5 GiB on the host.
 */
#define _GNU_SOURCE
#include "cuda_jobs.h"
#include <dlfcn.h>
#include <pthread.h>
#include <sys/resource.h>

enum { VALUE = 0x5A, RANGES = 1000, CALLS_PER_THREAD = 250 };
/* The driver is left out where a sample would take more microseconds than this. */
static const double TOO_SLOW = 150e3;
static const size_t SPREAD[] = {64, 4 * KIB, 256 * KIB, 16 * MIB, 256 * MIB};

static char label[96];
#define LABEL(...) (snprintf(label, sizeof label, __VA_ARGS__), label)

/* Memset */

static Job memset_job(Byte *to, size_t bytes) {
    static const Byte value = VALUE;
    return (Job){.to = to, .bytes = bytes, .pattern = &value, .pattern_size = 1, .into = &gpu};
}

static int our_memset(Job *job) {
    return !omp_target_memset(job->to, VALUE, job->bytes, gpu.device);
}

/* Always at an aligned address, where the driver is at its best. */
static int driver_memset(Job *job) {
    return wait_for(cuMemsetD8Async((CUdeviceptr)job->to & ~(CUdeviceptr)63, VALUE, job->bytes, streams[0]));
}

static void memsets(void) {
    heading("omp_target_memset beside cuMemsetD8Async", "driver us");
    for (size_t bytes = 64; bytes <= LARGEST; bytes *= 4)
        compare(LABEL("memset %s", size_text(bytes)), our_memset, driver_memset, memset_job(gpu.destination, bytes),
                LEVEL);
}

static long peak_resident_kib(void) {
    struct rusage usage;
    NEED(getrusage(RUSAGE_SELF, &usage));
    return usage.ru_maxrss;
}

/* It runs first, while all that the process has touched is still resident, so a passing buffer shows. */
static void resident(void) {
    Job first = memset_job(gpu.destination, 64);
    need(fills_correctly(our_memset, &first), "a 64-byte memset went wrong");
    long before = peak_resident_kib();
    printf("\n%-56s %10s %10s %7s  goal\n", "Peak resident memory", "KiB", "growth", "");
    for (size_t bytes = MIB; bytes <= LARGEST; bytes *= 16) {
        Job job = memset_job(gpu.destination, bytes);
        bool correct = fills_correctly(our_memset, &job);
        long peak = peak_resident_kib();
        printf("after memset %-43s %10ld %10ld %7s  %-13s ", size_text(bytes), peak, peak - before, "", "1024 KiB");
        verdict(correct, true, peak - before <= 1024, "");
    }
}

static void foreign(void) {
    heading("Memory from cuMemAlloc", "driver us");
    CUdeviceptr block;
    NEED(cuMemAlloc(&block, 256 * MIB + 2 * GUARD));
    for (size_t i = 0; i < COUNT(SPREAD); i++)
        compare(LABEL("foreign memset %s", size_text(SPREAD[i])), our_memset, driver_memset,
                memset_job((Byte *)block + GUARD, SPREAD[i]), LEVEL);
    NEED(cuMemFree(block));
}

typedef struct {
    pthread_t thread;
    Byte *to;
    CUstream stream; /* NULL for ompmem, whose threads have no current context */
    int failed;
} Worker;

static void *work(void *argument) {
    Worker *worker = argument;
    int failed = worker->stream && cuCtxSetCurrent(context);
    for (int call = 0; call < CALLS_PER_THREAD; call++)
        failed |= worker->stream ? cuMemsetD8Async((CUdeviceptr)worker->to, VALUE, 4 * KIB, worker->stream) ||
                                       cuStreamSynchronize(worker->stream)
                                 : !omp_target_memset(worker->to, VALUE, 4 * KIB, gpu.device);
    worker->failed = failed;
    return NULL;
}

static int in_threads(Job *job, bool driver) {
    Worker workers[MOST_THREADS];
    size_t count = job->bytes / (4 * KIB);
    int failed = 0;
    for (size_t i = 0; i < count; i++) {
        workers[i] = (Worker){.to = job->to + i * 4 * KIB, .stream = driver ? streams[i] : NULL};
        NEED(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    }
    for (size_t i = 0; i < count; i++)
        failed |= pthread_join(workers[i].thread, NULL) || workers[i].failed;
    return failed;
}

static int our_threads(Job *job) {
    return in_threads(job, false);
}

static int driver_threads(Job *job) {
    return in_threads(job, true);
}

static void threads(void) {
    heading("Threads at once: wall time over the calls of all", "driver us");
    for (size_t count = 1; count <= MOST_THREADS; count *= 2) {
        Job job = memset_job(gpu.destination, count * 4 * KIB);
        job.calls = count * CALLS_PER_THREAD;
        compare(LABEL("memset 4 KiB, threads: %zu", count), our_threads, driver_threads, job, NO_GOAL);
    }
}

static void *(*llvm_target_memset)(void *, int, size_t, int);

static int llvm_memset(Job *job) {
    return !llvm_target_memset(job->to, VALUE, job->bytes, 0);
}

/* It runs last, so that no other figure is taken with a second runtime in the process. */
static void llvm(const char *path) {
    /* Deep binding keeps its calls of omp_target_memcpy from coming to us. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
    need(library, library ? "" : dlerror());
    void (*start)(void) = dlsym(library, "__tgt_rtl_init"), (*find)(void) = dlsym(library, "__tgt_init_all_rtls");
    llvm_target_memset = dlsym(library, "omp_target_memset");
    need(start && find && llvm_target_memset, "llvm= does not name a libomptarget");
    start();
    find();
    heading("omp_target_memset beside libomptarget's", "LLVM us");
    Job small = memset_job(gpu.destination, 4 * KIB);
    need(fills_correctly(llvm_memset, &small), "libomptarget's device 0 is not this GPU");
    compare("LLVM memset 4 KiB", our_memset, llvm_memset, small, NO_GOAL);
    compare("LLVM memset 1 GiB", our_memset, llvm_memset, memset_job(gpu.destination, GIB), NO_GOAL);
}

/* Patterns, batches and rect fills */

/* Each call has another pattern than the last, so that none can be kept on the device. */
static int our_fill(Job *job) {
    job->pattern = pageable.source + (job->pattern == pageable.source);
    return ompx_target_fill(job->to, job->pattern, job->pattern_size, job->bytes, gpu.device);
}

static void patterns(void) {
    static const size_t sizes[] = {1, 2, 3, 4, 8, 12, 16, 24, 100, 128, 256, 1001, 4096, 4099, 16385, 65535, 65536};
    heading("ompx_target_fill beside an aligned cuMemsetD8Async", "driver us");
    for (int large = 1; large >= 0; large--)
        for (size_t i = 0; i < COUNT(sizes); i++)
            for (int offset = 0; offset < 2; offset++) {
                size_t size = sizes[i], total = large ? 256 * MIB : 4 * KIB;
                Job job = {.to = gpu.destination + offset, .pattern_size = size};
                job.bytes = total < size ? size : total - total % size;
                Goal goal = {large ? 1.15 : size <= 128 ? 2 : 0, 0};
                compare(LABEL("fill %s, pattern %zu%s", total < size ? "once" : size_text(total), size,
                              offset ? ", at base+1" : ""),
                        our_fill, driver_memset, job, goal);
            }
}

static void *range_starts[RANGES];
static size_t range_sizes[RANGES];

static int our_batch(Job *job) {
    return ompx_target_fill_batch(range_starts, range_sizes, RANGES, job->pattern, job->pattern_size, gpu.device);
}

static int driver_batch(Job *job) {
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < RANGES && !result; i++)
        result = cuMemsetD8Async((CUdeviceptr)range_starts[i], *job->pattern, range_sizes[i], streams[0]);
    return wait_for(result);
}

static void batch(void) {
    heading("ompx_target_fill_batch beside a loop with one wait", "driver us");
    Job job = {.to = gpu.destination, .pattern = pageable.source, .into = &gpu, .box = {4 * KIB, RANGES, 1}};
    job.to_array = (Array){12 * KIB, RANGES};
    for (int shuffled = 0; shuffled < 2; shuffled++)
        for (job.pattern_size = 1; job.pattern_size <= 8; job.pattern_size *= 8) {
            for (size_t i = 0; i < RANGES; i++) {
                range_starts[i] = job.to + (shuffled ? i * 387 % RANGES : i) * job.to_array.pitch;
                range_sizes[i] = job.box.width;
            }
            compare(LABEL("batch 1000 x 4 KiB, pattern %zu%s", job.pattern_size, shuffled ? ", out of order" : ""),
                    our_batch, driver_batch, job, (Goal){1. / 15, 0});
        }
}

static int our_rect_fill(Job *job) {
    size_t element = job->pattern_size, volume[] = {job->box.rows, job->box.width / element}, offsets[] = {0, 0},
           dimensions[] = {job->box.rows, job->to_array.pitch / element};
    return ompx_target_fill_rect(job->to, job->pattern, element, 2, volume, offsets, dimensions, gpu.device);
}

static int driver_rect_fill(Job *job) {
    CUdeviceptr to = (CUdeviceptr)job->to;
    size_t pitch = job->to_array.pitch, width = job->box.width / job->pattern_size, rows = job->box.rows;
    unsigned value;
    memcpy(&value, job->pattern, sizeof value);
    return wait_for(job->pattern_size == 1   ? cuMemsetD2D8Async(to, pitch, value, width, rows, streams[0])
                    : job->pattern_size == 2 ? cuMemsetD2D16Async(to, pitch, value, width, rows, streams[0])
                                             : cuMemsetD2D32Async(to, pitch, value, width, rows, streams[0]));
}

static void rect_fills(void) {
    /* Width, rows and pitch, in bytes. */
    static const size_t shapes[][3] = {
        {16, 4, 64},         {256, 64, 512},     {4, 65536, 2048},      {4, 1 << 20, 64},      {100, 100000, 204},
        {2048, 256, 524288}, {4096, 4096, 4608}, {4 * MIB, 8, 5 * MIB}, {16380, 16384, 16388}, {65536, 4096, 66048},
    };
    heading("ompx_target_fill_rect beside cuMemsetD2D*Async", "driver us");
    for (size_t i = 0; i < COUNT(shapes); i++)
        for (size_t element = 1; element <= 4; element *= 2) {
            size_t width = shapes[i][0], rows = shapes[i][1], pitch = shapes[i][2];
            Job job = {.to = gpu.destination, .pattern = pageable.source, .pattern_size = element, .into = &gpu};
            job.box = (Box){width, rows, 1};
            job.to_array = (Array){pitch, rows};
            compare(LABEL("rect fill %zu B x %zu, pitch %zu, D%zu", width, rows, pitch, 8 * element), our_rect_fill,
                    driver_rect_fill, job, NEVER_SLOWER);
        }
}

/* Copies */

static const struct {
    const char *name;
    const Memory *into, *from;
} routes[] = {{"on device", &gpu, &gpu},
              {"up, pageable", &gpu, &pageable},
              {"down, pageable", &pageable, &gpu},
              {"up, pinned", &gpu, &pinned},
              {"down, pinned", &pinned, &gpu}};

static Job copy_job(size_t route, Box box) {
    const Memory *into = routes[route].into;
    return (Job){.to = into->destination, .into = into, .from = routes[route].from, .box = box};
}

static int our_copy(Job *job) {
    return omp_target_memcpy(job->to, job->from->source, job->box.width, 0, 0, job->into->device, job->from->device);
}

static int driver_copy(Job *job) {
    Byte *to = job->to, *from = job->from->source;
    size_t bytes = job->box.width;
    return wait_for(job->into != &gpu   ? cuMemcpyDtoHAsync(to, (CUdeviceptr)from, bytes, streams[0])
                    : job->from != &gpu ? cuMemcpyHtoDAsync((CUdeviceptr)to, from, bytes, streams[0])
                                        : cuMemcpyDtoDAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, streams[0]));
}

static void copies(void) {
    static const size_t sizes[] = {64, 4 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB, 256 * MIB};
    heading("omp_target_memcpy beside cuMemcpy*Async", "driver us");
    for (size_t route = 0; route < COUNT(routes); route++)
        for (size_t i = 0; i < COUNT(sizes); i++) {
            Job job = copy_job(route, (Box){sizes[i], 1, 1});
            double factor = sizes[i] < 256 * MIB ? 0 : job.from == &pageable ? 0.4 : job.into == &pageable ? 0.5 : 0;
            compare(LABEL("copy %s, %s", size_text(sizes[i]), routes[route].name), our_copy, driver_copy, job,
                    (Goal){factor, 0});
        }
}

static int our_rect_copy(Job *job) {
    Box box = job->box;
    size_t volume[] = {box.slices, box.rows, box.width}, offsets[] = {0, 0, 0},
           to[] = {box.slices, job->to_array.height, job->to_array.pitch},
           from[] = {box.slices, job->from_array.height, job->from_array.pitch};
    return omp_target_memcpy_rect(job->to, job->from->source, 1, 3, volume, offsets, offsets, to, from,
                                  job->into->device, job->from->device);
}

static int driver_rect_copy(Job *job) {
    CUDA_MEMCPY3D copy = {
        .srcMemoryType = job->from == &gpu ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
        .srcHost = job->from->source,
        .srcDevice = (CUdeviceptr)job->from->source,
        .srcPitch = job->from_array.pitch,
        .srcHeight = job->from_array.height,
        .dstMemoryType = job->into == &gpu ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
        .dstHost = job->to,
        .dstDevice = (CUdeviceptr)job->to,
        .dstPitch = job->to_array.pitch,
        .dstHeight = job->to_array.height,
        .WidthInBytes = job->box.width,
        .Height = job->box.rows,
        .Depth = job->box.slices,
    };
    return wait_for(cuMemcpy3DAsync(&copy, streams[0]));
}

/* Judges from a 32nd of the box. */
static bool driver_is_too_slow(Job job) {
    size_t *outer = job.box.slices > 1 ? &job.box.slices : &job.box.rows;
    *outer = (*outer + 31) / 32;
    driver_rect_copy(&job);
    return 32 * time_once(driver_rect_copy, &job) > TOO_SLOW;
}

static void rect_copies(void) {
    /* The first array is always on the device: the source, unless the copy goes up. */
    static const struct {
        const char *name;
        Box box;
        Array first, second;
    } shapes[] = {
        {"256^3 strided face", {8, 256, 256}, {2048, 256}, {8, 256}},
        {"256^3 strided face to face", {8, 256, 256}, {2048, 256}, {2048, 256}},
        {"256^3 face of rows", {2048, 1, 256}, {2048, 256}, {2048, 1}},
        {"256^3 contiguous face", {2048, 256, 1}, {2048, 256}, {2048, 256}},
        {NULL, {8, 4, 4}, {64, 8}, {8, 4}},
        {NULL, {256, 16, 1}, {512, 16}, {256, 16}},
        {NULL, {1, 65536, 1}, {64, 65536}, {1, 65536}},
        {NULL, {3, 100000, 1}, {17, 100000}, {5, 100000}},
        {NULL, {24, 128, 128}, {1072, 134}, {24, 128}},
        {NULL, {64, 262144, 1}, {128, 262144}, {64, 262144}},
        {NULL, {100, 100, 100}, {131, 103}, {101, 107}},
        {NULL, {512, 64, 64}, {528, 66}, {528, 66}},
        {NULL, {1001, 1000, 1}, {1003, 1000}, {2001, 1000}},
        {NULL, {4096, 4096, 1}, {8192, 4096}, {4096, 4096}},
        {NULL, {65536, 16, 1}, {65537, 16}, {65536, 16}},
        {NULL, {2048, 256, 256}, {2064, 258}, {2048, 256}},
        {NULL, {65536, 4096, 1}, {66048, 4096}, {65536, 4096}},
    };
    heading("omp_target_memcpy_rect beside cuMemcpy3DAsync (/pitch)", "driver us");
    for (size_t i = 0; i < COUNT(shapes); i++)
        for (size_t route = 0; route < COUNT(routes); route++) {
            Box box = shapes[i].box;
            Job job = copy_job(route, box);
            job.from_array = job.from == &gpu ? shapes[i].first : shapes[i].second;
            job.to_array = job.from == &gpu ? shapes[i].second : shapes[i].first;
            Goal goal = {i > 0 || job.from != &gpu ? 1 : job.into == &gpu ? 1. / 3 : 1. / 4, 0};
            compare(shapes[i].name ? LABEL("rect %s, %s", shapes[i].name, routes[route].name)
                                   : LABEL("rect %zu B x %zu x %zu /%zu /%zu, %s", box.width, box.rows, box.slices,
                                           shapes[i].first.pitch, shapes[i].second.pitch, routes[route].name),
                    our_rect_copy, driver_is_too_slow(job) ? NULL : driver_rect_copy, job, goal);
        }
}

/* Allocation */

static int our_alloc(Job *job) {
    void *block = omp_target_alloc(job->bytes, gpu.device);
    omp_target_free(block, gpu.device);
    return !block;
}

static int driver_alloc(Job *job) {
    CUdeviceptr block;
    return cuMemAlloc(&block, job->bytes) || cuMemFree(block);
}

static void allocations(void) {
    heading("Repeated alloc and free beside cuMemAlloc, cuMemFree", "driver us");
    for (size_t i = 0; i < COUNT(SPREAD); i++) {
        double times[2];
        Job job = memset_job(NULL, SPREAD[i]);
        race(our_alloc, driver_alloc, &job, times);
        job.to = omp_target_alloc(job.bytes, gpu.device);
        bool usable = !our_memset(&job) && repeats(read_back(&gpu, job.to, job.bytes), job.bytes, job.pattern, 1);
        omp_target_free(job.to, gpu.device);
        report(LABEL("alloc and free %s", size_text(job.bytes)), times, (Goal){0, 1}, usable);
    }
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*run)(void);
    } sections[] = {{"resident", resident},    {"memset", memsets},        {"foreign", foreign},
                    {"threads", threads},      {"patterns", patterns},     {"batch", batch},
                    {"rect-fill", rect_fills}, {"rect-copy", rect_copies}, {"copy", copies},
                    {"alloc", allocations}};
    const char *llvm_path = NULL;
    unsigned chosen = 0;
    for (int i = 1; i < count; i++) {
        size_t section = 0;
        while (section < COUNT(sections) && strcmp(arguments[i], sections[section].name))
            section++;
        if (section < COUNT(sections)) {
            chosen |= 1u << section;
        } else if (!strncmp(arguments[i], "llvm=", 5)) {
            llvm_path = arguments[i] + 5;
        } else {
            fprintf(stderr, "unknown section \"%s\"; there are:", arguments[i]);
            for (section = 0; section < COUNT(sections); section++)
                fprintf(stderr, " %s", sections[section].name);
            fputs(" llvm=/path/to/libomptarget.so\n", stderr);
            return 2;
        }
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    double start = microseconds();
    set_up();
    for (size_t section = 0; section < COUNT(sections); section++)
        if (!chosen || chosen >> section & 1)
            sections[section].run();
    if (llvm_path)
        llvm(llvm_path);
    printf("\n%d lines in %.0f s: %d missed a goal, %d wrong\n", tally.lines, (microseconds() - start) / 1e6,
           tally.missed, tally.wrong);
    return tally.wrong > 0;
}
