/* An OMPT tool that prints what it is told, for any runtime. */
#include <dlfcn.h>
#include <ompmem-tools.h>
#include <stdio.h>
#include <stdlib.h>

static void data_op(ompt_scope_endpoint_t endpoint, ompt_data_t *task, ompt_data_t *target, ompt_id_t *id,
                    ompt_target_data_op_t kind, void *first, int first_device, void *second, int second_device,
                    size_t bytes, const void *caller) {
    (void)task, (void)target, (void)id, (void)first, (void)first_device;
    (void)caller;
    /* A routine called from within the runtime's own report of a mapping. */
    if (getenv("TOOL_CALLS") && kind == ompt_target_data_alloc && endpoint == ompt_scope_end) {
        void *(*set)(void *, int, size_t, int) =
            (void *(*)(void *, int, size_t, int))dlsym(RTLD_DEFAULT, "omp_target_memset");
        set(second, 0, bytes, second_device);
    }
    if (endpoint != ompt_scope_end)
        printf(" (%d", kind);
    if (endpoint != ompt_scope_begin)
        printf(")");
}

static void device_initialize(int device, const char *type, ompt_device_t *handle, ompt_function_lookup_t lookup,
                              const char *documentation) {
    (void)type, (void)handle, (void)lookup, (void)documentation;
    fprintf(stderr, "tool: device %d\n", device);
}

static void device_finalize(int device) {
    fprintf(stderr, "tool: end of device %d\n", device);
}

static int initialize(ompt_function_lookup_t lookup, int host, ompt_data_t *data) {
    (void)host, (void)data;
    ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
    set(ompt_callback_target_data_op_emi, (ompt_callback_t)data_op);
    set(ompt_callback_device_initialize, (ompt_callback_t)device_initialize);
    set(ompt_callback_device_finalize, (ompt_callback_t)device_finalize);
    fputs("tool: initialize\n", stderr);
    return 1;
}

static void finalize(ompt_data_t *data) {
    (void)data;
    fputs("tool: finalize\n", stderr);
}

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
    static ompt_start_tool_result_t tool = {initialize, finalize, {0}};
    (void)version, (void)runtime;
    fputs("tool: start\n", stderr);
    return &tool;
}
