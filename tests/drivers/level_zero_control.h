// How the Level Zero test driver counts, fails and enforces its rules.
#include "counts.h"

#include <level_zero/ze_api.h>
#include <stdio.h>
#include <stdlib.h>

// Starts every call that can be made to fail.
#define ENTER                                                                                                          \
    if (must_fail())                                                                                                   \
    return ZE_RESULT_ERROR_UNKNOWN

#define REQUIRE(condition, rule)                                                                                       \
    ((condition) ? (void)0                                                                                             \
                 : (fprintf(stderr, "Level Zero test driver: %s broke the rule: %s\n", __func__, rule), abort()))

static void *new_object(size_t size) {
    test_driver_counts.objects++;
    return calloc(1, size);
}

static ze_result_t delete_object(void *object) {
    test_driver_counts.objects--;
    free(object);
    return ZE_RESULT_SUCCESS;
}
