/* Prints the offload devices and the default. With an argument, it then allocates on that device. */
#include <ompmem.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    for (int device = 0; device < omp_get_num_devices(); device++)
        printf("%s ", omp_get_uid_from_device(device));
    printf("default %d", omp_get_default_device());
    if (count == 2)
        printf(omp_target_alloc(1, atoi(arguments[1])) ? ", allocated" : ", refused");
    return 0;
}
