// What the tests see of the Level Zero test driver, and how they make it fail.
#include <level_zero/ze_api.h>
#include <stdio.h>
#include <stdlib.h>

// `Counts` in tests/level_zero.rs mirrors it.
struct {
    _Atomic long calls, failures, commands, fills, waits, uploaded_bytes, relaxed_allocations;
    // What exists now: commands that have not run, allocations, and other objects.
    _Atomic long pending, allocations, objects;
    // The tests set these: calls with numbers in this range fail.
    _Atomic long fail_from, fail_until;
} test_driver_counts;

static int must_fail(void) {
    long call = test_driver_counts.calls++;
    int fails = call >= test_driver_counts.fail_from && call < test_driver_counts.fail_until;
    test_driver_counts.failures += fails;
    return fails;
}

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
