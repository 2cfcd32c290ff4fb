/* GCC 16's `omp_default_device`, in a directive and in the routines. */
#include "unaware.h"

#if __GNUC__ < 16
enum { omp_default_device = -5 };
#endif

/* With `nowait`, the profiler has only the clause to tell where the region runs. */
static void directive(void) {
    omp_set_default_device(1);
#pragma omp target device(omp_default_device) nowait
    {
    }
}

static void routines(void) {
    omp_set_default_device(1);
    omp_set_default_device(omp_default_device);
    CHECK(omp_get_default_device() == 1);
    byte *block = omp_target_alloc(64, omp_default_device);
    set(block, 5, 64, omp_default_device);
    CHECK(HOLDS(block, 5, 64, 1));
    omp_target_free(block, omp_default_device);
}

int main(int argc, char **argv) {
    SCENARIO(directive);
    SCENARIO(routines);
    return 2;
}
