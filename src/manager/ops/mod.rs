//! The operations behind the routines, and behind a runtime's intercepted calls.
//!
//! - Each opens its devices and validates all its ranges before it changes a byte.
//! - It does its work between one begin and one end event.
//! - It has finished when it returns. An asynchronous routine calls it a second time, from a task.
//!
//! | File | Has |
//! |---|---|
//! | [`fill`] | Memset and the pattern fills |
//! | [`copy`] | Contiguous and rectangular copies. [`route`] picks who moves the bytes, [`overlap`] and [`reorder`] do the odd ones |
//! | [`sections`] | Fills and copies of Fortran's array sections |
//! | [`alloc`] | Allocation and free |
//! | [`associate`], [`queries`] | Associations, and questions about pointers and devices |
//! | [`delegated`] | Calls that only the runtime's own routine can carry out |
//! | [`intercepted`] | The allocations and transfers that the runtime makes for `map` clauses |
//! | [`external_frees`] | Other code's frees of our blocks |
//!
//! It may call the rest of the manager, and the layers below.

pub mod alloc;
pub mod array;
pub mod associate;
pub mod copy;
mod delegated;
pub mod external_frees;
pub mod fill;
pub mod intercepted;
mod overlap;
pub mod queries;
mod reorder;
mod route;
pub mod sections;
