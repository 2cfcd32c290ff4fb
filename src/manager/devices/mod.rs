//! Which devices there are, their numbers, and who owns each.
//!
//! - Without an OpenMP runtime, the plugins' devices are numbered in the order of `OMPMEM_PLUGINS` ([`discovery`]).
//! - With one, its numbers are used. Each of its devices is matched with a plugin at its first use ([`matching`]), or
//!   else forwarded to the runtime.
//! - Once a device has been used, it keeps its number, whatever is loaded later.
//! - Devices are never freed, so a reference to one is `'static`.
//!
//! It may call `memory`, `runtime` and `plugin`, the `ompt` crate, and the manager's `listener`.

pub mod association_table;
pub mod default_device;
pub mod device;
pub mod device_list;
pub mod discovery;
pub mod matching;
pub mod numbering;
pub mod ownership;
pub mod startup;
mod unused_gpu_hint;
