//! What a region can reach: the mappings in its arguments, those that pointers in them lead to, and stray pointers.

use super::device_memory::Memory;
use super::heap;
use super::host_memory::{self, Origin};
use super::images;
use super::mapping::{self, Mapping, Name, narrowed, stack_of};
use super::table::{Device, Table};
use crate::directive::{Item, Meaning};
use crate::memory::table as blocks;
use crate::plugin::scan::PAGE;
use crate::plugin::{MemoryKind, Result};
use collector::map_record::{MapFinding, Mistake, Role};
use std::collections::BTreeSet;
use std::ops::Range;

/// Pointers are looked for in the first page of any data, and in so many bytes of data that has one there.
const LONGEST_SEARCH: usize = 1 << 20;
/// Data with more words that look like addresses and are none is an array of numbers.
const MOST_FALSE_POINTERS: usize = 8;
const MOST_STRAYS: usize = 64;

const FOREIGN: &str = "a region has a pointer to pinned or shared memory, or to another library's";
const ON_DEVICE_HEAP: &str = "a region has a pointer that only the device knows";
const WITHOUT_REDZONES: &str = "a region has data in a block without redzones";
pub const STRAY: &str = "a region has a pointer to host memory";

/// A pointer to host memory that a region gets. It is a mistake if the region follows it.
pub struct Stray {
    pub finding: MapFinding,
    /// The host's pages at it that can be guarded.
    pub pages: Range<usize>,
}

#[derive(Default)]
pub struct Reach {
    /// The starts of the mappings on the host.
    pub mappings: Vec<usize>,
    /// The blocks that routines have allocated.
    pub blocks: Vec<Range<usize>>,
    pub strays: Vec<Stray>,
    /// Why the region may write memory that a trial could not restore.
    pub obstacle: Option<&'static str>,
}

/// An entry of the region's arrays.
pub struct Argument {
    pub meaning: Meaning,
    pub item: Item,
    pub name: Name,
    /// For a pointer outside the table: whether the runtime knows it all the same, as it does associated memory.
    pub is_present: bool,
}

struct Search<'a> {
    device: &'a Device,
    table: &'a Table,
    stack: u64,
    reach: Reach,
    /// The starts on the device of all that has been found, and what of it is still to be searched.
    seen: BTreeSet<usize>,
    pending: Vec<Range<usize>>,
}

/// `stack` is that of the region.
pub fn find(device: &Device, table: &Table, arguments: &[Argument], stack: u64) -> Result<Reach> {
    let mut search =
        Search { device, table, stack, reach: Reach::default(), seen: BTreeSet::new(), pending: Vec::new() };
    for Argument { meaning, item, name, is_present } in arguments {
        match meaning {
            Meaning::Data { .. } | Meaning::Parent => {
                table.overlapping(&item.range()).into_iter().for_each(|it| search.add(it))
            }
            Meaning::Pointer => match table.at(item.start) {
                Some(mapping) => search.add(mapping.host.start),
                None if *is_present || search.follow(item.start) => {}
                None => search.add_stray_argument(item.start, *name),
            },
            Meaning::Value => _ = search.follow(item.start),
            Meaning::Private => {
                // SAFETY: the runtime is about to copy these bytes.
                let bytes = unsafe { std::slice::from_raw_parts(item.start as *const u8, item.bytes.min(PAGE)) };
                let is_stray = |search: &mut Search, value| !search.follow(value) && heap::find(value).is_some();
                for (offset, value) in words(item.start, bytes) {
                    if is_stray(&mut search, value) {
                        search.add_stray_member(*name, &item.range(), offset, value);
                    }
                }
            }
            Meaning::Strided | Meaning::Unknown(_) | Meaning::Other => {}
        }
    }
    table.variables.iter().filter(|_| images::are_current()).for_each(|&start| search.add(start));
    while !search.pending.is_empty() {
        search.search_pending(device.memory)?;
    }
    Ok(search.reach)
}

/// The aligned words of the `bytes` at `address` that may be addresses, with their offsets.
fn words(address: usize, bytes: &[u8]) -> impl Iterator<Item = (usize, usize)> {
    let first = address.wrapping_neg() % 8;
    let words = bytes.get(first..).unwrap_or_default().as_chunks().0.iter().map(|&word| usize::from_ne_bytes(word));
    (first..).step_by(8).zip(words).filter(|&(_, value)| host_memory::may_be_address(value))
}

