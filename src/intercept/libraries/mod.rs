//! Makes the calls of all other code in the process reach the driver [wrappers](super::driver::wrappers).
//!
//! The cache holds memory that the CUDA runtime, HIP or MPI would have if the program ran alone.
//!
//! | The caller | Is reached by |
//! |---|---|
//! | Looks the function up, as the CUDA runtime does, static or shared | Our [`dlsym`], and `cuGetProcAddress` |
//! | Is linked with the driver, as HIP is with HSA | Its global offset table, from when ompmem uses a GPU ([`redirect`]) |
//!
//! - The loader's answers depend on who calls it, so its hooks jump to it with the caller's return address in place.
//! - Before [`dlopen`] loads new code, the caches are emptied.
//! - `free` and `realloc` are intercepted once `omp_target_alloc` has given out a block of the [`heap`].
//! - The checker of map clauses also needs the program's [`allocations`], the [`buffers`] that it gives to the system,
//!   and its [`signals`].
//! - If a call may escape us, a runtime's GPUs get no cache.
//!
//! It may call the rest of `intercept` and the layers below.

mod allocations;
mod buffers;
mod dlopen;
mod dlsym;
mod heap;
pub mod redirect;
mod signals;
