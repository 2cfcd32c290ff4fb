//! Finds out whether libomptarget has chosen zero-copy, in which a map allocates and copies nothing.
//!
//! It does so on an AMD APU with XNACK, without a `requires` directive, and each build has variables that change its
//! choice. So we map one byte and look.

use super::items::Arrays;
use super::steps;
use crate::directive::{Array, Kind};
use crate::intercept::driver::devices;
use crate::intercept::hook::guarded;
use crate::plugin::hsa;
use crate::profiler::operations;
use crate::runtime::{self, libomptarget};
use process::Once;

/// For the profiler and the checker, before a directive. It does its work once.
#[inline]
pub fn detect() {
    static DONE: Once<()> = Once::new();
    if DONE.get().is_none() {
        guarded(|| DONE.run(|| _ = operations::unrecorded(probe)));
    }
}

#[cold]
fn probe() -> Option<()> {
    // A tool would see a directive that the program does not have.
    let runtime = runtime::llvm_offload().filter(|runtime| !runtime.reports_to_tool())?;
    let device = devices::all().find(|device| device.plugin_name() == hsa::BACKEND.name)?.cache().device.number;
    let [begin, end] = [steps::data_function(Kind::EnterData)?, steps::data_function(Kind::ExitData)?];
    let byte = 0u8;
    let (start, bytes, map_type) = (&raw const byte as usize, 1, 0);
    let (starts, none) = (Array(&raw const start), Array::NULL);
    let (sizes, types) = (Array(&raw const bytes), Array(&raw const map_type));
    let arrays = Arrays { bases: starts, starts, sizes, types, names: none, mappers: none };
    // SAFETY: these are the arguments of `target data map(alloc: byte)`.
    unsafe {
        begin.call(0, device.into(), 1, arrays);
        if [0, start].contains(&runtime.mapped_address(device, start)) {
            libomptarget::note_shared_memory();
        }
        end.call(0, device.into(), 1, arrays);
    }
    Some(())
}
