/* A region that ends the program unless it gets the old value of what the host has changed. */
#include <stdlib.h>

int main(void) {
    int *u = calloc(100, sizeof *u), seen;
#pragma acc data copyin(u[0 : 100])
    {
        u[0] = 2;
#pragma acc serial copyout(seen)
        if ((seen = u[0]) != 0)
            abort();
    }
    return seen;
}
