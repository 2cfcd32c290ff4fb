//! Stands in for the events of a libomptarget that is built without OMPT, as PyOMP's is, for the profiler and the checker.
//!
//! The driver's hooks show what happens on a GPU, but not which item a new block is for. A host device has no driver:
//! it calls `malloc` and `memcpy`, as the rest of libomptarget does. So we have it allocate and copy once, and note
//! where those calls come from.

use super::{host_devices, tool_events};
use crate::directive::{Directive, Kind, Meaning, current};
use crate::intercept::device_numbers::{device_or_host, named_device};
use crate::intercept::driver::devices;
use crate::intercept::hook::{entry_points, guarded};
use crate::manager::{HOST, InterceptedDevice};
use crate::plugin::{Direction, RuntimeStream, Transfer, hsa};
use crate::profiler::{self, blind_spots, operations};
use crate::runtime::{self, OffloadRuntime};
use process::loader::Library;
use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// A size that nothing else in libomptarget has.
const PROBE_BYTES: usize = 12_347;

/// The return addresses of a host device's calls, or 0.
static ALLOCATION: AtomicUsize = AtomicUsize::new(0);
static UPLOAD: AtomicUsize = AtomicUsize::new(0);
static DOWNLOAD: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Where the caller of the probe's next call is to be noted.
    static PROBED: Cell<Option<&'static AtomicUsize>> = const { Cell::new(None) };
}

/// Tells the profiler which items the directive is about to allocate blocks for.
#[inline(never)]
pub fn before_directive(directive: &Directive) {
    guarded(|| {
        let may_allocate = matches!(directive.kind, Kind::Target | Kind::EnterData);
        let device = if may_allocate { device_or_host(directive.device) } else { HOST };
        let runtime = runtime::llvm_offload().filter(|_| device != HOST);
        let data = directive.items.entries().filter(|it| matches!(it.0, Meaning::Data { .. } | Meaning::Parent));
        let is_absent = |start| runtime.is_some_and(|runtime| !runtime.is_present(device, start));
        operations::expect_blocks(data.filter(|(_, item)| is_absent(item.start)).map(|(_, item)| item.index));
    });
}

/// Tells the profiler that it misses nothing, if the hooks see the allocations and transfers on every device.
pub fn note_if_watched(runtime: &OffloadRuntime) {
    let watched = devices::all().filter(|device| device.plugin_name() != hsa::BACKEND.name).count() as i32;
    if profiler::is_on() && !tool_events::are_received() && watched > 0 && runtime.device_count() == Some(watched) {
        blind_spots::note_watched_at_driver(runtime.description.name);
    }
}

/// Finds the calls that the host devices make, of which `number` is one, and intercepts its copies.
pub fn probe_host_device(runtime: &OffloadRuntime, number: i32) {
    if ALLOCATION.load(SeqCst) != 0 || !redirect(&runtime.library) {
        return;
    }
    let (mut buffer, host) = (vec![0u8; PROBE_BYTES], runtime::device_count());
    let on_host = buffer.as_mut_ptr() as usize;
    PROBED.set(Some(&ALLOCATION));
    if let Ok(block) = runtime.alloc(number, PROBE_BYTES) {
        // SAFETY: both have that many bytes, and the block is not used again.
        unsafe {
            PROBED.set(Some(&UPLOAD));
            _ = runtime.copy(&Transfer::linear(block, on_host, PROBE_BYTES, Direction::Upload), number, host);
            PROBED.set(Some(&DOWNLOAD));
            _ = runtime.copy(&Transfer::linear(on_host, block, PROBE_BYTES, Direction::Download), host, number);
            runtime.free(number, block);
        }
    }
    PROBED.set(None);
}

fn redirect(libomptarget: &Library) -> bool {
    let original = libc::memcpy as unsafe extern "C" fn(_, _, _) -> _ as usize;
    // SAFETY: the hook stands for `memcpy`, and images are registered one at a time.
    redirections()
        .iter()
        .all(|it| it.hook_for(original).is_some_and(|hook| unsafe { libomptarget.redirect(it.name, hook) }))
}

/// The host device of the thread's directive, if the call at `caller` is the one that `site` holds.
#[inline]
fn device_at(site: &AtomicUsize, caller: usize, bytes: usize) -> Option<InterceptedDevice> {
    if bytes == PROBE_BYTES
        && let Some(probed) = PROBED.take()
    {
        probed.store(caller, SeqCst);
    }
    (site.load(SeqCst) == caller).then(|| guarded(|| host_devices::find(named_device(current::get()?.device))))??
}

/// The host device that this call of `malloc` allocates on.
#[inline]
pub fn allocating_device(caller: usize, bytes: usize) -> Option<InterceptedDevice> {
    device_at(&ALLOCATION, caller, bytes)
}

entry_points! {
    fn memcpy(call_original, caller, to: usize, from: usize, bytes: usize) -> usize {
        let upload = device_at(&UPLOAD, caller, bytes).map(|device| (device, Direction::Upload));
        let transfer = upload.or_else(|| Some((device_at(&DOWNLOAD, caller, bytes)?, Direction::Download)));
        let original = || Ok(_ = call_original());
        // SAFETY: it is the runtime's copy, and a host device has no streams.
        let copy = |(device, way): (InterceptedDevice, _)| unsafe {
            device.copy(RuntimeStream(0), &Transfer::linear(to, from, bytes, way), &original)
        };
        if transfer.and_then(|it| guarded(|| copy(it))?).is_none_or(|copied| copied.is_err()) { call_original() } else { to }
    }
}
