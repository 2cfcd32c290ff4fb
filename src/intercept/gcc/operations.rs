//! Intercepts libgomp's calls of its plugins, so that the profiler sees its allocations, transfers and launches.

use super::openacc;
use crate::directive::current;
use crate::intercept::hook::hooks;
use crate::profiler::operations::RuntimeOp;
use crate::profiler::{blind_spots, exit_hold};
use collector::record::{Kind, flag};
use std::ffi::{CStr, c_int, c_uint};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};

/// The devices of the plugins that libgomp has loaded so far.
static DEVICES: AtomicI32 = AtomicI32::new(0);

/// Records a plugin's function, which returns an allocation's address or whether it has succeeded.
fn record<R: Copy + Into<usize>>(operation: RuntimeOp, call_original: impl FnOnce() -> R) -> R {
    let recording = RuntimeOp { is_synchronous: true, ..operation }.begin();
    let result = call_original();
    if let Some(recording) = recording {
        recording.end(result.into(), result.into() != 0);
    }
    result
}

fn queued(mut operation: RuntimeOp) -> RuntimeOp {
    operation.op.flags |= flag::ASYNC;
    operation
}

/// A module with the hooks for one plugin. A hook keeps its original function in a static, so each plugin needs its own.
macro_rules! plugin {
    ($module:ident) => {
        mod $module {
            use super::*;

            /// The number that libgomp gives the plugin's first device.
            static FIRST: AtomicI32 = AtomicI32::new(0);
            static IS_COUNTED: AtomicBool = AtomicBool::new(false);

            fn op(kind: Kind, ordinal: c_int, on_host: usize, address: usize, bytes: usize) -> RuntimeOp {
                RuntimeOp::new(kind, FIRST.load(SeqCst) + ordinal, on_host, address, bytes)
            }

            hooks! {
                -> c_int, or 0;

                // It has the argument from GCC 13 on.
                fn GOMP_OFFLOAD_get_num_devices(call_original, requirements: c_uint) {
                    let count = call_original();
                    // libgomp numbers the devices at the first call. OpenACC's routines ask again.
                    if !IS_COUNTED.swap(true, SeqCst) {
                        FIRST.store(DEVICES.fetch_add(count.max(0), SeqCst), SeqCst);
                    }
                    count
                }

                -> usize, or 0;

                fn GOMP_OFFLOAD_alloc(call_original, ordinal: c_int, bytes: usize) {
                    record(op(Kind::Map, ordinal, 0, 0, bytes), call_original)
                }

                // libgomp calls it whenever a thread changes to this device.
                fn GOMP_OFFLOAD_openacc_create_thread_data(call_original, ordinal: c_int) {
                    openacc::note_attached(FIRST.load(SeqCst) + ordinal);
                    call_original()
                }

                -> bool, or false;

                // By now libgomp has registered its exit handler.
                fn GOMP_OFFLOAD_init_device(call_original, ordinal: c_int) {
                    exit_hold::notice_exit();
                    call_original()
                }
                fn GOMP_OFFLOAD_free(call_original, ordinal: c_int, address: usize) {
                    record(op(Kind::Unmap, ordinal, 0, address, 0), call_original)
                }
                fn GOMP_OFFLOAD_host2dev(call_original, ordinal: c_int, to: usize, from: usize, bytes: usize) {
                    record(op(Kind::Upload, ordinal, from, to, bytes), call_original)
                }
                fn GOMP_OFFLOAD_dev2host(call_original, ordinal: c_int, to: usize, from: usize, bytes: usize) {
                    record(op(Kind::Download, ordinal, to, from, bytes), call_original)
                }
                fn GOMP_OFFLOAD_openacc_async_host2dev(call_original, ordinal: c_int, to: usize, from: usize, bytes: usize, queue: usize) {
                    record(queued(op(Kind::Upload, ordinal, from, to, bytes)), call_original)
                }
                fn GOMP_OFFLOAD_openacc_async_dev2host(call_original, ordinal: c_int, to: usize, from: usize, bytes: usize, queue: usize) {
                    record(queued(op(Kind::Download, ordinal, to, from, bytes)), call_original)
                }

                -> (), or ();

                fn GOMP_OFFLOAD_run(call_original, ordinal: c_int, kernel: usize, variables: usize, arguments: usize) {
                    current::change(|directive| directive.ran_on = Some(FIRST.load(SeqCst) + ordinal));
                    call_original()
                }
            }
        }
    };
}

// GCC has a plugin for NVIDIA's GPUs and one for AMD's.
plugin!(first);
plugin!(second);

/// The hook for a plugin's function `name`, which libgomp has found at `found`.
pub fn replacement(name: &CStr, found: usize) -> Option<usize> {
    // libgomp takes all functions of one plugin, this one first, before it goes on to the next.
    static PLUGINS: AtomicUsize = AtomicUsize::new(0);
    if name == c"GOMP_OFFLOAD_version" {
        PLUGINS.fetch_add(1, SeqCst);
        blind_spots::note_watched("libgomp");
    }
    [first::replacement, second::replacement].get(PLUGINS.load(SeqCst).wrapping_sub(1))?(name, found)
}
