/* The program that the profiler's tests watch. Its first argument names a scenario.
 * The tests find a call's line by the comment after it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <ompmem.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), _exit(99)))
#define MIB ((size_t)1 << 20)

static char *block;
static volatile long filled;

static void fill(long times) {
    for (long i = 0; i < times; i++, filled++)
        CHECK(omp_target_memset(block, 1, 64, 0));
}

static inline __attribute__((always_inline)) void clear(void *memory) {
    CHECK(omp_target_memset(memory, 0, MIB, 0)); /* clear */
}

static void free_block(void) {
    omp_target_free(block, 0);
}

static __attribute__((noinline)) void tour(void) {
    static char host[4096];
    void *large = omp_target_alloc(4 * MIB, 0);
    for (int i = 0; i < 3; i++)
        clear(large);
    void *other = NULL;
    for (int i = 0; i < 2; i++)
        other = omp_target_alloc(MIB, 1); /* leak */
    CHECK(!omp_target_memcpy(large, host, sizeof host, 0, 0, 0, -1));
    CHECK(!omp_target_memcpy_async(other, large, 512, 0, 0, 1, 0, 0, NULL));
    const size_t volume[] = {4, 8}, origin[] = {0, 0}, whole[] = {16, 16};
    CHECK(!omp_target_memcpy_rect(host, other, 8, 2, volume, origin, origin, whole, whole, -1, 1));
    CHECK(!omp_target_associate_ptr(host, large, 128, 0, 0) && !omp_target_disassociate_ptr(host, 0));
    CHECK(!omp_target_alloc((size_t)1 << 60, 0));
    omp_target_free(large, 0);
}

static _Atomic int churning;

static void *churn(void *times) {
    for (long i = 0; i < (long)times; i++) {
        churning += i == 1;
        void *memory = omp_target_alloc(256, 0);
        CHECK(omp_target_memset(memory, 2, 256, 0));
        omp_target_free(memory, 0);
    }
    return NULL;
}

static void threads(void) {
    pthread_t ids[8];
    for (int i = 0; i < 8; i++)
        CHECK(!pthread_create(&ids[i], NULL, churn, (void *)2000));
    for (int i = 0; i < 8; i++)
        pthread_join(ids[i], NULL);
}

static void await(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* The parent fills 3 times, a forked child 5 times, an executed one 7 times, and a third child never. */
static void family(char *self) {
    fill(1);
    CHECK(!chdir("/"));
    for (int i = 0; i < 3; i++) {
        pid_t child = fork();
        if (!child && i == 1)
            execl(self, self, "fill", "7", NULL);
        if (!child && i == 0)
            fill(5), exit(0);
        if (!child)
            block = NULL, exit(0);
        await(child);
    }
    fill(2);
}

/* Forks, and then exits, while other threads are in the middle of calls. */
static void busy(void) {
    pthread_t id;
    for (int i = 0; i < 2; i++)
        CHECK(!pthread_create(&id, NULL, churn, (void *)(1L << 40)));
    while (churning < 2)
        usleep(100);
    for (int i = 0; i < 10; i++) {
        pid_t child = fork();
        if (!child)
            fill(5), exit(0);
        await(child);
    }
}

static void plugin(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library && !chdir("/"));
    CHECK(((int (*)(void *))dlsym(library, "größe"))(block));
    CHECK(!dlclose(library) && !dlopen(path, RTLD_NOW | RTLD_NOLOAD));
}

/* As a daemon does: the profiler's descriptors come to mean a file of the program's. */
static void reuse_descriptors(void) {
    int own = open("own", O_WRONLY | O_CREAT, 0600);
    for (int descriptor = 3; descriptor < 32; descriptor++)
        CHECK(dup2(own, descriptor) == descriptor);
    fill(10000);
    CHECK(write(3, "mine", 4) == 4);
}

/* It prints how many fills have returned. */
static void exit_now(int signal) {
    char text[32];
    int length = snprintf(text, sizeof text, "%ld", filled);
    block = NULL;
    exit(signal != SIGALRM || write(STDOUT_FILENO, text, length) != length);
}

/* Arenas are listed by age, and the collector's may be older or younger. So this thread's is known by what it holds. */
#define BALLAST_MIB 48

