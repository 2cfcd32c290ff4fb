/* Preloaded, it stops the main thread's clock, and with STILL_FOR_ALL every thread's. ompmem then polls for as long as
 * it takes, however busy the machine is. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    static struct timespec stopped;
    if (clock != CLOCK_MONOTONIC || (gettid() != getpid() && !getenv("STILL_FOR_ALL")))
        return syscall(SYS_clock_gettime, clock, time);
    if (!stopped.tv_sec)
        syscall(SYS_clock_gettime, clock, &stopped);
    *time = stopped;
    return 0;
}
