/* With -DRUNTIME, a vendor's OpenMP runtime that prints its calls. Without, a program that makes them. */
#include <stddef.h>
#include <stdio.h>

int omp_get_num_devices(void);
void *omp_target_alloc(size_t bytes, int device);
void omp_target_free(void *block, int device);
void __tgt_register_lib(void *binary);
/* Not with LLVM's arguments. */
void __tgt_target_data_begin_mapper(const char *text);

#ifdef RUNTIME
int omp_get_num_devices(void) {
    return 7;
}

void *omp_target_alloc(size_t bytes, int device) {
    return (void *)(bytes + device);
}

void omp_target_free(void *block, int device) {
    printf("free %p %d\n", block, device);
}

void __tgt_register_lib(void *binary) {
    printf("register %s\n", (char *)binary);
}

void __tgt_target_data_begin_mapper(const char *text) {
    printf("begin %s\n", text);
}
#else
int main(void) {
    omp_target_free((void *)0x40, 6);
    __tgt_register_lib("not one of LLVM's descriptions of an image");
    __tgt_target_data_begin_mapper("data");
    printf("%d %p\n", omp_get_num_devices(), omp_target_alloc(0x100, 5));
}
#endif
