/* OpenACC's routines make libgomp count its devices again, here while a block of OpenMP's is live. */
#include <openacc.h>

int main(void) {
    static double field[4096], other[512];
    acc_init(acc_device_nvidia);
#pragma omp target enter data map(to : other)
    for (int i = 0; i < 3; i++) {
        if (acc_get_num_devices(acc_device_nvidia) < 1)
            return 1;
        acc_copyin(field, sizeof field);
        acc_copyout(field, sizeof field);
    }
#pragma omp target exit data map(from : other)
    return (int)other[0];
}
