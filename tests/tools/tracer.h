/* A tracing tool that holds the runtime to the rules for buffers. The including file defines `on_record`. */
#include "tool.h"
#include <pthread.h>
#include <stdatomic.h>

static ompt_function_lookup_t device_lookup;
static ompt_device_t *devices[2];
#define TRACE(name, ...) ENTRY(device_lookup, name##_trace)(__VA_ARGS__)

/* The buffers to give: their bytes (-1 for what the runtime asks), and their distance from an aligned address. */
static long buffer_bytes = -1, misalignment;
/* Called from within each request, if it is set. */
static void (*on_request)(void);
static atomic_int buffers_out, finalized;

static void on_record(int device, const ompt_record_ompt_t *record);

static void request(int number, ompt_buffer_t **buffer, size_t *bytes) {
    int at_once;
    size_t recommended;
    ENTRY(device_lookup, get_buffer_limits)(devices[number], &at_once, &recommended);
    CHECK(!finalized && *bytes >= sizeof(ompt_record_ompt_t) && *bytes <= recommended);
    if (on_request)
        on_request();
    if (buffer_bytes >= 0)
        *bytes = buffer_bytes;
    if (*bytes) {
        CHECK(++buffers_out <= at_once);
        char *start = (char *)malloc(*bytes + misalignment + 1) + misalignment;
        start[*bytes] = 0x5A;
        *buffer = start;
    }
}

static void complete(int number, ompt_buffer_t *buffer, size_t bytes, ompt_buffer_cursor_t cursor, int owned) {
    CHECK(!finalized && owned && (buffer_bytes < 0 || ((char *)buffer)[buffer_bytes] == 0x5A));
    ompt_get_record_type_t type_at = ENTRY(device_lookup, get_record_type);
    ompt_get_record_ompt_t record_at = ENTRY(device_lookup, get_record_ompt);
    ompt_advance_buffer_cursor_t advance = ENTRY(device_lookup, advance_buffer_cursor);
    for (int more = bytes > 0; more; more = advance(devices[number], buffer, bytes, cursor, &cursor)) {
        const ompt_record_ompt_t *record = record_at(buffer, cursor);
        CHECK(type_at(buffer, cursor) == ompt_record_ompt && (uintptr_t)record % _Alignof(ompt_record_ompt_t) == 0);
        CHECK((void *)record >= buffer && (char *)(record + 1) <= (char *)buffer + bytes);
        CHECK(record->time != ompt_time_none && record->time <= record->record.target_data_op.end_time);
        on_record(number, record);
    }
    CHECK(type_at(buffer, cursor) == ompt_record_invalid && !record_at(buffer, cursor));
    free((char *)buffer - misalignment);
    buffers_out--;
}

static void on_device(DEVICE_PARAMETERS) {
    device_lookup = lookup;
    devices[number] = device;
    CHECK(ENTRY(lookup, set_trace_ompt)(device, 1, ompt_callback_target_data_op_emi) == ompt_set_always);
    CHECK(TRACE(start, device, request, complete) == 1);
}