impl Search<'_> {
    fn add(&mut self, start: usize) {
        let device = self.table.mappings[&start].device;
        if self.seen.insert(device.address) {
            if blocks::find(device.address).is_some_and(|block| block.prefix() == 0) {
                self.reach.obstacle.get_or_insert(WITHOUT_REDZONES);
            }
            self.reach.mappings.push(start);
            self.pending.push(device.address..device.address + device.bytes);
        }
    }

    /// Returns whether `value` is an address that the device can use.
    fn follow(&mut self, value: usize) -> bool {
        if !host_memory::may_be_address(value) {
            return false;
        }
        if let Some(mapping) = self.table.on_device_at(value) {
            self.add(mapping.host.start);
            return true;
        }
        let memory = &self.device.memory.0.inner.device;
        match blocks::find(value) {
            Some(block)
                if block.owner() != memory.key || block.memory() != MemoryKind::Device || block.prefix() == 0 => {}
            Some(block) => {
                let body = block.base()..block.base() + block.size();
                let is_routines = !block.is_from_runtime() || self.table.routines_blocks.contains(&body.start);
                if !body.is_empty() && is_routines && self.seen.insert(body.start) {
                    self.reach.blocks.push(body.clone());
                    self.pending.push(body);
                }
                return true;
            }
            None if memory.is_on_heap || memory.in_driver(|| memory.plugin.locate(value)).is_none() => return false,
            None => {}
        }
        self.reach.obstacle.get_or_insert(FOREIGN);
        true
    }

    fn search_pending(&mut self, memory: Memory) -> Result<()> {
        let pending = std::mem::take(&mut self.pending);
        let first_page = |range: &Range<usize>| range.start..range.end.min(range.start + PAGE);
        let bytes = memory.read(pending.iter().map(first_page))?;
        let mut rest = &bytes[..];
        for range in pending {
            let head = rest.split_off(..first_page(&range).len()).unwrap_or_default();
            if self.search(range.start, 0, head) && range.len() > PAGE {
                let tail = memory.read(Some(range.start + PAGE..range.end.min(range.start + LONGEST_SEARCH)))?;
                self.search(range.start, PAGE, &tail);
            }
        }
        Ok(())
    }

    /// Looks at `bytes` from `skipped` on of the data at `start` on the device. Returns whether they hold device pointers.
    fn search(&mut self, start: usize, skipped: usize, bytes: &[u8]) -> bool {
        let holder = self.table.on_device_at(start).filter(|mapping| mapping.device.address == start);
        let (mut has_pointers, mut false_pointers) = (false, 0);
        for (offset, value) in words(start + skipped, bytes).map(|(offset, value)| (skipped + offset, value)) {
            if self.follow(value) {
                has_pointers = true;
            } else if host_memory::is_known_address(value) {
                if let Some(holder) = holder.filter(|_| !host_memory::is_constant(value)) {
                    self.add_stray_member(holder.name, &holder.host, offset, value);
                }
            } else if false_pointers == MOST_FALSE_POINTERS {
                break;
            } else if value.is_multiple_of(8) && host_memory::exists(&(value..value + 1)) {
                // It is the host's if the host's copy has it too.
                let on_host =
                    holder.filter(|it| it.is_readable() && !it.is_guarded(it.page_at(it.host.start + offset)));
                // SAFETY: the word is in the host's copy, which can be read.
                let word = |it: &Mapping| unsafe { ((it.host.start + offset) as *const usize).read_unaligned() };
                match on_host.filter(|it| word(it) == value) {
                    Some(holder) => self.add_stray_member(holder.name, &holder.host, offset, value),
                    None => _ = self.reach.obstacle.get_or_insert(ON_DEVICE_HEAP),
                }
            } else {
                false_pointers += 1;
            }
        }
        has_pointers
    }

    fn add_stray_argument(&mut self, pointer: usize, name: Name) {
        if host_memory::may_be_address(pointer)
            && !host_memory::is_constant(pointer)
            && host_memory::exists(&(pointer..pointer + 1))
        {
            let places = [(Role::Region, self.stack)];
            self.reach.obstacle.get_or_insert(STRAY);
            self.add_stray(
                mapping::finding(Mistake::UnmappedPointer, self.device.number, name, &(pointer..pointer), &places),
                pointer,
            );
        }
    }

    fn add_stray_member(&mut self, name: Name, holder: &Range<usize>, offset: usize, pointer: usize) {
        if self.reach.strays.len() < MOST_STRAYS {
            let allocated = heap::find(pointer).map_or(0, |block| stack_of(&[block.caller]));
            let places = [(Role::Region, self.stack), (Role::Map, name.stack), (Role::Allocation, allocated)];
            let finding = mapping::finding(Mistake::UnmappedMember, self.device.number, name, holder, &places);
            self.add_stray(narrowed(finding, offset..offset + 8), pointer);
        }
    }

    fn add_stray(&mut self, finding: MapFinding, pointer: usize) {
        let pages = match Origin::of(pointer) {
            origin @ Origin::Heap(block) => origin.guardable(&block.range()),
            _ => 0..0,
        };
        // A `std::vector` has three pointers to one block.
        if pages.is_empty() || self.reach.strays.iter().all(|stray| stray.pages != pages) {
            self.reach.strays.push(Stray { finding, pages });
        }
    }
}
