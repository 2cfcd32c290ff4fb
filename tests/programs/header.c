/* Valid as C99 and as C++. OMP_H says where <omp.h> goes: 1 before ompmem.h, 2 after it. */
#if OMP_H == 1
#include <omp.h>
#endif

#include <ompmem.h>

#if OMP_H == 2
#include <omp.h>
#endif

/* A second time changes nothing. */
#include <ompmem.h>

int main(void) {
    ompx_pointer_info_t info;
    omp_depend_t *none = NULL;
    char *text = (char *)ompx_target_alloc_shared(4, ompx_initial_device);
    int failed = !omp_target_memset(text, 'a', 4, ompx_initial_device);
    failed |= ompx_target_fill(text, "bc", 2, 2, ompx_initial_device);
    failed |= omp_target_memset_async(text, 0, 5, ompx_initial_device, 0, none) != NULL;
    failed |= ompx_target_pointer_info(text + 3, &info);
    return failed || text[1] != 'c' || text[3] != 'a' || info.base != text || info.size != 4 ||
           info.device_num != omp_get_device_from_uid("HOST") || info.kind != ompx_memory_shared;
}
