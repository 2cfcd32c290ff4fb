//! Allocation, associations and the questions about devices and pointers.

use crate::block::HOST;
use crate::target::{Outcome, Target, cap};
use ompmem::{MemoryKind, Window};
use std::ffi::CStr;
use std::ptr::{null, null_mut};
use support::ffi::*;

pub fn identity(target: &mut Target) -> Outcome {
    assert_eq!(omp_get_num_devices() as usize, ompmem::Device::all().len());
    assert_eq!(target.device.is_host(), target.number == omp_get_initial_device());
    let uid = omp_get_uid_from_device(target.number);
    assert!(!uid.is_null());
    // SAFETY: it is a C string that lasts.
    let (text, found) = unsafe { (CStr::from_ptr(uid), omp_get_device_from_uid(uid)) };
    assert_eq!((text.to_str().unwrap(), found), (target.device.info().uid.as_str(), target.number));
    assert!(!text.is_empty() && !target.device.info().name.is_empty());
    Ok(())
}

pub fn nothing_to_do(target: &mut Target) -> Outcome {
    let (block, d, before) = (target.block(64), target.number, last_error());
    assert!(omp_target_alloc(0, d).is_null());
    // SAFETY: no byte is named.
    unsafe {
        omp_target_free(null_mut(), d);
        assert_eq!(omp_target_memset(block.at(64), 1, 0, d), block.at(64));
        succeeds(omp_target_memcpy(null_mut(), null(), 0, 0, 0, d, HOST));
        succeeds(ompx_target_fill(block.pointer, &1, 1, 0, d));
        succeeds(ompx_target_fill_batch(null(), null(), 0, &1, 1, d));
    }
    assert_eq!(last_error(), before);
    block.verify("after calls for no bytes");
    Ok(())
}

pub fn pointers(target: &mut Target) -> Outcome {
    let (d, mut info) = (target.number, PointerInfo::default());
    for memory in [MemoryKind::Device, MemoryKind::Pinned, MemoryKind::Shared] {
        if target.use_memory(memory).is_err() {
            continue;
        }
        let block = target.block(1000);
        for offset in [0, 1, 999] {
            succeeds(ompx_target_pointer_info(block.at(offset), &mut info));
            assert_eq!(
                info,
                PointerInfo { base: block.pointer as usize, size: 1000, device_num: d, kind: memory as i32 }
            );
        }
        assert_ne!(ompx_target_pointer_info(block.at(1000), &mut info), 0);
        assert_eq!([999, 1000].map(|len| omp_target_is_accessible(block.at(1), len, d)), [1, 0]);
        let visible = memory != MemoryKind::Device || target.device.is_host();
        assert_eq!(omp_target_is_accessible(block.pointer, 1000, HOST), i32::from(visible));
        let stale = block.pointer;
        drop(block);
        assert_ne!(ompx_target_pointer_info(stale, &mut info), 0);
    }
    assert_ne!(ompx_target_pointer_info(target.pageable(8).pointer, &mut info), 0);
    assert_eq!((omp_target_is_accessible(null(), 1, d), omp_target_is_present(null(), d)), (0, 0));
    Ok(())
}

pub fn associations(target: &mut Target) -> Outcome {
    let (block, host, d) = (target.block(100), target.pageable(100), target.number);
    let mapped = |offset| {
        let pointer = omp_get_mapped_ptr(host.at(offset), d);
        assert_eq!(omp_target_is_present(host.at(offset), d) != 0, !pointer.is_null());
        pointer
    };
    if target.device.is_host() {
        assert_eq!(mapped(5), host.at(5));
        return Ok(());
    }
    assert!(mapped(10).is_null());
    // The same pair again has no effect.
    for size in [50, 50, 70] {
        succeeds(omp_target_associate_ptr(host.at(10), block.pointer, size, 20, d));
    }
    assert_eq!([9, 10, 59, 60].map(mapped), [null_mut(), block.at(20), block.at(69), null_mut()]);
    for other in target.others().into_iter().filter(|other| !other.is_host()) {
        assert_eq!(omp_target_is_present(host.at(10), other.number()), 0);
    }
    succeeds(omp_target_associate_ptr(host.at(60), block.pointer, 5, 0, d));
    succeeds(omp_target_disassociate_ptr(host.at(10), d));
    assert_eq!([10, 60].map(mapped), [null_mut(), block.pointer]);
    block.verify("after associations");
    drop(block);
    assert!(mapped(60).is_null(), "the association outlived its memory");
    Ok(())
}

pub fn cache(target: &mut Target) -> Outcome {
    let (d, len) = (target.number, cap().min(100_000));
    ompx_target_trim(d);
    let kept = target.block(len);
    let first = target.block(len).pointer;
    assert_eq!(target.block(len).pointer, first, "the freed block was not reused");
    let released = ompx_target_trim(d);
    assert!((len..2 * len).contains(&released), "{released} bytes were released for {len}");
    assert_eq!(ompx_target_trim(d), 0);
    kept.verify("a live block after a trim");
    Ok(())
}

pub fn memory_info(target: &mut Target) -> Outcome {
    let (d, len) = (target.number, cap().min(100_001));
    let figures = || {
        let mut info = MemoryInfo::default();
        succeeds(ompx_target_memory_info(d, Some(&mut info)));
        info
    };
    ompx_target_trim(d);
    let before = figures();
    assert_eq!((before.total as u64, before.cached), (target.device.info().memory, 0));
    assert!((1..=before.total).contains(&before.free), "{before:?}");
    let blocks = [target.block(len), target.block(7)];
    assert_eq!(figures().live, before.live + len + 7);
    assert!(omp_target_alloc(1 << 60, d).is_null());
    let message = last_error();
    assert!(message.contains(&format!("bytes (total {}, free ", before.total)), "{message}");
    assert!(message.ends_with(&format!(", live {}, cached 0)", before.live + len + 7)), "{message}");
    drop(blocks);
    let after = target.device.memory_info().unwrap();
    assert_eq!((after.live, after.cached), (before.live, ompx_target_trim(d)));
    assert!(after.cached > len && ompx_target_memory_info(d, None) != 0);
    Ok(())
}

pub fn rust_api(target: &mut Target) -> Outcome {
    let run = || -> ompmem::Result<()> {
        let mut grid = target.device.alloc::<f64>(12)?;
        grid[..4].fill(1.0)?;
        grid.fill_rect(-1.0, &[3, 1], Window { offsets: &[0, 3], dimensions: &[3, 4] })?;
        grid.fill_batch(2.0, &[4..6, 9..10])?;
        assert_eq!(grid.to_vec()?, [1., 1., 1., -1., 2., 2., 0., -1., 0., 2., 0., -1.]);

        let (mut triples, mut result) = (target.device.upload(&[[7u8; 3]; 4])?, [[0; 3]; 4]);
        ompmem::queue(|queue| {
            let (triples, result) = (queue.lend_mut(&mut triples), queue.lend_mut(&mut result));
            queue.fill(triples.get(1..3).unwrap(), [1, 2, 3])?;
            queue.copy(result, triples)
        })?;
        assert_eq!(result, [[7; 3], [1, 2, 3], [1, 2, 3], [7; 3]]);
        Ok(())
    };
    run().unwrap();
    Ok(())
}
