//! Living beside a program that uses the driver too, and beside its threads.

use super::control::{self, Kind, by_vendor, foreign, gpu};
use ompmem::{Error, MemoryKind};
use std::sync::atomic::Ordering::SeqCst;
use support::counts::{devices, driver, fail, growth, symbol};
use support::ffi::*;
use support::scenario::{pattern, workout};

pub fn current_device() {
    let use_both = |chosen: Option<i32>| {
        chosen.inspect(|&device| control::current_device().set(device));
        // On CUDA the place shows the depth of the stack.
        let state = || (control::current_device().as_ptr(), control::current_device().get());
        let before = state();
        assert_eq!(before.1, chosen.unwrap_or(by_vendor(-1, 0)));
        let [first, second] = devices();
        for (device, other) in [(first, second), (second, first)] {
            workout(device).unwrap();
            let mut buffer = device.alloc::<u8>(9 << 20).unwrap();
            buffer.copy_from(&other.upload(&vec![1u8; 9 << 20]).unwrap()).unwrap();
            assert!(matches!(device.alloc::<u8>(17 << 30), Err(Error::OutOfMemory { .. })));
            buffer.memset(1).unwrap();
            // A memset's last call but one is its wait or, if the device was current, its command.
            let [calls] = growth([&driver().calls], || buffer.memset(2));
            fail(calls - 2, 1);
            assert!(buffer.memset(3).is_err());
            drop(buffer);
            assert!(device.trim().unwrap() > 0);
            assert_eq!(state(), before);
        }
    };
    for chosen in [None, Some(1), Some(0)] {
        use_both(chosen);
        std::thread::scope(|scope| drop(scope.spawn(|| use_both(chosen))));
    }
}

pub fn streams() {
    const THREADS: u8 = 8;
    let device = devices()[1];
    let mut buffers: Vec<_> = (0..THREADS).map(|_| device.alloc::<u8>(1000).unwrap()).collect();
    assert_eq!(gpu().streams.load(SeqCst), 1, "calls in turn use one stream");
    for round in 1..3 {
        // No wait returns until every thread has come to its own.
        gpu().absent_threads.store(THREADS.into(), SeqCst);
        std::thread::scope(|scope| {
            for (value, buffer) in (10 * round..).zip(&mut buffers) {
                scope.spawn(move || buffer.memset(value).unwrap());
            }
        });
        assert_eq!(gpu().streams.load(SeqCst), i64::from(THREADS));
        assert!((10 * round..).zip(&buffers).all(|(value, buffer)| buffer.to_vec().unwrap() == [value; 1000]));
    }
}

pub const SIZE: usize = 999;

pub fn read(pointer: *mut u8, device: i32) -> Vec<u8> {
    let mut bytes = vec![0; SIZE];
    // SAFETY: the vector has room, and the library checks the other side.
    succeeds(unsafe { omp_target_memcpy(bytes.as_mut_ptr(), pointer, SIZE, 0, 0, -1, device) });
    bytes
}

/// Checks that the [`SIZE`] bytes at `pointer` can be used, and no more.
pub fn use_to_its_end(pointer: *mut u8, device: i32) {
    let mut model = pattern(SIZE);
    // SAFETY: the memory is the test's, and the last two calls are refused.
    unsafe {
        succeeds(omp_target_memcpy(pointer, model.as_ptr(), SIZE, 0, 0, device, -1));
        assert!(!omp_target_memset(pointer.add(16), 7, SIZE - 16, device).is_null(), "{}", last_error());
        succeeds(ompx_target_fill(pointer.add(99), [1, 2, 3].as_ptr(), 3, 600, device));
        assert!(omp_target_memset(pointer.add(16), 8, SIZE - 15, device).is_null());
        assert!(last_error().contains("984 bytes at offset"), "{}", last_error());
        omp_target_free(pointer, device);
        assert!(last_error().contains("was not allocated by ompmem"), "{}", last_error());
    }
    model[16..].fill(7);
    model[99..699].copy_from_slice(&[1, 2, 3].repeat(200));
    assert_eq!(read(pointer, device), model);
}

pub fn foreign_memory() {
    use MemoryKind::{Device, Pinned, Shared};
    for (kind, memory) in
        [(Kind::Device, Device), (Kind::Pinned, Pinned), (Kind::Managed, Shared), (Kind::Registered, Pinned)]
    {
        let pointer = foreign(SIZE, kind, 1);
        let info = ompmem::pointer_info(pointer.wrapping_add(16)).unwrap();
        let bounded = by_vendor(true, !matches!(kind, Kind::Registered));
        assert_eq!((info.base, info.size), if bounded { (pointer as usize, SIZE) } else { (0, 0) }, "{kind:?}");
        assert_eq!(info.memory, memory);
        use_to_its_end(pointer, 1);
        if memory == Device {
            assert_eq!(info.device, 1);
        } else {
            use_to_its_end(pointer, 0);
            assert_eq!(read(pointer, -1), read(pointer, 1));
        }
    }
}

