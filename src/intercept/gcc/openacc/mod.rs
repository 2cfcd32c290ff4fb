//! Intercepts the directives and routines of OpenACC in libgomp, for the profiler and the checker.
//!
//! | File | Has |
//! |---|---|
//! | [`directives`], [`routines`] | The hooks. Each decodes its call into a [`call::Call`] |
//! | [`call`] | What is done with each: it finds the device, and makes a `Directive` |
//! | [`variadic`] | Reading and passing on any number of arguments |
//! | [`kinds`] | The map kinds that only OpenACC has, and those that mean something else there |
//! | [`queues`] | Which `async` queues have work that the program has not waited for |
//! | [`steps`] | Running a compute construct inside a data construct, for the checker |
//! | [`libgomp`] | The functions that we call, and the thread's device |
//!
//! - The hooks are set only for the profiler. OpenACC's blocks are zeroed as they are allocated, with or without them.
//! - Work with `async` stays on its queue, and no wait is added for it.
//! - libgomp calls its own routines through its table of imports. So a hook inside another only passes the call on.

mod call;
mod directives;
mod kinds;
mod libgomp;
mod queues;
mod routines;
mod steps;
mod variadic;

pub use libgomp::note_attached;
use process::loader::Redirection;

/// The hooks, if libgomp is the only OpenACC runtime that is loaded. Other runtimes have routines of the same names.
pub fn redirections() -> Vec<Redirection> {
    if !libgomp::find() {
        return Vec::new();
    }
    directives::hooks().chain(routines::hooks()).collect()
}