static ssize_t interrupt(void *cookie, const char *line, size_t size) {
    (void)cookie;
    CHECK(!memmem(line, size, "Total", 5));
    if (memmem(line, size, "in use", 6) && atol((char *)memchr(line, '=', size) + 1) / MIB == BALLAST_MIB)
        raise(SIGALRM);
    return size;
}

/* glibc holds an arena's lock while it writes its statistics, so the handler's exit must not need this thread's.
 * This is not the main thread, whose arena the destructors of other libraries need. */
static void *exit_in_malloc(void *unused) {
    fill(3);
    /* In pieces, because a large block would be in no arena. */
    for (int i = 0; i < 16 * BALLAST_MIB; i++) {
        void *volatile piece = malloc(MIB / 16);
        CHECK(piece);
    }
    signal(SIGALRM, exit_now);
    stderr = fopencookie(NULL, "w", (cookie_io_functions_t){.write = interrupt});
    setbuf(stderr, NULL);
    malloc_stats();
    CHECK(!"this thread's arena");
    return unused;
}

static __attribute__((noinline)) void misuse(void) {
    for (int i = 0; i < 50; i++)
        CHECK(!omp_target_memset(block, 0, MIB + 1, 0)); /* refused */
    CHECK(ompx_target_alloc_pinned(2 * MIB, 0));
}

static void waste(void) {
    static char host[1 << 16] = "the same";
    for (volatile int i = 0; i < 5; i++) {
        void *memory = omp_target_alloc(sizeof host, 0);                   /* again */
        CHECK(!omp_target_memcpy(memory, host, sizeof host, 0, 0, 0, -1)); /* same */
        omp_target_free(memory, 0);
    }
    for (volatile int i = 0; i < 3; i++)
        CHECK(omp_target_alloc(sizeof host, 0)); /* only one could have had that block */
    for (int i = 0; i < 100; i++)
        CHECK(!omp_target_memcpy(block, &i, sizeof i, 4 * i, 0, 0, -1)); /* small */
    /* These cannot be one. */
    for (int i = 100; i < 200; i++)
        CHECK(omp_target_memset(block, i, 8, 0) && !omp_target_memcpy(block, &i, sizeof i, 0, 0, 0, -1));
}

int main(int argc, char **argv) {
    CHECK(argc > 1 && !atexit(free_block));
    block = omp_target_alloc(MIB, 0);
    if (!strcmp(argv[1], "tour"))
        tour();
    else if (!strcmp(argv[1], "fill"))
        fill(atol(argv[2]));
    else if (!strcmp(argv[1], "threads"))
        threads();
    else if (!strcmp(argv[1], "family"))
        family(argv[0]);
    else if (!strcmp(argv[1], "busy"))
        busy();
    else if (!strcmp(argv[1], "plugin"))
        plugin(argv[2]);
    else if (!strcmp(argv[1], "descriptors"))
        reuse_descriptors();
    else if (!strcmp(argv[1], "killed"))
        fill(10000), raise(SIGKILL);
    else if (!strcmp(argv[1], "alarm"))
        signal(SIGALRM, exit_now), ualarm(atoi(argv[2]), 0), fill(1L << 40);
    else if (!strcmp(argv[1], "in_malloc"))
        CHECK(!pthread_create(&(pthread_t){0}, NULL, exit_in_malloc, NULL)), pause();
    else if (!strcmp(argv[1], "stalls"))
        fill(10000), puts("stalled"), fflush(stdout), pause();
    else if (!strcmp(argv[1], "orphaned"))
        CHECK(argc == 3 && !kill(atoi(argv[2]), SIGKILL)), fill(100000);
    else if (!strcmp(argv[1], "last_thread"))
        CHECK(!pthread_create(&(pthread_t){0}, NULL, churn, (void *)2000)), pthread_exit(NULL);
    else if (!strcmp(argv[1], "misuse"))
        misuse();
    else if (!strcmp(argv[1], "waste"))
        waste();
    else if (!strcmp(argv[1], "limited"))
        CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){16384, 16384})), fill(10000);
    else
        CHECK(!"a known scenario");
    puts("done");
    return 0;
}
