//! The ways to fill memory, tried fastest first. The list is called the *ladder*, and each way a [`Rung`]:
//!
//! - *stores*: the host's processors write the pattern;
//! - *native*: the driver's own fill;
//! - *kernel*: our fill kernel;
//! - *doubling*: a short seed is uploaded, and copied on the device to twice its length until the range is full.
//!
//! | Memory | Order |
//! |---|---|
//! | on the host, or pinned | stores |
//! | shared | native or kernel, then stores |
//! | on the device | native or kernel, then doubling |
//!
//! The driver's fill comes before our kernel where the queue prefers it, as for one contiguous
//! range, and otherwise after it. A rung that `OMPMEM_FILL` forces replaces all but doubling.

use super::queue::submit;
use super::{CommandQueue, DeviceTime, Direction, Fill, MemoryKind, Plugin, Result, Transfer, cpu, run};
use crate::config::{self, Rung};
use crate::shape::pattern::{repeat_into, shortest_period};
use crate::shape::region::{Corner, Extent, Region};

/// The most that is uploaded to start doubling, unless the pattern is longer.
const SEED_BYTES: usize = 2048;

/// # Safety
/// As for [`Plugin::data_fill`].
#[inline]
pub unsafe fn fill<P: Plugin + ?Sized>(plugin: &P, fill: &Fill) -> Result<DeviceTime> {
    let pattern = shortest_period(fill.pattern);
    let forced = config::get().forced_rung;
    let on_host = fill.memory == MemoryKind::Pinned || plugin.info().host_backed;
    let stores = match forced {
        None => on_host,
        Some(rung) => rung == Rung::Stores && (on_host || fill.memory == MemoryKind::Shared),
    };
    // SAFETY: the regions are writable, and `stores` is true only where the host reaches them.
    unsafe {
        if stores {
            store(fill.regions, pattern);
            return Ok(None);
        }
        on_queue(plugin, &Fill { pattern, ..*fill }, forced)
    }
}

/// # Safety
/// The host can write the regions.
#[inline(always)]
unsafe fn store(regions: &[Region], pattern: &[u8]) {
    log_rung(Rung::Stores, pattern);
    for region in regions {
        // SAFETY: the caller's contract.
        unsafe { cpu::fill(region, pattern) };
    }
}

#[inline]
fn log_rung(rung: Rung, pattern: &[u8]) {
    tracing::trace!(?rung, period = pattern.len(), "fill");
}

/// # Safety
/// As for [`Plugin::data_fill`].
#[inline(never)]
unsafe fn on_queue<P: Plugin + ?Sized>(plugin: &P, fill: &Fill, forced: Option<Rung>) -> Result<DeviceTime> {
    let Fill { regions, pattern, .. } = *fill;
    let allowed = |rung| forced.is_none_or(|forced| forced == rung);
    // Declared out here because an upload may read it until `run` has waited.
    let mut seed = None;
    // SAFETY: the regions are the caller's, and they, the pattern and the seed outlive the wait.
    run(plugin, fill.timed, |queue| unsafe {
        let longest = queue.longest_fill_step();
        let native = |queue: &mut dyn CommandQueue, region: &Region| {
            let is_allowed = allowed(Rung::Native) && region.extent.width <= longest;
            let done = is_allowed && queue.native_fill(region, pattern)?;
            if done {
                log_rung(Rung::Native, pattern);
            }
            Ok(done)
        };
        let native_first = matches!(regions, [only] if queue.prefers_native_fill(only));
        if native_first && native(queue, &regions[0])? {
            return Ok(());
        }
        if allowed(Rung::Kernel) && queue.kernel_fill(regions, pattern)? {
            log_rung(Rung::Kernel, pattern);
            return Ok(());
        }
        for region in regions {
            if !native_first && native(queue, region)? {
                continue;
            }
            if fill.memory == MemoryKind::Shared && allowed(Rung::Stores) {
                // Some drivers forbid the host to touch managed memory while the device works.
                queue.synchronize()?;
                store(std::slice::from_ref(region), pattern);
                continue;
            }
            let row = Region::linear(region.at.address, region.extent.width);
            if region.extent.is_linear() || !native(queue, &row)? {
                log_rung(Rung::Doubling, pattern);
                double_row(queue, &row, seed_of(pattern, &mut seed))?;
            }
            repeat_row(queue, region)?;
        }
        Ok(())
    })
}

/// A whole number of patterns, at least half of [`SEED_BYTES`] long.
fn seed_of<'a>(pattern: &'a [u8], block: &'a mut Option<[u8; SEED_BYTES]>) -> &'a [u8] {
    if pattern.len() > SEED_BYTES / 2 {
        return pattern;
    }
    if block.is_none() {
        repeat_into(block.insert([0; SEED_BYTES]), pattern);
    }
    block.as_ref().map_or(pattern, |block| &block[..SEED_BYTES - SEED_BYTES % pattern.len()])
}

/// The steps that grow `done` items to `total`, each as (how many are done, how many to add).
fn doublings(done: usize, total: usize) -> impl Iterator<Item = (usize, usize)> {
    std::iter::successors(Some(done), |done| done.checked_mul(2))
        .take_while(move |&done| done < total)
        .map(move |done| (done, done.min(total - done)))
}

/// # Safety
/// See [`CommandQueue`]; `seed` counts as the pattern.
unsafe fn double_row(queue: &mut dyn CommandQueue, row: &Region, seed: &[u8]) -> Result<()> {
    let (start, width) = (row.at.address, row.extent.width);
    let seeded = seed.len().min(width);
    // SAFETY: each copy stays inside the row, and reads only bytes before those it writes.
    unsafe {
        queue.copy(start, seed.as_ptr() as usize, seeded, Direction::Upload)?;
        doublings(seeded, width).try_for_each(|(done, more)| {
            copy_step(queue, &Transfer::linear(start + done, start, more, Direction::OnDevice))
        })
    }
}

/// # Safety
/// See [`CommandQueue`]; both sides are on the device.
unsafe fn copy_step(queue: &mut dyn CommandQueue, step: &Transfer) -> Result<()> {
    let pieces = step.extent.pieces(queue.longest_fill_step());
    // SAFETY: the pieces are parts of the step.
    (0..pieces.count()).try_for_each(|index| unsafe { submit(queue, &step.part(pieces.get(index)), true) })
}

/// Copies the first row over the others, and then the first slice.
///
/// # Safety
/// See [`CommandQueue`].
unsafe fn repeat_row(queue: &mut dyn CommandQueue, region: &Region) -> Result<()> {
    let Region { at, extent } = *region;
    let rows =
        doublings(1, extent.rows).map(|(y, rows)| (Corner { x: 0, y, z: 0 }, Extent { rows, slices: 1, ..extent }));
    let slices = doublings(1, extent.slices).map(|(z, slices)| (Corner { x: 0, y: 0, z }, Extent { slices, ..extent }));
    rows.chain(slices).try_for_each(|(corner, extent)| {
        let step = Transfer { to: at.moved_to(corner), from: at, extent, direction: Direction::OnDevice };
        // SAFETY: both boxes lie in the region, the source wholly before the destination.
        unsafe { copy_step(queue, &step) }
    })
}
