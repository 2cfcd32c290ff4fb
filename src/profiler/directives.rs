//! The calls by which a program enters a runtime for a directive.
//!
//! A region may run the program's code on this thread, which may end the thread. So no frame around it has anything
//! to drop or catches anything.

use super::directive::{CURRENT, Directive, LATE};
use super::recording::{self, INSIDE, Inside};
use super::thread::thread;
use super::{findings, session};
use crate::host_runtime;
use collector::record::{HOST, Op, now};
use process::thread::uncancelled;
use std::mem::ManuallyDrop;

/// The number of the stack at a directive. `place` is as for [`super::stacks::Stacks::identify`].
pub fn stack(caller: usize, place: usize) -> u64 {
    let identify = |session: &session::Session| session.stacks.identify(&session.ring, caller, place);
    process::contain_panic(|| session::current().map(identify)).flatten().unwrap_or(0)
}

/// A device's number as a compiler passes it to either runtime.
pub fn given_device(number: i64) -> i32 {
    if number == -1 { host_runtime::default_device().map_or(0, |default| (default.get)()) } else { number as i32 }
}

/// The same if that is one of the runtime's offload devices, and else the host.
pub fn device(number: i64) -> i32 {
    uncancelled(|| host_runtime::notice(0));
    Some(given_device(number)).filter(|number| (0..host_runtime::device_count()).contains(number)).unwrap_or(HOST)
}

impl Directive {
    /// Records what the runtime does in `call`. Unless a kernel was seen to run, `device` then says where it was.
    #[inline]
    pub fn around<R: Copy>(self, call: impl FnOnce() -> R + Copy, device: impl FnOnce(R) -> i32 + Copy) -> R {
        let (outer, inside, start) = (CURRENT.replace(Some(self)), INSIDE.replace(Inside::Nothing), now());
        let result = call();
        let (duration, done) = (now() - start, CURRENT.replace(outer).unwrap_or(self));
        INSIDE.set(inside);
        process::contain_panic(|| {
            let session = session::current()?;
            if (session.finds_duplicates || session.checks) && LATE.with_borrow(|late| !late.is_empty()) {
                let late = ManuallyDrop::into_inner(LATE.take());
                // SAFETY: these are items of the directive, whose downloads are complete.
                late.iter().for_each(|&(op, on_host)| unsafe { recording::compare(session, op, on_host) });
            }
            let (device, detail) = (done.ran_on.unwrap_or_else(|| device(result)), duration.saturating_sub(done.busy));
            let op = Op { kind: self.kind, flags: self.flags, stack: self.stack, thread: thread(), ..Op::default() };
            session.ring.push(&Op { device, start, duration, detail, ..op });
            session.checks.then(|| findings::directive_has_ended(self.kind))
        });
        result
    }
}

/// Declares hooks for the functions by which compiled code enters a runtime, and `directives`, which lists them.
///
/// A body gets a closure that makes the call as it came, and the return address.
macro_rules! entry_points {
    ($(fn $name:ident $signature:tt -> $result:ty $body:block)*) => {
        pub(super) fn directives() -> Vec<process::loader::Redirection> {
            vec![$($crate::profiler::hooks::entry_points!(@one $name $signature $result $body)),*]
        }
    };
    (@one $name:ident ($call:ident, $caller:pat_param $(, $argument:ident: $type:ty)* $(,)?) $result:ty $body:block) => {{
        use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
        type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
        static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
        unsafe extern "C-unwind" fn body($($argument: $type,)* caller: f64) -> $result {
            // SAFETY: it is the function that the program meant to call, with the program's arguments.
            let $call = || unsafe { process::loader::function_at::<Function>(ORIGINAL.load(SeqCst))($($argument),*) };
            let $caller = caller.to_bits() as usize;
            $crate::profiler::hold::if_exiting();
            $body
        }
        // SAFETY: it changes only a register that the caller does not expect kept, and `body` takes the same arguments
        // and that register.
        #[unsafe(naked)]
        unsafe extern "C-unwind" fn hook($($argument: $type),*) -> $result {
            process::jump_with_caller!(body)
        }
        let name = std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).unwrap_or_default();
        process::loader::Redirection { name, hook: hook as Function as usize, original: &ORIGINAL }
    }};
}

pub(super) use entry_points;
