//! Misuse gets an error that names the routine and the cause, and changes no byte.

use crate::block::{Block, HOST};
use crate::shape::Shape;
use crate::target::{Outcome, Target};
use ompmem::{Device, MemoryKind};
use std::ptr::{null, null_mut};
use support::ffi::*;

/// Makes a call that must be refused; `$failed` tells that from its result.
macro_rules! refused {
    ($routine:ident $arguments:tt, $failed:expr, $cause:expr) => {{
        // A known message first, so that an older one cannot pass for the new.
        ompx_target_pointer_info(null(), &mut PointerInfo::default());
        #[allow(unused_unsafe)]
        // SAFETY: a refused call touches no memory.
        let result = unsafe { $routine $arguments };
        let message = last_error();
        assert!($failed(result), "{} was accepted", stringify!($routine $arguments));
        assert!(message.starts_with(concat!(stringify!($routine), ": ")) && message.contains($cause), "{message}");
    }};
    ($routine:ident $arguments:tt, $cause:expr) => {
        refused!($routine $arguments, |status| status != 0, $cause)
    };
}

const NULL: fn(*mut u8) -> bool = <*mut u8>::is_null;
const VOID: fn(()) -> bool = |()| true;

pub fn ranges(target: &mut Target) -> Outcome {
    let (block, other, host) = (target.block(100), target.block(300), target.pageable(300));
    let (p, q, h, d, max) = (block.pointer, other.pointer, host.pointer, target.number, usize::MAX);
    let overrun = format!("100 bytes at offset 1 overrun the 100-byte allocation {p:p} on device {d}");
    refused!(omp_target_memset(block.at(1), 0, 100, d), NULL, &overrun);
    refused!(omp_target_memset(block.at(100), 0, 1, d), NULL, "overrun");
    refused!(omp_target_memset(p, 0, max, d), NULL, "overrun");
    refused!(omp_target_memset(null_mut(), 0, 1, d), NULL, "NULL");
    refused!(omp_target_memset(p, 0, 1, 9999), NULL, "no device 9999");
    refused!(omp_target_memset_async(p, 0, 101, d, 0, null()), NULL, "overrun");
    refused!(ompx_target_fill(block.at(1), h, 4, 100, d), &overrun);
    refused!(ompx_target_fill(p, h, 3, 64, d), "64 bytes are not a whole number of 3-byte patterns");
    refused!(ompx_target_fill(p, h, 0, 64, d), "empty");
    refused!(ompx_target_fill(p, null(), 4, 64, d), "pattern is NULL");
    refused!(omp_target_memcpy(p, h, 100, 1, 0, d, HOST), &overrun);
    refused!(omp_target_memcpy(h, p, 100, 0, 1, HOST, d), &overrun);
    refused!(omp_target_memcpy(q, p, 101, 0, 0, d, d), "overrun");
    refused!(omp_target_memcpy(p, q, 2, max, 0, d, d), "overrun");
    refused!(omp_target_memcpy(p, h, 2, 0, max, d, HOST), "run past");
    refused!(omp_target_memcpy(q, q, 100, 99, 0, d, d), "overlap");

    // One bad range keeps the good ones from being written.
    let starts = [q, other.at(100), block.at(1)];
    refused!(ompx_target_fill_batch(starts.as_ptr(), [8, 8, 100].as_ptr(), 3, h, 4, d), &format!("range 2: {overrun}"));
    refused!(ompx_target_fill_batch(starts.as_ptr(), [8, 7, 8].as_ptr(), 3, h, 4, d), "range 1: 7 bytes");
    refused!(ompx_target_fill_batch(starts.as_ptr(), [150, 9, 9].as_ptr(), 3, h, 3, d), "different bytes");
    [block, other, host].iter().for_each(|block| block.verify("after refusals"));
    Ok(())
}