pub fn captures() {
    gpu().capturing.store(1, SeqCst);
    let [first, second] = devices();
    for (device, other) in [(first, second), (second, first)] {
        workout(device).unwrap();
        for memory in [MemoryKind::Device, MemoryKind::Pinned, MemoryKind::Shared] {
            let mut buffer = device.alloc_in::<u8>(9 << 20, memory).unwrap();
            buffer.copy_from(&other.upload(&vec![1u8; 9 << 20]).unwrap()).unwrap();
        }
        assert!(device.trim().unwrap() > 0);
    }
    assert_eq!(control::capture_mode(), 0);
}

/// Two pieces that may be written, one that may be read, and one that is not mapped.
pub fn reserved_range() {
    const PIECE: usize = 4096;
    let (start, mut host) = (foreign(4 * PIECE, Kind::Reserved, 1), vec![0; 4 * PIECE]);
    let host_start = host.as_mut_ptr();
    // SAFETY: the memory is the test's, and what is out of range is refused.
    let (fill, download) = unsafe {
        (
            |at, bytes, device| ompx_target_fill(start.add(at), [1, 2].as_ptr(), 2, bytes, device),
            |at, bytes| omp_target_memcpy(host_start, start, bytes, 0, at, -1, 1),
        )
    };
    succeeds(fill(0, 2 * PIECE, 1));
    succeeds(download(0, 3 * PIECE));
    assert!(host[..2 * PIECE] == [1, 2].repeat(PIECE));
    let before = [&driver().commands, &driver().objects].map(|count| count.load(SeqCst));
    let refused = |status| assert!(status != 0 && last_error().contains("run past the memory"), "{}", last_error());
    refused(fill(PIECE, PIECE + 2, 1));
    refused(fill(2 * PIECE, 2, 1));
    refused(fill(0, 4 * PIECE, 1));
    refused(download(1, 3 * PIECE));
    assert!(download(3 * PIECE, 1) != 0 && fill(0, 2, 0) != 0);
    assert_eq!([&driver().commands, &driver().objects].map(|count| count.load(SeqCst)), before);
}

pub fn wrong_side() {
    let (theirs, mut pageable) = (foreign(SIZE, Kind::Device, 1), [5; SIZE]);
    let mut buffer = devices()[0].alloc::<u8>(SIZE).unwrap();
    let ours = buffer.as_mut_ptr();
    use_to_its_end(theirs, 1);
    let commands = driver().commands.load(SeqCst);
    let refused = |refused: bool, cause: &str| assert!(refused && last_error().contains(cause), "{}", last_error());
    let not_the_hosts = "belongs to device 1, not to device 2";
    // SAFETY: every call is refused.
    unsafe {
        refused(omp_target_memset(theirs, 1, 8, 0).is_null(), "belongs to device 1, not to device 0");
        refused(omp_target_memset(theirs, 1, 8, -1).is_null(), not_the_hosts);
        refused(omp_target_memset(pageable.as_mut_ptr(), 1, 8, 0).is_null(), "is not in any allocation on device 0");
        refused(omp_target_memcpy(ours, theirs, 8, 0, 0, 0, -1) != 0, not_the_hosts);
        refused(omp_target_memcpy(theirs, ours, 8, 0, 0, -1, 0) != 0, not_the_hosts);
        refused(ompx_target_fill(ours, theirs, 4, 8, 0) != 0, not_the_hosts);
    }
    assert_eq!((driver().commands.load(SeqCst), pageable), (commands, [5; SIZE]));
}

/// Before HIP 6.4 every call clears it.
pub fn last_hip_error() {
    // SAFETY: the symbol has this type.
    let fetch: extern "C" fn() -> u32 = unsafe { symbol("hipGetLastError") };
    let [first, second] = devices();
    control::enable_peer(1);
    let probes = || {
        workout(second).unwrap();
        second.alloc::<u8>(8).unwrap().copy_from(&first.alloc::<u8>(8).unwrap()).unwrap();
        use_to_its_end(foreign(SIZE, Kind::Device, 0), 0);
        assert!(first.alloc::<u8>(17 << 30).is_err());
    };
    probes();
    assert_eq!(fetch(), 0);

    // SAFETY: the symbol has this type.
    let get_range: extern "C" fn(&mut usize, &mut usize, usize) -> u32 = unsafe { symbol("hipMemGetAddressRange") };
    assert_ne!(get_range(&mut 0, &mut 0, 1), 0);
    probes();
    assert_ne!(fetch(), 0, "the program's error was cleared");
}
