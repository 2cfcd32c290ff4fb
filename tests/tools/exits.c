/* The last records reach a tool while its own exit handlers have yet to run, as the destructors of C++ objects need;
 * and a buffer callback may end the process. */
#include "tracer.h"

static int records, destroyed;

static void on_record(UNUSED int device, UNUSED const ompt_record_ompt_t *record) {
    CHECK(!destroyed);
    if (++records == 1 && scenario("exit_in_callback")) {
        buffers_out = 0;
        exit(3);
    }
}

static void destroy(void) {
    destroyed = 1;
    printf("%d records\n", records);
}

static int set_up(void) {
    buffer_bytes = sizeof(ompt_record_ompt_t);
    LISTEN(device_initialize, on_device);
    return atexit(destroy) == 0;
}

int main(void) {
    void *memory = omp_target_alloc(8, 0);
    for (int call = 0; call < 9; call++)
        omp_target_memset(memory, 0, 8, 0);
    if (scenario("exit_in_callback"))
        TRACE(flush, devices[0]);
    return 0;
}
