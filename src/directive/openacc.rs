//! What is known of a directive or a routine of OpenACC, beyond what any directive has.

use super::items::{Item, Items};
use collector::acc_call::AccCall;

/// No descriptor of Fortran's is longer, and no block has more padding.
const LONGEST_DESCRIPTOR: usize = 512;
const MOST_PADDING: usize = 4096 + 32;
/// Shorter data is told from a descriptor only if no more than this follows it in its block.
const LITTLE_PADDING: usize = 39;

#[derive(Clone, Copy)]
pub struct OpenAcc {
    pub call: AccCall,
    /// Whether its work is put on an `async` queue, and so may be unfinished when the call returns.
    pub is_queued: bool,
    /// Whether a queue of its device has work that the program has not waited for, and does not wait for here.
    pub has_busy_queue: bool,
    /// A bit for each entry that is data and has no block yet, if that is known.
    pub new_entries: Option<u128>,
    /// For the checker: the first entry that has to be present, and is not.
    pub absent_entry: Option<usize>,
    /// Whether a block that has only pointers and descriptors counts as the program's too.
    pub owns_all_blocks: bool,
}

/// What a new block is for.
pub enum BlockUse {
    /// A kernel's arguments, pointers and descriptors.
    Runtime,
    /// A number that tells the host's data from other data, and the item that the block is named after.
    Program(u64, Option<Item>),
}

impl OpenAcc {
    /// GCC maps each scalar of a compute construct, also its own and the private ones.
    pub fn may_be_scalar(item: &Item) -> bool {
        item.bytes <= 16
    }

    /// Says what a new block of `bytes` is for, if that is known, and takes note that those entries have one now.
    pub fn new_block(&mut self, items: &Items, bytes: usize) -> Option<BlockUse> {
        if self.call == AccCall::Malloc {
            return Some(BlockUse::Program(0, None));
        }
        let entries = self.new_entries?;
        let mut new = items.iter().filter(|item| item.index < u128::BITS as usize && entries >> item.index & 1 != 0);
        let without_data = if self.owns_all_blocks { BlockUse::Program(0, None) } else { BlockUse::Runtime };
        if !self.call.is_compute() && self.call != AccCall::Data {
            // Each item gets a block of its own, in their order.
            let most_padding =
                |item: &Item| if item.bytes > LONGEST_DESCRIPTOR { MOST_PADDING } else { LITTLE_PADDING };
            let Some(item) = new.find(|item| bytes.checked_sub(item.bytes).is_some_and(|it| it <= most_padding(item)))
            else {
                return Some(if bytes > LONGEST_DESCRIPTOR { BlockUse::Program(0, None) } else { without_data });
            };
            self.new_entries = Some(entries & !(1 << item.index));
            return Some(BlockUse::Program(item.start as u64, Some(item)));
        }
        let (mut identity, mut count, mut arrays, mut largest) = (0u64, 0, 0, None::<Item>);
        for item in new {
            identity = identity.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ item.start as u64;
            (count, arrays) = (count + 1, arrays + usize::from(!Self::may_be_scalar(&item)));
            largest = largest.filter(|it| it.bytes >= item.bytes).or(Some(item));
        }
        self.new_entries = Some(0);
        Some(if count == 0 {
            without_data
        } else {
            BlockUse::Program(identity, largest.filter(|_| count == 1 || arrays == 1))
        })
    }
}
