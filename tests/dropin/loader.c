/* A program without OpenMP that loads libraries with it, as Python does, and runs the `main` of each.
 * An argument `ask` or `use` calls ompmem at that point instead. */
#include "check.h"
#include <dlfcn.h>

int main(int argc, char **argv) {
    for (char **step = argv + 1; step < argv + argc; step++) {
        if (strcmp(*step, "ask") == 0 || strcmp(*step, "use") == 0) {
            int (*count)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "omp_get_num_devices");
            void *(*alloc)(size_t, int) = (void *(*)(size_t, int))dlsym(RTLD_DEFAULT, "omp_target_alloc");
            CHECK(count() == 1 && (strcmp(*step, "ask") == 0 || alloc(1, 0)));
        } else {
            void *library = dlopen(*step, RTLD_NOW | RTLD_LOCAL);
            CHECK(library && ((int (*)(void))dlsym(library, "main"))() == 0);
        }
    }
    return 0;
}
