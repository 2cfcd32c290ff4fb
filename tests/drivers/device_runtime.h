/* Included in every program that clang builds for a test driver, in place of LLVM's library for the GPU. A region's
 * GPU code has to link, but never runs: see gpu_regions.h. NVIDIA's linker compares the prototypes. */
#pragma once
#if defined __NVPTX__ || defined __AMDGCN__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wc23-extensions"
#pragma omp begin declare target
#define NEVER_RUN(result, name, ...)                                                                                   \
    __attribute__((weak, nodebug)) result name(__VA_ARGS__) {                                                          \
        __builtin_trap();                                                                                              \
    }
#define LOOPS_OF(suffix, Index)                                                                                        \
    NEVER_RUN(void, __kmpc_distribute_static_init_##suffix, void *, int, int, void *, void *, void *, void *, Index,   \
              Index)                                                                                                   \
    NEVER_RUN(void, __kmpc_for_static_init_##suffix, void *, int, int, void *, void *, void *, void *, Index, Index)

NEVER_RUN(int, __kmpc_target_init, void *, void *)
NEVER_RUN(void, __kmpc_target_deinit, void)
NEVER_RUN(int, __kmpc_global_thread_num, void *)
NEVER_RUN(int, __kmpc_get_hardware_num_threads_in_block, void)
NEVER_RUN(void *, __kmpc_alloc_shared, long)
NEVER_RUN(void, __kmpc_free_shared, void *, long)
NEVER_RUN(void, __kmpc_parallel_51, void *, int, int, int, int, void *, void *, void *, long)
NEVER_RUN(void, __kmpc_parallel_60, void *, int, int, int, int, void *, void *, void *, long, int)
LOOPS_OF(4, int)
LOOPS_OF(8u, long)
NEVER_RUN(void, __kmpc_distribute_static_fini, void *, int)
NEVER_RUN(void, __kmpc_for_static_fini, void *, int)

/* For reductions. */
NEVER_RUN(int, __kmpc_get_warp_size, void)
NEVER_RUN(int, __kmpc_get_hardware_thread_id_in_block, void)
NEVER_RUN(void, __kmpc_barrier, void *, int)
NEVER_RUN(int, __kmpc_shuffle_int32, int, short, short)
NEVER_RUN(long, __kmpc_shuffle_int64, long, short, short)
NEVER_RUN(void *, __kmpc_reduction_get_fixed_buffer, void)
NEVER_RUN(int, __kmpc_nvptx_parallel_reduce_nowait_v2, void *, long, void *, void *, void *)
NEVER_RUN(int, __kmpc_nvptx_teams_reduce_nowait_v2, void *, void *, int, long, void *, void *, void *, void *, void *,
          void *, void *)
#pragma omp end declare target
#pragma clang diagnostic pop
#endif
