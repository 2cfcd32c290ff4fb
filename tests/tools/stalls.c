/* A callback that stays on one thread while another goes on, and gives up waiting for it. */
#include "tool.h"
#include <pthread.h>
#include <semaphore.h>

static sem_t entered, released;
static _Atomic int is_in_callback, is_introduced, operations;

static void stall(void) {
    is_in_callback = 1;
    sem_post(&entered);
    sem_wait(&released);
    is_in_callback = 0;
}

static void on_device(DEVICE_PARAMETERS) {
    if (scenario("introduction"))
        stall();
    is_introduced = 1;
}

static void on_data_op(DATA_OP_PARAMETERS) {
    CHECK(is_introduced);
    if (operations++ == 0 && scenario("finalizer"))
        stall();
}

static void finish(void) {
    CHECK(!is_in_callback);
    printf("finalize after %d\n", operations);
}

static int set_up(void) {
    LISTEN(device_initialize, on_device);
    LISTEN(target_data_op_emi, on_data_op);
    tear_down = finish;
    return 1;
}

static void *allocate(UNUSED void *unused) {
    return omp_target_alloc(8, 0);
}

int main(void) {
    pthread_t thread;
    CHECK(!sem_init(&entered, 0, 0) && !sem_init(&released, 0, 0) && !pthread_create(&thread, NULL, allocate, NULL));
    sem_wait(&entered);
    if (scenario("finalizer"))
        ENTRY(host_lookup, finalize_tool)();
    else
        CHECK(allocate(NULL));
    sem_post(&released);
    pthread_join(thread, NULL);
    puts("joined");
    return 0;
}
