/* How cuda.c times two ways of doing one job, and prints the result. */
#ifndef CUDA_TIMING_H
#define CUDA_TIMING_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { FEWEST_SAMPLES = 5, MOST_SAMPLES = 1001, WARM_UPS = 2 };
/* The microseconds that the samples of one line should take together. */
static const double LINE_BUDGET = 40e3;

typedef struct Job Job;
/* Does a job from the call to its completion. Returns 0 on success. */
typedef int Side(Job *);

/* Our time may be at most factor times the other side's, plus slack microseconds. All 0: no goal. */
typedef struct {
    double factor, slack;
} Goal;

static const Goal NO_GOAL = {0, 0}, NEVER_SLOWER = {1, 0}, LEVEL = {1.05, 0.3};

static struct {
    int lines, missed, wrong;
} tally;

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

/* Negative if the side failed. */
static double time_once(Side *side, Job *job) {
    double start = microseconds();
    return side(job) ? -1 : microseconds() - start;
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* Each side's median, negative for one that is NULL or fails. They take turns to go first. */
static void race(Side *ours, Side *other, Job *job, double medians[2]) {
    static double samples[2][MOST_SAMPLES];
    Side *sides[2] = {ours, other};
    double spent = 0;
    int taken = 0;
    for (int round = -WARM_UPS; taken < MOST_SAMPLES && (taken < FEWEST_SAMPLES || spent < LINE_BUDGET); round++) {
        for (int turn = 0; turn < 2; turn++) {
            int side = (round + turn) & 1;
            double time = sides[side] ? time_once(sides[side], job) : 0;
            if (time < 0)
                sides[side] = NULL;
            samples[side][taken] = time;
            spent += round < 0 ? 0 : time;
        }
        taken += round >= 0;
    }
    for (int side = 0; side < 2; side++) {
        qsort(samples[side], taken, sizeof(double), ascending);
        medians[side] = sides[side] ? samples[side][taken / 2] : -1;
    }
}

/* Valid until the next call. */
static const char *size_text(size_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    static char text[32];
    size_t unit = 0;
    for (; bytes >= KIB && bytes % KIB == 0 && unit + 1 < COUNT(units); bytes /= KIB)
        unit++;
    snprintf(text, sizeof text, "%zu %s", bytes, units[unit]);
    return text;
}

static void heading(const char *title, const char *other) {
    printf("\n%-56s %10s %10s %7s  %s\n", title, "ompmem us", other, "ratio", "goal");
}

static bool meets(const double times[2], Goal goal) {
    return times[0] <= goal.factor * times[1] + goal.slack;
}

/* Ends a line. A wrong result outweighs any time. */
static void verdict(bool correct, bool has_goal, bool met, const char *remark) {
    tally.lines++;
    tally.wrong += !correct;
    tally.missed += correct && has_goal && !met;
    printf("%s%s\n", !correct ? "WRONG" : !has_goal ? "-" : met ? "ok" : "MISS", remark);
}

static void report(const char *label, const double times[2], Goal goal, bool correct) {
    char other[32] = "none", ratio[32] = "", wanted[48] = "";
    bool both = times[0] >= 0 && times[1] >= 0, has_goal = both && goal.factor + goal.slack > 0;
    if (both) {
        bool far_ahead = times[0] < 0.1 * times[1];
        snprintf(other, sizeof other, "%.2f", times[1]);
        snprintf(ratio, sizeof ratio, far_ahead ? "1/%.0f" : "%.3f", times[far_ahead] / times[!far_ahead]);
    }
    if (goal.factor >= 1)
        snprintf(wanted, sizeof wanted, goal.slack > 0 ? "%g + %g us" : "%g", goal.factor, goal.slack);
    else if (goal.factor > 0)
        snprintf(wanted, sizeof wanted, "1/%g", 1 / goal.factor);
    else if (goal.slack > 0)
        snprintf(wanted, sizeof wanted, "%g us", goal.slack);
    printf("%-56s %10.2f %10s %7s  %-13s ", label, times[0], other, ratio, wanted);
    bool near = has_goal && goal.factor == 1 && !meets(times, goal) && meets(times, LEVEL);
    verdict(correct && times[0] >= 0, has_goal, meets(times, goal), near ? " (within 5% + 0.3 us)" : "");
}

#endif
