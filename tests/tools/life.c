/* A tool that prints its life, one line an event. */
#include "tool.h"

static void on_data_op(DATA_OP_PARAMETERS) {
    if (endpoint != ompt_scope_end)
        return;
    printf("op %d\n", optype);
    if (optype == ompt_target_data_memset && scenario("finalize_early"))
        ENTRY(host_lookup, finalize_tool)();
}

static void on_device(DEVICE_PARAMETERS) {
    CHECK(strchr(type, ';') && device && lookup && documentation);
    printf("device_initialize %d\n", number);
}

static void on_device_end(int number) {
    printf("device_finalize %d\n", number);
}

static void print_end(void) {
    puts("finalize");
}

static int set_up(void) {
    printf("initialize %d\n", host);
    tear_down = print_end;
    LISTEN(target_data_op_emi, on_data_op);
    LISTEN(device_initialize, on_device);
    LISTEN(device_finalize, on_device_end);
    return !scenario("initializer_fails");
}

#ifdef COMPLAINS
const char complaint[] = "unknown optype";
#endif
