//! Reading guards and freed blocks back, with one wait for many, and reporting what has been written there.

use super::block::Guarded;
use crate::manager::Device;
use crate::plugin::{Direction, Queue, Result, STAGING_BYTES, run};
use crate::profiler::findings;
use profile::record::{Harm, Moment};
use std::ops::Range;

/// Bytes that no one may write.
struct Zone<'a> {
    block: &'a Guarded,
    range: Range<usize>,
    /// What a write to them is.
    harm: Harm,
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
    range: Range<usize>,
    zones: Range<usize>,
}

/// Some blocks of one device.
#[derive(Default)]
pub struct Inspection<'a> {
    zones: Vec<Zone<'a>>,
    reads: Vec<Read>,
    /// An address, and what is uploaded there with the reads.
    upload: Option<(usize, Vec<u8>)>,
}

impl<'a> Inspection<'a> {
    pub fn add_live(&mut self, block: &'a Guarded) {
        let [front, back] = block.guards();
        let zones = [(front, Harm::Underrun), (back, Harm::Overrun)];
        if block.is_small() { self.add(block, &zones) } else { zones.chunks(1).for_each(|zone| self.add(block, zone)) }
    }

    pub fn add_freed(&mut self, block: &'a Guarded) {
        self.add(block, &[(block.whole.clone(), Harm::WriteAfterFree)]);
    }

    /// Poisons a block that has just been freed, now or together with the reads.
    pub fn poison(&mut self, block: &Guarded) -> Result<()> {
        if block.is_on_host() || !block.is_small() {
            return block.poison();
        }
        self.upload = Some((block.body.start, block.image(&block.body)));
        Ok(())
    }

    /// Adds zones that are read together.
    fn add(&mut self, block: &'a Guarded, zones: &[(Range<usize>, Harm)]) {
        let first = self.zones.len();
        for (range, harm) in zones.iter().cloned() {
            let mut zone = Zone { block, range: range.clone(), harm, damage: None };
            if block.is_on_host() {
                // SAFETY: the range is in the block, which the host reaches, and a correct program does not write it.
                zone.compare(range.start, unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) });
            }
            self.zones.push(zone);
        }
        let (start, end) = (zones[0].0.start, zones[zones.len() - 1].0.end);
        let pieces = (start..end).step_by(STAGING_BYTES).filter(|_| !block.is_on_host());
        let zones = first..self.zones.len();
        self.reads.extend(pieces.map(|at| Read { range: at..end.min(at + STAGING_BYTES), zones: zones.clone() }));
    }

    /// Reports the damage, and mends it.
    pub fn finish(mut self, device: &Device, moment: Moment) -> Result<()> {
        if !self.reads.is_empty() {
            // Out here, because a download may write it until `run` has waited.
            let mut own = Vec::new();
            run(device.plugin, false, |queue| self.read(queue, &mut own))?;
        }
        self.zones.into_iter().try_for_each(|Zone { block, harm, damage, .. }| {
            let Some(damage) = damage else { return Ok(()) };
            findings::fault(harm, moment, block.body.clone(), damage.clone());
            block.mend(&damage)
        })
    }

    /// `own` stands in for the buffer of a queue that has none.
    fn read(&mut self, queue: &mut dyn Queue, own: &mut Vec<u8>) -> Result<()> {
        let buffer = queue.staging().unwrap_or_else(|| {
            own.resize(self.reads.iter().map(|read| read.range.len()).sum::<usize>().min(STAGING_BYTES), 0);
            own.as_mut_ptr() as usize
        });
        let mut rest = &self.reads[..];
        // SAFETY: the ranges are in blocks that are held, and the upload is to a freed one. A load fits the buffer, and is
        // looked at only after the wait.
        unsafe {
            if let Some((address, image)) = &self.upload {
                queue.copy(*address, image.as_ptr() as usize, image.len(), Direction::Upload)?;
            }
            while !rest.is_empty() {
                let place = |used: &mut usize, read| Some((std::mem::replace(used, *used + Read::len(read)), read));
                let load = || rest.iter().scan(0, place).take_while(|(at, read)| at + read.len() <= STAGING_BYTES);
                for (at, read) in load() {
                    queue.copy(buffer + at, read.range.start, read.len(), Direction::Download)?;
                }
                queue.synchronize()?;
                for (at, read) in load() {
                    let bytes = std::slice::from_raw_parts((buffer + at) as *const u8, read.len());
                    self.zones[read.zones.clone()].iter_mut().for_each(|zone| zone.compare(read.range.start, bytes));
                }
                rest = &rest[load().count()..];
            }
        }
        Ok(())
    }
}

impl Read {
    fn len(&self) -> usize {
        self.range.len()
    }
}
