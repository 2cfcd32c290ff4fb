/* The OpenMP 6.0 tool interface (OMPT), as far as it concerns device memory. See docs/tools.md.
 *
 * Where the compiler has an <omp-tools.h>, this header includes it and adds the 6.0 names that it may lack, so the two
 * can be included in either order. Elsewhere, or with OMPMEM_TOOLS_ALONE defined, it declares everything itself.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef OMPMEM_TOOLS_H
#define OMPMEM_TOOLS_H

#include "ompmem-version.h"

#include <stddef.h>
#include <stdint.h>

#if !defined(OMPMEM_TOOLS_ALONE) && defined(__has_include)
#if __has_include(<omp-tools.h>)
#include <omp-tools.h>
#define OMPMEM_TOOLS_BESIDE 1
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ompmem finds this word in the tool's library, and so knows that the tool expects a memset's event. */
__attribute__((used)) static const char ompmem_tool_knows[] = "ompt_target_data_memset";

#ifdef OMPMEM_TOOLS_BESIDE

/* Macros, which work whether or not the compiler's header has the name. Its enumeration may lack these values, so
 * write `switch ((int)optype)`. */
#define ompt_target_data_transfer ((ompt_target_data_op_t)7)
#define ompt_target_data_memset ((ompt_target_data_op_t)8)
#define ompt_target_data_transfer_rect ((ompt_target_data_op_t)9)
#define ompt_target_data_transfer_async ((ompt_target_data_op_t)23)
#define ompt_target_data_memset_async ((ompt_target_data_op_t)24)
#define ompt_target_data_transfer_rect_async ((ompt_target_data_op_t)25)
#define ompt_record_target_data_op_emi_t ompt_record_target_data_op_t
#define ompt_subvolume_t ompmem_subvolume_t
#define ompt_get_buffer_limits_t ompmem_get_buffer_limits_t

#else

/* Values */

typedef uint64_t ompt_id_t;
typedef uint64_t ompt_wait_id_t;
typedef uint64_t ompt_device_time_t;
typedef uint64_t ompt_buffer_cursor_t;
typedef void ompt_device_t;
typedef void ompt_buffer_t;

typedef union ompt_data_t {
    uint64_t value;
    void *ptr;
} ompt_data_t;

typedef struct ompt_frame_t ompt_frame_t;

#define ompt_id_none 0
#define ompt_wait_id_none 0
#define ompt_time_none 0
#define ompt_data_none {0}

/* The device callbacks. ompmem never calls those for threads, tasks and locks. */
typedef enum ompt_callbacks_t {
    ompt_callback_target = 8,
    ompt_callback_target_data_op = 9,
    ompt_callback_target_submit = 10,
    ompt_callback_control_tool = 11,
    ompt_callback_device_initialize = 12,
    ompt_callback_device_finalize = 13,
    ompt_callback_device_load = 14,
    ompt_callback_device_unload = 15,
    ompt_callback_target_map = 22,
    ompt_callback_target_emi = 33,
    ompt_callback_target_data_op_emi = 34,
    ompt_callback_target_submit_emi = 35,
    ompt_callback_target_map_emi = 36,
    ompt_callback_error = 37
} ompt_callbacks_t;

typedef enum ompt_set_result_t {
    ompt_set_error = 0,
    ompt_set_never = 1,
    ompt_set_impossible = 2,
    ompt_set_sometimes = 3,
    ompt_set_sometimes_paired = 4,
    ompt_set_always = 5
} ompt_set_result_t;

typedef enum ompt_scope_endpoint_t {
    ompt_scope_begin = 1,
    ompt_scope_end = 2,
    ompt_scope_beginend = 3
} ompt_scope_endpoint_t;

