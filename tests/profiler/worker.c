/* A thread that goes on while `exit` waits for the profile, when the runtime and the program's globals are gone.
 *
 * The trace must go to /dev/fd/50 and the summary to /dev/fd/51. The end of the trace shows that the wait has begun,
 * and the summary's pipe is full until the worker has done what would end the process. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int trace[2], summary[2];
static const char *deed;
static atomic_int has_worker, worker_id, is_destructing;
static int *volatile destroyed;

// It then offloads before the wait, once the runtime's exit handler has run.
static int is_early(void) {
    return !strcmp(deed, "early");
}

static int offload(void) {
    int value = 41;
#pragma omp target map(tofrom : value)
    value++;
    return value;
}

static void *worker(void *unused) {
    for (char last = 0, next; !is_early() && read(trace[0], &next, 1) == 1 && (last != '\n' || next != ']');)
        last = next;
    while (is_early() && !is_destructing)
        sched_yield();
    worker_id = gettid();
    if (!strcmp(deed, "offload") || is_early())
        offload();
    else if (!strcmp(deed, "abort"))
        abort();
    else if (!strcmp(deed, "exit"))
        exit(97);
    else
        *destroyed = 1;
    _exit(98);
    return unused;
}

static int sleeps(int thread) {
    char path[64], text[512] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    int file = open(path, O_RDONLY), is_asleep = read(file, text, sizeof text - 1) > 0 && strstr(text, ") S ");
    close(file);
    return is_asleep;
}

__attribute__((destructor)) static void let_an_early_worker_go(void) {
    is_destructing = 1;
    while (has_worker && is_early() && (!worker_id || !sleeps(worker_id)))
        sched_yield();
}

static void *reader(void *unused) {
    char text[4096];
    while (!worker_id || !sleeps(worker_id))
        sched_yield();
    while (read(summary[0], text, sizeof text) > 0)
        continue;
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 2 || pipe(trace) || pipe2(summary, O_NONBLOCK) || dup2(trace[1], 50) < 0 || dup2(summary[1], 51) < 0)
        return 99;
    deed = argv[1];
    fcntl(summary[0], F_SETFL, 0);
    while (write(51, "full....", 8) > 0)
        continue;
    printf("result %d\n", offload());
    has_worker = 1;
    return pthread_create(&(pthread_t){0}, NULL, worker, NULL) || pthread_create(&(pthread_t){0}, NULL, reader, NULL);
}
