//! Which operations a better program would not make.

use crate::record::{HOST, Kind, Op, flag};
use crate::summary::finding::*;
use rustc_hash::FxHashMap;

/// Up to this size a transfer's time is mostly that of its call.
const SMALL: u64 = 16 << 10;
/// Fewer small transfers at a site are not worth a change.
const MANY: u64 = 16;
/// Up to this size, a region's data without a name is taken for the scalars that the compiler maps by itself.
pub const SCALARS: u64 = 256;
/// The most blocks, and the most contents, that are remembered.
const MOST_REMEMBERED: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Waste {
    /// An allocation for which a freed block could have been kept.
    Repeat,
    /// A small transfer that could have been part of the one before.
    Small,
    /// A transfer of bytes that the destination has had before.
    Duplicate,
    /// One of those, whose destination has sent them itself.
    RoundTrip,
}

impl Waste {
    pub const ALL: [Self; 4] = [Self::Repeat, Self::Small, Self::Duplicate, Self::RoundTrip];

    /// The finding for this many such calls of a kind, towards `device`.
    pub fn finding(self, calls: u64, kind: Kind, device: i32) -> Option<&'static str> {
        let name = match self {
            Self::Repeat if kind == Kind::Map => MAPPED_AGAIN,
            Self::Repeat => ALLOCATED_AGAIN,
            Self::Small => SMALL_TRANSFERS,
            Self::Duplicate if device == HOST => DUPLICATE_DOWNLOAD,
            Self::Duplicate => DUPLICATE_UPLOAD,
            Self::RoundTrip => ROUND_TRIP,
        };
        (calls >= if self == Self::Small { MANY } else { 1 }).then_some(name)
    }
}

/// What the process has done before. Each entry is a device, a size, and an identity or a hash.
#[derive(Default)]
pub struct Past {
    /// The freed blocks, with how many of each kind no later allocation has matched yet.
    freed: FxHashMap<(i32, u64, u64), u64>,
    /// What has been sent or received, with whether it has been sent.
    contents: FxHashMap<(i32, u64, u64), bool>,
}

impl Past {
    pub fn free(&mut self, device: i32, bytes: u64, identity: u64) {
        let entry = (device, bytes, identity);
        if self.freed.len() < MOST_REMEMBERED || self.freed.contains_key(&entry) {
            *self.freed.entry(entry).or_default() += 1;
        }
    }

    /// Whether a block that has been freed could have been kept for this.
    pub fn is_repeat(&mut self, allocation: &Op) -> bool {
        let spare = self.freed.get_mut(&(allocation.device, allocation.bytes, allocation.detail));
        let Some(count @ 1..) = spare else { return false };
        *count -= 1;
        true
    }

    /// If the destination has sent or received these bytes before, whether it has sent them.
    pub fn find_duplicate(&mut self, digest: &Op) -> Option<bool> {
        let [from, to] = [digest.source, digest.device].map(|device| (device, digest.bytes, digest.detail));
        let found = self.contents.get(&to).copied();
        if self.contents.len() < MOST_REMEMBERED {
            self.contents.entry(to).or_default();
            self.contents.insert(from, true);
        }
        found
    }

    pub fn has_hashes(&self) -> bool {
        !self.contents.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.freed.len().max(self.contents.len()) >= MOST_REMEMBERED
    }
}

/// The devices between which a thread has made only small transfers lately.
#[derive(Default)]
pub struct Streak(Option<(i32, i32)>);

impl Streak {
    /// Whether `op` is a small transfer that could have been part of the one before.
    #[inline]
    pub fn continues(&mut self, op: &Op) -> bool {
        // What a runtime sends on its own account is not the program's to pack.
        let is_runtimes = op.has(flag::RUNTIME) || op.is_unlisted_upload();
        match op.kind {
            Kind::Target | Kind::Memset => self.0 = None,
            kind if kind.is_copy() && !is_runtimes => {
                let way = (op.bytes <= SMALL && !op.has(flag::FAILED)).then_some((op.source, op.device));
                return std::mem::replace(&mut self.0, way) == way && way.is_some();
            }
            _ => {}
        }
        false
    }
}
