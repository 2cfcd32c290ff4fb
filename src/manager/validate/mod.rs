//! Decides whether a call may go ahead.
//!
//! - A range must lie in one live allocation that the named device can reach ([`range`]).
//! - A pointer that is not in the allocation table is put to the driver, or else to the kernel ([`host_memory`]).
//! - In drop-in mode, a standard routine carries out an invalid call that the runtime would carry out harmlessly, and
//!   warns ([`tolerated_misuse`]).
//!
//! It may call `devices` and what that may call.

pub mod host_memory;
pub mod range;
pub mod tolerated_misuse;
