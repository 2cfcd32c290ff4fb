//! The OpenMP tool interface (OMPT) of ompmem.
//!
//! The device manager reports each data operation through [`runtime`]. The report reaches a C tool
//! by OpenMP 6.0's callbacks and trace buffers, and any number of Rust closures by [`subscribe`]. Together those are
//! the *listeners*.
//!
//! - Without a listener, an operation costs one load of a word.
//! - No lock is held while a callback runs, and reporting does not allocate unless a tracing tool falls behind.
//! - Begins and ends come in pairs: an operation's end goes to exactly those that got its begin.
//! - It works in a forked child, in exit handlers, and while a thread ends.
//!
//! It knows no device or driver, and of ompmem's code calls only the `process` crate.
//!
//! ```
//! use ompt::{Event, subscribe};
//!
//! let subscription = subscribe(|event| {
//!     if let Event::End { op, started, .. } = event {
//!         eprintln!("{:?} of {} bytes took {:?}", op.op, op.bytes, started.elapsed());
//!     }
//! });
//! drop(subscription);
//! ```

mod abi;
mod device;
mod event;
mod exit;
mod ids;
mod listeners;
mod published;
pub mod runtime;
mod subscribers;
mod subscription;
mod tool;

pub use event::{DataOp, Event, Op, Place, Subvolume};
pub use subscription::{Subscription, subscribe};
