//! How the processes of an `ompmem run` talk to its *monitor*, over an abstract Unix socket.
//!
//! - The command becomes the program by `exec`. So what concerns the whole run is done by the monitor, a process of
//!   its own that outlives a killed program (`monitor.rs`).
//! - The monitor adds up what the checker finds in those processes (`verdict.rs`).
//! - Each connection carries one [`Request`] (`protocol.rs`), and both ends belong to the same user.
//! - A process that cannot reach the monitor collects for itself.
//!
//! It is the top of this crate, and may call all the rest.

mod monitor;
mod protocol;
mod verdict;

pub use monitor::serve;
pub use protocol::{ERROR_STATUS, Request, Run, VARIABLE};
