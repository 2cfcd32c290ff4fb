/* Maps new arrays until the device is full and the runtime aborts. It needs a limit on its address space. */
#include <stdio.h>
#include <stdlib.h>
enum { BYTES = 256 << 20, SHOTS = 14 };

static void shot(char *wave) {
    (void)wave;
#pragma omp target enter data map(alloc : wave[0 : BYTES]) /* allocated */
}

int main(void) {
    char *all = malloc((size_t)SHOTS * BYTES);
    for (size_t i = 0; all && i < SHOTS; i++)
        shot(all + i * BYTES);
    puts("done");
}
