/* What a program may do around the routines: fork, dlopen, cancel, and spare its stack and memory.
 * Built as a module, it has a constructor that does what MODULE_DOES says. */
#include "unaware.h"
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/wait.h>

/* libomp looks the host's number up with `dlsym` each time, so that is done beforehand. */
static int host;

static void *work(void *unused) {
    byte *block = omp_target_alloc(64, 0), sent[64] = {7}, back[64];
    CHECK(!omp_target_memcpy(block, sent, 64, 0, 0, 0, host) && !omp_target_memcpy(back, block, 64, 0, 0, host, 0));
    CHECK(back[0] == 7);
    omp_target_free(block, 0);
    return unused;
}

static pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}

#ifdef MODULE
__attribute__((constructor)) static void construct(void) {
    if (sscanf(getenv("MODULE_DOES"), "join %d", &host) == 1)
        pthread_join(start(work, NULL), NULL);
    else
        ((void (*)(void))strtoull(getenv("MODULE_DOES"), NULL, 10))();
}
#else
static void load_module(void) {
    CHECK(dlopen(getenv("MODULE"), RTLD_NOW));
}

/* The loader's lock is held by a constructor, which waits for a thread that calls. */
static void constructor_waits(void) {
    char order[32];
    sprintf(order, "join %d", host = HOST);
    setenv("MODULE_DOES", order, 1);
    work(NULL);
    load_module();
}

static sem_t entered, finished;

static void wait_for_the_first_call(void) {
    sem_post(&entered);
    sem_wait(&finished);
}

static void *load(void *unused) {
    return load_module(), unused;
}

/* The same, for the first call of the process. The runtime has started, which may need that lock. */
static void first_call_during_dlopen(void) {
    char address[32];
    sprintf(address, "%ju", (uintmax_t)(uintptr_t)wait_for_the_first_call);
    setenv("MODULE_DOES", address, 1);
    sem_init(&entered, 0, 0), sem_init(&finished, 0, 0);
    void *(*alloc)(size_t, int) = (void *(*)(size_t, int))of_the_runtime("omp_target_alloc");
    CHECK(alloc(1, 0));
    host = ((int (*)(void))of_the_runtime("omp_get_initial_device"))();
    pthread_t loading = start(load, NULL);
    sem_wait(&entered);
    work(NULL);
    sem_post(&finished);
    pthread_join(loading, NULL);
}

static void in_child(void (*body)(void)) {
    int status;
    pid_t child = fork();
    if (child == 0)
        alarm(30), body(), _exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int stop, turns;

static void lock(void) {
    pthread_mutex_lock(&mutex);
}

static void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

static void *work_under_the_mutex(void *unused) {
    for (; !stop; usleep(10)) {
        lock();
        turns++;
        for (int i = 0; i < 100; i++)
            omp_target_free(omp_target_alloc(64, HOST), HOST);
        unlock();
    }
    return unused;
}

static void allocate_on_the_host(void) {
    void *block = omp_target_alloc(64, HOST);
    CHECK(block);
    omp_target_free(block, HOST);
}

/* The program's own fork handlers wait for a thread that is calling. */
static void fork_handlers(void) {
    pthread_atfork(lock, unlock, unlock);
    pthread_t thread = start(work_under_the_mutex, NULL);
    for (int i = 0; i < 100; i++) {
        for (int before = turns; turns == before;)
            usleep(10);
        in_child(allocate_on_the_host);
    }
    stop = 1;
    pthread_join(thread, NULL);
}

static int hold_the_list(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)object, (void)size, (void)unused;
    return wait_for_the_first_call(), 1;
}

static void *list_objects(void *unused) {
    return dl_iterate_phdr(hold_the_list, NULL), unused;
}

/* The child inherits the lock of the loader's list taken, and calls from a new place. */
static void fork_while_listing(void) {
    sem_init(&entered, 0, 0), sem_init(&finished, 0, 0);
    host = HOST;
    work(NULL);
    pthread_t thread = start(list_objects, NULL);
    sem_wait(&entered);
    in_child(allocate_on_the_host);
    sem_post(&finished);
    pthread_join(thread, NULL);
}

static void cancelled_taskgroup(void) {
    byte *block = omp_target_alloc(1 << 20, 0);
    CHECK(omp_get_cancellation());
#pragma omp taskgroup
    {
#pragma omp task
        {
#pragma omp cancel taskgroup
        }
        CHECK(!omp_target_memset_async || omp_target_memset_async(block, 0, 1 << 20, 0, 0, NULL));
    }
}

enum { LARGE = 20 << 20 };

static void *copy_until_cancelled(void *block) {
    static byte array[LARGE];
    /* Pending from the start, it would act at the first cancellation point inside a routine. */
    pthread_cancel(pthread_self());
    for (int i = 0; i < 3; i++) {
        CHECK(omp_target_memcpy(block, array, LARGE, 0, 0, 0, HOST) == 0);
        omp_target_free(omp_target_alloc((size_t)LARGE << i, 0), 0);
        set(block, 1, LARGE, 0);
        omp_target_memcpy(block, array, 1, 0, 0, HOST + 1, HOST);
    }
    stop = 1;
    pthread_testcancel();
    return NULL;
}

static void cancelled_thread(void) {
    void *result, *block = omp_target_alloc(LARGE, 0);
    pthread_join(start(copy_until_cancelled, block), &result);
    CHECK(result == PTHREAD_CANCELED && stop && HOLDS(block, 1, LARGE, 0));
}

static void *use_everything(void *unused) {
    static byte array[LARGE];
    byte *block = omp_target_alloc(LARGE, 0);
    const size_t volume[] = {2, 2}, origin[] = {0, 0}, whole[] = {8, 8};
    CHECK(omp_target_memcpy(block, array, LARGE, 0, 0, 0, HOST) == 0);
    CHECK(omp_target_memcpy_rect(block, array, 1, 2, volume, origin, origin, whole, whole, 0, HOST) == 0);
    set(block, 1, LARGE, 0);
#if defined __clang__ || __GNUC__ >= 13
    CHECK(!omp_target_memcpy_rect_async(block, array, 1, 2, volume, origin, origin, whole, whole, 0, HOST, 0, NULL));
#pragma omp taskwait
#endif
    omp_target_free(block, 0);
    return unused;
}

/* With OMP_STACKSIZE=16k. */
static void small_stack(void) {
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 1)
        use_everything(NULL);
}

/* Prints whether a block of which one byte in 2 MiB is written takes much memory. */
static void sparse_block(void) {
    enum { STEP = 2 << 20, STEPS = 64, PAGE = 4096 };
    static byte is_resident[STEP / PAGE * (STEPS - 1)];
    byte *block = omp_target_alloc(STEP * STEPS, HOST);
    for (size_t step = 0; step < STEPS; step++)
        block[step * STEP] = 1, set(block + step * STEP + 1, 2, 1, HOST);
    CHECK(mincore(block + (-(uintptr_t)block & (PAGE - 1)), sizeof is_resident * PAGE, is_resident) == 0);
    size_t resident = 0;
    for (size_t page = 0; page < sizeof is_resident; page++)
        resident += is_resident[page] & 1;
    printf("mostly resident: %d\n", resident > sizeof is_resident / 4);
}

int main(int argc, char **argv) {
    run_a_region();
    SCENARIO(constructor_waits);
    SCENARIO(first_call_during_dlopen);
    SCENARIO(fork_handlers);
    SCENARIO(fork_while_listing);
    SCENARIO(cancelled_taskgroup);
    SCENARIO(cancelled_thread);
    SCENARIO(small_stack);
    SCENARIO(sparse_block);
    return 2;
}
#endif
