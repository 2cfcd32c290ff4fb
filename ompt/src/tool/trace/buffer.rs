//! Records in a tool's buffer, and the cursors that walk them.

use crate::abi::TraceRecord;
use std::ffi::c_void;

/// An `ompt_buffer_cursor_t`. It carries the end of the records with it, because the entry points
/// that read one do not get the buffer's size.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    offset: u32,
    pub(super) end: u32,
}

impl From<u64> for Cursor {
    fn from(bits: u64) -> Self {
        Self { offset: bits as u32, end: (bits >> 32) as u32 }
    }
}

impl From<Cursor> for u64 {
    fn from(cursor: Cursor) -> Self {
        Self::from(cursor.end) << 32 | Self::from(cursor.offset)
    }
}

impl Cursor {
    pub(super) fn next(self) -> Self {
        Self { offset: self.offset.saturating_add(size_of::<TraceRecord>() as u32), ..self }
    }

    /// The record here, if there is one.
    pub(super) fn record(self, buffer: *mut c_void) -> Option<*mut TraceRecord> {
        let within = !buffer.is_null() && self.offset < self.end;
        within.then(|| buffer.wrapping_byte_add(self.offset as usize).cast())
    }
}

fn padding(buffer: *mut c_void) -> usize {
    buffer.addr().wrapping_neg() % align_of::<TraceRecord>()
}

/// The records that fit.
pub(super) fn room(buffer: *mut c_void, bytes: usize) -> usize {
    bytes.saturating_sub(padding(buffer)) / size_of::<TraceRecord>()
}

/// Writes the records, and returns the cursor of the first.
///
/// # Safety
/// The buffer is writable and has [`room`] for them.
pub(super) unsafe fn fill(buffer: *mut c_void, records: impl Iterator<Item = TraceRecord>) -> Cursor {
    let mut cursor = Cursor { offset: padding(buffer) as u32, end: 0 };
    for (index, record) in records.enumerate() {
        let offset = padding(buffer) + index * size_of::<TraceRecord>();
        // SAFETY: the caller's promise, and the padding aligns it.
        unsafe { buffer.byte_add(offset).cast::<TraceRecord>().write(record) };
        cursor.end = (offset + size_of::<TraceRecord>()) as u32;
    }
    cursor
}
