/* Each step maps a new array and never unmaps it, until the device is full and the runtime ends the program. */
#include <stdlib.h>

int main(void) {
    for (int step = 0, bytes = 5 << 20; step < 16; step++) {
        char *wave = malloc(bytes);
#pragma omp target enter data map(alloc : wave[0 : bytes])
#pragma omp target
        wave[0] = 1;
    }
}
