/* A signal's handler calls `exit` while its thread holds the one lock of the heap, as with MALLOC_ARENA_MAX=1.
 * This lock lets its holder pass, because the destructors of other libraries use the heap too. */
#define _GNU_SOURCE
#include <ompmem.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t heap = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

void *__libc_malloc(size_t);

void *malloc(size_t size) {
    pthread_mutex_lock(&heap);
    void *block = __libc_malloc(size);
    pthread_mutex_unlock(&heap);
    return block;
}

static void leave(int signal) {
    signal == SIGTERM ? exit(5) : _exit(5);
}

int main(int argc, char **argv) {
    omp_target_memset(omp_target_alloc(64, 0), 0, 64, 0);
    signal(SIGTERM, leave), signal(SIGUSR1, leave);
    pthread_mutex_lock(&heap);
    return raise(argc > 1 && argv[1][0] == '_' ? SIGUSR1 : SIGTERM);
}
