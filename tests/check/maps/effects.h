/* A region with an effect that a second run would repeat. The file that includes this one defines which. */
#include "arrays.h"

#pragma omp declare target
static double effect(__attribute__((unused)) double **kept) {
#if defined PRINTS
    printf("on the device\n");
#elif defined COUNTS
#ifdef __clang__
    /* ptxas cannot read what clang 19 writes about it for a debugger. */
    __attribute__((nodebug))
#endif
    static int calls;
    return ++calls;
#elif defined ALLOCATES
    if (!*kept)
        *(*kept = malloc(sizeof **kept)) = 0;
    return ++**kept;
#endif
    return 1;
}
#pragma omp end declare target

int main(void) {
    double *out = filled(N, 0), *kept[1] = {NULL};
#pragma omp target data map(to : kept)
    for (int step = 0; step < 3; step++) {
#pragma omp target map(from : out[0 : N])
        {
            double value = effect(kept);
            for (int i = 0; i < N; i++)
                out[i] = value;
        }
        printf("%g\n", total(out, N));
        fflush(stdout);
    }
}
