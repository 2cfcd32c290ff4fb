//! Seeded random sequences of all the routines, on one thread and on many.

use crate::block::Block;
use crate::shape::Shape;
use crate::target::{Outcome, Target, cap, effort};
use fastrand::Rng;
use ompmem::MemoryKind;
use std::ops::Range;
use std::sync::{Barrier, Mutex};
use support::ffi::*;

/// A block, and whether its own model is associated with it.
struct Slot(Block, bool);

struct Sequence {
    rng: Rng,
    /// The devices, each with a kind of memory that it has.
    places: Vec<(i32, MemoryKind)>,
    slots: Vec<Slot>,
}

/// The target and one other device, an offload device if there is one.
fn places(target: &Target) -> Vec<(i32, MemoryKind)> {
    let mut places = Vec::new();
    for device in [target.device].into_iter().chain(target.others().into_iter().take(1)) {
        for memory in [MemoryKind::Device, MemoryKind::Device, MemoryKind::Pinned, MemoryKind::Shared] {
            places.extend(Target::new(device, 0).use_memory(memory).ok().map(|()| (device.number(), memory)));
        }
    }
    places
}

fn part(rng: &mut Rng, len: usize, unit: usize) -> Range<usize> {
    let bytes = rng.usize(..=len / unit) * unit;
    let start = rng.usize(..=len - bytes);
    start..start + bytes
}

impl Sequence {
    fn new(seed: u64, places: &[(i32, MemoryKind)], slots: usize) -> Self {
        let mut this = Self { rng: Rng::with_seed(seed), places: places.into(), slots: Vec::new() };
        this.slots = (0..slots).map(|_| this.slot()).collect();
        this
    }

    fn slot(&mut self) -> Slot {
        let most = cap().min(256 << self.rng.u8(..effort(9, 3)));
        let len = self.rng.usize(128..=most);
        let block = match self.places.get(self.rng.usize(..=self.places.len())) {
            Some(&(device, memory)) => Block::new(&mut self.rng, device, len, memory),
            None => Block::pageable(&mut self.rng, len),
        };
        Slot(block, false)
    }

    fn step(&mut self, step: usize) {
        self.rng.shuffle(&mut self.slots);
        let Self { rng, slots, .. } = self;
        let [Slot(block, associated), Slot(source, _), ..] = &mut slots[..] else { unreachable!() };
        let (len, device, host) = (block.len(), block.device, block.model.as_ptr());
        let (pattern_size, rank) = (rng.usize(1..=24), rng.usize(1..=5));
        let pattern = crate::block::noise(rng, pattern_size);
        let on_host = device < 0 || device == omp_get_initial_device();
        block.asynchronous = rng.u8(..4) == 0;
        match rng.u8(..12) {
            0 => block.memset(part(rng, len, 1), rng.i32(..)),
            1 => block.fill(part(rng, len, pattern_size), &pattern),
            2 => block.fill_rect(0, &Shape::random(rng, pattern_size, rank, effort(16, 6), len), &pattern),
            3 => {
                let ranges = [0, 1, 2].map(|third| {
                    let range = part(rng, len / 3, pattern_size);
                    range.start + third * (len / 3)..range.end + third * (len / 3)
                });
                block.fill_batch(&ranges, &pattern);
            }
            4 | 5 => {
                let read = part(rng, len.min(source.len()), 1);
                block.copy(rng.usize(..=len - read.len()), Some(source), read.start, read.len());
            }
            6 => {
                let shape = Shape::random(rng, pattern_size, rank, effort(16, 6), len.min(source.len()));
                block.copy_rect(len - shape.array_bytes(0), Some(source), 0, &shape);
            }
            7 if !on_host => {
                succeeds(match *associated {
                    true => omp_target_disassociate_ptr(host, device),
                    false => omp_target_associate_ptr(host, block.pointer, len, 0, device),
                });
                *associated ^= true;
            }
            8 if !on_host => {
                let offset = rng.usize(..len);
                let expected = if *associated { block.at(offset) } else { std::ptr::null_mut() };
                assert_eq!(omp_get_mapped_ptr(host.wrapping_add(offset), device), expected, "step {step}");
                assert_eq!(omp_target_is_present(host, device), i32::from(*associated), "step {step}");
                assert_eq!(omp_target_is_accessible(block.at(offset), len - offset + 1, device), 0, "step {step}");
                let mut info = PointerInfo::default();
                succeeds(ompx_target_pointer_info(block.at(offset), &mut info));
                assert_eq!((info.base, info.size, info.device_num), (block.pointer as usize, len, device));
            }
            9 if rng.u8(..8) == 0 => _ = ompx_target_trim(device),
            10 => {
                block.verify(format_args!("before the free at step {step}"));
                // The model is kept until after the free, so no other thread associates its address.
                let model = std::mem::take(&mut block.model);
                self.slots[0] = self.slot();
                assert!(on_host || omp_target_is_present(model.as_ptr(), device) == 0, "stale at step {step}");
            }
            _ => block.verify(format_args!("at step {step}")),
        }
    }

    fn run(mut self, steps: usize) {
        (0..steps).for_each(|step| self.step(step));
        self.slots.iter().for_each(|slot| slot.0.verify("at the end"));
    }
}

pub fn one_thread(target: &mut Target) -> Outcome {
    for seed in 0..effort(4, 1) {
        Sequence::new(seed, &places(target), 6).run(effort(1500, 60));
    }
    Ok(())
}

pub fn many_threads(target: &mut Target) -> Outcome {
    let (places, threads) = (&places(target), effort(32, 4));
    let start = &Barrier::new(threads);
    std::thread::scope(|scope| {
        for seed in 0..threads {
            scope.spawn(move || {
                start.wait();
                Sequence::new(100 + seed as u64, places, 3).run(effort(200, 10));
            });
        }
    });
    Ok(())
}

/// Threads write ranges that touch, at odd addresses, and the thread that reads is another.
pub fn neighbours(target: &mut Target) -> Outcome {
    let (threads, device) = (effort(32, 4), target.number);
    let share = effort(3 * 1111, 3 * 37);
    crate::target::needs(threads * share)?;
    let block = target.block(threads * share + 2);
    let (base, block) = (block.pointer as usize + 1, &Mutex::new(block));
    std::thread::scope(|scope| {
        for thread in 0..threads {
            scope.spawn(move || {
                let (start, mut rng) = ((base + thread * share) as *mut u8, Rng::with_seed(thread as u64));
                let mut pattern = Vec::new();
                for round in 0..effort(20, 2) {
                    pattern = crate::block::noise(&mut rng, if (round + thread) % 2 == 0 { 1 } else { 3 });
                    // SAFETY: this share of the block is this thread's alone.
                    succeeds(unsafe { ompx_target_fill(start, pattern.as_ptr(), pattern.len(), share, device) });
                }
                crate::block::paint(&mut block.lock().unwrap().model[1 + thread * share..][..share], &pattern, 0);
            });
        }
    });
    block.lock().unwrap().verify("a share for each thread");
    Ok(())
}
