/* What a trace holds, and the entry points that control it. Built with -fopenmp, for omp_get_wtime. */
#include "tracer.h"

double omp_get_wtime(void);

static ompt_record_ompt_t last;
static int counts[2], flush_from_callback, flush_result = -1;
static const void *last_caller;

static void on_record(int device, const ompt_record_ompt_t *record) {
    counts[device]++;
    last = *record;
    if (flush_from_callback)
        flush_result = TRACE(flush, devices[device]);
}

static void on_data_op(DATA_OP_PARAMETERS) {
    if (endpoint != ompt_scope_end)
        *id = 1234, target_data->value = 5678, last_caller = caller;
}

static int set_up(void) {
    LISTEN(device_initialize, on_device);
    LISTEN(target_data_op_emi, on_data_op);
    return 1;
}

/* The records that a flush of the device yields. */
static int flushed(int device) {
    counts[device] = 0;
    CHECK(TRACE(flush, devices[device]) == 1);
    return counts[device];
}

static const ompt_record_target_data_op_t *const op = &last.record.target_data_op;
static char *a, *b, array[64];

static void fill(int times) {
    while (times--)
        CHECK(omp_target_memset(a, 1, 64, 0) == a);
}

static void contents(void) {
    ompt_get_device_time_t device_time = ENTRY(device_lookup, get_device_time);
    ompt_translate_time_t translate = ENTRY(device_lookup, translate_time);
    double wall_before = omp_get_wtime();
    ompt_device_time_t before = device_time(devices[0]);
    CHECK(omp_target_memset(a + 1, 1, 1 << 20, 0));
    ompt_device_time_t after = device_time(devices[0]);
    double wall_after = omp_get_wtime();
    CHECK(flushed(0) == 1 && flushed(0) == 0 && flushed(1) == 0);
    CHECK(last.type == ompt_callback_target_data_op_emi && last.thread_id && last.target_id == 5678);
    CHECK(op->host_op_id == 1234 && op->optype == ompt_target_data_memset && op->codeptr_ra == last_caller);
    CHECK(!op->src_addr && op->dest_addr == a + 1 && op->dest_device_num == 0 && op->bytes == 1 << 20);
    CHECK(before <= last.time && last.time < op->end_time && op->end_time <= after);
    CHECK(wall_before - 1e-5 <= translate(devices[0], last.time));
    CHECK(translate(devices[0], op->end_time) <= wall_after + 1e-5);

    /* Each operation has one record: on its destination, or else on its source. */
    CHECK(omp_target_memcpy(b, a, 8, 0, 0, 1, 0) == 0 && flushed(0) == 0 && flushed(1) == 1);
    CHECK(op->src_addr == a && op->src_device_num == 0 && op->dest_addr == b && op->dest_device_num == 1);
    CHECK(omp_target_memcpy(array, b, 8, 0, 0, host, 1) == 0 && flushed(0) == 0 && flushed(1) == 1);
    CHECK(omp_target_memset(array, 0, 8, host) && flushed(0) == 0 && flushed(1) == 0);

    /* Under OMPMEM_OMPT=6.0, a rectangle's record does not point to descriptions that are gone. */
    const size_t volume[] = {2, 2}, corner[] = {1, 1}, shape[] = {8, 8};
    CHECK(omp_target_memcpy_rect(a, array, 1, 2, volume, corner, corner, shape, shape, 0, host) == 0);
    CHECK(flushed(0) == 1 && op->optype == ompt_target_data_transfer && op->dest_addr == a && op->bytes == 4);

    CHECK(omp_target_associate_ptr(array, a, 8, 0, 0) == 0 && flushed(0) == 1);
    CHECK(op->optype == ompt_target_data_associate && op->host_op_id == 1234 && last.time == op->end_time);
}

static void control(void) {
    ompt_set_trace_ompt_t set = ENTRY(device_lookup, set_trace_ompt);
    ompt_device_t *device = devices[0];
    fill(1);
    CHECK(TRACE(pause, device, 1) == 1 && TRACE(pause, device, 1) == 1);
    fill(10);
    CHECK(TRACE(pause, device, 0) == 1);
    fill(2);
    CHECK(flushed(0) == 3);

    CHECK(set(device, 0, 0) == ompt_set_always && set(device, 1, ompt_callback_target_submit_emi) == ompt_set_always);
    fill(1);
    CHECK(flushed(0) == 0 && set(device, 1, ompt_callback_target_data_op) == ompt_set_always);
    fill(1);
    CHECK(flushed(0) == 1 && last.type == ompt_callback_target_data_op && set(device, 1, 0) == ompt_set_always);
    fill(5);
    CHECK(TRACE(stop, device) == 1 && counts[0] == 1 + 5 && last.type == ompt_callback_target_data_op_emi);
    fill(1);
    CHECK(flushed(0) == 0 && TRACE(start, device, request, complete) == 1);
    flush_from_callback = 1;
    fill(1);
    CHECK(flushed(0) == 1 && flush_result == 0);

    CHECK(set(device, 1, ompt_callback_target_map_emi) == ompt_set_never && set(device, 1, 99) == ompt_set_error);
    CHECK(ENTRY(device_lookup, set_trace_native)(device, 1, 1) == ompt_set_never);
    CHECK(TRACE(start, device, NULL, complete) == 0 && TRACE(start, NULL, request, complete) == 0);
    CHECK(set(array, 1, 0) == ompt_set_error && !TRACE(flush, array) && !TRACE(pause, array, 1) && !TRACE(stop, NULL));
}

static void buffers(void) {
    misalignment = 3;
    const long record = sizeof(ompt_record_ompt_t), sizes[] = {record + 5, 3 * record, 8 << 20};
    for (int i = 0; i < 3; i++) {
        buffer_bytes = sizes[i], counts[0] = 0;
        fill(5000);
        CHECK(counts[0] > 0 && TRACE(flush, devices[0]) == 1 && counts[0] == 5000);
    }
    misalignment = 0;
    /* No buffer, or one without room, ends the trace until it is started again. */
    for (long too_small = 0; too_small < record; too_small += record - 1) {
        buffer_bytes = too_small;
        fill(3);
        CHECK(TRACE(flush, devices[0]) == 0 && buffers_out == 0);
        buffer_bytes = -1;
        fill(3);
        CHECK(flushed(0) == 0 && TRACE(start, devices[0], request, complete) == 1);
        fill(2);
        CHECK(flushed(0) == 2);
    }
}

int main(void) {
    a = omp_target_alloc(2 << 20, 0), b = omp_target_alloc(64, 1);
    CHECK(flushed(0) == 1 && op->optype == ompt_target_data_alloc && op->dest_addr == a && flushed(1) == 1);
    CHECK(scenario("contents") || scenario("control") || scenario("buffers"));
    (scenario("contents") ? contents : scenario("control") ? control : buffers)();
    return 0;
}
