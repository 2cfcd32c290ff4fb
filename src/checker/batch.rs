//! The checker's work on some blocks of one device, with one wait for all: first reads, and then fills.

use super::block::CheckedBlock;
use super::findings;
use super::uninitialised::POISON;
use crate::memory::DeviceMemory;
use crate::plugin::cpu::threads;
use crate::plugin::{CommandQueue, Direction, Fill, MemoryKind, Result, STAGING_BYTES, Transfer, host, run, submit};
use crate::shape::region::{Extent, Layout, Region};
use collector::record::{Moment, Violation};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// To treat a body up to this size like its redzones takes less time than one more command.
const SMALL_BODY: usize = 32 << 10;

/// A helper thread is worth this many bytes to compare, and takes so many at a time.
const BYTES_PER_THREAD: usize = 256 << 10;

/// Bytes that no one may write.
struct Zone<'a> {
    block: &'a CheckedBlock,
    range: Range<usize>,
    /// What a write to them is.
    violation: Violation,
    damage: Option<Range<usize>>,
}

impl Zone<'_> {
    /// Compares those of the `bytes` at `address` that are its own. They come in ascending order.
    fn compare(&mut self, address: usize, bytes: &[u8]) {
        let (start, end) = (self.range.start.max(address), self.range.end.min(address + bytes.len()));
        if let Some(found) = self.block.damage(start, &bytes[start - address..end - address]) {
            self.damage = Some(self.damage.as_ref().map_or(found.start, |first| first.start)..found.end);
        }
    }
}

/// Bytes of the device that one command reads, and the zones that they meet.
struct Read {
    address: usize,
    bytes: usize,
    zones: Range<usize>,
}

/// A fill with one word.
struct WordFill {
    region: Region,
    word: [u8; 4],
    memory: MemoryKind,
}

impl WordFill {
    /// Returns false if the queue declines.
    ///
    /// # Safety
    /// See [`CommandQueue`].
    unsafe fn submit(&self, queue: &mut dyn CommandQueue) -> Result<bool> {
        // SAFETY: the same contract.
        Ok(self.region.extent.width <= queue.longest_fill_step()
            && unsafe { queue.native_fill(&self.region, &self.word) }?)
    }
}

/// The work is only noted until [`Batch::finish`].
#[derive(Default)]
pub struct Batch<'a> {
    zones: Vec<Zone<'a>>,
    reads: Vec<Read>,
    fills: Vec<WordFill>,
}

impl<'a> Batch<'a> {
    pub fn verify_redzones(&mut self, block: &'a CheckedBlock) {
        let CheckedBlock { whole, body, .. } = block;
        let zones = [(whole.start..body.start, Violation::Underrun), (body.end..whole.end, Violation::Overrun)];
        zones.chunks(if body.len() <= SMALL_BODY { 2 } else { 1 }).for_each(|zones| self.read(block, zones));
    }

    pub fn verify_freed(&mut self, block: &'a CheckedBlock) {
        self.read(block, &[(block.whole.clone(), Violation::WriteAfterFree)]);
    }

    /// The body of a new block is still to be poisoned.
    pub fn write_redzones(&mut self, block: &CheckedBlock) {
        let CheckedBlock { whole, body, word, .. } = block;
        if body.len() <= SMALL_BODY {
            return self.fill(block, whole.clone(), *word);
        }
        self.fill(block, whole.start..body.start, *word);
        self.fill(block, body.end / 4 * 4..whole.end, *word);
    }

    /// A few bytes after the last whole word stay like the redzone.
    pub fn poison(&mut self, block: &CheckedBlock) {
        self.fill(block, block.body.start..block.body.end / 4 * 4, POISON);
    }

    /// Fills the body of a freed block like its redzones.
    pub fn fill_freed(&mut self, block: &CheckedBlock) {
        self.fill(block, block.body.start..block.body.end.next_multiple_of(4), block.word);
    }

    fn fill(&mut self, block: &CheckedBlock, range: Range<usize>, word: [u8; 4]) {
        if block.inner.device.is_on_heap && range.len() >= host::HUGE_FROM {
            host::use_huge_pages(range.start, range.len());
        }
        let (region, memory) = (Region::linear(range.start, range.len()), block.record.memory());
        self.fills.extend((!range.is_empty()).then_some(WordFill { region, word, memory }));
    }

