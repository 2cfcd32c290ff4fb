// What the tests see of any test driver, and how they make it fail. counts.rs is the other side.
#ifdef __cplusplus
#include <atomic>
using Counter = std::atomic<long>;
#else
typedef _Atomic long Counter;
#endif

struct Counts {
    Counter calls, failures, commands, fills, waits, uploaded_bytes, relaxed_allocations;
    // What exists now: commands that have not run, allocations, and other objects.
    Counter pending, allocations, objects;
    // The tests set these: calls with numbers in this range fail.
    Counter fail_from, fail_until;
} test_driver_counts;

static int must_fail(void) {
    long call = test_driver_counts.calls++;
    int fails = call >= test_driver_counts.fail_from && call < test_driver_counts.fail_until;
    test_driver_counts.failures += fails;
    return fails;
}
