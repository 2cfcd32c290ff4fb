/* The host entry points, as the profilers in use look them up and call them. */
#include "tool.h"
#include <pthread.h>
#include <sched.h>

static void never_called(void) {
    CHECK(!"an event of threads or tasks");
}

static int set_up(void) {
    ompt_set_callback_t set = ENTRY(host_lookup, set_callback);
    /* OpenMP's table of callbacks that must register as always. */
    const int mandatory[] = {1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 14, 15, 33, 34, 35, 37};
    for (size_t i = 0; i < sizeof mandatory / sizeof *mandatory; i++) {
        int event = mandatory[i], happens = event == 12 || event == 13 || event == 34;
        CHECK(set(event, happens ? NULL : never_called) == ompt_set_always);
    }
    CHECK(set(ompt_callback_target_map_emi, never_called) == ompt_set_never);
    CHECK(set(0, never_called) == ompt_set_error && set(38, never_called) == ompt_set_error);
    CHECK(set(-1, never_called) == ompt_set_error);
    return 1;
}

static void *thread_word(UNUSED void *nothing) {
    return ENTRY(host_lookup, get_thread_data)();
}

int main(void) {
    omp_target_free(omp_target_memset(omp_target_alloc(8, 0), 0, 8, 0), 0);
    ompt_function_lookup_t lookup = host_lookup;
    CHECK(lookup && !lookup("ompt_start_trace") && !lookup("") && !lookup(NULL));

    ompt_callback_t found = NULL;
    CHECK(ENTRY(lookup, get_callback)(ompt_callback_target_emi, &found) == 1 && found == never_called);
    CHECK(ENTRY(lookup, get_callback)(ompt_callback_target_data_op_emi, &found) == 0);
    CHECK(ENTRY(lookup, get_callback)(1000, &found) == 0);

    CHECK(ENTRY(lookup, get_num_devices)() == omp_get_num_devices() && host == omp_get_initial_device());
    cpu_set_t allowed;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    CHECK(ENTRY(lookup, get_num_procs)() == CPU_COUNT(&allowed));
    CHECK(CPU_ISSET(ENTRY(lookup, get_proc_id)(), &allowed));
    uint64_t id = ENTRY(lookup, get_unique_id)();
    CHECK(id != ompt_id_none && id != ENTRY(lookup, get_unique_id)());

    pthread_t thread;
    void *other;
    CHECK(pthread_create(&thread, NULL, thread_word, NULL) == 0 && pthread_join(thread, &other) == 0);
    CHECK(other && thread_word(NULL) != other && thread_word(NULL) == thread_word(NULL));

    /* There are no states, locks, places, teams, tasks or target regions. */
    int number;
    const char *name;
    ompt_wait_id_t wait = 1;
    CHECK(ENTRY(lookup, get_state)(&wait) == ompt_state_undefined && wait == ompt_wait_id_none);
    CHECK(ENTRY(lookup, get_state)(NULL) == ompt_state_undefined);
    CHECK(ENTRY(lookup, enumerate_states)(ompt_state_undefined, &number, &name) == 0);
    CHECK(ENTRY(lookup, enumerate_mutex_impls)(0, &number, &name) == 0);
    CHECK(ENTRY(lookup, get_num_places)() == 0 && ENTRY(lookup, get_place_num)() == -1);
    CHECK(ENTRY(lookup, get_place_proc_ids)(0, 1, &number) == 0);
    CHECK(ENTRY(lookup, get_partition_place_nums)(1, &number) == 0);
    CHECK(ENTRY(lookup, get_parallel_info)(0, NULL, NULL) == 0);
    CHECK(ENTRY(lookup, get_task_info)(0, NULL, NULL, NULL, NULL, NULL) == 0);
    size_t size = 1;
    CHECK(ENTRY(lookup, get_task_memory)(&other, &size, 0) == 0 && size == 0);
    CHECK(ENTRY(lookup, get_target_info)(&id, &id, &id) == 0);
    return 0;
}
