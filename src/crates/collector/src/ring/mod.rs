//! A queue of records in memory that processes can share, for any number of writers and one reader.
//!
//! A writer takes no lock and uses no heap, so a signal may interrupt it anywhere, for any time or for ever. It draws a
//! ticket, which names a slot, claims that slot, fills it and marks it done. The reader never waits for a writer:
//!
//! | The ticket's slot is | The reader | The writer, when it goes on |
//! |---|---|---|
//! | Done | Reads it | |
//! | Not claimed | Claims it itself | Fails to claim it, and draws another ticket |
//! | Claimed | Pins it, so that no later ticket can claim it, and reads it once it is done | Finishes |
//!
//! So a slot is written only by the one writer that has claimed it, and no finished record is lost.
//!
//! `memory.rs` has the layout, `writer.rs` and `wait.rs` the program's side, and `reader.rs` the collector's. They call
//! only `record`, `id_set` and `life`.

mod memory;
mod reader;
mod wait;
mod writer;

pub use memory::{Mark, Ring, State, Wish};
pub use reader::{Entry, Reader, TICK};
