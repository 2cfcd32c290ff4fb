/* With an OpenMP runtime, async calls do their work later, on the values that they were given. */
#include "scenarios.h"

SCENARIO(arguments_are_copied_at_the_call) {
    int device = omp_get_default_device();
    char *filled_later = ompx_target_alloc_pinned(6, device), *copied_later = ompx_target_alloc_pinned(6, device);
    char pattern[] = "abc", gate = 0;
    size_t lists[5] = {2, 1, 3, 6, 6};
    atomic_int open = 0;
    omp_depend_t after;
    memset(filled_later, '.', 6);
    memset(copied_later, '.', 6);
#pragma omp parallel num_threads(2)
#pragma omp single
    {
#pragma omp task depend(out : gate) shared(open, gate)
        for (gate = 1; !atomic_load(&open);)
            usleep(1000);
#pragma omp depobj(after) depend(in : gate)
        CHECK(ompx_target_fill_async(filled_later, pattern, 3, 6, device, 1, &after) == 0);
        CHECK(omp_target_memcpy_rect_async(copied_later, "uvwxyz", 1, 1, lists, lists + 1, lists + 2, lists + 3,
                                           lists + 4, device, HOST, 1, &after) == 0);
        REFUSED_NULL(omp_target_memset_async, (filled_later, 0, 7, device, 1, &after), "overrun");
        memset(pattern, 0xff, sizeof pattern);
        memset(lists, 0xff, sizeof lists);
        CHECK(!memcmp(filled_later, "......", 6) && !memcmp(copied_later, "......", 6));
        open = 1;
#pragma omp taskwait
#pragma omp depobj(after) destroy
    }
    CHECK(gate && !memcmp(filled_later, "abcabc", 6) && !memcmp(copied_later, ".xy...", 6));
}
