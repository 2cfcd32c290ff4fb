//! The shapes of fills and copies: patterns, boxes, sub-volumes and array sections.
//!
//! - It is arithmetic only, and touches no device memory.
//! - A size that overflows is an error.
//!
//! It may call nothing but `error` and `limits`.

pub mod pattern;
pub mod region;
pub mod rows;
pub mod section;
pub mod volume;
