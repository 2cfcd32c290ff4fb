//! What `--advice` has seen of the data, as the bits of a [`Kind::Usage`](crate::record::Kind::Usage) record's `detail`.
//!
//! Each transfer of a directive gets one record with [`TRANSFER`], unless it could not be followed. A download with
//! [`CHANGED`] gets a second one when it is known what has become of its bytes. Both have the transfer's stack,
//! variable and size, its kind in `within`, and its host address in `address`.
//!
//! "The device has" includes what it would have if the data had stayed mapped.

/// A flag or a sum may stay the same with one input and not with another, so data of up to this size gets no advice.
pub const SCALAR_BYTES: u64 = 64;

/// The record's `start` is the stack of the data's `malloc` if it is the first for these bytes, or else 0.
pub const TRANSFER: u64 = 1;
/// The data is on the heap or static, so its address stands for one array until that is freed.
pub const LASTING: u64 = 1 << 1;
/// The first upload of these bytes.
pub const FIRST: u64 = 1 << 2;
/// An upload of memory that the host has allocated and never written.
pub const UNWRITTEN: u64 = 1 << 3;
/// The destination has these bytes already.
pub const SAME: u64 = 1 << 4;
/// With `SAME`: it has sent them itself, with the transfer before.
pub const RETURNED: u64 = 1 << 5;
/// With `SAME`, of an upload: the data has been mapped ever since.
pub const STILL_MAPPED: u64 = 1 << 6;
/// An upload has the bytes of the one before, which a region has changed on the device.
pub const RESET: u64 = 1 << 15;
/// A download has brought new bytes.
pub const CHANGED: u64 = 1 << 7;

// The second record has at most one of the next two. With neither, the bytes could not be watched.

/// The host has read or written them. The record's `start` is the stack of its first access, or 0.
pub const USED: u64 = 1 << 8;
pub const UNUSED: u64 = 1 << 9;
/// With `UNUSED`: the bytes in the first and the last page could not be watched.
pub const BUT_FOR_EDGES: u64 = 1 << 10;
/// They have been uploaded since.
pub const UPLOADED: u64 = 1 << 11;
/// They are what the device has when it is unmapped for the last time.
pub const LAST: u64 = 1 << 12;
/// The device may have had other bytes before the host used these.
pub const OUTDATED: u64 = 1 << 13;
/// With `USED`: a region has run between the download and that use.
pub const AFTER_REGION: u64 = 1 << 14;
