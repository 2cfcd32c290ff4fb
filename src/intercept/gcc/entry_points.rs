//! GCC's directives, and what libgomp asks of its plugins for them.

#[path = "../../checker/split_items.rs"]
mod apart;
#[path = "items.rs"]
mod items;

use super::directive::{self, Directive};
use super::hooks::{self, entry_points};
use super::items::List;
use super::recording::{Work, note_watched};
use crate::host_runtime::lookup::hooks;
use apart::FLAG_EXIT_DATA;
use collector::record::{HOST, Kind, OPEN_REGION, flag};
use items::Allocates;
pub use items::Items;
use std::ffi::{CStr, c_int, c_uint};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};

const FLAG_NOWAIT: c_uint = 1;

fn directive(kind: Kind, stack: u64, items: Items) -> Directive {
    Directive::new(kind, stack, directive::Items::Gcc(items), true)
}

/// Whether libgomp does a directive's work at once, and nothing else meanwhile.
fn is_immediate(flags: c_uint, depend: usize) -> bool {
    flags & FLAG_NOWAIT == 0 && depend == 0
}

entry_points! {
    fn GOMP_target_ext(
        call, caller, device: c_int, function: usize, count: usize, starts: List<usize>, sizes: List<usize>,
        kinds: List<u16>, flags: c_uint, depend: usize, arguments: usize,
    ) -> () {
        let items = Items { count, starts, sizes, kinds, blocks: Allocates::OneWithArguments };
        let call = || if is_immediate(flags, depend) { apart::around(device, items, call) } else { call() };
        let region = directive(Kind::Target, hooks::stack(caller, 0), items);
        region.around(call, |()| if flags & FLAG_NOWAIT == 0 { HOST } else { hooks::device(device.into()) })
    }

    fn GOMP_target_data_ext(call, caller, device: c_int, count: usize, starts: List<usize>, sizes: List<usize>, kinds: List<u16>) -> () {
        let items = Items { count, starts, sizes, kinds, blocks: Allocates::Any };
        let begin = Directive { flags: flag::OPENS, ..directive(Kind::EnterData, hooks::stack(caller, 0), items) };
        begin.around(|| apart::around(device, items, call), |()| hooks::device(device.into()))
    }

    // GCC gives it no line of its own.
    fn GOMP_target_end_data(call, _) -> () {
        directive(Kind::ExitData, OPEN_REGION, Items::NONE).around(call, |()| HOST)
    }

    fn GOMP_target_enter_exit_data(
        call, caller, device: c_int, count: usize, starts: List<usize>, sizes: List<usize>, kinds: List<u16>,
        flags: c_uint, depend: usize,
    ) -> () {
        let kind = if flags & FLAG_EXIT_DATA == 0 { Kind::EnterData } else { Kind::ExitData };
        let blocks = if is_immediate(flags, depend) { Allocates::OneForEach } else { Allocates::Any };
        let items = Items { count, starts, sizes, kinds, blocks };
        directive(kind, hooks::stack(caller, 0), items).around(call, |()| hooks::device(device.into()))
    }

    fn GOMP_target_update_ext(
        call, caller, device: c_int, count: usize, starts: List<usize>, sizes: List<usize>, kinds: List<u16>,
        flags: c_uint, depend: usize,
    ) -> () {
        let items = Items { count, starts, sizes, kinds, blocks: Allocates::Any };
        directive(Kind::Update, hooks::stack(caller, 0), items).around(call, |()| hooks::device(device.into()))
    }
}

/// Records a plugin's function, which returns an allocation's address or whether it has succeeded.
fn record<R: Copy + Into<usize>>(work: Work, call_original: impl FnOnce() -> R) -> R {
    let recording = Work { is_finished: true, ..work }.begin();
    let result = call_original();
    if let Some(recording) = recording {
        recording.end(result.into(), result.into() != 0);
    }
    result
}

