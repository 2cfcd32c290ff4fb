//! Fortran's array sections, with descriptors made here, against the model.

use crate::block::Block;
use crate::target::{Outcome, Target, cap, effort, needs};
use fastrand::Rng;
use support::ffi::*;

/// In a block. Each dimension is a count and a stride in bytes.
#[derive(Debug, Clone)]
struct Section {
    first: usize,
    size: usize,
    dimensions: Vec<(usize, isize)>,
}

impl Section {
    /// One with these counts in any direction and order, from offset `start` on. Also returns its array's end.
    fn random(rng: &mut Rng, size: usize, counts: &[usize], start: usize) -> (Self, usize) {
        let (mut order, is_wild) = (Vec::from_iter(0..counts.len()), rng.bool());
        if is_wild && rng.bool() {
            rng.shuffle(&mut order);
        }
        let mut section = Self { first: start, size, dimensions: vec![(0, 0); counts.len()] };
        let mut pitch = size + rng.usize(..4) / 3;
        for index in order {
            let (count, step) = (counts[index], 1 + rng.usize(..3) / 2);
            let (stride, descends) = ((step * pitch) as isize, is_wild && rng.bool());
            section.first += if descends { (count - 1) * step * pitch } else { 0 };
            section.dimensions[index] = (count, if descends { -stride } else { stride });
            pitch *= (count - 1) * step + 1 + rng.usize(..2);
        }
        (section, start + pitch)
    }

    /// Where each element starts, in Fortran's order.
    fn offsets(&self) -> Vec<usize> {
        self.dimensions.iter().rev().fold(vec![self.first], |starts, &(count, stride)| {
            let along = |start: usize| (0..count as isize).map(move |at| start.wrapping_add_signed(at * stride));
            starts.into_iter().flat_map(along).collect()
        })
    }

    /// flang's `CFI_cdesc_t`.
    fn descriptor(&self, block: &Block) -> Vec<isize> {
        let head =
            [block.at(self.first) as isize, self.size as isize, 20240719 | (self.dimensions.len() as isize) << 32];
        head.into_iter()
            .chain(self.dimensions.iter().flat_map(|&(count, stride)| [0, count as isize, stride]))
            .collect()
    }
}

fn fill(block: &Block, section: &Section, value: &[u8], device: Option<i32>) -> i32 {
    // SAFETY: the library refuses a section that leaves its block.
    unsafe { ompmem_fortran_fill(section.descriptor(block).as_ptr(), value.as_ptr(), device.as_ref()) }
}

fn copy(to: (&Block, &Section), from: (&Block, &Section), names_devices: bool) -> i32 {
    let [written, read] = [to, from].map(|(block, section)| section.descriptor(block));
    let [to, from] = [to.0, from.0].map(|block| names_devices.then_some(&block.device));
    // SAFETY: as in `fill`; the sections of pageable blocks fit.
    unsafe { ompmem_fortran_copy(written.as_ptr(), read.as_ptr(), to, from) }
}

fn copy_in_model(model: &mut [u8], to: &Section, source: &[u8], from: &Section) {
    for (written, read) in to.offsets().into_iter().zip(from.offsets()) {
        model[written..][..to.size].copy_from_slice(&source[read..][..to.size]);
    }
}

/// Two of one shape that fit `room`.
fn random_pair(rng: &mut Rng, room: usize) -> [Section; 2] {
    loop {
        let (size, rank) = ([1, 2, 3, 4, 8, 16, 40][rng.usize(..7)], rng.usize(..6));
        let counts = Vec::from_iter((0..rank).map(|_| rng.usize(1..[0, 200, 20, 8, 5, 4][rank])));
        let sides = [rng.usize(..64), rng.usize(..64)].map(|start| Section::random(rng, size, &counts, start));
        if sides.iter().all(|side| side.1 <= room) {
            return sides.map(|side| side.0);
        }
    }
}

pub fn fills(target: &mut Target) -> Outcome {
    let mut block = target.block(cap().min(1 << 14));
    for round in 0..effort(100, 6) {
        let [section, _] = random_pair(&mut target.rng, block.len());
        let value = target.pattern(section.size);
        section.offsets().into_iter().for_each(|at| block.model[at..][..value.len()].copy_from_slice(&value));
        let is_named = round % 2 == 0 || target.device.is_host();
        succeeds(fill(&block, &section, &value, is_named.then_some(block.device)));
        block.verify(format_args!("{section:?}"));
    }
    Ok(())
}

