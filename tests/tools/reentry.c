/* A tool that calls memory routines from its initializer, its callbacks and its finalizer. */
#include "tool.h"

static int depth, nested_events;

static void use_memory(int device) {
    unsigned char back[16] = {0};
    depth++;
    void *memory = omp_target_alloc(sizeof back, device);
    CHECK(memory && omp_target_memset(memory, 9, sizeof back, device) == memory);
    CHECK(omp_target_memcpy(back, memory, sizeof back, 0, 0, host, device) == 0 && back[15] == 9);
    omp_target_free(memory, device);
    depth--;
}

static void on_data_op(DATA_OP_PARAMETERS) {
    if (depth)
        nested_events++;
    else
        use_memory(0), use_memory(1);
}

static void on_device(DEVICE_PARAMETERS) {
    use_memory(number);
}

static void at_end(void) {
    use_memory(0);
    puts("finalize");
}

static int set_up(void) {
    LISTEN(target_data_op_emi, on_data_op);
    LISTEN(device_initialize, on_device);
    LISTEN(device_finalize, use_memory);
    tear_down = at_end;
    CHECK(omp_get_num_devices() == host);
    use_memory(0);
    return 1;
}

int main(void) {
    void *memory = omp_target_alloc(64, 0);
    nested_events = 0;
    CHECK(omp_target_memset(memory, 1, 64, 0) == memory);
    /* A begin and an end, each using two devices for four operations of two events. */
    CHECK(nested_events == 2 * 2 * 4 * 2);
    omp_target_free(memory, 0);
    return 0;
}
