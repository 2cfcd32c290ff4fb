/* Calls that fail under the runtime alone too, in a program that copes with that. */
#include <omp.h>
#include <stdio.h>

int main(void) {
    int host = omp_get_initial_device(), device = omp_get_num_devices() ? omp_get_default_device() : host;
    static int values[16], mapped[16];
    void *block = omp_target_alloc(sizeof values, device), *other = omp_target_alloc(sizeof values, device);
    printf("%d", !omp_target_associate_ptr(values, block, sizeof values, 0, host));
    printf("%d", !omp_target_disassociate_ptr(values, device));
    printf("%d", !omp_target_associate_ptr(values, block, sizeof values, 0, device));
    printf("%d", !omp_target_associate_ptr(values, other, sizeof values, 0, device));
    printf("%d", !omp_target_disassociate_ptr(values, device));
#pragma omp target enter data map(alloc : mapped)
    printf("%d", !omp_target_associate_ptr(mapped, block, sizeof mapped, 0, device));
    printf("%d", !omp_target_disassociate_ptr(mapped, device));
#pragma omp target exit data map(delete : mapped)
    omp_target_free(block, device);
    omp_target_free(other, device);
}