    /// Adds zones that are read together.
    fn read(&mut self, block: &'a CheckedBlock, zones: &[(Range<usize>, Violation)]) {
        let first = self.zones.len();
        for (range, violation) in zones.iter().cloned() {
            let mut zone = Zone { block, range: range.clone(), violation, damage: None };
            if block.is_on_host() {
                // SAFETY: the range is in the block, which the host reaches, and a correct program does not write it.
                zone.compare(range.start, unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) });
            }
            self.zones.push(zone);
        }
        let (start, end, zones) = (zones[0].0.start, zones[zones.len() - 1].0.end, first..self.zones.len());
        let piece = |address| Read { address, bytes: STAGING_BYTES.min(end - address), zones: zones.clone() };
        self.reads.extend((start..end).step_by(STAGING_BYTES).filter(|_| !block.is_on_host()).map(piece));
    }

    /// Does it all. Damage is reported as found at `moment`, and repaired. Returns whether there was none.
    pub fn finish(mut self, device: &DeviceMemory, moment: Moment) -> Result<bool> {
        let is_queued = |fill: &WordFill| fill.memory == MemoryKind::Device && !device.is_on_heap;
        // Out here, because a download may write it until `run` has waited.
        let (mut own, mut filled) = (Vec::new(), 0);
        if !self.reads.is_empty() || self.fills.first().is_some_and(is_queued) {
            let fills = std::mem::take(&mut self.fills);
            run(device.plugin, false, |queue| {
                self.read_then(queue, &mut own, |queue| {
                    for fill in fills.iter().take_while(|fill| is_queued(fill)) {
                        // SAFETY: the region is in a block that is held, and the program has no claim to it now.
                        if !unsafe { fill.submit(queue) }? {
                            break;
                        }
                        filled += 1;
                    }
                    Ok(())
                })
            })?;
            self.fills = fills;
        }
        for &WordFill { region, ref word, memory } in &self.fills[filled..] {
            // SAFETY: as above.
            unsafe { device.plugin.data_fill(&Fill { regions: &[region], pattern: word, memory, timed: false }) }?;
        }
        let mut damaged = self.zones.iter().filter_map(|zone| Some((zone, zone.damage.as_ref()?)));
        damaged.try_fold(true, |_, (zone, damage)| {
            findings::report(zone.violation, moment, zone.block.body.clone(), damage.clone());
            repair(zone.block, damage).map(|()| false)
        })
    }

    /// Reads, and runs `then` before the last wait. `own` is the buffer for a queue that has none.
    fn read_then(
        &mut self,
        queue: &mut dyn CommandQueue,
        own: &mut Vec<u8>,
        mut then: impl FnMut(&mut dyn CommandQueue) -> Result<()>,
    ) -> Result<()> {
        if self.reads.is_empty() {
            return then(queue);
        }
        let buffer = queue.staging().unwrap_or_else(|| {
            own.resize(self.reads.iter().map(|read| read.bytes).sum::<usize>().min(STAGING_BYTES), 0);
            own.as_mut_ptr() as usize
        });
        let mut rest = &self.reads[..];
        while !rest.is_empty() {
            let (mut load, mut used) = (Vec::new(), 0);
            while let Some(read) = rest.first().filter(|read| used + read.bytes <= STAGING_BYTES) {
                // The two redzones of a block are two rows of one command.
                let block = |read: &Read| std::ptr::from_ref(self.zones[read.zones.start].block);
                let is_same_size_in_block = |next: &&Read| block(next) == block(read) && next.bytes == read.bytes;
                let second_row =
                    rest.get(1).filter(is_same_size_in_block).filter(|_| used + 2 * read.bytes <= STAGING_BYTES);
                let extent = Extent { width: read.bytes, rows: 1 + usize::from(second_row.is_some()), slices: 1 };
                let row_pitch = second_row.map_or(read.bytes, |second_row| second_row.address - read.address);
                let from = Layout { address: read.address, row_pitch, slice_pitch: row_pitch * extent.rows };
                let to = Layout::packed(buffer + used, extent);
                // SAFETY: the rows are in a block that is held, and fit the buffer.
                unsafe { submit(queue, &Transfer { to, from, extent, direction: Direction::Download }, false) }?;
                for read in rest.split_off(..extent.rows).unwrap_or_default() {
                    load.push((buffer + used, read));
                    used += read.bytes;
                }
            }
            if rest.is_empty() { then(queue) } else { Ok(()) }.and_then(|()| queue.synchronize())?;
            // SAFETY: the downloads have arrived there.
            let load = Vec::from_iter(
                load.into_iter()
                    .map(|(copy, read)| (read, unsafe { std::slice::from_raw_parts(copy as *const u8, read.bytes) })),
            );
            if used < 2 * BYTES_PER_THREAD || !are_intact(&self.zones, &load, used) {
                for (read, bytes) in load {
                    self.zones[read.zones.clone()].iter_mut().for_each(|zone| zone.compare(read.address, bytes));
                }
            }
        }
        Ok(())
    }
}

/// Whether downloads of `bytes` in all hold nothing but their blocks' words. Several threads look.
fn are_intact(zones: &[Zone], load: &[(&Read, &[u8])], bytes: usize) -> bool {
    let pieces = load.iter().flat_map(|&(read, bytes)| {
        let addresses = (read.address..).step_by(BYTES_PER_THREAD);
        addresses.zip(bytes.chunks(BYTES_PER_THREAD)).map(|piece| (zones[read.zones.start].block, piece))
    });
    let (pieces, is_clean) = (Vec::from_iter(pieces), AtomicBool::new(true));
    threads::share_with_crew(pieces.len(), [bytes / BYTES_PER_THREAD, 1], &mut || (), &|indices| {
        for (block, (address, bytes)) in indices.map(|index| pieces[index]) {
            is_clean.fetch_and(block.damage(address, bytes).is_none(), Relaxed);
        }
    });
    is_clean.into_inner()
}

/// Restores a part of a redzone or of a freed block, so that one write is reported once.
fn repair(block: &CheckedBlock, range: &Range<usize>) -> Result<()> {
    let image = block.word_at(range.start).repeat(range.len().min(STAGING_BYTES).div_ceil(4));
    // SAFETY: the range is in the block, the program has no claim to it, and the host writes only what it reaches.
    range.clone().step_by(image.len()).try_for_each(|address| unsafe {
        let bytes = image.len().min(range.end - address);
        if block.is_on_host() {
            std::ptr::copy_nonoverlapping(image.as_ptr(), address as *mut u8, bytes);
            return Ok(());
        }
        let upload = Transfer::linear(address, image.as_ptr() as usize, bytes, Direction::Upload);
        block.inner.device.plugin.data_copy(&upload, false).map(drop)
    })
}
