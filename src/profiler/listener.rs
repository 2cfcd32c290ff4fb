//! Turns the profiler on, and attaches it to the manager.

use super::operations::{self};
use super::{session, settings};
use crate::error::{DriverError, Error};
use crate::manager::{Listener, Origin, listener};
use collector::record::Fact;
use ompt::DataOp;
use process::thread::without_signals;

struct Profiler;

/// Turns the profiler on if a setting asks for it, and returns whether it is on.
pub fn enable() -> bool {
    let is_on = settings::load();
    if is_on {
        listener::attach(&Profiler);
    }
    is_on
}

impl Listener for Profiler {
    fn device_initialised(&self, number: i32, name: &str) {
        session::share(Fact::Device { number, name: name.into() });
    }

    fn operation(&self, origin: Origin, op: &mut DataOp, host: i32, work: &mut dyn FnMut(&mut DataOp) -> bool) {
        let recording = operations::begin(origin, op, host);
        let succeeded = work(op);
        if let Some(recording) = &recording {
            recording.end(op.destination.address, succeeded);
        }
    }

    fn internal_work(&self, work: &mut dyn FnMut()) {
        operations::unrecorded(work);
    }

    fn before_download(&self, bytes: usize, wait: &dyn Fn() -> Result<(), DriverError>) -> Result<(), DriverError> {
        operations::wait_for_kernel(bytes, wait)
    }
}

/// Records that a C routine has returned an error.
#[inline(never)]
pub fn note_refusal(routine: &str, caller: usize, error: &Error) {
    if let Some(session) = session::current() {
        let stack = session.stack_id(caller, 0);
        without_signals(|| {
            session.ring.send(&Fact::Refusal { stack, routine: routine.into(), message: error.to_string() })
        });
    }
}
