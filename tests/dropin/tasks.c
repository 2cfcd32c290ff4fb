/* The asynchronous routines as tasks of the compiler's runtime. */
#include "check.h"
#include <ompmem.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

/* Under libomp, LARGE is work for another thread even outside a parallel region. */
enum { LARGE = 1 << 20, BYTES = 256, OBJECTS = 2, ROUTINES = 5, EMPTY = ROUTINES - 1 };
/* Only clang can put several items into one depend object. */
#ifdef __clang__
enum { ITEMS = 3 };
#else
enum { ITEMS = 1 };
#endif

static int device;

/* Until another thread has brought it about. The harness ends a program that hangs. */
#define AWAIT(condition)                                                                                               \
    while (!(condition))                                                                                               \
    usleep(100)
#define IS_SET(flag) __atomic_load_n(&(flag), __ATOMIC_SEQ_CST)

/* Gives work that was wrongly started the time to show. No correct run depends on it. */
static void let_others_overtake(void) {
    usleep(5000);
}

/* Sets BYTES bytes to 7, but the last routine is given no bytes. Arguments are spoilt as soon as it returns. */
static void start(int routine, char *block, int count, omp_depend_t *list) {
    static const char sevens[BYTES] = {[0 ... BYTES - 1] = 7};
    size_t volume[] = {16, 16}, whole[] = {16, 16}, origin[] = {0, 0};
    char pattern[] = {7, 7};
    switch (routine) {
    case 0:
    case EMPTY:
        CHECK(omp_target_memset_async(block, 7, routine == EMPTY ? 0 : BYTES, device, count, list) == block);
        break;
    case 1:
        CHECK(!omp_target_memcpy_async(block, sevens, BYTES, 0, 0, device, -1, count, list));
        break;
    case 2:
        CHECK(!omp_target_memcpy_rect_async(block, sevens, 1, 2, volume, origin, origin, whole, whole, device, -1,
                                            count, list));
        break;
    default:
        CHECK(!ompx_target_fill_async(block, pattern, 2, BYTES, device, count, list));
    }
    *(volatile size_t *)volume = *(volatile size_t *)whole = *(volatile size_t *)origin = *(volatile char *)pattern = 1;
}

/* A slow task writes the block and holds one item of one object. The routine must come after it,
 * and a task that depends on the routine alone after both. Returns whether they did. */
static int is_ordered(int routine, int object, int item, int with_dependences) {
    char *block = omp_target_alloc(BYTES, device), keys[OBJECTS][ITEMS], done;
    int all_started = 0, written = 0, follower_ran = 0, follower_saw = 0;
    omp_depend_t list[OBJECTS + 1];
    (void)keys, (void)done;
    CHECK(omp_target_memset(block, 0, BYTES, device));
#pragma omp parallel num_threads(4)
#pragma omp single
    {
        for (int o = 0; o < OBJECTS; o++) {
#ifdef __clang__
#pragma omp depobj(list[o]) depend(iterator(i = 0 : ITEMS), in : keys[o][i])
#else
#pragma omp depobj(list[o]) depend(in : keys[o][0])
#endif
        }
#pragma omp depobj(list[OBJECTS]) depend(out : done)
#pragma omp task depend(out : keys[object][item])
        {
            AWAIT(IS_SET(all_started));
            if (with_dependences)
                let_others_overtake();
            else
                AWAIT(IS_SET(follower_ran) && (routine == EMPTY || HOLDS(block, 7, BYTES, device)));
            CHECK(omp_target_memset(block, 1, BYTES, device));
            __atomic_store_n(&written, 1, __ATOMIC_SEQ_CST);
        }
        start(routine, block, with_dependences ? OBJECTS + 1 : 0, list);
        for (int o = 0; o <= OBJECTS; o++) {
#pragma omp depobj(list[o]) destroy
        }
#pragma omp task depend(in : done)
        {
            follower_saw = IS_SET(written) && (routine == EMPTY || HOLDS(block, 7, BYTES, device));
            __atomic_store_n(&follower_ran, 1, __ATOMIC_SEQ_CST);
        }
        __atomic_store_n(&all_started, 1, __ATOMIC_SEQ_CST);
#pragma omp taskwait
    }
    int came_last = routine == EMPTY || HOLDS(block, 7, BYTES, device);
    omp_target_free(block, device);
    return came_last && follower_saw;
}

