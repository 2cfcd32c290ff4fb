/* An OMPT tool that prints what it is told, for any runtime. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <ompmem-tools.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* For the older callback, whose ids are the runtime's own. */
static void tell_all(ompt_id_t target, ompt_id_t id, ompt_target_data_op_t kind, void *first, int from, void *second,
                     int to, size_t bytes, const void *caller) {
    (void)target, (void)first, (void)second;
    static ompt_id_t seen[256];
    static int count;
    int is_new = 1;
    for (int i = 0; i < count; i++)
        is_new &= seen[i] != id;
    seen[count++] = id;
    /* libomptarget does not know the size of what it frees. */
    Dl_info place;
    int is_known = dladdr(caller, &place);
    printf("%d of %zu from %d to %d, %s id, %s\n", kind, kind == ompt_target_data_delete ? 0 : bytes, from, to,
           is_new ? "a new" : "an old",
           is_known && strstr(place.dli_fname, "valid.c") ? "in the program" : "elsewhere");
}

static void *allocate(void *unused) {
    (void)unused;
    return ((void *(*)(size_t, int))dlsym(RTLD_DEFAULT, "omp_target_alloc"))(64, 0);
}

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
    if (getenv("TOOL_TELLS_ALL"))
        set(ompt_callback_target_data_op, (ompt_callback_t)tell_all);
    else
        set(ompt_callback_target_data_op_emi, (ompt_callback_t)data_op);
    set(ompt_callback_device_initialize, (ompt_callback_t)device_initialize);
    set(ompt_callback_device_finalize, (ompt_callback_t)device_finalize);
    fputs("tool: initialize\n", stderr);
    pthread_t thread;
    void *block;
    if (getenv("TOOL_JOINS") && !pthread_create(&thread, NULL, allocate, NULL) && !pthread_join(thread, &block) &&
        block)
        fputs("tool: joined\n", stderr);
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
