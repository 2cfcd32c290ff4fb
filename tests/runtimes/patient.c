/* A program for `ompmem doctor`. It makes the file that its argument names, which shows that it has run. */
#include <stdio.h>

#ifdef UNIFIED
#pragma omp requires unified_shared_memory
#endif

int main(int argc, char **argv) {
    fclose(fopen(argv[argc - 1], "w"));
#pragma omp target map(tofrom : argc)
    argc--;
    return argc - 1;
}
