//! A block between two redzones.
//!
//! The redzones repeat one word, and so does all of a freed block. That word is a tiny ordinary number, since adding to
//! a NaN would leave it as it was. Each block has its own, so that a copy from one redzone to another shows.
//!
//! The block's record in the allocation table starts after the first redzone, which is its prefix there.

use crate::error::Result;
use crate::memory::table::{self, Block};
use crate::memory::{Allocator, CachingAllocator, PendingWork, Request};
use crate::plugin::MemoryKind;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// If `address` is in a block with redzones: the start of the driver's allocation, and the part from the program's base on.
pub fn allocation_with_redzones(address: usize) -> Option<(usize, Range<usize>)> {
    let record = table::find(address).filter(|record| record.prefix() != 0)?;
    Some((record.base() - record.prefix(), record.range()))
}

/// The size of the live block with redzones that starts at `address`.
pub fn size_with_redzones(address: usize) -> Option<usize> {
    let record = table::find(address).filter(|record| record.prefix() != 0 && record.base() == address)?;
    Some(record.size()).filter(|&size| size != 0)
}

/// Gives a freed block to the caching allocator, from the start of its first redzone.
pub fn unwrap_and_free(inner: &'static CachingAllocator, record: &'static Block) -> Result<()> {
    record.set_prefix(0);
    inner.take_back(record, PendingWork::None).unwrap_or_else(|| inner.device.release(record, false))
}

/// Blocks of one shape can be used in place of each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    bytes: usize,
    memory: u8,
    is_from_runtime: bool,
}

impl Shape {
    pub fn of(Request { bytes, memory, is_from_runtime, .. }: Request) -> Self {
        Self { bytes, memory: memory as u8, is_from_runtime }
    }
}

/// It owns its record, and gives that back to the caching allocator when it is dropped.
pub struct CheckedBlock {
    pub inner: &'static CachingAllocator,
    pub record: &'static Block,
    pub shape: Shape,
    /// The program's bytes.
    pub body: Range<usize>,
    /// From the start of one redzone to the end of the other, in whole words.
    pub whole: Range<usize>,
    pub word: [u8; 4],
    /// The fork generation of its allocation.
    generation: u32,
}

impl CheckedBlock {
    /// `None` if there is no room. Its redzones are still to be written.
    pub fn allocate(inner: &'static CachingAllocator, request: Request) -> Option<Self> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        // Both sizes keep the alignment that a GPU's driver gives.
        let redzone: u16 = if request.bytes <= 4096 { 256 } else { 4096 };
        let bytes = (request.bytes + 2 * usize::from(redzone)).next_multiple_of(4);
        let with_redzones = Request { bytes, needs_zeroes: false, ..request };
        let record = (bytes <= isize::MAX as usize / 2).then(|| inner.allocate(with_redzones).ok())??;
        let whole = record.base()..record.base() + bytes;
        record.set_prefix(redzone);
        let (shape, body) = (Shape::of(request), record.base()..record.base() + request.bytes);
        // No byte is one that programs often write, and every byte differs from that of the block before.
        let word = (SERIAL.fetch_add(1, Relaxed).wrapping_mul(0x030b_1519) & 0x073f_3f3f | 0x1080_8080).to_le_bytes();
        Some(Self { inner, record, shape, body, whole, word, generation: process::generation() })
    }

    /// The bytes that it takes of the device.
    pub fn footprint(&self) -> usize {
        self.record.prefix() + self.record.capacity()
    }

    /// Whether a parent process has allocated it.
    pub fn is_inherited(&self) -> bool {
        self.generation != process::generation()
    }

    pub fn is_on_host(&self) -> bool {
        self.inner.device.is_on_heap || self.record.memory() == MemoryKind::Pinned
    }

    /// Its word as it lies from `address` on.
    pub fn word_at(&self, address: usize) -> [u8; 4] {
        std::array::from_fn(|index| self.word[(address + index) % 4])
    }

    /// From the first to the last of the `bytes` at `address` that differ from its word.
    pub fn damage(&self, address: usize, bytes: &[u8]) -> Option<Range<usize>> {
        let word = self.word_at(address);
        let differs = |(index, &byte): (usize, &u8)| byte != word[index % 4];
        let (words, rest) = bytes.as_chunks();
        let bits = words.iter().fold(0, |bits, &it| bits | (u32::from_ne_bytes(it) ^ u32::from_ne_bytes(word)));
        if bits == 0 && !rest.iter().enumerate().any(differs) {
            return None;
        }
        let (first, last) = (bytes.iter().enumerate().position(differs)?, bytes.iter().enumerate().rposition(differs)?);
        Some(address + first..address + last + 1)
    }
}

impl Drop for CheckedBlock {
    fn drop(&mut self) {
        self.record.set_size(0);
        let Some(_alive) = self.inner.device.keep_alive() else { return table::remove(self.record) };
        if let Err(error) = unwrap_and_free(self.inner, self.record) {
            tracing::warn!(%error, "a checked block was not freed");
        }
    }
}
