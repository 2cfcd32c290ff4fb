/* A tool that uses OpenACC's profiling interface, and prints how often it has seen each event. */
#include <acc_prof.h>
#include <stdio.h>
#include <stdlib.h>

static int counts[acc_ev_last];

static void count(acc_prof_info *info, acc_event_info *event, acc_api_info *api) {
    (void)event, (void)api;
    counts[info->event_type]++;
}

int main(void) {
    for (int event = acc_ev_none + 1; event < acc_ev_last; event++)
        acc_prof_register(event, count, acc_reg);
    int *u = calloc(100, sizeof *u), *v = calloc(100, sizeof *v);
#pragma acc data copy(u[0 : 100], v[0 : 100])
#pragma acc parallel loop
    for (int i = 0; i < 100; i++)
        u[i] = v[i] + 1;
    for (int event = 0; event < acc_ev_last; event++)
        printf("%d ", counts[event]);
    return counts[acc_ev_compute_construct_start] != 1;
}
