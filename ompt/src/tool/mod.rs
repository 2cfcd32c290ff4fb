//! The C tool: finding it, starting it, calling its callbacks, and finalising it.
//!
//! - There is at most one. It is *our own* if we started it, and *foreign* if the program's OpenMP runtime did. That
//!   runtime then has the callbacks, announces its own devices, and finalises the tool.
//! - No lock is held while a callback runs, so a callback may call any memory routine.
//! - The tool gets no operation on a device before `device_initialize` has returned for that device.
//! - Every callback runs inside `Gate::Tool`, and the tool is finalised only when no other thread is inside.
//!
//! | File | Has |
//! |---|---|
//! | `state`, `callbacks` | Whose tool it is, and the callbacks that it has registered |
//! | `search`, `start`, `announcement` | Finding and initialising it, and announcing devices |
//! | `form`, `report`, `trace/` | One operation as a callback's arguments, and as a trace record |
//! | `intolerance` | Which operations it must not be told of |
//! | `entry_points` | The `ompt_*` functions that it can look up |
//! | `control` | The program's commands to it |
//! | `finalize` | Its end |
//!
//! It may call everything in this crate but `runtime`, `subscription` and `exit`.

pub(crate) mod announcement;
mod callbacks;
mod control;
mod entry_points;
mod finalize;
mod form;
mod intolerance;
mod report;
mod search;
mod start;
mod state;
mod trace;

pub use control::control;
pub(crate) use finalize::finalize;
pub use intolerance::note_numbers_collide;
pub(crate) use report::Report;
pub use search::is_tool_offered;
pub(crate) use start::{announce, attach, start};
pub use state::{Options, has_tool, number_host_minus_one, set_host_device};
