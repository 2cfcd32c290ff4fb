/* ompmem: OpenMP 6.0's device memory routines, and extensions to them.
 *
 * Usable from C99 and C++, alone or beside any omp.h, in either order.
 *
 * A call with an invalid argument is refused, and changes no memory. It returns NULL or a non-zero
 * value, prints the cause, and leaves it in ompx_target_last_error(). In a program with an OpenMP
 * runtime, the omp_ routines still carry out the invalid calls that are harmless; see docs/drop-in.md.
 *
 * Device -1 and omp_get_num_devices() are the host.
 * Routines without "_async" have finished their work when they return.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef OMPMEM_H
#define OMPMEM_H

#include "ompmem-version.h"

#include <stddef.h>

/* The compiler's header goes first, because the layout of omp_depend_t is the compiler's. */
#if defined(__has_include) && !defined(OMPMEM_NO_OMP_H)
#if __has_include(<omp.h>)
#include <omp.h>
#endif
#endif

#if !defined(_OMP_H) && !defined(__OMP_H)
typedef void *omp_depend_t;
#endif

/* In C++, a redeclaration must repeat the first declaration's exception specification. */
#ifdef __GOMP_NOTHROW
#define OMPMEM_NOTHROW __GOMP_NOTHROW
#else
#define OMPMEM_NOTHROW
#endif

/* OpenMP's omp_initial_device and omp_invalid_device, which older headers lack. */
enum { ompx_initial_device = -1, ompx_invalid_device = -2 };

