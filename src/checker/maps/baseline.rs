//! The host's copy of mapped data as it was when last transferred, which shows what the host has changed since.
//!
//! Small data is kept as it is, and shows changes byte by byte. Of larger data there is a hash for each page.

use crate::plugin::scan::{self, Paged};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use twox_hash::XxHash3_64;

/// The longest data that is kept as it is, and the most in all. Very short data may take as much again.
const LONGEST_COPY: usize = 1 << 20;
const MOST_COPIED: usize = 12 << 20;
const VERY_SHORT: usize = 16 << 10;
/// In place of the hash of a page that has never been transferred.
const UNKNOWN: u64 = 0;

static COPIED: AtomicUsize = AtomicUsize::new(0);

pub struct Baseline {
    /// The host's copy.
    host: Paged,
    /// For each page. With `copy`, any value but [`UNKNOWN`].
    hashes: Vec<u64>,
    copy: Option<Vec<u8>>,
}

fn hash(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes) | 1
}

impl Baseline {
    /// One that knows no page yet.
    ///
    /// # Safety
    /// The pages of `host` that its methods are asked about can be read at that time.
    pub unsafe fn new(host: Paged) -> Self {
        let most = if host.bytes <= VERY_SHORT { 2 * MOST_COPIED } else { MOST_COPIED };
        let add = |copied: usize| Some(copied + host.bytes).filter(|&sum| host.bytes <= LONGEST_COPY && sum <= most);
        let copy = COPIED.fetch_update(Relaxed, Relaxed, add).ok().map(|_| vec![0; host.bytes]);
        Self { host, hashes: vec![UNKNOWN; host.page_count()], copy }
    }

    /// The host's bytes at these offsets.
    fn now(&self, offsets: Range<usize>) -> &'static [u8] {
        // SAFETY: the contract of `new`. Another thread may write them, which makes a page count as changed.
        unsafe { std::slice::from_raw_parts((self.host.address + offsets.start) as *const u8, offsets.len()) }
    }

    pub fn knows(&self, page: usize) -> bool {
        self.hashes[page] != UNKNOWN
    }

    /// Takes the host's bytes at these offsets as they are now. So it does the rest of their pages, where it has nothing
    /// finer for those.
    pub fn renew(&mut self, offsets: &Range<usize>) {
        let pages = self.host.pages(offsets);
        let Some(mut copy) = self.copy.take() else {
            let hashes =
                scan::for_each_page(pages.len(), &|index| hash(self.now(self.host.offsets(pages.start + index))));
            return self.hashes[pages].copy_from_slice(&hashes);
        };
        for page in pages {
            let all = self.host.offsets(page);
            let part = if self.knows(page) { all.start.max(offsets.start)..all.end.min(offsets.end) } else { all };
            copy[part.clone()].copy_from_slice(self.now(part));
            self.hashes[page] = 1;
        }
        self.copy = Some(copy);
    }

    /// Takes `bytes` for a page, in place of the host's.
    pub fn set(&mut self, page: usize, bytes: &[u8]) {
        self.hashes[page] = hash(bytes);
        if let Some(copy) = &mut self.copy {
            copy[self.host.offsets(page)].copy_from_slice(bytes);
        }
    }

    pub fn forget(&mut self, pages: Range<usize>) {
        self.hashes[pages].fill(UNKNOWN);
    }

    /// Whether a page is known, and had these bytes.
    pub fn had(&self, page: usize, bytes: &[u8]) -> bool {
        let offsets = self.host.offsets(page);
        self.knows(page)
            && self.copy.as_ref().map_or_else(|| hash(bytes) == self.hashes[page], |it| it[offsets] == *bytes)
    }

    /// A known page as it was, if its bytes have been kept.
    pub fn bytes(&self, page: usize) -> Option<&[u8]> {
        Some(&self.copy.as_ref().filter(|_| self.knows(page))?[self.host.offsets(page)])
    }

    /// Those of the `pages` that the host has changed.
    pub fn changed(&self, pages: impl Iterator<Item = usize>) -> Vec<usize> {
        let known = Vec::from_iter(pages.filter(|&page| self.knows(page)));
        let is_same = |index: usize| self.had(known[index], self.now(self.host.offsets(known[index]))).into();
        known.iter().zip(scan::for_each_page(known.len(), &is_same)).filter(|it| it.1 == 0).map(|it| *it.0).collect()
    }
}

impl Drop for Baseline {
    fn drop(&mut self) {
        COPIED.fetch_sub(self.copy.as_ref().map_or(0, Vec::len), Relaxed);
    }
}
