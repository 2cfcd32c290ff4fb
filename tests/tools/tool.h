/* What the test tools share. A file that includes this defines `set_up`, which registers its callbacks. */
#define _GNU_SOURCE
#include "../common/check.h"
#include <ompmem-tools.h>
#include <ompmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define UNUSED __attribute__((unused))
#define ENTRY(lookup, name) ((ompt_##name##_t)(lookup)("ompt_" #name))
#define LISTEN(event, function)                                                                                        \
    CHECK(ENTRY(host_lookup, set_callback)(ompt_callback_##event, (ompt_callback_t)(function)) == ompt_set_always)

/* The parameters of a target_data_op_emi callback. */
#define DATA_OP_PARAMETERS                                                                                             \
    UNUSED ompt_scope_endpoint_t endpoint, UNUSED ompt_data_t *task_data, UNUSED ompt_data_t *target_data,             \
        UNUSED ompt_id_t *id, UNUSED ompt_target_data_op_t optype, UNUSED void *first, UNUSED int first_device,        \
        UNUSED void *second, UNUSED int second_device, UNUSED size_t bytes, UNUSED const void *caller

/* The parameters of a device_initialize callback. */
#define DEVICE_PARAMETERS                                                                                              \
    UNUSED int number, UNUSED const char *type, UNUSED ompt_device_t *device, UNUSED ompt_function_lookup_t lookup,    \
        UNUSED const char *documentation

static ompt_function_lookup_t host_lookup;
static int host;
/* What the finalizer calls, if it is set. */
static void (*tear_down)(void);
static int set_up(void);

static int initialize(ompt_function_lookup_t lookup, int initial_device_num, ompt_data_t *tool_data) {
    host_lookup = lookup;
    host = initial_device_num;
    tool_data->value += 7;
    return set_up();
}

static void finalize(ompt_data_t *tool_data) {
    CHECK(tool_data->value == 12);
    if (tear_down)
        tear_down();
}

ompt_start_tool_result_t *ompt_start_tool(unsigned int omp_version, const char *runtime_version) {
#ifdef UNDER_LIBOMP
    CHECK(omp_version && strncmp(runtime_version, "LLVM ", 5) == 0);
#else
    CHECK(omp_version == 202411 && strncmp(runtime_version, "ompmem ", 7) == 0);
#endif
    static ompt_start_tool_result_t tool = {initialize, finalize, {5}};
#ifdef DECLINE
    puts("declined");
    tool.initialize = NULL;
#endif
    return tool.initialize ? &tool : NULL;
}

/* Whether the test asked for this scenario. */
UNUSED static int scenario(const char *name) {
    const char *asked = getenv("SCENARIO");
    return asked && strcmp(asked, name) == 0;
}
