//! The profiler's part inside the program: it turns directives and operations into records with raw addresses.
//!
//! The `collector` crate reads those from a ring buffer, names the addresses, and writes the summary and the trace.
//!
//! - It is off unless a setting asks for it ([`settings`]). The checker turns it on too, and reports through it.
//! - It listens to the manager ([`listener`]). `intercept` gives it the directives and the runtime's own operations.
//! - An operation that passes several layers is recorded once, at the outermost ([`operations`]).
//! - An operation at a known site takes no lock and no heap, and neither does the end of the process. Locks are taken
//!   with signals blocked. So a signal handler may call `exit` at any moment.
//! - If the code that such a handler has interrupted holds a lock that a collector thread needs, such as the heap's,
//!   `exit` goes on without the rest of the profile.
//!
//! | File | Job |
//! |---|---|
//! | [`directives`], [`operations`] | Make the records |
//! | [`stacks`], [`thread`], [`clock`] | Say where, on which thread and when each happened |
//! | [`session`], [`monitor`] | This process's ring and collector; its requests to `ompmem run` |
//! | [`control`], [`course`] | Carry out the program's commands; keep its start, its pause and its phase |
//! | [`exit`], [`exit_hold`] | Finish the profile at the end; hold the other threads meanwhile |
//! | [`gate`] | Turns the collector's judgement of the checker's findings into an exit status |
//! | [`blind_spots`] | Notes on what was not seen |
//!
//! It may call `directive`, `manager`, `runtime`, and the `collector` and `ompt` crates. It does not know the checker.

pub mod blind_spots;
pub mod clock;
pub mod control;
pub mod course;
pub mod directives;
pub mod exit;
pub mod exit_hold;
pub mod gate;
mod listener;
pub mod monitor;
pub mod operations;
pub mod session;
mod settings;
mod stacks;
pub mod thread;

pub use listener::{enable, note_refusal};
pub use settings::{advises, checking, is_check_asked_for, is_on};
pub use stacks::{backtrace, static_address};