fn queued(mut work: Work) -> Work {
    work.op.flags |= flag::ASYNC;
    work
}

/// The devices of the plugins that libgomp has loaded so far.
static DEVICES: AtomicI32 = AtomicI32::new(0);

/// A module of hooks for one plugin.
macro_rules! plugin {
    ($module:ident) => {
        mod $module {
            use super::*;

            /// The number that libgomp gives its first device.
            static FIRST: AtomicI32 = AtomicI32::new(0);
            static IS_COUNTED: AtomicBool = AtomicBool::new(false);

            fn work(kind: Kind, ordinal: c_int, on_host: usize, address: usize, bytes: usize) -> Work {
                Work::new(kind, FIRST.load(SeqCst) + ordinal, on_host, address, bytes)
            }

            pub fn answer(name: &CStr, found: usize) -> Option<usize> {
                [counts::replacement, blocks::replacement, others::replacement, runs::replacement].iter().find_map(|it| it(name, found))
            }

            mod counts {
                use super::*;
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
                }
            }

            mod blocks {
                use super::*;
                hooks! {
                    -> usize, or 0;

                    fn GOMP_OFFLOAD_alloc(call_original, ordinal: c_int, bytes: usize) {
                        record(work(Kind::Map, ordinal, 0, 0, bytes), call_original)
                    }
                }
            }

            mod others {
                use super::*;
                hooks! {
                    -> bool, or false;

                    // By now libgomp has registered its exit handler.
                    fn GOMP_OFFLOAD_init_device(call_original, ordinal: c_int) {
                        crate::profiler::hold::notice_exit();
                        call_original()
                    }
                    fn GOMP_OFFLOAD_free(call_original, ordinal: c_int, address: usize) {
                        record(work(Kind::Unmap, ordinal, 0, address, 0), call_original)
                    }
                    fn GOMP_OFFLOAD_host2dev(call_original, ordinal: c_int, to: usize, from: usize, bytes: usize) {
                        record(work(Kind::Upload, ordinal, from, to, bytes), call_original)
                    }
                    fn GOMP_OFFLOAD_dev2host(call_original, ordinal: c_int, to: usize, from: usize, bytes: usize) {
                        record(work(Kind::Download, ordinal, to, from, bytes), call_original)
                    }
                    fn GOMP_OFFLOAD_openacc_async_host2dev(call_original, ordinal: c_int, to: usize, from: usize, bytes: usize, queue: usize) {
                        record(queued(work(Kind::Upload, ordinal, from, to, bytes)), call_original)
                    }
                    fn GOMP_OFFLOAD_openacc_async_dev2host(call_original, ordinal: c_int, to: usize, from: usize, bytes: usize, queue: usize) {
                        record(queued(work(Kind::Download, ordinal, to, from, bytes)), call_original)
                    }
                }
            }

            mod runs {
                use super::*;
                hooks! {
                    -> (), or ();

                    fn GOMP_OFFLOAD_run(call_original, ordinal: c_int, kernel: usize, variables: usize, arguments: usize) {
                        directive::change(|directive| directive.ran_on = Some(FIRST.load(SeqCst) + ordinal));
                        call_original()
                    }
                }
            }
        }
    };
}

// GCC has a plugin for NVIDIA's GPUs and one for AMD's.
plugin!(first);
plugin!(second);

/// What libgomp gets when it looks `name` up in a plugin and finds it at `found`.
pub fn answer(name: &CStr, found: usize) -> Option<usize> {
    // libgomp takes all functions of one plugin, this one first, before it goes on to the next.
    static PLUGINS: AtomicUsize = AtomicUsize::new(0);
    if name == c"GOMP_OFFLOAD_version" {
        PLUGINS.fetch_add(1, SeqCst);
        note_watched("libgomp");
    }
    [first::answer, second::answer].get(PLUGINS.load(SeqCst).wrapping_sub(1))?(name, found)
}
