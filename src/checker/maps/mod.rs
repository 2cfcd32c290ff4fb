//! Finds wrong and missing `map` clauses and updates.
//!
//! Each device has a table of its mappings. For each it is known what the host has changed since the last transfer,
//! and which pages a region has. A difference between the copies is no mistake until the older one is used:
//!
//! | Use | How it is seen |
//! |---|---|
//! | A region uses what the host has changed, uninitialised data or a redzone | A [`trial`]: it is run again with other values there |
//! | The host uses what a region has changed | A [guard](guards) on those pages |
//! | A region follows a pointer to the host | The GPU's fault, or a guard |
//!
//! - A finding is an error only if it is proved. Where a correct program could look the same, it is a warning.
//! - A region is run again only if a snapshot can undo all that it may do.
//! - Only pages that hold nothing but stale mapped data are guarded, and none that the system or MPI may use.
//! - The first runs at each directive are examined, and later ones as the [`budget`] allows.
//!
//! | Files | Job |
//! |---|---|
//! | [`directives`] | The way in for directives and operations |
//! | [`data_directives`], [`clauses`], [`transfers`] | Keep the table; find what items and transfers show by themselves |
//! | [`queued`] | Data that OpenACC transfers with `async` |
//! | [`region`], [`reach`], [`suspicions`], [`strays`] | Examine a run of a region |
//! | [`trial`], [`snapshot`], [`images`] | Run it again, undo that, and know when that is safe |
//! | [`faults`], [`host_access`], [`tripwire`] | The host's accesses and frees |
//! | [`table`], [`mapping`], [`baseline`], [`host_changes`] | What is known of each mapping |
//! | [`guards`], [`heap`], [`host_memory`], [`device_memory`] | The memory of both sides |
//! | [`usage`], [`sections`] | For `--advice`: which transfers their destination needed |
//! | [`crash`] | Names the directive in which the program ends |

#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only the signal handler reaches some parts"))]

mod baseline;
pub(super) mod budget;
mod clauses;
pub mod crash;
mod data_directives;
mod device_memory;
pub mod directives;
#[cfg_attr(not(all(feature = "c-api", target_arch = "x86_64")), path = "no_faults.rs")]
pub mod faults;
mod guards;
pub mod heap;
pub mod host_access;
mod host_changes;
mod host_memory;
pub mod images;
mod mapping;
mod queued;
mod reach;
mod region;
mod sections;
mod snapshot;
mod strays;
mod suspicions;
mod table;
mod transfers;
mod trial;
mod tripwire;
pub mod usage;

pub use table::Device;
pub use trial::Region;
