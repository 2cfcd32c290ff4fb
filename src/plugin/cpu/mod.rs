//! Fills and copies that the host's processors do themselves.
//!
//! - A fill never reads its destination, which may be write-combined (`stores.rs`, `permute.rs`).
//! - A large fill or copy is shared among threads ([`threads`], [`crew`]), and a very large fill bypasses the cache.
//! - Under a sanitizer every byte goes through `memset` or `memcpy` on the calling thread, so that it sees them.
//!
//! It may call `poll`, `shape` and `config`.

pub mod crew;
#[cfg(target_arch = "x86_64")]
mod permute;
mod rows;
mod stores;
pub mod threads;

use crate::config;
use crate::shape::region::{Corner, Extent, Layout, Region};
use rows::{Ahead, CACHE_LINE, each_row};
pub use rows::{copy_alone, copy_rows};
use std::mem::MaybeUninit;
use std::ptr;
use stores::{ANY_RING, BLOCK, Cache, Filler, SHORT_RING};

/// The [`effort`] that pays for starting a thread.
const EFFORT_PER_THREAD: usize = 4 << 20;
/// The effort that a thread takes at a time.
const EFFORT_PER_PIECE: usize = 1 << 20;
/// A fill this large would only push everything else out of the cache.
const BYPASS_CACHE_FROM: usize = 32 << 20;

/// The bytes of memory that a box touches, since even the shortest row costs a cache line.
pub fn effort(extent: Extent) -> usize {
    extent.width.max(CACHE_LINE).saturating_mul(extent.row_count())
}

/// Calls `work` on the pieces of a large box from several threads.
fn in_parallel(extent: Extent, work: impl Fn(Corner, Extent) + Sync) {
    let pieces = extent.pieces(EFFORT_PER_PIECE / CACHE_LINE * extent.width.min(CACHE_LINE));
    threads::share(pieces.count(), effort(extent) / EFFORT_PER_THREAD, &|indices| {
        indices.map(|index| pieces.get(index)).for_each(|(corner, extent)| work(corner, extent));
    });
}

/// Fills a region without reading it.
///
/// # Safety
/// The host can write the region, and `pattern` is not empty and lies apart from it.
#[inline(always)]
pub unsafe fn fill(region: &Region, pattern: &[u8]) {
    let (to, bytes) = (region.at.address as *mut u8, region.extent.width);
    // SAFETY: the caller's contract.
    unsafe {
        match pattern {
            _ if !region.extent.is_linear() || bytes >= 2 * EFFORT_PER_THREAD => fill_any(region, pattern),
            &[byte] => ptr::write_bytes(to, byte, bytes),
            _ if config::get().under_sanitizer => fill_any(region, pattern),
            #[cfg(target_arch = "x86_64")]
            _ if permute::fill(to, bytes, pattern) => {}
            _ => stores::fill_range(to, bytes, pattern),
        }
    }
}

/// # Safety
/// As for [`fill`].
#[inline(never)]
unsafe fn fill_any(region: &Region, pattern: &[u8]) {
    let Region { at, extent } = *region;
    if config::get().under_sanitizer {
        // SAFETY: the caller's contract.
        return unsafe { fill_through_libc(region, pattern) };
    }
    let cache = if extent.bytes() >= BYPASS_CACHE_FROM && extent.width >= 4096 { Cache::Bypass } else { Cache::Use };
    let fill = if pattern.len() <= BLOCK { fill_alone::<SHORT_RING> } else { fill_alone::<ANY_RING> };
    if effort(extent) < 2 * EFFORT_PER_THREAD {
        // SAFETY: the caller's contract.
        return unsafe { fill(region, pattern, 0, cache) };
    }
    // SAFETY: the pieces are parts of the region that share no byte.
    in_parallel(extent, |corner, extent| unsafe {
        fill(&Region { at: at.moved_to(corner), extent }, pattern, corner.x % pattern.len(), cache)
    });
}

/// Fills rows that start at byte `phase` of the pattern. The ring is on a stack that may be small,
/// so it is no larger than it must be, and is not there while threads start.
///
/// # Safety
/// As for [`fill`], and `phase` is in the pattern.
#[inline(never)]
unsafe fn fill_alone<const RING: usize>(region: &Region, pattern: &[u8], phase: usize, cache: Cache) {
    let mut ring = MaybeUninit::<[u8; RING]>::uninit();
    // SAFETY: the caller's contract.
    unsafe { Filler::new(pattern, region.extent.width, &mut ring).fill(region.at, region.extent, phase, cache) }
}

/// A sanitizer sees the calls of `memset` and `memcpy`, and none of our own stores.
///
/// # Safety
/// As for [`fill`].
#[cold]
unsafe fn fill_through_libc(&Region { at, extent }: &Region, pattern: &[u8]) {
    // SAFETY: the caller's contract; a row holds whole patterns.
    each_row(at, at, extent, |row, _| unsafe {
        match pattern {
            &[byte] => ptr::write_bytes(row, byte, extent.width),
            _ => (0..extent.width)
                .step_by(pattern.len())
                .for_each(|done| ptr::copy_nonoverlapping(pattern.as_ptr(), row.add(done), pattern.len())),
        }
    });
}

/// Copies a box, on several threads if it is large.
///
/// # Safety
/// The host can read `from` and write `to`, and they share no byte.
pub unsafe fn copy(to: Layout, from: Layout, extent: Extent) {
    if effort(extent) < 2 * EFFORT_PER_THREAD {
        // SAFETY: the caller's contract.
        return unsafe { copy_alone(to, from, extent) };
    }
    // SAFETY: the pieces are parts of the boxes that share no byte.
    in_parallel(extent, |corner, piece| unsafe { copy_alone(to.moved_to(corner), from.moved_to(corner), piece) });
}

/// As [`copy_alone`], without fetching the destination into the cache: for memory that a device reads next, and for a
/// large download, which `memcpy` unpacks at half the speed.
///
/// # Safety
/// As for [`copy`].
pub unsafe fn copy_past_cache(to: Layout, from: Layout, extent: Extent) {
    let extent = if to.is_packed(extent) && from.is_packed(extent) { Extent::linear(extent.bytes()) } else { extent };
    let whole_lines = extent.width.is_multiple_of(CACHE_LINE) || extent.width >= 4096;
    // SAFETY: the caller's contract.
    unsafe {
        if !whole_lines || extent.bytes() < 16 << 10 {
            return copy_alone(to, from, extent);
        }
        let ahead = Ahead::new(from, extent);
        each_row(to, from, extent, |to, from| {
            ahead.prefetch(from);
            stores::copy_past_cache(to, from, extent.width);
        });
    }
    stores::fence();
}
