//! Giving each call stack and each variable's name a number, and telling the collector once what it stands for.
//!
//! Unwinding takes microseconds. So a stack is remembered with the words that hold its return addresses, and is
//! recognised by them in a few nanoseconds.

use crate::config;
use once_cell::race::OnceBox;
use process::thread::{Thread, undisturbed};
use process::{loader, stack};
use profile::collector;
use profile::record::{Fact, Stack};
use profile::ring::Ring;
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use twox_hash::XxHash3_64;

/// The most frames that are read, ompmem's own and the runtime's included.
const FRAMES: usize = 80;
const BUCKETS: usize = 256;
/// With [`BUCKETS`], this bounds the memory for stacks. Others are unwound each time.
const LONGEST_CHAIN: usize = 48;
const TOLD: usize = 1 << 13;

struct Known {
    /// The caller, the directive's place and the stack pointer.
    key: [usize; 3],
    /// The words of the stack that hold return addresses, with those. The innermost comes first.
    slots: Box<[(usize, usize)]>,
    id: u64,
    next: OnceBox<Known>,
}

pub struct Stacks {
    known: Box<[OnceBox<Known>]>,
    /// Some of the numbers that the collector knows.
    told: Box<[AtomicU64]>,
}

impl Default for Stacks {
    fn default() -> Self {
        Self {
            known: (0..BUCKETS).map(|_| OnceBox::new()).collect(),
            told: (0..TOLD).map(|_| AtomicU64::new(0)).collect(),
        }
    }
}

#[inline]
fn spread(value: u64, over: usize) -> usize {
    (value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % over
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
        match chain(bucket).find(|known| known.key == key && known.slots.iter().all(is_same)) {
            Some(known) => known.id,
            None => self.unwind(ring, bucket, &key),
        }
    }

    #[cold]
    #[inline(never)]
    fn unwind(&self, ring: &Ring, bucket: &OnceBox<Known>, key: &[usize; 3]) -> u64 {
        let [caller, directive, top] = *key;
        undisturbed(|| {
            let mut addresses = vec![directive, caller];
            let (mut slots, mut is_above, mut count) = (Some(Vec::new()), caller == 0, 0);
            // A Rust caller's address is not a return address, but is in the same function as one.
            let function = if caller == 0 { 0 } else { stack::function_of(caller) };
            stack::walk(|frame| {
                addresses.extend(is_above.then(|| frame.address()));
                is_above |= frame.function() == function;
                match (&mut slots, frame.slot()) {
                    (Some(slots), Some(slot)) => slots.extend((slot > top).then(|| (slot, frame.address()))),
                    _ => slots = None,
                }
                count += 1;
                count < FRAMES
            });
            let id = XxHash3_64::oneshot(bytemuck::cast_slice(&addresses)) | 1;
            // SAFETY: it is 0, or a C string of the code that is calling.
            self.tell_once(ring, id, || Fact::Stack { id, stack: unsafe { located(&addresses[1..], directive) } });
            if let Some(slots) = slots.filter(|_| chain(bucket).count() < LONGEST_CHAIN) {
                let known = Known { key: *key, slots: slots.into(), id, next: OnceBox::new() };
                let _ = chain(bucket).last().map_or(bucket, |last| &last.next).set(Box::new(known));
            }
            id
        })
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
            self.tell_once(ring, id, || Fact::Variable { id, place: unsafe { text_at(place) } });
        }
        id
    }

    #[inline]
    fn tell_once(&self, ring: &Ring, id: u64, fact: impl FnOnce() -> Fact) {
        let places = &self.told[spread(id, TOLD - 8)..][..8];
        if !places.iter().any(|place| place.load(Acquire) == id) {
            undisturbed(|| ring.tell(&fact()));
            places.iter().find(|place| place.load(Acquire) == 0).unwrap_or(&places[0]).store(id, Release);
        }
    }
}

/// The program's frames from the return address `caller` on, with their lines. It needs no collector.
pub fn backtrace(caller: usize) -> Vec<String> {
    let (mut addresses, mut is_above, function) = (vec![caller], false, stack::function_of(caller));
    stack::walk(|frame| {
        addresses.extend(is_above.then(|| frame.address()));
        is_above |= frame.function() == function;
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

fn chain(bucket: &OnceBox<Known>) -> impl Iterator<Item = &Known> {
    std::iter::successors(bucket.get(), |known| known.next.get())
}

/// Return addresses as their objects' files have them. The first is the caller, or 0.
///
/// # Safety
/// `directive` is 0 or the address of a C string.
unsafe fn located(addresses: &[usize], directive: usize) -> Stack {
    // SAFETY: the caller's contract.
    let directive = (directive != 0).then(|| unsafe { text_at(directive) });
    let mut stack = Stack { is_from_runtime: addresses[0] == 0, directive, ..Stack::default() };
    let (objects, mut used) = (loader::objects(), Vec::new());
    // The call is the instruction before the return address.
    for address in addresses.iter().filter_map(|address| address.checked_sub(1)) {
        let Some(holder) = objects.iter().position(|object| object.holds(address)) else { continue };
        let index = used.iter().position(|&other| other == holder).unwrap_or_else(|| {
            used.push(holder);
            stack.objects.push(path_of(&objects[holder], address).into());
            used.len() - 1
        });
        stack.frames.push((index, objects[holder].offset_of(address) as u64));
    }
    stack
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
