//! Scans device memory page by page, for the checker: with our kernel on a GPU, and with threads on the host.
//!
//! A page's *digest* is a hash of its bytes, and in the lowest bits a count of one aligned word, which is the poison.
//! Digests are comparable only for the same page of the same device.

use super::cpu::threads;
use super::{DriverError, Plugin, Result, STAGING_BYTES, ScanJob, run};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use twox_hash::XxHash3_64;

/// Whatever the system's page is.
pub const PAGE: usize = 4096;
const COUNT_BITS: u32 = 12;
const PAGES_PER_THREAD: usize = 256;
const PAGES_PER_WAIT: usize = STAGING_BYTES / size_of::<u64>();

/// A range of device memory, divided as its original on the host is by pages.
#[derive(Clone, Copy)]
pub struct Paged {
    pub address: usize,
    pub bytes: usize,
    /// By how much the first page is short.
    pub skew: usize,
}

impl Paged {
    pub fn new(range: Range<usize>) -> Self {
        Self { address: range.start, bytes: range.len(), skew: 0 }
    }

    pub fn page_count(self) -> usize {
        (self.skew + self.bytes).div_ceil(PAGE)
    }

    /// The offsets of a page's bytes.
    pub fn offsets(self, page: usize) -> Range<usize> {
        (page * PAGE).saturating_sub(self.skew)..((page + 1) * PAGE - self.skew).min(self.bytes)
    }

    pub fn addresses(self, page: usize) -> Range<usize> {
        let offsets = self.offsets(page);
        self.address + offsets.start..self.address + offsets.end
    }

    /// The pages that have any of the bytes at these offsets.
    pub fn pages(self, offsets: &Range<usize>) -> Range<usize> {
        (self.skew + offsets.start) / PAGE..(self.skew + offsets.end).div_ceil(PAGE)
    }

    fn job(self, pages: Range<usize>, digests: usize, word: u32, other: u32) -> ScanJob {
        let Self { address, bytes, skew } = self;
        ScanJob { address, bytes, skew, first_page: pages.start, end_page: pages.end, digests, word, other }
    }
}

/// How often the word occurs in a digest's page.
pub fn word_count(digest: u64) -> usize {
    (digest % (1 << COUNT_BITS)) as usize
}

/// A digest without that count.
pub fn hash(digest: u64) -> u64 {
    digest >> COUNT_BITS
}

fn no_kernel() -> DriverError {
    DriverError::Unsupported("our kernels do not run on this device".into())
}

/// The digests of all the ranges' pages, in order. With `ignored`, that byte and those of `word` count as zero.
///
/// # Safety
/// The ranges are readable memory of the GPU, or with `None` of the host.
pub unsafe fn digests(gpu: Option<&dyn Plugin>, ranges: &[Paged], word: u32, ignored: Option<u8>) -> Result<Vec<u64>> {
    let Some(gpu) = gpu else {
        // SAFETY: the same contract.
        return Ok(ranges.iter().flat_map(|&range| unsafe { digests_on_host(range, word, ignored) }).collect());
    };
    let mut digests = Vec::with_capacity(ranges.iter().map(|range| range.page_count()).sum());
    let mut pieces = ranges.iter().flat_map(|&range| pieces(range)).peekable();
    run(gpu, false, |queue| {
        let buffer = queue.staging().ok_or_else(no_kernel)?;
        while pieces.peek().is_some() {
            let mut count = 0;
            while let Some((range, pages)) = pieces.next_if(|(_, pages)| count + pages.len() <= PAGES_PER_WAIT) {
                let job = range.job(pages.clone(), buffer + 8 * count, word, ignored.map_or(0, u32::from));
                // SAFETY: the caller's contract, and the digests fit the staging memory.
                unsafe { queue.kernel_scan(&job) }?.then_some(()).ok_or_else(no_kernel)?;
                count += pages.len();
            }
            queue.synchronize()?;
            // SAFETY: the kernels have written so many.
            digests.extend_from_slice(unsafe { std::slice::from_raw_parts(buffer as *const u64, count) });
        }
        Ok(())
    })?;
    Ok(digests)
}

