//! Copies between pageable memory and a device, through the pinned buffers of several queues.
//!
//! Each thread takes pieces of the box and alternates between two queues, so that it packs or
//! unpacks one buffer while the device works on the other. Pieces cross the bus packed. A queue with its buffer
//! is called a *lane*.

use super::cpu::{self, threads};
use super::queue::submit;
use super::{CommandQueue, Direction, Plugin, Result, STAGING_BYTES, Transfer, run};
use crate::config::DEFAULT_THREADS;
use crate::shape::region::{Extent, Layout};
use once_cell::sync::OnceCell;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The work that pays for starting a thread.
const BYTES_PER_THREAD: usize = 2 << 20;
/// The work that pays for the buffers of a thread beyond the usual number.
const BYTES_PER_FURTHER_THREAD: usize = 256 << 20;
/// A smaller piece costs more in commands than it gains in overlap.
const LEAST_PIECE: usize = 256 << 10;

/// Copies a box out of a staging buffer.
type Unpack = unsafe fn(Layout, Layout, Extent);

/// Returns `false` if the plugin has no staging memory; the copy is then still to do.
///
/// # Safety
/// As for [`Plugin::data_copy`], and the direction is not `OnDevice`.
pub unsafe fn copy<P: Plugin + ?Sized>(plugin: &P, whole: &Transfer) -> Result<bool> {
    let bytes = whole.extent.bytes();
    let pieces = whole.extent.pieces((bytes / 32).next_power_of_two().clamp(LEAST_PIECE, STAGING_BYTES));
    let (copied, failure) = (AtomicUsize::new(0), OnceCell::new());
    let host = if whole.direction == Direction::Upload { whole.from } else { whole.to };
    let effort = if host.is_packed(whole.extent) { bytes } else { cpu::effort(whole.extent) };
    let is_large = bytes > STAGING_BYTES;
    let unpack: Unpack = if is_large && host.is_packed(whole.extent) { cpu::copy_past_cache } else { cpu::copy_alone };
    // On a small box, more threads would only wait for one another in the driver.
    let of_crew = effort / if is_large { LEAST_PIECE } else { BYTES_PER_THREAD };
    let threads = [of_crew.min(DEFAULT_THREADS + effort / BYTES_PER_FURTHER_THREAD), effort / BYTES_PER_THREAD];
    threads::share_with_crew(pieces.count(), threads, &mut || (), &|indices| {
        let parts = indices.take_while(|_| failure.get().is_none()).map(|index| whole.part(pieces.get(index)));
        let mut parts = parts.peekable();
        if parts.peek().is_none() {
            return;
        }
        let mut work = |lanes: &mut [Lane]| {
            // SAFETY: the parts are of the caller's boxes, and each goes to one thread.
            let count = unsafe { copy_through(lanes, &mut parts, unpack) }?;
            copied.fetch_add(count, Ordering::Relaxed);
            Ok(())
        };
        let result = run(plugin, false, |first| {
            let Some(first) = Lane::new(first) else { return Ok(()) };
            if pieces.count() == 1 {
                return work(&mut [first]);
            }
            run(plugin, false, |second| {
                let first = Lane { queue: &mut *first.queue, ..first };
                match Lane::new(second) {
                    Some(second) => work(&mut [first, second]),
                    None => work(&mut [first]),
                }
            })
            .map(drop)
        });
        if let Err(error) = result {
            let _ = failure.set(error);
        }
    });
    failure.into_inner().map_or(Ok(copied.into_inner() == pieces.count()), Err)
}

/// A queue with its buffer, and the piece that the device is moving through it.
struct Lane<'a> {
    queue: &'a mut dyn CommandQueue,
    buffer: usize,
    in_flight: Option<Transfer>,
}

impl<'a> Lane<'a> {
    fn new(queue: &'a mut dyn CommandQueue) -> Option<Self> {
        Some(Self { buffer: queue.staging()?, queue, in_flight: None })
    }

    /// # Safety
    /// `piece` is valid, fits the buffer, and stays valid until [`Self::finish`]; the lane is idle.
    unsafe fn start(&mut self, piece: Transfer) -> Result<()> {
        let packed = Layout::packed(self.buffer, piece.extent);
        self.in_flight = Some(piece);
        // SAFETY: the caller's contract; the buffer is pinned, and no command is using it.
        unsafe {
            if piece.direction == Direction::Upload {
                cpu::copy_past_cache(packed, piece.from, piece.extent);
                submit(self.queue, &Transfer { from: packed, ..piece }, true)
            } else {
                submit(self.queue, &Transfer { to: packed, ..piece }, true)
            }
        }
    }

    fn finish(&mut self, unpack: Unpack) -> Result<()> {
        let Some(piece) = self.in_flight.take() else { return Ok(()) };
        self.queue.synchronize()?;
        if piece.direction == Direction::Download {
            // SAFETY: `start` was promised a valid piece, and the device has filled the buffer.
            unsafe { unpack(piece.to, Layout::packed(self.buffer, piece.extent), piece.extent) };
        }
        Ok(())
    }
}

/// Sends the pieces down the lanes in turn, and returns how many there were.
///
/// # Safety
/// Each piece is valid and fits a staging buffer.
unsafe fn copy_through(
    lanes: &mut [Lane],
    pieces: &mut dyn Iterator<Item = Transfer>,
    unpack: Unpack,
) -> Result<usize> {
    let mut count = 0;
    for piece in pieces {
        let lane = &mut lanes[count % lanes.len()];
        lane.finish(unpack)?;
        // SAFETY: the caller's contract, and the lane has just finished.
        unsafe { lane.start(piece) }?;
        count += 1;
    }
    for oldest in count..count + lanes.len() {
        lanes[oldest % lanes.len()].finish(unpack)?;
    }
    Ok(count)
}
