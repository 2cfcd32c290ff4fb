//! How many commands, waits and bytes an operation takes.

use super::control::{enable_peer, gpu, plugin};
use ompmem::{Device, Window};
use std::sync::atomic::Ordering::SeqCst;
use support::counts::{Counts, devices, driver, growth};
use support::ffi::*;
use support::heap::allocated;
use support::scenario::{million_rows, pattern};

pub fn memset() {
    let Counts { commands, waits, uploaded_bytes, allocations, .. } = driver();
    let mut buffer = devices()[1].alloc::<u8>(48 << 20).unwrap();
    for (value, bytes) in (1..).zip([1, 64, 4097, (48 << 20) - 2]) {
        let grown = growth([commands, waits, uploaded_bytes, allocations], || buffer[1..=bytes].memset(value));
        assert_eq!(grown, [1, 1, 0, 0], "{bytes} bytes");
        assert!(buffer[..bytes + 2].to_vec().unwrap() == [vec![0], vec![value; bytes], vec![0]].concat());
    }
}

pub fn no_heap() {
    for device in devices() {
        let mut buffer = device.alloc::<u8>(12 << 20).unwrap();
        for bytes in [1, 64, 4097, 12 << 20] {
            // SAFETY: the range is in the buffer.
            let memset =
                || assert!(!unsafe { omp_target_memset(buffer.as_mut_ptr(), 1, bytes, device.number()) }.is_null());
            assert_eq!(allocated(memset), 0);
        }
        for pattern in [3, 24, 3 << 12].map(pattern) {
            assert_eq!(allocated(|| buffer.fill_pattern(&pattern).unwrap()), 0);
        }
    }
}

pub fn no_bytes() {
    let [mut buffer, other] = devices().map(|device| device.alloc::<u8>(64).unwrap());
    let window = Window { offsets: &[1, 1], dimensions: &[8, 8] };
    let calls = growth([&driver().calls], || {
        buffer[..0].memset(1)?;
        buffer[..0].fill_pattern(&[1, 2, 3])?;
        buffer.fill_batch(1, &[3..3, 9..9])?;
        buffer.fill_rect(1, &[3, 0], window)?;
        buffer[..0].copy_from(&other[..0])?;
        buffer[..0].copy_from(&[0u8; 0][..])?;
        buffer.copy_rect_from(window, &other, window, &[0, 3])?;
        devices()[0].alloc::<u8>(0).map(drop)
    });
    assert_eq!(calls, [0]);
}

pub fn native() {
    let mut buffer = devices()[0].alloc::<u8>(4096).unwrap();
    for (start, period, fills) in [(1, 1, 1), (2, 2, 1), (4, 4, 1), (1, 2, 0), (2, 4, 0), (0, 3, 0), (0, 8, 0)] {
        let part = &mut buffer[start..start + 3072];
        assert_eq!(growth([&driver().fills], || part.fill_pattern(&pattern(period))), [fills], "{period} at {start}");
        assert!(part.to_vec().unwrap() == pattern(period).repeat(3072 / period));
    }
}

/// Fills every other element, and returns the commands, launches and waits that it took.
fn alternate(count: usize) -> [i64; 3] {
    let mut buffer = devices()[0].alloc_filled(2 * count, [0u8; 3]).unwrap();
    let ranges: Vec<_> = (0..count).map(|index| 2 * index..2 * index + 1).collect();
    let grown =
        growth([&driver().commands, &gpu().launches, &driver().waits], || buffer.fill_batch([1, 2, 3], &ranges));
    assert!(buffer.to_vec().unwrap() == [[1, 2, 3], [0; 3]].repeat(count));
    grown
}

pub fn batch() {
    assert_eq!(alternate(1000), [1; 3]);
}

pub fn long_batch() {
    let [commands, launches, waits] = alternate(140_000);
    assert!((2..10).contains(&launches) && commands == launches && waits <= launches, "{commands} {launches} {waits}");
}

pub fn narrow() {
    let [commands] = growth([&driver().commands], || million_rows(devices()[0]));
    assert!(commands < 50, "{commands}");

    let mut buffer = devices()[0].alloc_filled(2_000_000, [0u8; 3]).unwrap();
    let column = Window { offsets: &[0, 1], dimensions: &[1_000_000, 2] };
    let [commands] = growth([&driver().commands], || buffer.fill_rect([7, 8, 9], &[1_000_000, 1], column));
    assert!(commands <= 21, "{commands}");
    assert!(buffer.to_vec().unwrap() == [[0; 3], [7, 8, 9]].repeat(1_000_000));
}

