//! A block between two guards.
//!
//! The guards hold one word, and so does all of a freed block. That word is a tiny ordinary number, since adding to a
//! NaN would leave it as it was. Each block has its own, so that a copy from one guard to another shows.

use crate::manager::ManagedDevice;
use crate::manager::table::{self, Record};
use crate::plugin::MemoryKind;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// The length of each guard of `size` bytes. It keeps the alignment that a GPU's driver gives.
fn guard_bytes(size: usize) -> u16 {
    if size <= 4096 { 256 } else { 4096 }
}

/// What blocks share that can stand for one another.
pub type Shape = (usize, u8, bool);

pub fn shape(size: usize, memory: MemoryKind, is_runtimes: bool) -> Shape {
    (size, memory as u8, is_runtimes)
}

/// It owns its record, and the last one to hold it puts that back.
pub struct Guarded {
    pub device: &'static ManagedDevice,
    pub record: &'static Record,
    /// The program's bytes.
    pub body: Range<usize>,
    /// From the start of one guard to the end of the other, in whole words.
    pub whole: Range<usize>,
    pub word: [u8; 4],
    /// The fork generation of its allocation.
    generation: u32,
}

impl Guarded {
    /// The bytes of the plugin's block that `size` bytes need.
    pub fn room(size: usize) -> Option<usize> {
        let bytes = size.checked_add(2 * usize::from(guard_bytes(size)))?.checked_next_multiple_of(4)?;
        (bytes <= isize::MAX as usize / 2).then_some(bytes)
    }

    /// `record` is this thread's alone, and has that room.
    pub fn new(device: &'static ManagedDevice, record: &'static Record, size: usize) -> Self {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        // No byte is one that programs often write, and every byte differs from that of the block before.
        let word = SERIAL.fetch_add(1, Relaxed).wrapping_mul(0x030b_1519) & 0x073f_3f3f | 0x1080_8080;
        let (start, guard) = (record.base(), usize::from(guard_bytes(size)));
        record.set_lead(guard_bytes(size));
        let body = start + guard..start + guard + size;
        let whole = start..(body.end + guard).next_multiple_of(4);
        Self { device, record, body, whole, word: word.to_le_bytes(), generation: process::generation() }
    }

    pub fn shape(&self) -> Shape {
        shape(self.body.len(), self.record.memory(), self.record.is_runtimes())
    }

    /// What it takes of the device.
    pub fn footprint(&self) -> usize {
        self.record.lead() + self.record.capacity()
    }

    pub fn is_inherited(&self) -> bool {
        self.generation != process::generation()
    }

    pub fn is_on_host(&self) -> bool {
        self.device.ownership.is_on_heap() || self.record.memory() == MemoryKind::Pinned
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

impl Drop for Guarded {
    fn drop(&mut self) {
        self.record.set_size(0);
        self.record.set_lead(0);
        match self.device.enter() {
            None => table::remove(self.record),
            Some(_inside) => {
                if let Err(error) = self.device.put_block(self.record) {
                    tracing::warn!(%error, "a checked block was not freed");
                }
            }
        }
    }
}