static void count_ordered(int with_dependences) {
    int ordered = 0;
    for (int routine = 0; routine < ROUTINES; routine++)
        for (int item = 0; item < OBJECTS * ITEMS; item++)
            ordered += is_ordered(routine, item / ITEMS, item % ITEMS, with_dependences);
    puts(ordered == ROUTINES * OBJECTS * ITEMS ? "all ordered" : ordered ? "some ordered" : "none ordered");
}

static void order(void) {
    count_ordered(1);
}
static void order_without_dependences(void) {
    count_ordered(0);
}

/* One object, followed in memory by what could be the kind in one of GCC's. The call must return
 * before its predecessor ends, for that waits for it. */
static void one_object(void) {
    char *block = omp_target_alloc(BYTES, device);
    for (size_t after = 0; after < 7; after++) {
        struct {
            omp_depend_t object;
            size_t after;
        } list = {.after = after};
        int returned = 0;
#pragma omp parallel num_threads(2)
#pragma omp single
        {
#pragma omp depobj(list.object) depend(inout : block[0])
#pragma omp task depend(out : block[0])
            {
                AWAIT(IS_SET(returned));
                let_others_overtake();
                CHECK(omp_target_memset(block, 1, BYTES, device));
            }
            start(0, block, 1, &list.object);
            __atomic_store_n(&returned, 1, __ATOMIC_SEQ_CST);
#pragma omp taskwait
        }
        CHECK(HOLDS(block, 7, BYTES, device));
    }
}

/* Outside a parallel region: a chain of calls. */
static void *chain(void *rounds) {
    char *first = omp_target_alloc(LARGE, device), *second = omp_target_alloc(LARGE, device);
    omp_depend_t link;
#pragma omp depobj(link) depend(inout : first[0])
    for (int round = 1; round <= *(int *)rounds; round++) {
        CHECK(omp_target_memset_async(first, round, LARGE, device, 1, &link));
        CHECK(!omp_target_memcpy_async(second, first, LARGE, 0, 0, device, device, 1, &link));
        CHECK(omp_target_memset_async(first, 0, LARGE, device, 1, &link));
#pragma omp taskwait
        CHECK(HOLDS(second, round, LARGE, device));
        CHECK(omp_target_memset_async(second, 0, BYTES, device, 0, NULL));
#pragma omp taskwait
        CHECK(HOLDS(second, 0, BYTES, device));
    }
#pragma omp depobj(link) destroy
    omp_target_free(first, device);
    omp_target_free(second, device);
    return NULL;
}

static void pthreads(void) {
    pthread_t threads[16];
    int rounds = 10;
    for (int i = 0; i < 16; i++)
        CHECK(pthread_create(&threads[i], NULL, chain, &rounds) == 0);
    chain(&rounds);
    for (int i = 0; i < 16; i++)
        pthread_join(threads[i], NULL);
}

#ifndef NO_REGIONS
static void fill_between_regions(size_t size) {
    char *block = omp_target_alloc(size, device), seen = 0;
    omp_depend_t link;
#pragma omp depobj(link) depend(inout : block[0])
#pragma omp target nowait depend(out : block[0]) device(device) is_device_ptr(block)
    {
#ifndef ON_GPU
        /* A fill that did not wait would come first. */
        usleep(30000);
#endif
        block[5] = 1;
    }
    CHECK(omp_target_memset_async(block, 7, size, device, 1, &link));
#pragma omp target nowait depend(in : block[0]) device(device) is_device_ptr(block) map(from : seen)
    seen = block[5];
#pragma omp taskwait
    CHECK(seen == 7);
}

static void between_regions(void) {
    fill_between_regions(BYTES);
    fill_between_regions(LARGE);
}
#endif

/* The program's own task is made when the work is over, but libomp has yet to hear of that. */
static void late_follower(void) {
    char *block = omp_target_alloc(LARGE, device);
    omp_depend_t link;
#pragma omp depobj(link) depend(out : block[0])
    for (int round = 1; round < 6; round++) {
        int saw = 0;
        CHECK(omp_target_memset_async(block, round, LARGE, device, 1, &link));
        AWAIT(HOLDS(block, round, LARGE, device));
        let_others_overtake();
#pragma omp task depend(in : block[0]) shared(saw)
        saw = HOLDS(block, round, LARGE, device);
#pragma omp taskwait
        CHECK(saw);
    }
}

static int has_returned;

