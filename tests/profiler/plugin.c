/* Code that is loaded and unloaded, with names that JSON must escape. */
#include <ompmem.h>

#line 40 "naïve \"計算\".c"
int größe(void *memory) {
    return omp_target_memset(memory, 0, 32, 0) != NULL;
}
