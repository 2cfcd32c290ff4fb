//! Every hook by which ompmem intercepts a call that was not meant for it. A hook decodes the call, passes it to the
//! layers below, and calls the original function.
//!
//! - A hook is written into the caller's global offset table, or given out when the caller looks the function up. Only
//!   `dlsym` and the runtimes' registration functions are exported, because they are called before we could do that.
//! - The runtime keeps its mapping table, its reference counts and its kernel launches.
//! - A runtime, a version or a driver that we do not recognise is left alone, and the log says why.
//! - Whatever can panic runs inside a panic guard.
//! - Where a runtime holds its locks, a hook does not call that runtime's routines.
//!
//! | Place | Intercepts |
//! |---|---|
//! | [`gcc`] | GCC's directives, libgomp's calls of its plugins, and the linking of its images |
//! | [`llvm`] | The directives of clang and flang, and libomptarget's start, look-ups and events |
//! | [`driver`] | The calls of CUDA, HIP and HSA |
//! | [`libraries`] | `dlsym`, `dlopen` and `free`, by which all other code reaches device memory |
//! | [`exit`] | `exit`, `_exit` and `exec`, for the profiler |
//! | [`control`] | `omp_control_tool`, which `capi` exports |
//! | [`doctor`] | The start of `main`, for `ompmem doctor` |
//!
//! [`hook`] and [`trampoline`] have the macros that declare hooks,
//! [`directives`] and [`checks`] what every directive's hook does, [`profiling`] the list of the profiler's hooks, and
//! [`startup`] the library's constructor.
//!
//! It may call every layer but `capi` and `api`.

mod checks;
pub mod control;
mod device_numbers;
mod directives;
mod doctor;
mod driver;
mod exit;
mod gcc;
mod hook;
#[cfg(feature = "c-api")]
mod libraries;
mod llvm;
mod nowait;
mod profiling;
mod startup;
pub mod trampoline;

pub use startup::connect;
