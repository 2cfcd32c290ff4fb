//! The limits on a call's arguments.

/// The most dimensions that a sub-volume can have.
pub const MAX_DIMENSIONS: usize = 32;

/// The most ranges that one batch can fill.
pub const MAX_BATCH: usize = 1 << 24;
