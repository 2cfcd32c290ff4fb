//! What ompmem's test programs share.
#![allow(missing_docs, reason = "only the tests use this crate")]

pub mod common;
pub mod counts;
pub mod drivers;
pub mod ffi;
pub mod files;
pub mod heap;
pub mod scenario;
pub mod toolchains;
