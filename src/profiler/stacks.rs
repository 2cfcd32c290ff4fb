//! Gives each call stack and each variable's name a number, and sends the collector once what it stands for.
//!
//! Unwinding takes microseconds. So a stack is remembered with the words that hold its return addresses, and is
//! recognised by them in a few nanoseconds.
//!
//! A recursive program reaches one line by any number of paths. So the collector says which innermost frames have
//! decided a site, and later stacks are cut off after those.

use crate::config;
use crate::directive::{Item, Items, Meaning};
use process::thread::{Thread, without_signals};
use process::{AppendList, loader, stack};

use collector::acc_call::AccCall;
use collector::id_set::{self, IdSet};
use collector::map_record::GccItems;
use collector::record::{Fact, Stack};
use collector::ring::Ring;
use std::ffi::{CStr, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use twox_hash::XxHash3_64;

/// The most frames that are read, ompmem's own and the runtime's included.
const FRAMES: usize = 80;
/// In place of a file, for code that is in none.
const GENERATED_CODE: &str = "[jit]";
const BUCKETS: usize = 256;
/// With [`BUCKETS`], this bounds the memory for stacks. Others are unwound each time.
const LONGEST_LIST: usize = 48;

struct KnownStack {
    /// The caller, the directive's place and the stack pointer.
    key: [usize; 3],
    /// The words of the stack that hold return addresses, with those. The innermost comes first.
    slots: Box<[(usize, usize)]>,
    id: u64,
}

pub struct Stacks {
    known: Box<[Bucket]>,
    /// Some of the numbers that the collector knows.
    sent: Box<id_set::Places>,
}

/// The stacks that were cut off have a list of their own, so that whole ones cannot crowd them out.
#[derive(Default)]
struct Bucket {
    cut: AppendList<KnownStack>,
    whole: AppendList<KnownStack>,
}

impl Default for Stacks {
    fn default() -> Self {
        Self { known: (0..BUCKETS).map(|_| Bucket::default()).collect(), sent: IdSet::allocate() }
    }
}

#[inline]
fn spread(value: u64, over: usize) -> usize {
    (value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % over
}

/// The number of the stack that is `inner` with one more frame.
fn extended(inner: u64, address: usize) -> u64 {
    XxHash3_64::oneshot(bytemuck::cast_slice(&[inner, address as u64])) | 1
}

impl Stacks {
    /// The number of this thread's stack from the return address `caller` on, or for 0 from an OpenMP runtime's call
    /// on. `directive` is 0, or the address of the place that clang gives a directive.
    #[inline(never)]
    pub fn identify(&self, ring: &Ring, caller: usize, directive: usize) -> u64 {
        let mut key = [caller, directive, 0];
        key[2] = &raw const key as usize;
        let bucket = &self.known[spread((key[0] ^ key[2].rotate_left(17)) as u64, BUCKETS)];
        // SAFETY: this is the same place in the same stack, and a word is read only if the calls below it are the same
        // too, so it is in a frame that is live.
        let is_same = |&(slot, address): &(usize, usize)| unsafe { (slot as *const usize).read_volatile() } == address;
        let is_this = |known: &&KnownStack| known.key == key && known.slots.iter().all(is_same);
        match bucket.cut.iter().find(is_this).or_else(|| bucket.whole.iter().find(is_this)) {
            Some(known) => known.id,
            None => self.unwind(ring, bucket, &key),
        }
    }

    #[cold]
    #[inline(never)]
    fn unwind(&self, ring: &Ring, bucket: &Bucket, key: &[usize; 3]) -> u64 {
        let [caller, directive, top] = *key;
        without_signals(|| {
            let mut id = extended(directive as u64, caller);
            let mut frames = vec![(caller, id)];
            let (mut slots, mut is_past_caller, mut count) = (Some(Vec::new()), caller == 0, 0);
            let mut is_cut = ring.deciding_stacks().contains(id);
            if !is_cut {
                // A Rust caller's address is not a return address, but is in the same function as one.
                let function = if caller == 0 { 0 } else { stack::function_of(caller) };
                stack::walk(|frame| {
                    if is_past_caller {
                        id = extended(id, frame.address());
                        frames.push((frame.address(), id));
                        is_cut = ring.deciding_stacks().contains(id);
                    }
                    is_past_caller |= frame.function() == function;
                    match (&mut slots, frame.slot()) {
                        (Some(slots), Some(slot)) => slots.extend((slot > top).then(|| (slot, frame.address()))),
                        _ => slots = None,
                    }
                    count += 1;
                    count < FRAMES && !is_cut
                });
            }
            if !is_cut {
                // SAFETY: it is 0, or a C string of the code that is calling.
                self.send_once(ring, id, || Fact::Stack { id, stack: unsafe { located(&frames, directive) } });
            }
            let list = if is_cut { &bucket.cut } else { &bucket.whole };
            if let Some(slots) = slots.filter(|_| list.iter().count() < LONGEST_LIST) {
                list.insert(KnownStack { key: *key, slots: slots.into(), id }, |_, _| false);
            }
            id
        })
    }

    /// The number of the stack with these return addresses, the innermost first.
    pub fn identify_frames(&self, ring: &Ring, addresses: &[usize]) -> u64 {
        let mut id = 0;
        let frames = Vec::from_iter(addresses.iter().map(|&address| {
            id = extended(id, address);
            (address, id)
        }));
        if id != 0 {
            // SAFETY: there is no directive.
            self.send_once(ring, id, || Fact::Stack { id, stack: unsafe { located(&frames, 0) } });
        }
        id
    }

    /// The number of an item's variable, or 0.
    #[inline]
    pub fn item(&self, ring: &Ring, items: &Items, item: &Item) -> u64 {
        if items.first_id == 0 {
            // SAFETY: the name is the compiler's.
            return unsafe { self.variable(ring, item.name) };
        }
        items.first_id + item.index as u64
    }

    /// Sends what the collector needs to find the names of a directive's items in its source.
    pub fn describe_unnamed(&self, ring: &Ring, items: &Items, stack: u64, openacc: AccCall) {
        let (first_id, entries) = (items.first_id, || items.format.unnamed_entries(items));
        let statics = || {
            let implicit = items.entries().filter(|entry| entry.0 == Meaning::Data { is_implicit: true });
            implicit.filter_map(|(_, item)| Some((item.index, static_address(item.start)?))).collect()
        };
        let describe = || GccItems { first_id, stack, openacc, entries: entries(), statics: statics() };
        self.send_once(ring, first_id, || Fact::GccItems(describe()));
    }

    /// The number of a variable, which is the address of its place as the compiler passes that.
    ///
    /// # Safety
    /// `place` is 0 or the address of a C string.
    #[inline]
    pub unsafe fn variable(&self, ring: &Ring, place: usize) -> u64 {
        let id = place as u64;
        if id != 0 {
            // SAFETY: the caller's contract.
            self.send_once(ring, id, || Fact::Variable { id, place: unsafe { text_at(place) } });
        }
        id
    }

    #[inline]
    fn send_once(&self, ring: &Ring, id: u64, fact: impl FnOnce() -> Fact) {
        if !IdSet(&self.sent).contains(id) {
            without_signals(|| ring.send(&fact()));
            IdSet(&self.sent).add(id);
        }
    }
}

/// The program's frames from the return address `caller` on, with their lines. It needs no collector.
pub fn backtrace(caller: usize) -> Vec<String> {
    let (mut addresses, mut is_past_caller, function) = (vec![(caller, 0)], false, stack::function_of(caller));
    stack::walk(|frame| {
        addresses.extend(is_past_caller.then(|| (frame.address(), 0)));
        is_past_caller |= frame.function() == function;
        addresses.len() < FRAMES
    });
    // SAFETY: there is no directive.
    let (stack, frames) = (unsafe { located(&addresses, 0) }, OnceLock::new());
    let name = || _ = frames.set(collector::backtrace(&stack, config::debug_folder()));
    // SAFETY: the thread is joined at once. Reading debug information needs more stack than the caller may have.
    unsafe { Thread::start(&name) }.map_or_else(name, Thread::join);
    frames.into_inner().unwrap_or_default()
}

/// # Safety
/// A C string is there.
unsafe fn text_at(address: usize) -> String {
    // SAFETY: the caller's contract.
    unsafe { CStr::from_ptr(address as *const c_char) }.to_string_lossy().into()
}

/// Return addresses as their objects' files have them. Each comes with the number of the stack up to it.
/// The first is the caller, or 0.
///
/// # Safety
/// `directive` is 0 or the address of a C string.
unsafe fn located(addresses: &[(usize, u64)], directive: usize) -> Stack {
    // SAFETY: the caller's contract.
    let directive = (directive != 0).then(|| unsafe { text_at(directive) });
    let mut stack = Stack { is_from_runtime: addresses[0].0 == 0, directive, ..Stack::default() };
    let (objects, mut used) = (loader::objects(), Vec::new());
    // The call is the instruction before the return address.
    for (address, id) in addresses.iter().filter_map(|&(address, id)| Some((address.checked_sub(1)?, id))) {
        let Some(holder) = objects.iter().position(|object| object.holds(address)) else {
            // A JIT compiler has made this directive's code.
            if stack.frames.is_empty() && stack.directive.is_some() {
                used.push(usize::MAX);
                stack.objects.push(GENERATED_CODE.into());
                stack.frames.push((0, address as u64, id));
            }
            continue;
        };
        let index = used.iter().position(|&other| other == holder).unwrap_or_else(|| {
            used.push(holder);
            stack.objects.push(path_of(&objects[holder], address).into());
            used.len() - 1
        });
        stack.frames.push((index, objects[holder].offset_of(address) as u64, id));
    }
    stack
}

/// The path of the object whose static data `address` is in, and the address as that file has it.
pub fn static_address(address: usize) -> Option<(OsString, u64)> {
    let object = loader::objects().into_iter().find(|object| object.holds(address))?;
    Some((path_of(&object, address).into(), object.offset_of(address) as u64))
}

fn path_of(object: &loader::Object, address: usize) -> PathBuf {
    match Path::new(OsStr::from_bytes(object.path().to_bytes())) {
        path if path.as_os_str().is_empty() => std::env::current_exe().unwrap_or_default(),
        // The program may have changed its directory since it loaded the object.
        path if path.is_relative() => mapped_file(address as u64).unwrap_or_else(|| path.into()),
        path => path.into(),
    }
}

fn mapped_file(address: u64) -> Option<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    maps.split(|&byte| byte == b'\n').find_map(|line| {
        let (fields, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
        let mut bounds = str::from_utf8(fields).ok()?.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).ok());
        (bounds.next()??..bounds.next()??).contains(&address).then(|| OsStr::from_bytes(path).into())
    })
}
