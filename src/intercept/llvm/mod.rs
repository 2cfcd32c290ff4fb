//! Intercepts the code that clang and flang compile, and their runtime libomptarget, from LLVM 19 on.
//!
//! | File | Has | Change it for |
//! |---|---|---|
//! | [`entry_points`] | The `__tgt_target_*` calls that directives compile to, each decoded into a `Directive` | A new entry point |
//! | [`items`] | Their map types | A new map type |
//! | [`registration`] | The exported functions by which a program starts and ends libomptarget | |
//! | `jit` | A JIT compiler's look-ups of those and of the entry points | |
//! | [`lookup`] | libomptarget's look-ups of its driver's functions, and the numbers that it gives its GPUs | A new way to load a driver |
//! | [`tool_events`] | Its OMPT events, for the profiler | |
//! | [`heap`], [`host_devices`] | Its cache and its host devices, for the checker | |
//! | [`without_ompt`] | The same for a build that has no OMPT | |
//! | [`zero_copy`] | Whether it maps nothing, as on an APU | |
//! | [`opencl`] | The CPU device of Intel's build, for the checker | |
//! | [`target_tasks`] | The tasks of directives with `nowait`, for the checker | |
//! | [`steps`], `images` | Running a region inside a data region, and what an image holds, for the checker | |
//!
//! - Everything is set up inside the first registration, before libomptarget looks for its devices.
//! - The program's own OMPT tool gets the events that it would get without ompmem.
//!
//! It may call `driver`, `directives`, `hook` and `profiling` of `intercept`, and the layers below.
//! What a release changes in its `omp_*` routines is a field of `runtime::Description`.

pub mod entry_points;
mod heap;
mod host_devices;
#[cfg(feature = "c-api")]
mod images;
mod items;
#[cfg(feature = "c-api")]
pub mod jit;
mod lookup;
mod opencl;
#[cfg(feature = "c-api")]
mod registration;
mod steps;
pub mod target_tasks;
mod tool_events;
mod without_ompt;
pub mod zero_copy;