typedef enum ompt_target_data_op_t {
    ompt_target_data_alloc = 1,
    ompt_target_data_transfer_to_device = 2,
    ompt_target_data_transfer_from_device = 3,
    ompt_target_data_delete = 4,
    ompt_target_data_associate = 5,
    ompt_target_data_disassociate = 6,
    ompt_target_data_transfer = 7,
    ompt_target_data_memset = 8,
    ompt_target_data_transfer_rect = 9,
    ompt_target_data_alloc_async = 17,
    ompt_target_data_transfer_to_device_async = 18,
    ompt_target_data_transfer_from_device_async = 19,
    ompt_target_data_delete_async = 20,
    ompt_target_data_transfer_async = 23,
    ompt_target_data_memset_async = 24,
    ompt_target_data_transfer_rect_async = 25
} ompt_target_data_op_t;

/* The one state that ompt_get_state reports. */
typedef enum ompt_state_t { ompt_state_undefined = 0x102 } ompt_state_t;

/* Start and end */

typedef void (*ompt_interface_fn_t)(void);
typedef ompt_interface_fn_t (*ompt_function_lookup_t)(const char *name);
typedef int (*ompt_initialize_t)(ompt_function_lookup_t lookup, int initial_device_num, ompt_data_t *tool_data);
typedef void (*ompt_finalize_t)(ompt_data_t *tool_data);

typedef struct ompt_start_tool_result_t {
    ompt_initialize_t initialize;
    ompt_finalize_t finalize;
    ompt_data_t tool_data;
} ompt_start_tool_result_t;

/* The tool defines this. */
__attribute__((visibility("default"))) ompt_start_tool_result_t *ompt_start_tool(unsigned int omp_version,
                                                                                 const char *runtime_version);

/* Callbacks */

typedef void (*ompt_callback_t)(void);
typedef int (*ompt_callback_control_tool_t)(uint64_t command, uint64_t modifier, void *arg, const void *codeptr_ra);
typedef void (*ompt_callback_device_initialize_t)(int device_num, const char *type, ompt_device_t *device,
                                                  ompt_function_lookup_t lookup, const char *documentation);
typedef void (*ompt_callback_device_finalize_t)(int device_num);
typedef void (*ompt_callback_target_data_op_emi_t)(ompt_scope_endpoint_t endpoint, ompt_data_t *target_task_data,
                                                   ompt_data_t *target_data, ompt_id_t *host_op_id,
                                                   ompt_target_data_op_t optype, void *dev1_addr, int dev1_device_num,
                                                   void *dev2_addr, int dev2_device_num, size_t bytes,
                                                   const void *codeptr_ra);
typedef void (*ompt_callback_target_data_op_t)(ompt_id_t target_id, ompt_id_t host_op_id, ompt_target_data_op_t optype,
                                               void *dev1_addr, int dev1_device_num, void *dev2_addr,
                                               int dev2_device_num, size_t bytes, const void *codeptr_ra);

/* Entry points of the initializer's lookup */

typedef ompt_set_result_t (*ompt_set_callback_t)(ompt_callbacks_t event, ompt_callback_t callback);
typedef int (*ompt_get_callback_t)(ompt_callbacks_t event, ompt_callback_t *callback);
typedef void (*ompt_finalize_tool_t)(void);
typedef uint64_t (*ompt_get_unique_id_t)(void);
typedef int (*ompt_get_num_devices_t)(void);
typedef int (*ompt_get_num_procs_t)(void);
typedef int (*ompt_get_proc_id_t)(void);
typedef ompt_data_t *(*ompt_get_thread_data_t)(void);
typedef int (*ompt_get_state_t)(ompt_wait_id_t *wait_id);
typedef int (*ompt_enumerate_states_t)(int current_state, int *next_state, const char **next_state_name);
typedef int (*ompt_enumerate_mutex_impls_t)(int current_impl, int *next_impl, const char **next_impl_name);
typedef int (*ompt_get_num_places_t)(void);
typedef int (*ompt_get_place_num_t)(void);
typedef int (*ompt_get_place_proc_ids_t)(int place_num, int ids_size, int *ids);
typedef int (*ompt_get_partition_place_nums_t)(int place_nums_size, int *place_nums);
typedef int (*ompt_get_parallel_info_t)(int ancestor_level, ompt_data_t **parallel_data, int *team_size);
typedef int (*ompt_get_task_info_t)(int ancestor_level, int *flags, ompt_data_t **task_data, ompt_frame_t **task_frame,
                                    ompt_data_t **parallel_data, int *thread_num);
