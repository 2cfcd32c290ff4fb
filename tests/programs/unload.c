/* The first call comes while the loader is busy with a library that brings libgomp: unload MODULE SCENARIO.
 * Built as that module, its constructor and destructor call the program's hooks. */
#define _GNU_SOURCE
#include "../common/check.h"
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

typedef int Call(void);

#ifdef MODULE
#include <omp.h>

extern void on_load(Call *), on_unload(Call *);

/* libgomp has no devices here, where ompmem has two. */
static int count_devices(void) {
    void *block = omp_target_alloc(8, omp_get_initial_device());
    CHECK(block && omp_get_max_threads() > 0);
    omp_target_free(block, omp_get_initial_device());
    return omp_get_num_devices();
}

/* libgomp needs the loader to look for its plugins, so it is made to do that first. */
static void start_libgomp(void) {
    void *libgomp = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
    CHECK(libgomp && ((Call *)dlsym(libgomp, "omp_get_num_devices"))() == 0 && dlclose(libgomp) == 0);
}

__attribute__((constructor)) static void construct(void) {
    start_libgomp();
    on_load(count_devices);
}

__attribute__((destructor)) static void destruct(void) {
    on_unload(count_devices);
}
#else
#include <ompmem.h>
#include <sys/syscall.h>

static const char *scenario;
static sem_t in_destructor;
static _Atomic int has_returned;

static int is(const char *name) {
    return strcmp(scenario, name) == 0;
}

static void *expect_no_devices(void *call) {
    CHECK(((Call *)call)() == 0);
    return NULL;
}

static void on_another_thread(Call *call) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, expect_no_devices, (void *)call) && !pthread_join(thread, NULL));
}

/* Whether the main thread waits for a mutex, which can only be the loader's. */
static int main_is_blocked(void) {
    char path[64], place[64] = "";
    sprintf(path, "/proc/self/task/%d/syscall", getpid());
    FILE *file = fopen(path, "r");
    CHECK(file && fgets(place, sizeof place, file) && !fclose(file));
    return atoi(place) == SYS_futex;
}

void on_load(Call *call) {
    if (is("awaited_by_a_constructor"))
        on_another_thread(call);
}

void on_unload(Call *call) {
    if (is("awaited_by_a_destructor"))
        on_another_thread(call);
    if (is("in_a_destructor"))
        expect_no_devices((void *)call);
    if (is("beside_a_destructor")) {
        sem_post(&in_destructor);
        while (!has_returned && !main_is_blocked())
            usleep(1000);
    }
}

static void *unload(void *module) {
    CHECK(dlclose(module) == 0);
    return NULL;
}

/* Each of these would go to a runtime. */
static void use_everything(void) {
    char bytes[8] = {0};
    int host = omp_get_initial_device();
    CHECK(omp_get_default_device() == 0 && host == omp_get_num_devices() && omp_target_is_present(bytes, host));
    CHECK(omp_target_memset_async(bytes, 1, sizeof bytes, host, 0, NULL) && bytes[7] == 1);
}

int main(int count, char **arguments) {
    CHECK(count == 3 && sem_init(&in_destructor, 0, 0) == 0);
    scenario = arguments[2];
    void *module = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
    CHECK(module);
    if (is("beside_a_destructor")) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, unload, module) == 0);
        while (sem_trywait(&in_destructor))
            usleep(1000);
        CHECK(omp_get_num_devices() == 2);
        has_returned = 1;
        pthread_join(thread, NULL);
    } else {
        unload(module);
    }
    use_everything();
    /* The runtime comes again, elsewhere if it was unloaded. */
    scenario = "";
    CHECK(dlopen("libm.so.6", RTLD_NOW) && dlopen("libresolv.so.2", RTLD_NOW) && dlopen(arguments[1], RTLD_NOW));
    use_everything();
    return 0;
}
#endif
