//! OMPT's device tracing: records of data operations, delivered in the tool's buffers.
//!
//! - Records wait in a backlog of ours, one for each device.
//! - The thread that finds a batch there asks the tool for a buffer, fills it and gives it back at once. So no buffer
//!   is ever left half full with us, and an operation that a buffer callback causes simply joins the backlog.
//! - One thread at a time runs the buffer callbacks.
//! - If the tool falls far behind, each operation waits a little for it.
//!
//! It calls nothing else in `tool/`.

mod buffer;
pub mod clock;
pub mod entry_points;
mod recorder;
mod turn;

pub use recorder::{PATIENCE, Trace, end_all, forget_parent};
