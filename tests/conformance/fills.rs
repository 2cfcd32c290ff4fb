//! Memset and the fills, against the model.

use crate::block::{Block, HOST, assert_same};
use crate::shape::{self, Shape};
use crate::target::{Outcome, Target, cap, effort, is_slow, needs};
use ompmem::MemoryKind;
use std::ops::Range;
use support::ffi::*;

const SIZES: [usize; 25] = [
    0,
    1,
    2,
    3,
    7,
    15,
    16,
    17,
    31,
    33,
    63,
    64,
    65,
    127,
    129,
    255,
    257,
    1000,
    2049,
    4095,
    4097,
    16_385,
    65_537,
    131_073,
    1 << 20,
];

/// The untouched bytes on each side of a fill.
const GUARD: usize = 64;

/// Lays fills side by side in one block, and reads it back only when it is full.
struct Slab {
    block: Block,
    used: usize,
    /// Each fill since the last read, with its pattern's size.
    pending: Vec<(Range<usize>, usize)>,
}

impl Slab {
    fn new(target: &mut Target, len: usize) -> Self {
        Self { block: target.block(len.min(cap()) + 3 * GUARD), used: 0, pending: Vec::new() }
    }

    /// Room for `len` bytes at `offset` from an aligned address.
    fn next(&mut self, offset: usize, len: usize, pattern_size: usize) -> Range<usize> {
        let start = |used: usize| used.next_multiple_of(GUARD) + GUARD + offset;
        if start(self.used) + len + GUARD > self.block.len() {
            self.verify();
        }
        let range = start(self.used)..start(self.used) + len;
        self.used = range.end;
        self.pending.push((range.clone(), pattern_size));
        range
    }

    fn fill(&mut self, offset: usize, len: usize, pattern: &[u8]) {
        let range = self.next(offset, len, pattern.len());
        self.block.fill(range, pattern);
    }

    fn verify(&mut self) {
        self.block.verify(format_args!("fills as (range, pattern size) {:?}", self.pending));
        self.used = 0;
        self.pending.clear();
    }
}

pub fn memset(target: &mut Target) -> Outcome {
    let mut slab = Slab::new(target, 3 << 19);
    for (index, len) in SIZES.into_iter().enumerate().filter(|&(_, len)| len <= cap()) {
        for offset in effort((0..16).chain([31, 33, 63]).collect(), vec![index % 16]) {
            let range = slab.next(offset, len, 1);
            // Only the low byte of the value counts.
            slab.block.memset(range, target.rng.i32(..));
        }
    }
    slab.verify();
    Ok(())
}

/// Every pattern size to 128, with 25 sizes and 16 offsets. Under a cap, the offsets take turns;
/// on a simulator, so do the sizes.
pub fn matrix(target: &mut Target) -> Outcome {
    let mut slab = Slab::new(target, 1_350_000);
    for pattern_size in 1..=128 {
        // Sizes round to whole patterns, and stay distinct.
        let counts = SIZES.iter().enumerate().map(|(index, size)| index.max(size / pattern_size));
        let mut sizes: Vec<_> = counts.map(|count| count * pattern_size).filter(|&size| size <= cap()).collect();
        if is_slow() {
            sizes = vec![sizes[1 + target.rng.usize(..sizes.len() - 1)]];
        }
        for turn in 0..if cap() == usize::MAX { 16 } else { 1 } {
            let pattern = target.pattern(pattern_size);
            for (index, &size) in sizes.iter().enumerate() {
                slab.fill((turn + index + pattern_size + pattern_size / 16) % 16, size, &pattern);
            }
        }
    }
    slab.verify();
    Ok(())
}

/// The patterns that drivers take, at every alignment, and patterns that repeat within themselves.
pub fn short_periods(target: &mut Target) -> Outcome {
    let mut slab = Slab::new(target, 1 << 16);
    for (period, repeats) in [(1, 8), (2, 1), (2, 3), (4, 1), (4, 4), (8, 1), (16, 1), (3, 4), (128, 2)] {
        for offset in effort((0..16).collect(), vec![0, 2]) {
            let mut pattern = target.pattern(period).repeat(repeats);
            slab.fill(offset, 3 * pattern.len(), &pattern);
            *pattern.last_mut().unwrap() ^= 1;
            slab.fill(offset, 3 * pattern.len(), &pattern);
        }
    }
    slab.verify();
    Ok(())
}

