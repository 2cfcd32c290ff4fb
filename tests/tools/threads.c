/* Tracing from many threads, through fork and exit. A memset's length says which thread made it and which of its calls
 * it was, and the finalizer prints how many records it got in sequence. */
#include "tracer.h"
#include <sys/wait.h>

enum { THREADS = 8, CALLS = 20000, PERIOD = 64 };

static char *memory[2];
static long received[THREADS], caused, caused_and_received;
static ompt_id_t thread_ids[THREADS];
static atomic_long made[THREADS];
static atomic_int inside_callbacks;

static size_t length_of(long thread, long call) {
    return 2 + thread + THREADS * (call % PERIOD);
}

/* A memset of one byte, from within a buffer callback. */
static void cause_a_record(void) {
    if (scenario("reentry") && made[0] < CALLS) {
        CHECK(omp_target_memset(memory[0], 0, 1, 0));
        caused++;
    }
}

static void on_record(int device, const ompt_record_ompt_t *record) {
    const ompt_record_target_data_op_t *op = &record->record.target_data_op;
    if (op->optype != ompt_target_data_memset)
        return;
    if (op->bytes == 1) {
        caused_and_received++;
        return;
    }
    long thread = (op->bytes - 2) % THREADS;
    CHECK(device == thread % 2 && op->bytes == length_of(thread, received[thread]));
    CHECK(!received[thread]++ || thread_ids[thread] == record->thread_id);
    thread_ids[thread] = record->thread_id;
    if (received[thread] % 100 == 0)
        cause_a_record();
    if (received[thread] % 2000 == 0 && scenario("slow_tool"))
        usleep(15000);
}

static void linger(DATA_OP_PARAMETERS) {
    inside_callbacks++;
    usleep(200);
    CHECK(!finalized);
    inside_callbacks--;
}

static void report(void) {
    finalized = 1;
    CHECK(buffers_out == 0 && inside_callbacks == 0 && caused == caused_and_received);
    long total = 0;
    for (int thread = 0; thread < THREADS; thread++) {
        total += received[thread];
        for (int other = 0; other < thread; other++)
            CHECK(!received[thread] || thread_ids[thread] != thread_ids[other]);
    }
    printf("%ld records\n", total);
    if (scenario("exit"))
        usleep(20000); /* Time for a late callback to be caught. */
}

static int set_up(void) {
    LISTEN(device_initialize, on_device);
    if (scenario("exit"))
        LISTEN(target_data_op_emi, linger);
    on_request = cause_a_record;
    tear_down = report;
    return 1;
}

static void fill(long thread, long calls) {
    for (long call = 0; call != calls; call++) {
        CHECK(omp_target_memset(memory[thread % 2] + 1024 * (thread + 1), 1, length_of(thread, call), thread % 2));
        made[thread]++;
    }
}

static void *work(void *thread) {
    fill((long)thread, scenario("exit") || scenario("fork") ? -1 : CALLS);
    return NULL;
}

/* A flush has delivered what was made before it, though other threads deliver too. */
static void flush_while_they_work(void) {
    for (long before = 0; before < CALLS; usleep(100)) {
        before = made[0];
        CHECK(TRACE(flush, devices[0]) == 1 && __atomic_load_n(&received[0], __ATOMIC_RELAXED) >= before);
    }
}

/* The child gets its own records and none of the parent's. */
static void fork_while_they_work(void) {
    for (int round = 0; round < 20; round++) {
        for (long before = made[0]; made[0] == before;)
            usleep(100);
        pid_t child = fork();
        if (child == 0) {
            memset(received, 0, sizeof received);
            buffers_out = 0;
            fill(0, 3000);
            exit(0);
        }
        int status;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
}

int main(void) {
    for (int device = 0; device < 2; device++)
        memory[device] = omp_target_alloc(1024 * (THREADS + 1), device);
    pthread_t threads[THREADS];
    for (long thread = 0; thread < THREADS; thread++)
        CHECK(pthread_create(&threads[thread], NULL, work, (void *)thread) == 0);
    if (scenario("exit")) {
        while (made[0] < 20)
            usleep(1000);
        exit(3);
    }
    if (scenario("fork")) {
        fork_while_they_work();
        _exit(0);
    }
    if (scenario("flush"))
        flush_while_they_work();
    for (int thread = 0; thread < THREADS; thread++)
        CHECK(pthread_join(threads[thread], NULL) == 0);
    CHECK(caused > 0 || !scenario("reentry"));
    return 0;
}
