/* An OMPT tool that prints each data operation as it ends, and at exit how long each device was busy.
 *
 *     cc -shared -fPIC -Iinclude examples/tool.c -o libtool.so
 *     OMP_TOOL_LIBRARIES=./libtool.so ./program
 *
 * It works as well when it is linked into the program. */
#include <ompmem-tools.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_DEVICES = 64 };

static struct {
    unsigned long operations;
    ompt_device_time_t nanoseconds;
} totals[MAX_DEVICES];

static ompt_get_record_ompt_t get_record;
static ompt_advance_buffer_cursor_t advance_cursor;

static const char *name_of(ompt_target_data_op_t optype) {
    static const char *const names[] = {"?",         "alloc",        "to_device", "from_device", "delete",
                                        "associate", "disassociate", "transfer",  "memset",      "transfer_rect"};
    unsigned blocking = optype & 15; /* An async operation has 16 added. */
    return blocking < sizeof names / sizeof *names ? names[blocking] : "?";
}

/* Runs on the thread that does the operation, before it and after it. */
static void on_data_op(ompt_scope_endpoint_t endpoint, ompt_data_t *target_task_data, ompt_data_t *target_data,
                       ompt_id_t *host_op_id, ompt_target_data_op_t optype, void *first, int first_device, void *second,
                       int second_device, size_t bytes, const void *caller) {
    (void)target_task_data, (void)target_data, (void)host_op_id;
    if (endpoint != ompt_scope_begin)
        printf("%s: %zu bytes, %p on device %d, %p on device %d, called from %p\n", name_of(optype), bytes, first,
               first_device, second, second_device, caller);
}

static void give_buffer(int device_num, ompt_buffer_t **buffer, size_t *bytes) {
    (void)device_num;
    *buffer = malloc(*bytes);
}

/* Runs on one thread at a time. */
static void read_buffer(int device_num, ompt_buffer_t *buffer, size_t bytes, ompt_buffer_cursor_t cursor, int owned) {
    for (int more = bytes > 0; more; more = advance_cursor(NULL, buffer, bytes, cursor, &cursor)) {
        const ompt_record_ompt_t *record = get_record(buffer, cursor);
        totals[device_num].operations++;
        totals[device_num].nanoseconds += record->record.target_data_op.end_time - record->time;
    }
    if (owned)
        free(buffer);
}

static void on_device(int device_num, const char *type, ompt_device_t *device, ompt_function_lookup_t lookup,
                      const char *documentation) {
    (void)documentation;
    printf("device %d: %s\n", device_num, type);
    /* Another runtime may announce a device that cannot be traced. */
    if (!lookup || !lookup("ompt_start_trace") || device_num >= MAX_DEVICES)
        return;
    get_record = (ompt_get_record_ompt_t)lookup("ompt_get_record_ompt");
    advance_cursor = (ompt_advance_buffer_cursor_t)lookup("ompt_advance_buffer_cursor");
    ((ompt_set_trace_ompt_t)lookup("ompt_set_trace_ompt"))(device, 1, ompt_callback_target_data_op_emi);
    ((ompt_start_trace_t)lookup("ompt_start_trace"))(device, give_buffer, read_buffer);
}

static int initialize(ompt_function_lookup_t lookup, int initial_device_num, ompt_data_t *tool_data) {
    (void)initial_device_num, (void)tool_data;
    ompt_set_callback_t set_callback = (ompt_set_callback_t)lookup("ompt_set_callback");
    set_callback(ompt_callback_device_initialize, (ompt_callback_t)on_device);
    return set_callback(ompt_callback_target_data_op_emi, (ompt_callback_t)on_data_op) == ompt_set_always;
}

static void finalize(ompt_data_t *tool_data) {
    (void)tool_data;
    for (int device = 0; device < MAX_DEVICES; device++)
        if (totals[device].operations)
            printf("device %d: %lu operations in %.3f ms\n", device, totals[device].operations,
                   totals[device].nanoseconds / 1e6);
}

ompt_start_tool_result_t *ompt_start_tool(unsigned int omp_version, const char *runtime_version) {
    (void)omp_version, (void)runtime_version;
    static ompt_start_tool_result_t tool = {initialize, finalize, ompt_data_none};
    return &tool;
}
