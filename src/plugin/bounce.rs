//! A contiguous copy between pageable memory and a device, through one queue's pinned buffer.
//!
//! Only the caller talks to the driver, whose lock would cost more than a copy of this size. The
//! helper threads of [`cpu::crew`] share the copy between the pageable memory and the buffer.

use super::cpu::{self, threads};
use super::{CommandQueue, Direction, Result, STAGING_BYTES, Transfer};
use crate::config::DEFAULT_THREADS;
use crate::shape::region::Layout;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

/// What a thread copies at a time.
const PIECE: usize = STAGING_BYTES / u32::BITS as usize;
/// The work that pays for a helper.
const BYTES_PER_THREAD: usize = 128 << 10;
/// An upload sends this much on its way while the rest is still being packed.
const SEND_FROM: usize = 256 << 10;
/// A download up to this size is unpacked into the cache.
const CACHED_UP_TO: usize = 256 << 10;

/// Returns `false` if the queue has no buffer; the copy is then still to do. An upload is still to be waited for.
///
/// # Safety
/// See [`CommandQueue`]. The transfer is contiguous, is not `OnDevice`, and fits [`CommandQueue::staging`], which is idle.
pub unsafe fn copy(queue: &mut dyn CommandQueue, transfer: &Transfer, is_helped: bool) -> Result<bool> {
    let Some(buffer) = queue.staging() else { return Ok(false) };
    let Transfer { to: Layout { address: to, .. }, from: Layout { address: from, .. }, extent, direction } = *transfer;
    let (bytes, pieces) = (extent.bytes(), extent.bytes().div_ceil(PIECE));
    let threads = [if is_helped { (bytes / BYTES_PER_THREAD).min(DEFAULT_THREADS) } else { 1 }, 1];
    let on_host =
        if direction == Direction::Download && bytes <= CACHED_UP_TO { cpu::copy_alone } else { cpu::copy_past_cache };
    // SAFETY: the caller's contract. Each piece goes to one thread, and is sent only once it is packed.
    unsafe {
        let copy_piece = |to: usize, from: usize, index: usize| {
            let at = index * PIECE;
            let piece = Transfer::linear(to + at, from + at, PIECE.min(bytes - at), direction);
            on_host(piece.to, piece.from, piece.extent);
        };
        if direction == Direction::Download {
            queue.copy(buffer, from, bytes, direction).and_then(|()| queue.synchronize())?;
            threads::share_with_crew(pieces, threads, &mut || (), &|indices| {
                indices.for_each(|index| copy_piece(to, buffer, index))
            });
            return Ok(true);
        }
        // `packed` has a bit for each piece that is in the buffer.
        let (packed, mut sent, mut result) = (AtomicU32::new(0), 0, Ok(()));
        let pack = |index| {
            copy_piece(buffer, from, index);
            packed.fetch_or(1 << index, SeqCst);
        };
        let mut send = |least: usize| {
            let ready = bytes.min(packed.load(SeqCst).trailing_ones() as usize * PIECE);
            if ready - sent >= least && result.is_ok() {
                result = queue.copy(to + sent, buffer + sent, ready - sent, direction);
                sent = ready;
            }
        };
        threads::share_with_crew(pieces, threads, &mut || send(SEND_FROM), &|indices| indices.for_each(pack));
        send(1);
        result.map(|()| true)
    }
}
