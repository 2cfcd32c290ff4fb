/* A program without OpenMP that loads one with it, as Python does: loader LIBRARY [ask|use]. */
#include "check.h"
#include <dlfcn.h>

int main(int argc, char **argv) {
    if (argc > 2) {
        int (*count)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "omp_get_num_devices");
        void *(*alloc)(size_t, int) = (void *(*)(size_t, int))dlsym(RTLD_DEFAULT, "omp_target_alloc");
        CHECK(count() == 1 && (strcmp(argv[2], "ask") == 0 || alloc(1, 0)));
    }
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    CHECK(library);
    return ((int (*)(void))dlsym(library, "main"))();
}
