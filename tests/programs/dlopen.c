/* Opens the library that its argument names, uses it and closes it, three times. */
#include <assert.h>
#include <dlfcn.h>
#include <ompmem.h>
#include <pthread.h>

#define CALL(name) ((__typeof__(name) *)dlsym(library, #name))

static char *kept;

static void *use(void *path) {
    char last = 0;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    assert(library);
    /* Memory outlives a dlclose. */
    if (kept)
        assert(CALL(omp_target_memcpy)(&last, kept, 1, 0, (9 << 20) - 1, -1, 0) == 0 && last == 5);
    CALL(omp_target_free)(kept, 0);
    kept = CALL(omp_target_alloc)(9 << 20, 0);
    assert(CALL(omp_target_memset)(kept, 5, 9 << 20, 0) && !CALL(omp_target_memset)(kept + 1, 6, 9 << 20, 0));
    assert(dlclose(library) == 0);
    return NULL;
}

int main(int count, char **arguments) {
    pthread_t thread;
    assert(count == 2 && pthread_create(&thread, NULL, use, arguments[1]) == 0 && pthread_join(thread, NULL) == 0);
    use(arguments[1]);
    use(arguments[1]);
    return 7;
}
