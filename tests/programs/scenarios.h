/* A program of scenarios that check themselves. Its argument names the one to run. */
#define _GNU_SOURCE
#include <ompmem.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define HOST ompx_initial_device
#define SIZES(...) ((const size_t[]){__VA_ARGS__})

static inline void check(int holds, const char *text, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: not true: %s\nlast error: %s\n", line, text, ompx_target_last_error());
        _exit(99);
    }
}
#define CHECK(condition) check(!!(condition), #condition, __LINE__)

/* Whether the last error is `routine`'s and holds `cause`. It then makes way for the next. */
static inline int said(const char *routine, const char *cause) {
    const char *message = ompx_target_last_error();
    if (strstr(message, routine) != message || message[strlen(routine)] != ':' || !strstr(message, cause))
        return 0;
    return ompx_target_pointer_info(NULL, NULL) != 0;
}

#define REFUSED(routine, arguments, cause) CHECK(routine arguments != 0 && said(#routine, cause))
#define REFUSED_NULL(routine, arguments, cause) CHECK(routine arguments == NULL && said(#routine, cause))
#define REFUSED_VOID(routine, arguments, cause) CHECK((routine arguments, said(#routine, cause)))

static inline unsigned char *filled(size_t size, int value, int device) {
    unsigned char *block = omp_target_alloc(size, device);
    CHECK(block && omp_target_memset(block, value, size, device) == block);
    return block;
}

/* Whether `size` bytes on a device are repeats of a pattern. It uses no heap. */
static inline int repeats(const void *block, size_t size, const void *pattern, size_t pattern_size, int device) {
    unsigned char piece[16384];
    for (size_t done = 0, length; done < size; done += length) {
        length = sizeof piece - sizeof piece % pattern_size;
        length = size - done < length ? size - done : length;
        CHECK(omp_target_memcpy(piece, block, length, 0, done, HOST, device) == 0);
        if (memcmp(piece, pattern, pattern_size) || memcmp(piece, piece + pattern_size, length - pattern_size))
            return 0;
    }
    return 1;
}

static inline int holds(const void *block, size_t size, unsigned char value, int device) {
    return repeats(block, size, &value, 1, device);
}

/* Allocates, fills, reads and frees. */
static inline void works(int device, size_t size) {
    unsigned char *block = filled(size, 0x5a, device);
    CHECK(holds(block, size, 0x5a, device));
    CHECK(ompx_target_fill(block, "abc", 3, size - size % 3, device) == 0);
    CHECK(repeats(block, size - size % 3, "abc", 3, device));
    omp_target_free(block, device);
}

/* Lets the process map only `spare` more bytes than it has now. */
static inline void leave_room_for(size_t spare) {
    size_t pages = 0;
    struct rlimit limit, granted;
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(statm && fscanf(statm, "%zu", &pages) == 1 && fclose(statm) == 0 && getrlimit(RLIMIT_AS, &limit) == 0);
    limit.rlim_cur = pages * sysconf(_SC_PAGESIZE) + spare;
    /* An emulator may ignore the limit, and a scenario would then take the machine's memory. */
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0 && getrlimit(RLIMIT_AS, &granted) == 0);
    CHECK(granted.rlim_cur == limit.rlim_cur);
}

static inline pthread_t start(void *(*body)(void *), intptr_t argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, (void *)argument) == 0);
    return thread;
}

static struct scenario {
    const char *name;
    void (*run)(void);
} scenarios[64];
static int scenario_count;

#define SCENARIO(name)                                                                                                 \
    static void name(void);                                                                                            \
    __attribute__((constructor)) static void add_##name(void) {                                                        \
        scenarios[scenario_count++] = (struct scenario){#name, name};                                                  \
    }                                                                                                                  \
    static void name(void)

int main(int count, char **arguments) {
    for (int i = 0; i < scenario_count; i++)
        if (count == 2 && !strcmp(arguments[1], scenarios[i].name))
            return scenarios[i].run(), 0;
    fprintf(stderr, "name one of the scenarios\n");
    return 98;
}
