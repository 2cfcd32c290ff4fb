/* Maps two arrays in a loop on a runtime that runs no regions. With an argument, it writes past the end of one. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 3000 };

int main(int argc, char **argv) {
    (void)argv;
    void (*write_on_device)(void *, size_t, void *, size_t) = dlsym(RTLD_DEFAULT, "write_on_device");
    double *kept = calloc(N, sizeof *kept), *changed = calloc(N, sizeof *changed), sum = 0;
    for (int step = 1; step <= 3; step++) {
#pragma omp target data map(to : kept[0 : N]) map(tofrom : changed[0 : N]) /* mapped */
        write_on_device(changed, (argc > 1 ? N : step) * sizeof *changed, &(double){step}, sizeof(double));
        sum += changed[step];
    }
    printf("%g %d\n", sum, argc);
    free(kept), free(changed);
}
