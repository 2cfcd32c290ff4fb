/* The barrier at the end of a parallel region, in an image that has tasks or cancellation only WITH a directive. */
#include "check.h"
#include <omp.h>

enum { TEAMS = 400, MOST_THREADS = 32, ROUNDS = 40 };

static int cells[TEAMS][MOST_THREADS];

#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wdeprecated-openmp"
#pragma omp declare target
/* Returns after a time that differs between threads and rounds. */
static int late(int value, int steps) {
    volatile int kept = value;
    for (int i = 0; i < 50 * steps; i++)
        kept = kept;
    return kept;
}

/* Each thread reads a neighbour's value of the round before, and is late to write its own. Returns the wrong values. */
static int run_round(volatile int *row, int round, int wanted_threads, int *count) {
    int wrong = 0, before = *count;
#pragma omp parallel num_threads(wanted_threads) reduction(+ : wrong)
    {
        int me = omp_get_thread_num(), neighbour = (me + round) % before;
        wrong += row[neighbour] != (round - 1) * MOST_THREADS + neighbour;
#pragma omp barrier
#pragma omp single nowait
        *count = omp_get_num_threads();
#if defined WITH_TASK
#pragma omp task
#elif defined WITH_TASKLOOP
#pragma omp taskloop
        for (int once = 0; once < 1; once++)
#elif defined WITH_CANCEL
#pragma omp cancel parallel if (round < 0)
#endif
        /* A nested team of one ends while the others are at the outer barrier. */
#pragma omp parallel if (0)
        row[me] = late(round * MOST_THREADS + me, (me + round) % 7);
    }
    for (int i = 0; i < *count; i++)
        wrong += row[i] != round * MOST_THREADS + i;
    return wrong;
}
#pragma omp end declare target

/* Teams of all the block's threads alternate with smaller ones. */
int main(void) {
    for (int limit = 1; limit <= MOST_THREADS; limit += limit / 2 + 1) {
        int wrong = 0;
#pragma omp target teams num_teams(TEAMS) thread_limit(limit) map(alloc : cells) reduction(+ : wrong)
        {
            int *row = cells[omp_get_team_num()], count = 1;
            row[0] = 0;
            for (int round = 1; round <= ROUNDS; round++)
                wrong += run_round(row, round, round % 4 ? limit : 1 + round % limit, &count);
        }
        CHECK(wrong == 0);
    }
}
