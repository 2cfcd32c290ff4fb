/* What the programs that run on a compiler's OpenMP runtime share. */
#include "../common/check.h"
#include <stdlib.h>
#include <string.h>

/* Runs the function that the first argument names. */
#define SCENARIO(name)                                                                                                 \
    if (argc > 1 && strcmp(argv[1], #name) == 0)                                                                       \
    return name(), 0

/* Whether all `count` bytes on the device have this value. */
#define HOLDS(pointer, value, count, device)                                                                           \
    ({                                                                                                                 \
        unsigned char *copy = (unsigned char *)malloc(count);                                                          \
        CHECK(omp_target_memcpy(copy, pointer, count, 0, 0, omp_get_initial_device(), device) == 0);                   \
        int holds = copy[0] == (value) && memcmp(copy, copy + 1, (count) - 1) == 0;                                    \
        free(copy);                                                                                                    \
        holds;                                                                                                         \
    })