/// In each range, replaces every aligned occurrence of its first word with its second.
///
/// # Safety
/// The ranges are writable memory of the GPU, or with `None` of the host.
pub unsafe fn replace(gpu: Option<&dyn Plugin>, ranges: &[(Range<usize>, u32, u32)]) -> Result<()> {
    let Some(gpu) = gpu else {
        for (range, word, other) in ranges {
            // SAFETY: the caller's contract, and any bits are a word.
            let words = unsafe { std::slice::from_raw_parts_mut(range.start as *mut u8, range.len()).align_to_mut().1 };
            words.iter_mut().for_each(|it| *it = if *it == *word { *other } else { *it });
        }
        return Ok(());
    };
    let submit = |queue: &mut dyn super::CommandQueue| {
        for (range, word, other) in ranges {
            // Pages that start at aligned addresses split no word.
            for (range, pages) in pieces(Paged { skew: range.start % PAGE, ..Paged::new(range.clone()) }) {
                // SAFETY: the caller's contract.
                unsafe { queue.kernel_scan(&range.job(pages, 0, *word, *other)) }?
                    .then_some(())
                    .ok_or_else(no_kernel)?;
            }
        }
        Ok(())
    };
    run(gpu, false, submit).map(drop)
}

/// The pages of a range, for one launch each.
fn pieces(range: Paged) -> impl Iterator<Item = (Paged, Range<usize>)> {
    let count = range.page_count();
    (0..count).step_by(PAGES_PER_WAIT).map(move |first| (range, first..count.min(first + PAGES_PER_WAIT)))
}

/// `value` of each of `count` pages. Several threads work on many.
pub fn for_each_page(count: usize, value: &(dyn Fn(usize) -> u64 + Sync)) -> Vec<u64> {
    let values = Vec::from_iter((0..count).map(|_| AtomicU64::new(0)));
    let threads = count / PAGES_PER_THREAD;
    threads::share_with_crew(count.div_ceil(PAGES_PER_THREAD), [threads, threads / 4], &mut || (), &|pieces| {
        for first in pieces.map(|piece| piece * PAGES_PER_THREAD) {
            (first..count.min(first + PAGES_PER_THREAD)).for_each(|page| values[page].store(value(page), Relaxed));
        }
    });
    values.into_iter().map(AtomicU64::into_inner).collect()
}

/// Sets the bytes to zero that a digest with `ignored` takes for zero.
pub fn hide(bytes: &mut [u8], word: u32, ignored: u8) {
    let [a, b, c, d] = word.to_ne_bytes();
    for byte in bytes {
        let is_hidden = (*byte == a) | (*byte == b) | (*byte == c) | (*byte == d) | (*byte == ignored);
        *byte = if is_hidden { 0 } else { *byte };
    }
}

/// # Safety
/// The range is readable.
unsafe fn digests_on_host(range: Paged, word: u32, ignored: Option<u8>) -> Vec<u64> {
    for_each_page(range.page_count(), &|page| {
        let (addresses, mut copy) = (range.addresses(page), [0; PAGE]);
        // SAFETY: the caller's contract.
        let mut bytes = unsafe { std::slice::from_raw_parts(addresses.start as *const u8, addresses.len()) };
        // SAFETY: any bits are a word.
        let count = unsafe { bytes.align_to::<u32>() }.1.iter().filter(|&&it| it == word).count();
        if let Some(ignored) = ignored {
            let copy = &mut copy[..bytes.len()];
            copy.copy_from_slice(bytes);
            hide(copy, word, ignored);
            bytes = copy;
        }
        XxHash3_64::oneshot(bytes) << COUNT_BITS | count as u64
    })
}