/* Holds whoever touches the source until the call has returned. */
static void on_fault(int signal, siginfo_t *fault, void *context) {
    (void)signal, (void)context;
    AWAIT(IS_SET(has_returned));
    mprotect(fault->si_addr - (size_t)fault->si_addr % getpagesize(), getpagesize(), PROT_READ);
}

static void overlaps_the_caller(void) {
    char *block = omp_target_alloc(LARGE, device),
         *zeros = mmap(NULL, LARGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    CHECK(omp_target_memset(block, 1, LARGE, device));
    CHECK(!omp_target_memcpy_async(block, zeros, LARGE, 0, 0, device, -1, 0, NULL));
    __atomic_store_n(&has_returned, 1, __ATOMIC_SEQ_CST);
#pragma omp taskwait
    CHECK(HOLDS(block, 0, LARGE, device));
}

static void refusals(void) {
    char *block = omp_target_alloc(BYTES, device);
    omp_depend_t list[2];
#pragma omp depobj(list[0]) depend(in : block[0])
    CHECK(omp_target_memset(block, 1, BYTES, device));
    CHECK(!omp_target_memset_async(block, 2, BYTES + 1, device, 1, list));
    CHECK(ompx_target_fill_async(block, "\2", 1, BYTES, device, -1, list) != 0);
    CHECK(ompx_target_fill_async(block, "\2", 1, BYTES, device, 1, NULL) != 0);
    memset(&list[1], 0, sizeof list[1]);
    CHECK(!omp_target_memset_async(block, 2, BYTES, device, 2, list));
    CHECK(strstr(ompx_target_last_error(), "depend object 1"));
#pragma omp taskwait
    CHECK(HOLDS(block, 1, BYTES, device));
}

/* The block is freed after the call was accepted and before its task runs. */
static void late_failure(void) {
    char *block = omp_target_alloc(BYTES, device);
    int returned = 0;
    omp_depend_t link;
#pragma omp parallel num_threads(2)
#pragma omp single
    {
#pragma omp depobj(link) depend(in : block[0])
#pragma omp task depend(out : block[0])
        {
            AWAIT(IS_SET(returned));
            omp_target_free(block, device);
        }
        start(0, block, 1, &link);
        __atomic_store_n(&returned, 1, __ATOMIC_SEQ_CST);
#pragma omp taskwait
    }
}

static void exit_pending(void) {
    char *block = omp_target_alloc(LARGE, device);
    omp_depend_t link;
#pragma omp depobj(link) depend(inout : block[0])
    for (int i = 0; i < 20; i++)
        CHECK(omp_target_memset_async(block, i, LARGE, device, i % 2, &link));
    exit(5);
}

static char *copied;

static void check_the_copy(void) {
    CHECK(copied[LARGE - 1] == 0);
    puts("copied");
}

/* Holds the copy for longer than a wait with a limit would last. */
static void on_slow_fault(int signal, siginfo_t *fault, void *context) {
    (void)signal, (void)context;
    static int is_late;
    if (!__atomic_exchange_n(&is_late, 1, __ATOMIC_SEQ_CST))
        sleep(11);
    mprotect(fault->si_addr - (size_t)fault->si_addr % getpagesize(), getpagesize(), PROT_READ);
}

static void exit_waits(void) {
    char *zeros = mmap(NULL, LARGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    copied = memset(malloc(LARGE), 1, LARGE);
    atexit(check_the_copy);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_slow_fault, .sa_flags = SA_SIGINFO}, NULL);
    CHECK(!omp_target_memcpy_async(copied, zeros, LARGE, 0, 0, -1, -1, 0, NULL));
}

static void once(void) {
    chain(&(int){1});
}

static void in_exit_handler(void) {
    atexit(once);
    once();
}

static void forked(void) {
    once();
    int status;
    pid_t child = fork();
    if (child == 0)
        once(), _exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv) {
    device = omp_get_default_device();
    SCENARIO(order);
    SCENARIO(order_without_dependences);
    SCENARIO(one_object);
    SCENARIO(pthreads);
#ifndef NO_REGIONS
    SCENARIO(between_regions);
#endif
    SCENARIO(overlaps_the_caller);
    SCENARIO(late_follower);
    SCENARIO(refusals);
    SCENARIO(late_failure);
    SCENARIO(exit_pending);
    SCENARIO(exit_waits);
    SCENARIO(in_exit_handler);
    SCENARIO(forked);
    return 2;
}