fn patterns_of(target: &mut Target, sizes: &[usize]) -> Outcome {
    needs(2 * sizes[0])?;
    let mut slab = Slab::new(target, 4 * sizes[sizes.len() - 1]);
    for &size in sizes {
        for (count, offset) in effort(&[(1, 0), (1, 5), (2, 15), (3, 0), (4, 8), (19, 1)][..], &[(2, 7)]) {
            if count * size + 3 * GUARD <= slab.block.len() {
                slab.fill(*offset, count * size, &target.pattern(size));
            }
        }
    }
    slab.verify();
    Ok(())
}

pub fn long_patterns(target: &mut Target) -> Outcome {
    patterns_of(target, &[129, 255, 256, 257, 1000, 1024, 1025, 2047, 2049, 4095, 4096, 4097, 5000, 12_289])
}

pub fn patterns_past_64_kib(target: &mut Target) -> Outcome {
    patterns_of(target, &[65_535, 65_536, 65_537, 100_003, 300_000])
}

pub fn patterns_past_2_mib(target: &mut Target) -> Outcome {
    patterns_of(target, &[(2 << 20) + 1, (2 << 20) + 4096])
}

/// Large enough for several threads, and for stores that bypass the cache.
pub fn large(target: &mut Target) -> Outcome {
    needs(40 << 20)?;
    let mut slab = Slab::new(target, 40 << 20);
    for (pattern_size, mebibytes, offset) in
        [(1, 9, 1), (3, 9, 0), (24, 17, 8), (1, 33, 7), (8, 33, 0), (7, 39, 13), (65_537, 35, 3)]
    {
        slab.fill(offset, (mebibytes << 20) / pattern_size * pattern_size, &target.pattern(pattern_size));
    }
    slab.verify();
    Ok(())
}

/// Fills that other runtimes have got wrong, with the bytes spelt out.
pub fn known_faults(target: &mut Target) -> Outcome {
    let counting: Vec<u8> = (1..=32).collect();
    let rows: [(usize, &[u8], usize); 7] = [
        (0, &[1, 2, 3, 4, 5], 3),
        (0, &counting[..12], 4),
        (16, &counting, 2),
        (2, &0xBEEF_u16.to_ne_bytes(), 7),
        (1, &[0xA, 0xB, 0xC, 0xD], 5),
        (0, &0x1234_5678_u32.to_ne_bytes(), 4),
        (3, &counting[..29], 1),
    ];
    for (offset, pattern, count) in rows {
        let mut block = target.block(128);
        let expected =
            [&block.model[..offset], &pattern.repeat(count), &block.model[offset + count * pattern.len()..]].concat();
        block.fill(offset..offset + count * pattern.len(), pattern);
        assert_eq!(block.model, expected);
        block.verify(format_args!("{pattern:02x?} {count} times at {offset}"));
    }
    Ok(())
}

pub fn rect(target: &mut Target) -> Outcome {
    let mut shapes = shape::notable();
    for round in 0..effort(200, 8) {
        let element_size = [1, 2, 3, 4, 8, 12, 16, 40][round % 8];
        shapes.push(Shape::random(&mut target.rng, element_size, 1 + round % 7, effort(30, 8), cap().min(1 << 15)));
    }
    for shape in
        shapes.iter().filter(|shape| shape.array_bytes(0) <= cap() && (!is_slow() || shape.rows(0).len() <= 100))
    {
        let base = GUARD + if target.rng.bool() { 0 } else { target.rng.usize(..16) };
        let mut block = target.block(base + shape.array_bytes(0) + GUARD);
        block.fill_rect(base, shape, &target.pattern(shape.element_size));
        block.verify(format_args!("{shape:?} at {base}"));
    }
    Ok(())
}