typedef int (*ompt_get_task_memory_t)(void **addr, size_t *size, int block);
typedef int (*ompt_get_target_info_t)(uint64_t *device_num, ompt_id_t *target_id, ompt_id_t *host_op_id);

/* Trace records */

typedef enum ompt_record_t { ompt_record_ompt = 1, ompt_record_native = 2, ompt_record_invalid = 3 } ompt_record_t;

/* The specification calls src dev1 and dest dev2. These are the names in the compilers' headers. */
typedef struct ompt_record_target_data_op_t {
    ompt_id_t host_op_id;
    ompt_target_data_op_t optype;
    void *src_addr;
    int src_device_num;
    void *dest_addr;
    int dest_device_num;
    size_t bytes;
    ompt_device_time_t end_time;
    const void *codeptr_ra;
} ompt_record_target_data_op_t;
typedef ompt_record_target_data_op_t ompt_record_target_data_op_emi_t;

typedef struct ompt_record_ompt_t {
    ompt_callbacks_t type;
    ompt_device_time_t time;
    ompt_id_t thread_id;
    ompt_id_t target_id;
    union {
        ompt_record_target_data_op_t target_data_op; /* The name that LLVM's header has too. */
        ompt_record_target_data_op_emi_t target_data_op_emi;
    } record;
} ompt_record_ompt_t;

typedef void (*ompt_callback_buffer_request_t)(int device_num, ompt_buffer_t **buffer, size_t *bytes);
typedef void (*ompt_callback_buffer_complete_t)(int device_num, ompt_buffer_t *buffer, size_t bytes,
                                                ompt_buffer_cursor_t begin, int buffer_owned);

/* Entry points of a device's lookup */

typedef ompt_device_time_t (*ompt_get_device_time_t)(ompt_device_t *device);
typedef double (*ompt_translate_time_t)(ompt_device_t *device, ompt_device_time_t time);
typedef ompt_set_result_t (*ompt_set_trace_ompt_t)(ompt_device_t *device, unsigned int enable, unsigned int etype);
typedef ompt_set_result_t (*ompt_set_trace_native_t)(ompt_device_t *device, int enable, int flags);
typedef int (*ompt_start_trace_t)(ompt_device_t *device, ompt_callback_buffer_request_t request,
                                  ompt_callback_buffer_complete_t complete);
typedef int (*ompt_pause_trace_t)(ompt_device_t *device, int begin_pause);
typedef int (*ompt_flush_trace_t)(ompt_device_t *device);
typedef int (*ompt_stop_trace_t)(ompt_device_t *device);
typedef int (*ompt_advance_buffer_cursor_t)(ompt_device_t *device, ompt_buffer_t *buffer, size_t size,
                                            ompt_buffer_cursor_t current, ompt_buffer_cursor_t *next);
typedef ompt_record_t (*ompt_get_record_type_t)(ompt_buffer_t *buffer, ompt_buffer_cursor_t current);
typedef ompt_record_ompt_t *(*ompt_get_record_ompt_t)(ompt_buffer_t *buffer, ompt_buffer_cursor_t current);

#endif /* OMPMEM_TOOLS_BESIDE */

typedef void (*ompt_get_buffer_limits_t)(ompt_device_t *device, int *max_concurrent_allocs, size_t *recommended_bytes);

/* What the addresses of a transfer_rect point to; valid during the callback. `size` is the bytes of one element.
 * The arrays count elements and have `num_dims` entries, outermost first. */
typedef struct ompt_subvolume_t {
    const void *base;
    uint64_t size;
    uint64_t num_dims;
    const uint64_t *volume;
    const uint64_t *offsets;
    const uint64_t *dimensions;
} ompt_subvolume_t;

#ifdef __cplusplus
}
#endif

#endif /* OMPMEM_TOOLS_H */
