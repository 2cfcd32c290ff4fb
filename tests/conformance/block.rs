//! An allocation beside a plain model of its bytes. Every operation is done to both.

use crate::shape::Shape;
use fastrand::Rng;
use ompmem::MemoryKind;
use std::ops::Range;
use std::ptr::null;
use support::ffi::*;

pub const HOST: i32 = -1;

pub struct Block {
    pub pointer: *mut u8,
    pub device: i32,
    pub model: Vec<u8>,
    /// Whether to call the `_async` routines. With no OpenMP runtime they finish before they return.
    pub asynchronous: bool,
    /// The memory itself, if ompmem did not allocate it.
    pageable: Option<Vec<u8>>,
}

// SAFETY: the block owns what `pointer` points to.
unsafe impl Send for Block {}

pub fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// Repeats `pattern`, starting at its byte `phase`.
pub fn paint(bytes: &mut [u8], pattern: &[u8], phase: usize) {
    let mut run = pattern.repeat(bytes.len().min(1024).div_ceil(pattern.len()).max(1));
    run.rotate_left(phase % pattern.len());
    bytes.chunks_mut(run.len()).for_each(|chunk| chunk.copy_from_slice(&run[..chunk.len()]));
}

#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8], what: impl std::fmt::Display) {
    if found != expected {
        let wrong: Vec<_> = (0..found.len()).filter(|&index| found[index] != expected[index]).collect();
        let shown = wrong[0]..found.len().min(wrong[0] + 16);
        let (count, last) = (wrong.len(), wrong[wrong.len() - 1]);
        let (found, expected) = (&found[shown.clone()], &expected[shown]);
        panic!("{what}: {count} wrong bytes from {} to {last}: {found:02x?}, expected {expected:02x?}", wrong[0]);
    }
}

pub fn allocate(device: i32, len: usize, memory: MemoryKind) -> *mut u8 {
    match memory {
        MemoryKind::Pinned => ompx_target_alloc_pinned(len, device),
        MemoryKind::Shared => ompx_target_alloc_shared(len, device),
        _ => omp_target_alloc(len, device),
    }
}

impl Block {
    /// Random bytes on a device. Whatever an operation should leave alone serves as a guard.
    #[track_caller]
    pub fn new(rng: &mut Rng, device: i32, len: usize, memory: MemoryKind) -> Self {
        let pointer = allocate(device, len, memory);
        assert!(!pointer.is_null(), "{}", last_error());
        assert!((pointer as usize).is_multiple_of(64), "{pointer:p} is not aligned");
        let block = Self { pointer, device, model: noise(rng, len), asynchronous: false, pageable: None };
        // SAFETY: both sides have `len` bytes.
        succeeds(unsafe { omp_target_memcpy(pointer, block.model.as_ptr(), len, 0, 0, device, HOST) });
        block
    }

    /// Random bytes in ordinary host memory.
    pub fn pageable(rng: &mut Rng, len: usize) -> Self {
        let model = noise(rng, len);
        let mut memory = model.clone();
        Self { pointer: memory.as_mut_ptr(), device: HOST, model, asynchronous: false, pageable: Some(memory) }
    }

    pub fn len(&self) -> usize {
        self.model.len()
    }

    pub fn at(&self, offset: usize) -> *mut u8 {
        self.pointer.wrapping_add(offset)
    }

    /// Reads every byte back and compares it with the model.
    #[track_caller]
    pub fn verify(&self, what: impl std::fmt::Display) {
        let what = format_args!("{what}, in {} bytes on device {}", self.len(), self.device);
        if let Some(memory) = &self.pageable {
            return assert_same(memory, &self.model, what);
        }
        let mut found = vec![0; self.len()];
        // SAFETY: both sides have that many bytes.
        succeeds(unsafe { omp_target_memcpy(found.as_mut_ptr(), self.pointer, found.len(), 0, 0, HOST, self.device) });
        assert_same(&found, &self.model, what);
    }

    #[track_caller]
    pub fn memset(&mut self, range: Range<usize>, value: i32) {
        let (start, len) = (self.at(range.start), range.len());
        self.model[range].fill(value as u8);
        // SAFETY: the range fits the model, and so the block.
        let returned = unsafe {
            match self.asynchronous {
                false => omp_target_memset(start, value, len, self.device),
                true => omp_target_memset_async(start, value, len, self.device, 0, null()),
            }
        };
        assert!(returned == start, "memset of {start:p} returned {returned:p}: {}", last_error());
    }

