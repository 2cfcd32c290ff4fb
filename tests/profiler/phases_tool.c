/* An OMPT tool that prints the commands that it gets, and answers 65. With NO_CALLBACK set it takes none. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <ompmem-tools.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int control(uint64_t command, uint64_t modifier, void *argument, const void *caller) {
    Dl_info object;
    int is_from_program = dladdr(caller, &object) && !strstr(object.dli_fname, "libomp");
    fprintf(stderr, "tool: %d %d %s%s\n", (int)command, (int)modifier, argument ? (char *)argument : "-",
            is_from_program ? " from the program" : "");
    return 65;
}

static int initialize(ompt_function_lookup_t lookup, int host, ompt_data_t *data) {
    (void)host, (void)data;
    if (!getenv("NO_CALLBACK"))
        ((ompt_set_callback_t)lookup("ompt_set_callback"))(ompt_callback_control_tool, (ompt_callback_t)control);
    return 1;
}

static void finalize(ompt_data_t *data) {
    (void)data;
}

ompt_start_tool_result_t *ompt_start_tool(unsigned int version, const char *runtime) {
    (void)version, (void)runtime;
    static ompt_start_tool_result_t tool = {initialize, finalize, {0}};
    return &tool;
}
