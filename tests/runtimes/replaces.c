/* A preloaded tool that replaces the driver's function NAME, which frees a block. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int NAME(void *block) {
    puts("freed");
    return ((int (*)(void *))dlsym(RTLD_NEXT, __func__))(block);
}
