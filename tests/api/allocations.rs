//! What the routines take from the heap, by a counting allocator.

use ompmem::{Buffer, Device, Window};
use std::ffi::{c_int, c_void};
use support::heap::allocated;

unsafe extern "C" {
    fn omp_target_memset(pointer: *mut u8, value: c_int, count: usize, device: c_int) -> *mut c_void;
    fn ompx_target_fill(dst: *mut u8, pattern: *const u8, pattern_size: usize, size: usize, device: c_int) -> c_int;
}

#[global_allocator]
static ALLOCATOR: support::heap::Counting = support::heap::Counting;

const LARGE: usize = 48 << 20;

fn on_each_device(test: impl Fn(&mut Buffer<u8>)) {
    Device::all().into_iter().chain(Device::host()).for_each(|device| test(&mut device.alloc(LARGE + 1).unwrap()));
}

#[test]
fn memset_allocates_nothing() {
    on_each_device(|buffer| {
        for size in [1, 64, 4097, 1 << 20, LARGE] {
            let (pointer, device) = (buffer[1..].as_mut_ptr(), buffer.device().number());
            // SAFETY: the range is in the buffer.
            assert_eq!(allocated(|| assert!(!unsafe { omp_target_memset(pointer, 1, size, device) }.is_null())), 0);
            assert_eq!(allocated(|| buffer[..size].memset(2).unwrap()), 0);
        }
    });
}

#[test]
fn a_fill_allocates_no_more_than_its_pattern() {
    on_each_device(|buffer| {
        for size in [3, 24, 4096, 3 << 16] {
            let pattern: Vec<_> = (0..size).map(|index| (index % 251) as u8).collect();
            assert_eq!(allocated(|| buffer[1..].fill_pattern(&pattern).unwrap()), 0);
        }
        let window = Window { offsets: &[1, 1, 1], dimensions: &[256, 256, 256] };
        assert_eq!(allocated(|| buffer.fill_rect(1, &[200, 200, 200], window).unwrap()), 0);
    });
    // A pattern that lies in what it fills is the one thing copied, which also shows that the count works.
    let mut host: Vec<_> = (0..LARGE).map(|index| index as u8).collect();
    let pointer = host.as_mut_ptr();
    // SAFETY: both ranges are in the vector.
    assert_eq!(allocated(|| assert_eq!(unsafe { ompx_target_fill(pointer, pointer.add(1), 24, LARGE, -1) }, 0)), 24);
}

#[test]
fn a_repeated_alloc_and_free_allocates_nothing() {
    let device = Device::default_device().unwrap();
    assert_eq!(allocated(|| drop(device.alloc::<u8>(1000).unwrap())), 0);
}
