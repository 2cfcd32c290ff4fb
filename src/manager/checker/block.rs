//! A block between two guards.
//!
//! The guards hold one word, and so does all of a freed block. That word is a tiny ordinary number, since adding to a
//! NaN would leave it as it was. Each block has its own, so that a copy from one guard to another shows.

use crate::manager::Device;
use crate::manager::table::{self, Record};
use crate::plugin::{Direction, Fill, MemoryKind, Result, Transfer, host};
use crate::profiler::unwritten::FRESH;
use crate::region::Region;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A block up to this size is written and read in one piece with its guards.
const SMALL: usize = 4096;

/// The length of each guard. It keeps the alignment that a GPU's driver gives.
pub fn guard_bytes(size: usize) -> u16 {
    if size <= SMALL { 256 } else { 4096 }
}

/// It owns its record, and the last one to hold it puts that back.
pub struct Guarded {
    pub device: &'static Device,
    pub record: &'static Record,
    /// The program's bytes.
    pub body: Range<usize>,
    /// From the start of one guard to the end of the other, in whole words.
    pub whole: Range<usize>,
    word: u32,
    /// The fork generation of its allocation.
    generation: u32,
}

/// `word` over and over, as it would lie from `address` on.
fn repeated(word: u32, address: usize, bytes: usize) -> Vec<u8> {
    let mut image = phased(word, address).to_le_bytes().repeat(bytes.div_ceil(4));
    image.truncate(bytes);
    image
}

fn phased(word: u32, address: usize) -> u32 {
    word.rotate_right(8 * (address % 4) as u32)
}

impl Guarded {
    /// The bytes of the plugin's block that `size` bytes need.
    pub fn room(size: usize) -> Option<usize> {
        let bytes = size.checked_add(2 * usize::from(guard_bytes(size)))?.checked_next_multiple_of(4)?;
        (bytes <= isize::MAX as usize / 2).then_some(bytes)
    }

    /// `record` is this thread's alone, and has that room.
    pub fn new(device: &'static Device, record: &'static Record, size: usize) -> Self {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        // No byte is one that programs often write, and every byte differs from that of the block before.
        let word = SERIAL.fetch_add(1, Relaxed).wrapping_mul(0x030b_1519) & 0x073f_3f3f | 0x1080_8080;
        let (start, guard) = (record.base(), usize::from(guard_bytes(size)));
        record.set_lead(guard_bytes(size));
        record.set_size(size);
        let body = start + guard..start + guard + size;
        let whole = start..(body.end + guard).next_multiple_of(4);
        Self { device, record, body, whole, word, generation: process::generation() }
    }

    pub fn is_small(&self) -> bool {
        self.body.len() <= SMALL
    }

    pub fn is_inherited(&self) -> bool {
        self.generation != process::generation()
    }

    pub fn is_on_host(&self) -> bool {
        self.device.ownership.is_on_heap() || self.record.memory() == MemoryKind::Pinned
    }

    pub fn guards(&self) -> [Range<usize>; 2] {
        [self.whole.start..self.body.start, self.body.end..self.whole.end]
    }

    /// What `range` holds in a guard or a freed block.
    pub fn image(&self, range: &Range<usize>) -> Vec<u8> {
        repeated(self.word, range.start, range.len())
    }

    /// From the first to the last of the `bytes` at `address` that differ from that.
    pub fn damage(&self, address: usize, bytes: &[u8]) -> Option<Range<usize>> {
        let word = phased(self.word, address);
        let differs = |(index, &byte): (usize, &u8)| byte != word.to_le_bytes()[index % 4];
        let (words, rest) = bytes.as_chunks();
        let bits = words.iter().fold(0, |bits, &it| bits | (u32::from_le_bytes(it) ^ word));
        if bits == 0 && !rest.iter().enumerate().any(differs) {
            return None;
        }
        let (first, last) = (bytes.iter().enumerate().position(differs)?, bytes.iter().enumerate().rposition(differs)?);
        Some(address + first..address + last + 1)
    }

    /// Writes the guards, and the pattern of fresh memory between them.
    pub fn arm(&self) -> Result<()> {
        let fresh = u32::from_le_bytes(FRESH);
        if self.is_small() {
            let (mut image, lead) = (self.image(&self.whole), self.body.start - self.whole.start);
            image[lead..][..self.body.len()].copy_from_slice(&repeated(fresh, 0, self.body.len()));
            return self.put(self.whole.start, &image);
        }
        self.fill_body(fresh)?;
        self.guards().iter().try_for_each(|guard| self.mend(guard))
    }

    /// Makes the body of a freed block like its guards.
    pub fn poison(&self) -> Result<()> {
        self.fill_body(self.word)
    }

    /// Restores a part of a guard or of a freed block, so that one write is reported once.
    pub fn mend(&self, range: &Range<usize>) -> Result<()> {
        if range.len() <= 2 * SMALL { self.put(range.start, &self.image(range)) } else { self.fill(range, self.word) }
    }

    fn fill_body(&self, word: u32) -> Result<()> {
        if self.device.ownership.is_on_heap() && self.body.len() >= host::HUGE_FROM {
            host::use_huge_pages(self.body.start, self.body.len());
        }
        self.fill(&self.body, word)
    }

    /// The whole words go to the driver's fill, and the few bytes around them are uploaded.
    fn fill(&self, range: &Range<usize>, word: u32) -> Result<()> {
        let start = range.start.next_multiple_of(4).min(range.end);
        let end = (range.end / 4 * 4).max(start);
        for edge in [range.start..start, end..range.end].into_iter().filter(|edge| !edge.is_empty()) {
            self.put(edge.start, &repeated(word, edge.start, edge.len()))?;
        }
        let (regions, pattern) = (&[Region::linear(start, end - start)], &word.to_le_bytes());
        let fill = Fill { regions, pattern, memory: self.record.memory(), timed: false };
        // SAFETY: the range is in the block, and the program has no claim to it now.
        if start < end { unsafe { self.device.plugin.data_fill(&fill) }.map(drop) } else { Ok(()) }
    }

    fn put(&self, address: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: as in `fill`, and the host writes only memory that it reaches.
        unsafe {
            if self.is_on_host() {
                std::ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len());
                return Ok(());
            }
            let upload = Transfer::linear(address, bytes.as_ptr() as usize, bytes.len(), Direction::Upload);
            self.device.plugin.data_copy(&upload, false).map(drop)
        }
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
