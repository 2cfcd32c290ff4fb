/* Preloaded into a program of the profiler's tests. With -DHIDE, no library is found by the name libomp.so. Otherwise
 * the program turns the profiler on only when its runtime has started, and then calls a routine. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#ifdef HIDE
void *dlopen(const char *name, int mode) {
    void *(*next)(const char *, int) = (void *(*)(const char *, int))dlsym(RTLD_NEXT, "dlopen");
    return next(name && !strcmp(name, "libomp.so") ? "libnothing.so" : name, mode);
}
#else
/* The program prints once, at its end. */
int printf(const char *format, ...) {
    (void)format;
    setenv("OMPMEM_SUMMARY", "on", 1);
    ((void *(*)(size_t, int))dlsym(RTLD_DEFAULT, "omp_target_alloc"))(0, 0);
    return 0;
}
#endif