pub fn rects(target: &mut Target) -> Outcome {
    let (to, from) = (target.block(400), target.block(400));
    let (p, q, d) = (to.pointer, from.pointer, target.number);
    let changed = |change: fn(&mut Shape)| {
        let mut shape = Shape::centred(4, &[6, 6], [&[10, 10]; 2]);
        change(&mut shape);
        shape
    };
    for (shape, cause) in [
        (changed(|shape| shape.offsets[0][1] = 5), "offset 5 + volume 6 runs past the 10 elements of dimension 1"),
        (changed(|shape| shape.offsets[0][0] = usize::MAX), "runs past"),
        (changed(|shape| shape.dimensions[0] = vec![1 << 32; 2]), "overflows"),
        (changed(|shape| shape.dimensions[0][1] = 20), "overrun"),
        (changed(|shape| shape.element_size = 0), "element size is 0"),
        (Shape::centred(1, &[1; 33], [&[1; 33]; 2]), "33 dimensions"),
    ] {
        let ([a, b, c, e, f], size, rank) = (shape.lists(), shape.element_size, shape.rank());
        refused!(omp_target_memcpy_rect(p, q, size, rank, a, b, c, e, f, d, d), cause);
        refused!(omp_target_memcpy_rect(q, p, size, rank, a, c, b, f, e, d, d), cause);
        refused!(omp_target_memcpy_rect_async(p, q, size, rank, a, b, c, e, f, d, d, 0, null()), cause);
        refused!(ompx_target_fill_rect(p, [1; 4].as_ptr(), size, rank, a, b, e, d), cause);
    }
    let shifted = changed(|shape| shape.offsets[0] = vec![0, 0]);
    let [a, b, c, e, f] = shifted.lists();
    refused!(omp_target_memcpy_rect(p, p, 4, 2, a, b, c, e, f, d, d), "overlap");
    refused!(omp_target_memcpy_rect(p, q, 4, 2, null(), b, c, e, f, d, d), "volume is NULL");
    [to, from].iter().for_each(|block| block.verify("after refusals"));
    Ok(())
}

pub fn pointers(target: &mut Target) -> Outcome {
    let (block, host, d) = (target.block(100), target.pageable(100), target.number);
    let stale = target.block(100).pointer;
    refused!(omp_target_memset(stale, 0, 1, d), NULL, "freed");
    refused!(omp_target_memcpy(block.pointer, stale, 1, 0, 0, d, d), "freed");
    refused!(omp_target_free(stale, d), VOID, "freed");
    refused!(omp_target_free(block.at(8), d), VOID, "8 bytes into");
    refused!(omp_target_free(host.pointer, d), VOID, "not allocated");
    refused!(omp_target_alloc(usize::MAX, d), NULL, "no room");
    refused!(omp_target_alloc(1 << 60, d), NULL, "no room");
    // An AMD GPU with XNACK can use any host memory, and an APU then has one address space with the host.
    let has_xnack = |device: Device| {
        matches!(device.info().plugin, "hip" | "hsa") && omp_target_is_accessible(host.pointer, 1, device.number()) != 0
    };
    assert!(!has_xnack(target.device) || std::path::Path::new("/dev/kfd").exists(), "a simulated GPU has no XNACK");
    if !target.device.is_host() && !has_xnack(target.device) {
        refused!(omp_target_memset(host.pointer, 0, 1, d), NULL, "not in any allocation");
    }
    let device = target.device;
    for other in target.others().into_iter().filter(|&other| !has_xnack(other) && !has_xnack(device)) {
        let foreign = Block::new(&mut target.rng, other.number(), 100, MemoryKind::Device);
        let cause = format!("belongs to device {}", other.number());
        refused!(omp_target_memset(foreign.pointer, 0, 1, d), NULL, &cause);
        refused!(omp_target_memcpy(block.pointer, foreign.pointer, 1, 0, 0, d, d), &cause);
        refused!(omp_target_free(foreign.pointer, d), VOID, &cause);
        foreign.verify("after refusals");
    }
    [block, host].iter().for_each(|block| block.verify("after refusals"));
    Ok(())
}

pub fn associations(target: &mut Target) -> Outcome {
    let (block, other, host, d) = (target.block(100), target.block(100), target.pageable(300), target.number);
    if target.device.is_host() {
        refused!(omp_target_associate_ptr(host.pointer, block.pointer, 100, 0, d), "is the host");
        return Ok(());
    }
    refused!(omp_target_associate_ptr(host.pointer, block.pointer, 101, 0, d), "overrun");
    refused!(omp_target_associate_ptr(host.pointer, block.pointer, 100, 1, d), "overrun");
    refused!(omp_target_disassociate_ptr(host.pointer, d), "not the start");
    succeeds(omp_target_associate_ptr(host.at(100), block.pointer, 100, 0, d));
    for start in [1, 100, 199] {
        refused!(omp_target_associate_ptr(host.at(start), other.pointer, 100, 0, d), "already associated");
    }
    refused!(omp_target_disassociate_ptr(host.at(101), d), "not the start");
    assert_eq!([99, 100].map(|offset| omp_get_mapped_ptr(host.at(offset), d)), [null_mut(), block.pointer]);
    Ok(())
}