/// Fills up to `count` shuffled ranges of mixed sizes, some empty and some touching.
fn scattered(target: &mut Target, count: usize, pattern_size: usize, largest: usize) {
    let mut end = GUARD;
    let ranges = (0..count).map(|index| {
        let len = if index % 97 == 1 { largest } else { 100 };
        let start = end + target.rng.usize(..4) * target.rng.usize(..9);
        end = start + target.rng.usize(..=len.div_ceil(pattern_size)) * pattern_size;
        start..end
    });
    let mut ranges: Vec<_> = ranges.take_while(|range| range.end <= cap()).collect();
    let mut block = target.block(ranges.last().map_or(0, |last| last.end) + GUARD);
    target.rng.shuffle(&mut ranges);
    block.fill_batch(&ranges, &target.pattern(pattern_size));
    block.verify(format_args!("{} ranges of a {pattern_size}-byte pattern", ranges.len()));
}

pub fn batch(target: &mut Target) -> Outcome {
    for &pattern_size in effort(&[1, 2, 3, 4, 8, 24, 200, 5000][..], &[1, 3, 8]) {
        for &count in effort(&[0, 1, 2, 33, 300][..], &[0, 9]) {
            scattered(target, count, pattern_size, effort(300_000, 300));
        }
    }
    // Ranges may overlap where they agree.
    let mut block = target.block(256);
    block.fill_batch(&[10..40, 16..22, 37..70, 10..40, 70..73, 101..110], &[1, 2, 3]);
    block.verify("overlapping ranges");

    let (mut blocks, pattern) = ([200, 64, 999].map(|len| target.block(len)), [9, 8, 7, 6]);
    let starts = blocks.each_ref().map(|block| block.at(3));
    // SAFETY: each block has more than 63 bytes.
    succeeds(unsafe {
        ompx_target_fill_batch(starts.as_ptr(), [60; 3].as_ptr(), 3, pattern.as_ptr(), 4, target.number)
    });
    for block in &mut blocks {
        block.model[3..63].copy_from_slice(&pattern.repeat(15));
        block.verify("one range in each of three allocations");
    }
    Ok(())
}

pub fn long_batch(target: &mut Target) -> Outcome {
    needs(16 << 20)?;
    scattered(target, 100_000, 1, 9000);
    scattered(target, 100_000, 12, 9000);
    Ok(())
}

/// The host sees a fill at once, and the device sees the host's stores.
fn host_visible(target: &mut Target, memory: MemoryKind) -> Outcome {
    target.use_memory(memory)?;
    known_faults(target)?;
    let len = cap().min(6 << 20);
    let mut block = target.block(len);
    for (turn, pattern_size) in [1, 4, 3, 24, 300].into_iter().enumerate() {
        // It is valid on the host as well as on its device.
        block.device = if turn % 3 == 2 { HOST } else { target.number };
        block.fill(turn..turn + (len - 9) / pattern_size * pattern_size, &target.pattern(pattern_size));
        // SAFETY: the host can reach this kind of memory, and no call is using it.
        let direct = unsafe { std::slice::from_raw_parts_mut(block.pointer, len) };
        assert_same(direct, &block.model, format_args!("a {pattern_size}-byte pattern, read directly"));
        target.rng.fill(&mut block.model);
        direct.copy_from_slice(&block.model);
    }
    let shape = Shape::centred(3, &[4, 5, 6], [&[5, 7, 9]; 2]);
    block.fill_rect(1, &shape, &[1, 2, 3]);
    block.fill_batch(&[960..972, 1000..1024], &[4, 5, 6]);

    let mut on_device = Block::new(&mut target.rng, target.number, len, MemoryKind::Device);
    on_device.copy(1, Some(&block), 2, len - 2);
    on_device.verify("a copy from host-visible memory");
    on_device.memset(0..len / 2, 7);
    block.copy(3, Some(&on_device), 0, len - 3);
    block.verify("a copy to host-visible memory");
    crate::copies::rects_between(target, [&mut on_device, &mut block], effort(20, 2));
    Ok(())
}

pub fn pinned(target: &mut Target) -> Outcome {
    host_visible(target, MemoryKind::Pinned)
}

pub fn shared(target: &mut Target) -> Outcome {
    host_visible(target, MemoryKind::Shared)
}
