//! Copies of pageable memory, on devices that reach it where it is and on ones to which it would migrate.

use super::control::gpu;
use std::sync::atomic::Ordering::SeqCst;
use support::counts::{devices, driver, growth};
use support::ffi::*;
use support::scenario::pattern;

const ROWS: usize = 20_000;

/// Uploads every other row of `width` bytes and downloads it again, and returns how many commands that took.
fn strided_round_trip(width: usize) -> i64 {
    let (source, mut back) = (pattern(2 * ROWS * width), vec![0; 2 * ROWS * width]);
    let (block, start) = (omp_target_alloc(ROWS * width, 0), [0; 2].as_ptr());
    let (volume, whole) = ([ROWS, width], [ROWS, 2 * width]);
    let (packed, wide) = (volume.as_ptr(), whole.as_ptr());
    // SAFETY: the host's arrays hold the volume, and the library checks the device's side.
    let [commands] = growth([&driver().commands], || unsafe {
        let copy = |to, from, to_shape, from_shape, to_device, from_device| {
            omp_target_memcpy_rect(to, from, 1, 2, packed, start, start, to_shape, from_shape, to_device, from_device)
        };
        succeeds(copy(block, source.as_ptr(), packed, wide, 0, -1));
        succeeds(copy(back.as_mut_ptr(), block, wide, packed, -1, 0));
        Ok(())
    });
    let mut rows = back.chunks(2 * width).zip(source.chunks(2 * width));
    assert!(rows.all(|(got, sent)| got[..width] == sent[..width] && got[width..].iter().all(|&byte| byte == 0)));
    commands
}

/// Each copy is one command on the program's own memory, and nothing is pinned for it.
pub fn direct() {
    // A queue's first use may pin memory for its arguments.
    devices()[0].alloc_filled(64, 1u8).unwrap();
    let pinned = gpu().pinned_bytes.load(SeqCst);
    for bytes in [1, 100_000, 1 << 20, 9 << 20, 128 << 20] {
        let (source, mut buffer) = (pattern(4099).repeat(bytes / 4099 + 1), devices()[0].alloc::<u8>(bytes).unwrap());
        let mut back = vec![0; bytes];
        let grown = growth([&driver().commands, &gpu().pageable_bytes], || {
            buffer.copy_from(&source[..bytes]).and_then(|()| buffer.copy_to(&mut back[..]))
        });
        assert_eq!(grown, [2, 2 * bytes as i64], "{bytes} bytes");
        assert!(back == source[..bytes]);
    }
    assert_eq!([8, 300].map(strided_round_trip), [2, 2]);
    assert_eq!(gpu().pinned_bytes.load(SeqCst), pinned);
}

pub fn staged() {
    let [pageable] = growth([&gpu().pageable_bytes], || {
        let _commands = [8, 300].map(strided_round_trip);
        Ok(())
    });
    assert!(pageable == 0 && gpu().pinned_bytes.load(SeqCst) >= 2 << 20);
}