/// Only the pages that are written take memory.
pub fn wide_pitches() {
    let array = omp_target_alloc(15 << 30, 0);
    for dimensions in [[2, 3, (2 << 30) - 1], [2, 3, 2 << 30], [1, 3, 5 << 30], [3, 5 << 20, 1024], [2, 1 << 31, 3]] {
        let volume = [dimensions[0], 3, dimensions[2].min(2000) - 1];
        let (source, start) = (pattern(volume.iter().product()), [0; 3].as_ptr());
        let (wide, packed, mut back) = (dimensions.as_ptr(), volume.as_ptr(), vec![0; source.len()]);
        // SAFETY: the host's arrays hold the volume, and the library checks the device's side.
        unsafe {
            let mut download = || {
                succeeds(omp_target_memcpy_rect(
                    back.as_mut_ptr(),
                    array,
                    1,
                    3,
                    packed,
                    start,
                    start,
                    packed,
                    wide,
                    -1,
                    0,
                ));
                back.clone()
            };
            succeeds(ompx_target_fill_rect(array, &7, 1, 3, packed, start, wide, 0));
            assert!(download().iter().all(|&byte| byte == 7), "{dimensions:?}");
            succeeds(omp_target_memcpy_rect(array, source.as_ptr(), 1, 3, packed, start, start, wide, packed, 0, -1));
            assert!(download() == source, "{dimensions:?}");
            for (index, expected) in source.chunks(volume[2]).enumerate() {
                let offset = (index / 3 * dimensions[1] + index % 3) * dimensions[2];
                succeeds(omp_target_memcpy(back.as_mut_ptr(), array, volume[2], 0, offset, -1, 0));
                assert!(back.starts_with(expected), "row {index} of {dimensions:?}");
            }
        }
    }
}

pub fn logarithmic() {
    let Counts { commands, waits, uploaded_bytes, .. } = driver();
    let mut buffer = devices()[0].alloc::<u8>(48 << 20).unwrap();
    for (period, bytes) in [(3, 3 << 10), (12, 3 << 17), (256, 48 << 20)] {
        let part = &mut buffer[..bytes];
        let [commands, waits, uploaded] =
            growth([commands, waits, uploaded_bytes], || part.fill_pattern(&pattern(period)));
        // The seed, and each doubling of at least 1 KiB.
        assert!(commands <= 2 + i64::from((bytes >> 10).ilog2()), "{commands} commands for {bytes} bytes");
        // Under HSA the host waits between two copies within a GPU.
        assert!(
            (waits == 1 || plugin() == "hsa") && (1024..=2048).contains(&uploaded),
            "{waits} waits, {uploaded} bytes uploaded"
        );
        assert!(part.to_vec().unwrap() == pattern(period).repeat(bytes / period));
    }
}

/// `relayed` is how many of the 999 bytes should pass through the host.
pub fn peers(relayed: i64) {
    let [first, second] = devices();
    if relayed == 0 {
        enable_peer(0);
    }
    for (source, destination) in [(first, second), (second, first)] {
        let (from, mut to) = (source.upload(&pattern(999)).unwrap(), destination.alloc::<u8>(999).unwrap());
        assert_eq!(growth([&gpu().downloaded_bytes, &driver().uploaded_bytes], || to.copy_from(&from)), [relayed; 2]);
        assert_eq!(to.to_vec().unwrap(), pattern(999));
    }
}

pub fn between_vendors() {
    const BYTES: usize = 96 << 20;
    let [cuda, hip] = [1, 3].map(|number| Device::new(number).unwrap());
    assert_eq!([cuda.info().plugin, hip.info().plugin], ["cuda", "hip"]);
    let source = pattern(4099).repeat(BYTES / 4099);
    let (from, mut to) = (cuda.upload(&source).unwrap(), hip.alloc::<u8>(source.len()).unwrap());
    let heap = allocated(|| to.copy_from(&from).unwrap());
    let pinned = gpu().pinned_bytes.load(SeqCst) as usize;
    assert!(heap + pinned <= BYTES / 3, "{heap} bytes of the heap, {pinned} pinned");
    let mut back = cuda.alloc::<u8>(source.len()).unwrap();
    back.copy_from(&to).unwrap();
    assert!(back.to_vec().unwrap() == source);
}
