/* Each step takes scratch memory, and only the last frees it. */
#include "bug.h"

int main(void) {
    for (int step = 0; step < 5; step++) {
        void *scratch = omp_target_alloc(1024, DEVICE); /* allocated */
        if (BUG(step == 4, 1))
            omp_target_free(scratch, DEVICE);
    }
    puts("done");
}
