//! The `opencl` plugin: any OpenCL device that has pointers, by Intel's unified shared memory (USM) or by shared
//! virtual memory (SVM).
//!
//! - Unless `OMPMEM_PLUGINS` names it, it is started only for a GPU whose vendor no earlier plugin serves.
//! - Its kernels are compiled at first use. Without a compiler the driver's commands do all the work.
//! - It keeps its own list of allocations (`ledger.rs`), because SVM cannot be asked about an address.
//! - Calls stop at `exit`, before the drivers tear themselves down.
//! - `discover.rs` lists the devices, `device.rs` is the `Plugin`, and `queue.rs` the `CommandQueue`.
//! - `runtime_cpu.rs` is the CPU device of Intel's OpenMP runtime, in that runtime's context.
//!
//! It may call `host` and the shared files of `plugin`.

mod api;
mod context;
mod device;
mod discover;
mod kernels;
mod ledger;
mod memory;
mod native;
mod queue;
mod runtime_cpu;

pub use discover::BACKEND;
pub use runtime_cpu::RuntimeCpu;