#ifdef __cplusplus
extern "C" {
#endif

/* Devices */

int omp_get_num_devices(void) OMPMEM_NOTHROW;
int omp_get_initial_device(void) OMPMEM_NOTHROW;
int omp_get_device_num(void) OMPMEM_NOTHROW;
int omp_get_default_device(void) OMPMEM_NOTHROW;
void omp_set_default_device(int device_num) OMPMEM_NOTHROW;
int omp_is_initial_device(void) OMPMEM_NOTHROW;
const char *omp_get_uid_from_device(int device_num) OMPMEM_NOTHROW;
int omp_get_device_from_uid(const char *uid) OMPMEM_NOTHROW;

/* Allocation. omp_target_free frees all three kinds. Blocks are aligned to 64 bytes, except on a forwarded device: one
 * that ompmem has no plugin for and leaves to the OpenMP runtime. Such a device has no pinned or shared memory. */

void *omp_target_alloc(size_t size, int device_num) OMPMEM_NOTHROW;
void omp_target_free(void *device_ptr, int device_num) OMPMEM_NOTHROW;

/* Pinned (page-locked) host memory, which the device copies fastest. Valid on that device and on the host. */
void *ompx_target_alloc_pinned(size_t size, int device_num) OMPMEM_NOTHROW;

/* Managed memory, which migrates to the side that uses it (except under HSA). Valid on that device and on the host. */
void *ompx_target_alloc_shared(size_t size, int device_num) OMPMEM_NOTHROW;

/* Empties the device's caching allocator. Returns the number of bytes given back to the driver. */
size_t ompx_target_trim(int device_num) OMPMEM_NOTHROW;

/* A device's memory in bytes. Pinned memory is the host's, and does not count. */
typedef struct ompx_memory_info_t {
    size_t total;  /* 0 for a forwarded device */
    size_t free;   /* what no process has allocated; total - live - cached if the driver does not report it */
    size_t live;   /* what this process has allocated through ompmem and not freed */
    size_t cached; /* the freed blocks that the caching allocator keeps */
} ompx_memory_info_t;

int ompx_target_memory_info(int device_num, ompx_memory_info_t *info) OMPMEM_NOTHROW;

/* Fills. A pattern is in host memory, may have any size and alignment, and starts at each range's first byte. */

void *omp_target_memset(void *ptr, int val, size_t count, int device_num) OMPMEM_NOTHROW;
void *omp_target_memset_async(void *ptr, int val, size_t count, int device_num, int depobj_count,
                              omp_depend_t *depobj_list) OMPMEM_NOTHROW;

/* Fills size bytes, which must be a whole number of patterns. */
int ompx_target_fill(void *dst, const void *pattern, size_t pattern_size, size_t size, int device_num) OMPMEM_NOTHROW;
int ompx_target_fill_async(void *dst, const void *pattern, size_t pattern_size, size_t size, int device_num,
                           int depobj_count, omp_depend_t *depobj_list) OMPMEM_NOTHROW;

/* Sets each element of a sub-volume, described as for omp_target_memcpy_rect, to the element_size
 * bytes at pattern. */
int ompx_target_fill_rect(void *dst, const void *pattern, size_t element_size, int num_dims, const size_t *volume,
                          const size_t *offsets, const size_t *dimensions, int device_num) OMPMEM_NOTHROW;

/* Fills sizes[i] bytes at dsts[i] for up to 2^24 ranges, with one wait. All are checked first.
 * They may overlap where they would get the same bytes. */
int ompx_target_fill_batch(void *const *dsts, const size_t *sizes, size_t count, const void *pattern,
                           size_t pattern_size, int device_num) OMPMEM_NOTHROW;

/* Copies. The source and the destination must not overlap. */

int omp_target_memcpy(void *dst, const void *src, size_t length, size_t dst_offset, size_t src_offset,
                      int dst_device_num, int src_device_num) OMPMEM_NOTHROW;
int omp_target_memcpy_async(void *dst, const void *src, size_t length, size_t dst_offset, size_t src_offset,
                            int dst_device_num, int src_device_num, int depobj_count,
                            omp_depend_t *depobj_list) OMPMEM_NOTHROW;

/* With dst and src both NULL, these two return the maximum number of dimensions. */
int omp_target_memcpy_rect(void *dst, const void *src, size_t element_size, int num_dims, const size_t *volume,
                           const size_t *dst_offsets, const size_t *src_offsets, const size_t *dst_dimensions,
                           const size_t *src_dimensions, int dst_device_num, int src_device_num) OMPMEM_NOTHROW;
int omp_target_memcpy_rect_async(void *dst, const void *src, size_t element_size, int num_dims, const size_t *volume,
                                 const size_t *dst_offsets, const size_t *src_offsets, const size_t *dst_dimensions,
                                 const size_t *src_dimensions, int dst_device_num, int src_device_num, int depobj_count,
                                 omp_depend_t *depobj_list) OMPMEM_NOTHROW;

/* Mappings and queries */

int omp_target_associate_ptr(const void *host_ptr, const void *device_ptr, size_t size, size_t device_offset,
                             int device_num) OMPMEM_NOTHROW;
int omp_target_disassociate_ptr(const void *ptr, int device_num) OMPMEM_NOTHROW;
int omp_target_is_present(const void *ptr, int device_num) OMPMEM_NOTHROW;
int omp_target_is_accessible(const void *ptr, size_t size, int device_num) OMPMEM_NOTHROW;
void *omp_get_mapped_ptr(const void *ptr, int device_num) OMPMEM_NOTHROW;

enum { ompx_memory_device = 0, ompx_memory_pinned = 1, ompx_memory_shared = 2 };

typedef struct ompx_pointer_info_t {
    void *base;  /* NULL if the driver does not know it */
    size_t size; /* 0 if the driver does not know it */
    int device_num;
    int kind; /* an ompx_memory_ value */
} ompx_pointer_info_t;

/* Describes the allocation that holds ptr, whether ompmem or a driver made it. */
int ompx_target_pointer_info(const void *ptr, ompx_pointer_info_t *info) OMPMEM_NOTHROW;

/* Commands to the profiler and to an OMPT tool. GCC's omp.h has the routine from GCC 17 on. */

#if (!defined(_OMP_H) && !defined(__OMP_H)) || (defined(__GOMP_NOTHROW) && __GNUC__ < 17)
typedef enum omp_control_tool_t {
    omp_control_tool_start = 1,
    omp_control_tool_pause = 2,
    omp_control_tool_flush = 3,
    omp_control_tool_end = 4
} omp_control_tool_t;

typedef enum omp_control_tool_result_t {
    omp_control_tool_notool = -2,
    omp_control_tool_nocallback = -1,
    omp_control_tool_success = 0,
    omp_control_tool_ignored = 1
} omp_control_tool_result_t;

int omp_control_tool(int command, int modifier, void *arg) OMPMEM_NOTHROW;
#endif

/* The command that ends the process's current phase, and begins the one that the string at arg names. With NULL or ""
 * it begins none. A name is copied, up to 128 bytes. GCC's own routine takes an enum where LLVM's takes an int. */
#if defined(__GOMP_NOTHROW) && __GNUC__ >= 17
#define OMPMEM_CONTROL_PHASE ((omp_control_tool_t)28525)
#else
#define OMPMEM_CONTROL_PHASE 28525
#endif

/* With OMPMEM_WEAK_CONTROL defined, a program whose runtime lacks the routine need not be linked with ompmem. The
 * routine's address is then NULL except under `ompmem run`, and ompx_control_tool and ompx_set_phase allow for that.
 * The code has to be compiled with -fPIE or -fPIC, or else the address is always NULL. */
#ifdef OMPMEM_WEAK_CONTROL
#pragma weak omp_control_tool
#endif

/* omp_control_tool for one of the standard commands. */
static inline int ompx_control_tool(omp_control_tool_t command) {
#ifdef OMPMEM_WEAK_CONTROL
    if (!omp_control_tool)
        return omp_control_tool_notool;
#endif
    return omp_control_tool(command, 0, NULL);
}

/* omp_control_tool for OMPMEM_CONTROL_PHASE. */
static inline int ompx_set_phase(const char *name) {
#ifdef OMPMEM_WEAK_CONTROL
    if (!omp_control_tool)
        return omp_control_tool_notool;
#endif
    union {
        const char *name;
        void *arg;
    } unqualified = {name};
    return omp_control_tool(OMPMEM_CONTROL_PHASE, 0, unqualified.arg);
}

/* The error message of this thread's last refused or failed call; "" if there has been none. Never NULL.
 * The text stays valid until the thread's next such call. */
const char *ompx_target_last_error(void) OMPMEM_NOTHROW;

/* The version of the library in use. OMPMEM_VERSION_MAJOR, _MINOR and _PATCH are that of this header.
 * Any argument may be NULL. */
void ompmem_get_version(int *major, int *minor, int *patch) OMPMEM_NOTHROW;

#ifdef __cplusplus
}
#endif

#undef OMPMEM_NOTHROW

#endif
