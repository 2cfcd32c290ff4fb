//! Contiguous and rectangular copies, against the model.

use crate::block::Block;
use crate::shape::{self, Shape};
use crate::target::{Outcome, Target, cap, effort, is_slow, needs};
use ompmem::MemoryKind;
use std::ptr::{null, null_mut};
use support::ffi::omp_target_memcpy_rect;

/// Copies each length both ways, at odd and even offsets.
fn lengths_between(target: &mut Target, mut blocks: [&mut Block; 2], lengths: &[usize]) {
    for &len in lengths {
        for _ in 0..2 {
            blocks.swap(0, 1);
            let [to, from] = &mut blocks;
            let [written, read] = [&to, &from].map(|block| target.rng.usize(..=(block.len() - len).min(70)));
            to.copy(written, Some(from), read, len);
            to.verify(format_args!("{len} bytes from {read} on device {} to {written}", from.device));
        }
    }
    blocks[1].verify("the source of a copy");
}

/// Copies random shapes both ways.
pub fn rects_between(target: &mut Target, mut blocks: [&mut Block; 2], count: usize) {
    let room = blocks[0].len().min(blocks[1].len()).min(1 << 15) - 16;
    for round in 0..2 * count {
        let shape = Shape::random(&mut target.rng, [1, 8, 3, 4, 20][round % 5], 2 + round / 2 % 4, effort(30, 8), room);
        blocks.swap(0, 1);
        let [to, from] = &mut blocks;
        let [written, read] = [(); 2].map(|()| target.rng.usize(..16));
        to.copy_rect(written, Some(from), read, &shape);
        if to.len() <= 1 << 20 || round + 2 >= 2 * count {
            to.verify(format_args!("{shape:?} from {read} on device {} to {written}", from.device));
        }
    }
}

pub fn directions(target: &mut Target) -> Outcome {
    let all = effort(&[0, 1, 2, 3, 15, 16, 63, 65, 1000, 4096, 65_537, 1_000_003][..], &[0, 1, 65, 1000]);
    for &len in all.iter().filter(|&&len| len <= cap()) {
        let (mut block, mut second, mut host) =
            (target.block(2 * len + 99), target.block(len + 70), target.pageable(len + 70));
        lengths_between(target, [&mut block, &mut host], &[len]);
        lengths_between(target, [&mut block, &mut second], &[len]);
        // Within one allocation, the two ranges may touch.
        block.copy(len + 1, None, 1, len);
        block.copy(0, None, len + 99, len);
        block.verify(format_args!("{len} bytes within an allocation"));
    }
    Ok(())
}

pub fn between_devices(target: &mut Target) -> Outcome {
    if target.others().is_empty() {
        return Err("there is no other device".into());
    }
    for other in target.others() {
        // The larger does not fit the buffer through which two plugins exchange bytes.
        for len in [effort(40_000, 1000), 17 << 20].into_iter().filter(|&len| len <= cap()) {
            let mut here = target.block(len + 70);
            let mut there = Block::new(&mut target.rng, other.number(), len + 70, MemoryKind::Device);
            lengths_between(target, [&mut here, &mut there], &[len - 7, len / 3]);
            rects_between(target, [&mut here, &mut there], effort(8, 2));
        }
    }
    Ok(())
}

/// Around the sizes at which pageable memory is staged, and shared among threads.
pub fn large(target: &mut Target) -> Outcome {
    needs(42 << 20)?;
    let (mut block, mut host, mut second) = (target.block(42 << 20), target.pageable(42 << 20), target.block(42 << 20));
    lengths_between(target, [&mut block, &mut host], &[(4 << 20) - 1, 4 << 20, (9 << 20) + 3, (41 << 20) + 12_345]);
    lengths_between(target, [&mut block, &mut second], &[(41 << 20) + 1]);
    Ok(())
}

/// Up, across the device, and down.
fn in_each_direction(target: &mut Target, shape: &Shape) {
    for direction in ["up", "across", "down"] {
        let [written, read] = [(); 2].map(|()| if target.rng.bool() { 64 } else { target.rng.usize(..64) });
        let mut side = |on_host, len| if on_host { target.pageable(len) } else { target.block(len) };
        let mut to = side(direction == "down", written + shape.array_bytes(0) + 64);
        let from = side(direction == "up", read + shape.array_bytes(1));
        to.copy_rect(written, Some(&from), read, shape);
        to.verify(format_args!("{shape:?} {direction} from {read} to {written}"));
    }
}

pub fn rect_shapes(target: &mut Target) -> Outcome {
    let fits = |shape: &&Shape| shape.largest_array() <= cap() && (!is_slow() || shape.rows(0).len() <= 100);
    shape::notable().iter().filter(fits).step_by(effort(1, 2)).for_each(|shape| in_each_direction(target, shape));
    Ok(())
}

pub fn rect_ranks(target: &mut Target) -> Outcome {
    let (none, device) = (null(), target.number);
    // SAFETY: with two NULL pointers it only answers.
    let most =
        unsafe { omp_target_memcpy_rect(null_mut(), null(), 0, 0, none, none, none, none, none, device, device) };
    assert!(most >= 16, "{most} dimensions");
    for rank in effort((1..=most as usize).collect(), vec![1, 2, 3, 4, 16, most as usize]) {
        for &element_size in effort(&[1, 4, 7, 8][..], &[4]) {
            let shape = Shape::random(&mut target.rng, element_size, rank, effort(40, 7), cap().min(1 << 16));
            in_each_direction(target, &shape);
        }
    }
    Ok(())
}

/// A halo exchange: the faces of one array interleave, but share no byte.
pub fn rect_within_an_array(target: &mut Target) -> Outcome {
    let side = effort(34, 5);
    needs(8 * side * side * side)?;
    let mut block = target.block(8 * side * side * side);
    for axis in 0..3 {
        let mut volume = [side - 2; 3];
        volume[axis] = 1;
        let mut shape = Shape::centred(8, &volume, [&[side; 3]; 2]);
        (shape.offsets[0][axis], shape.offsets[1][axis]) = (0, side - 2);
        block.copy_rect(0, None, 0, &shape);
        block.verify(format_args!("{shape:?}"));
    }
    Ok(())
}

pub fn million_rows(target: &mut Target) -> Outcome {
    needs(3_000_000)?;
    in_each_direction(target, &Shape::centred(1, &[1_000_000, 1], [&[1_000_000, 3], &[1_000_000, 2]]));
    Ok(())
}