pub fn copies(target: &mut Target) -> Outcome {
    let room = cap().min(1 << 14);
    let mut others = vec![target.block(room), target.pageable(room)];
    others.extend(target.others().first().map(|other| Target::new(*other, 1).block(room)));
    let mut own = target.block(room);
    for other in &mut others {
        let mut blocks = [&mut own, other];
        for round in 0..effort(80, 4) {
            let [to, from] = random_pair(&mut target.rng, room);
            blocks.swap(0, 1);
            let [written, read] = &mut blocks;
            copy_in_model(&mut written.model, &to, &read.model, &from);
            succeeds(copy((written, &to), (read, &from), round % 4 < 2 || target.device.is_host()));
            written.verify(format_args!("{to:?} from {from:?} on device {}", read.device));
        }
    }
    Ok(())
}

/// More than the host reorders at a time.
pub fn large_reversal(target: &mut Target) -> Outcome {
    let (size, rows, slices) = (24, 1000, 200);
    let (bytes, pitch) = (size * rows * slices, (size * rows) as isize);
    needs(bytes)?;
    let to = Section { first: 0, size, dimensions: vec![(rows, size as isize), (slices, pitch)] };
    let from = Section { first: bytes - size, size, dimensions: vec![(rows, -(size as isize)), (slices, -pitch)] };
    let mut blocks = [target.block(bytes), target.block(bytes), target.pageable(bytes)];
    for _ in 0..blocks.len() {
        blocks.rotate_left(1);
        let [written, read, _] = &mut blocks;
        copy_in_model(&mut written.model, &to, &read.model, &from);
        succeeds(copy((written, &to), (read, &from), true));
        written.verify(format_args!("a reversal from device {}", read.device));
    }
    Ok(())
}

pub fn within_an_array(target: &mut Target) -> Outcome {
    let mut block = target.block(1024);
    let mut outcomes = [0, 0];
    for _ in 0..effort(300, 30) {
        let [to, from] = random_pair(&mut target.rng, block.len());
        let (written, read) = (to.offsets(), from.offsets());
        let overlaps = written != read && written.iter().any(|a| read.iter().any(|b| a.abs_diff(*b) < to.size));
        let status = copy((&block, &to), (&block, &from), true);
        assert_eq!(status != 0 && last_error().ends_with("overlap"), overlaps, "{to:?} from {from:?}");
        if !overlaps {
            succeeds(status);
            let before = block.model.clone();
            copy_in_model(&mut block.model, &to, &before, &from);
        }
        block.verify(format_args!("{to:?} from {from:?}"));
        outcomes[usize::from(overlaps)] += 1;
    }
    assert!(!outcomes.contains(&0), "{outcomes:?}");
    Ok(())
}

pub fn refusals(target: &mut Target) -> Outcome {
    let block = target.block(1024);
    let section = |first, dimensions: &[_]| Section { first, size: 8, dimensions: dimensions.into() };
    let refused = |status, cause: &str| assert!(status != 0 && last_error().contains(cause), "{}", last_error());
    for (section, cause) in [
        (section(8, &[(128, 8)]), "ompx_fill: 1024 bytes at offset 8 overrun"),
        (section(0, &[(2, 4)]), "overlap or interleave"),
        (section(0, &[(2, 16), (3, 0)]), "overlap or interleave"),
        (section(0, &[(1 << 40, 1 << 40)]), "overflows"),
        (section(0, &[(2, isize::MIN)]), "overflows"),
        (section(0, &[(usize::MAX, 8)]), "assumed size"),
        (section(0, &[(1, 8); 16]), "rank 16"),
    ] {
        refused(fill(&block, &section, &[0; 8], Some(block.device)), cause);
    }
    let (to, from) = (section(0, &[(2, 8), (3, 16)]), section(512, &[(3, 8), (2, 24)]));
    refused(
        copy((&block, &to), (&block, &from), true),
        "the destination has the shape [2, 3], but the source has [3, 2]",
    );
    refused(copy((&block, &to), (&block, &Section { size: 4, ..to.clone() }), true), "has 8 bytes, but one of");
    block.verify("after refusals");
    Ok(())
}
