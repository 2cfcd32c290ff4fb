//! The OpenMP tool interface (OMPT) of ompmem.
//!
//! The device manager reports each data operation through [`runtime`]. The report reaches a C tool
//! by OpenMP 6.0's callbacks and trace buffers, and any number of Rust closures by [`subscribe`].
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
