//! The checker's own reads, writes and scans of a device's memory. Each call waits once for all its ranges.

use crate::checker::state::Checker;
use crate::checker::uninitialised::POISON;
use crate::plugin::scan::{self, Paged};
use crate::plugin::{Direction, DriverError, Plugin, Result, STAGING_BYTES, run};
use std::ops::Range;

pub const POISON_WORD: u32 = u32::from_ne_bytes(POISON);

/// The memory of one device. Every range that it is given is in a live block of the program or a `declare target`
/// variable, and the caller holds the lock of the device's table, without which none of those is freed.
#[derive(Clone, Copy)]
pub struct Memory(pub(super) &'static Checker);

impl Memory {
    pub fn is_on_host(self) -> bool {
        self.0.inner.device.is_on_heap
    }

    /// `work` gets the plugin of a GPU, or `None` for memory of the host.
    pub fn with<R>(self, work: impl FnOnce(Option<&dyn Plugin>) -> Result<R>) -> Result<R> {
        let device = &self.0.inner.device;
        let _alive = device.keep_alive().ok_or_else(|| DriverError::Unsupported("the device has shut down".into()))?;
        device.in_driver(|| work((!device.is_on_heap).then_some(device.plugin)))
    }

    /// See [`scan::digests`]. They count the poison.
    pub fn digests(self, ranges: &[Paged], ignored: Option<u8>) -> Result<Vec<u64>> {
        // SAFETY: see the type.
        self.with(|gpu| unsafe { scan::digests(gpu, ranges, POISON_WORD, ignored) })
    }

    /// See [`scan::replace`].
    pub fn replace(self, ranges: &[(Range<usize>, u32, u32)]) -> Result<()> {
        // SAFETY: see the type.
        self.with(|gpu| unsafe { scan::replace(gpu, ranges) })
    }

    /// The bytes of the ranges, one after the other.
    pub fn read(self, ranges: impl IntoIterator<Item = Range<usize>>) -> Result<Vec<u8>> {
        let ranges = joined(ranges);
        let mut bytes = vec![0; ranges.iter().map(Range::len).sum()];
        self.transfer(&ranges, bytes.as_mut_ptr() as usize, Direction::Download).map(|()| bytes)
    }

    /// The reverse.
    pub fn write(self, ranges: impl IntoIterator<Item = Range<usize>>, bytes: &[u8]) -> Result<()> {
        let ranges = joined(ranges);
        assert_eq!(bytes.len(), ranges.iter().map(Range::len).sum::<usize>());
        self.transfer(&ranges, bytes.as_ptr() as usize, Direction::Upload)
    }

    /// Copies each range to the address beside it.
    pub fn copy(self, copies: &[(Range<usize>, usize)]) -> Result<()> {
        // SAFETY: see the type.
        self.with(|gpu| unsafe {
            let Some(gpu) = gpu else {
                copies.iter().for_each(|(from, to)| copy_on_host(*to, from.start, from.len()));
                return Ok(());
            };
            let direction = Direction::OnDevice;
            run(gpu, false, |queue| {
                copies.iter().try_for_each(|(from, to)| queue.copy(*to, from.start, from.len(), direction))
            })
            .map(drop)
        })
    }

    /// `buffer` has room for all the ranges.
    fn transfer(self, ranges: &[Range<usize>], buffer: usize, direction: Direction) -> Result<()> {
        let is_upload = direction == Direction::Upload;
        let ordered =
            |on_device: usize, on_host: usize| if is_upload { (on_device, on_host) } else { (on_host, on_device) };
        let pieces =
            ranges.iter().flat_map(|it| it.clone().step_by(STAGING_BYTES).map(|at| at..it.end.min(at + STAGING_BYTES)));
        let (mut pieces, mut done) = (pieces.peekable(), buffer);
        // SAFETY: see the type. Each load fits the staging memory, and has arrived before that is read or used again.
        self.with(|gpu| unsafe {
            let Some(gpu) = gpu.filter(|_| !ranges.is_empty()) else {
                for piece in pieces {
                    let (to, from) = ordered(piece.start, done);
                    copy_on_host(to, from, piece.len());
                    done += piece.len();
                }
                return Ok(());
            };
            let submit = |queue: &mut dyn crate::plugin::CommandQueue| {
                let staging = queue.staging().ok_or(DriverError::OutOfMemory)?;
                while pieces.peek().is_some() {
                    let mut used = 0;
                    while let Some(piece) = pieces.next_if(|piece| used + piece.len() <= STAGING_BYTES) {
                        copy_on_host(staging + used, done + used, if is_upload { piece.len() } else { 0 });
                        let (to, from) = ordered(piece.start, staging + used);
                        queue.copy(to, from, piece.len(), direction)?;
                        used += piece.len();
                    }
                    queue.synchronize()?;
                    copy_on_host(done, staging, if is_upload { 0 } else { used });
                    done += used;
                }
                Ok(())
            };
            run(gpu, false, submit).map(drop)
        })
    }
}

/// # Safety
/// Both ranges are valid on the host, and do not overlap.
unsafe fn copy_on_host(to: usize, from: usize, bytes: usize) {
    // SAFETY: the same contract.
    unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) }
}

/// The ranges, with each joined to the one before if it starts inside a block where that ends.
fn joined(ranges: impl IntoIterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut joined = Vec::<Range<usize>>::new();
    for range in ranges {
        let is_one_block = || crate::memory::table::find(range.start).is_some_and(|block| block.base() < range.start);
        match joined.last_mut() {
            Some(last) if last.end == range.start && is_one_block() => last.end = range.end,
            _ => joined.push(range),
        }
    }
    joined
}