    #[track_caller]
    pub fn fill(&mut self, range: Range<usize>, pattern: &[u8]) {
        let (start, len) = (self.at(range.start), range.len());
        paint(&mut self.model[range], pattern, 0);
        // SAFETY: the range fits the model, and so the block.
        succeeds(unsafe {
            match self.asynchronous {
                false => ompx_target_fill(start, pattern.as_ptr(), pattern.len(), len, self.device),
                true => ompx_target_fill_async(start, pattern.as_ptr(), pattern.len(), len, self.device, 0, null()),
            }
        });
    }

    #[track_caller]
    pub fn fill_batch(&mut self, ranges: &[Range<usize>], pattern: &[u8]) {
        let (starts, sizes): (Vec<_>, Vec<_>) = ranges.iter().map(|range| (self.at(range.start), range.len())).unzip();
        ranges.iter().for_each(|range| paint(&mut self.model[range.clone()], pattern, 0));
        // SAFETY: the ranges fit the model, and so the block.
        succeeds(unsafe {
            ompx_target_fill_batch(
                starts.as_ptr(),
                sizes.as_ptr(),
                sizes.len(),
                pattern.as_ptr(),
                pattern.len(),
                self.device,
            )
        });
    }

    /// Fills the shape's destination, whose array starts at `base`.
    #[track_caller]
    pub fn fill_rect(&mut self, base: usize, shape: &Shape, pattern: &[u8]) {
        shape.rows(0).into_iter().for_each(|row| paint(&mut self.model[base..][row], pattern, 0));
        let [volume, offsets, _, dimensions, _] = shape.lists();
        // SAFETY: every row fits the model, and so the block.
        succeeds(unsafe {
            ompx_target_fill_rect(
                self.at(base),
                pattern.as_ptr(),
                pattern.len(),
                shape.rank(),
                volume,
                offsets,
                dimensions,
                self.device,
            )
        });
    }

    /// Copies `len` bytes from offset `from` of `source`, or of this block if there is none.
    #[track_caller]
    pub fn copy(&mut self, to: usize, source: Option<&Block>, from: usize, len: usize) {
        self.copy_in_model(to, source, from..from + len);
        let Self { pointer: src, device: src_device, .. } = *source.unwrap_or(self);
        // SAFETY: the ranges fit the models, and so the blocks.
        succeeds(unsafe {
            match self.asynchronous {
                false => omp_target_memcpy(self.pointer, src, len, to, from, self.device, src_device),
                true => omp_target_memcpy_async(self.pointer, src, len, to, from, self.device, src_device, 0, null()),
            }
        });
    }

    /// Copies a shape between the array at `from` in `source`, or in this block, and that at `to`.
    #[track_caller]
    pub fn copy_rect(&mut self, to: usize, source: Option<&Block>, from: usize, shape: &Shape) {
        for (written, read) in shape.rows(0).into_iter().zip(shape.rows(1)) {
            self.copy_in_model(to + written.start, source, from + read.start..from + read.end);
        }
        let source = source.unwrap_or(self);
        let (dst, src, [a, b, c, d, e]) = (self.at(to), source.at(from), shape.lists());
        let (size, rank, to, from) = (shape.element_size, shape.rank(), self.device, source.device);
        // SAFETY: every row fits the models, and so the blocks.
        succeeds(unsafe {
            match self.asynchronous {
                false => omp_target_memcpy_rect(dst, src, size, rank, a, b, c, d, e, to, from),
                true => omp_target_memcpy_rect_async(dst, src, size, rank, a, b, c, d, e, to, from, 0, null()),
            }
        });
    }

    fn copy_in_model(&mut self, to: usize, source: Option<&Block>, from: Range<usize>) {
        match source {
            Some(source) => self.model[to..][..from.len()].copy_from_slice(&source.model[from]),
            None => self.model.copy_within(from, to),
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.pageable.is_none() {
            // SAFETY: the block owns the allocation.
            unsafe { omp_target_free(self.pointer, self.device) };
        }
    }
}
