//! The safe Rust interface, above all where a mistake would let safe code reach memory not its own.

mod allocations;

use ompmem::{Buffer, Device, Error, MemoryKind, Slice, Window, queue};
use std::ops::{Bound, RangeBounds};
use std::panic::{AssertUnwindSafe, catch_unwind};

fn device() -> Device {
    Device::default_device().unwrap()
}

fn counting(len: u32) -> Buffer<u32> {
    device().upload(&(0..len).collect::<Vec<_>>()).unwrap()
}

fn window<'a>(offsets: &'a [usize], dimensions: &'a [usize]) -> Window<'a> {
    Window { offsets, dimensions }
}

#[test]
fn a_new_buffer_never_shows_an_old_ones_bytes() {
    for _ in 0..3 {
        drop(device().alloc_filled(777, u64::MAX).unwrap());
        assert_eq!(device().alloc::<u64>(777).unwrap().to_vec().unwrap(), [0; 777]);
    }
}

#[test]
fn sizes_that_overflow_or_do_not_fit_are_errors() {
    assert!(matches!(device().alloc::<u64>(usize::MAX / 4), Err(Error::Overflow { .. })));
    assert!(matches!(device().alloc::<u8>(usize::MAX), Err(Error::OutOfMemory { .. })));
    // Unlike the C routines, these never end the program.
    assert!(matches!(Device::new(-2), Err(Error::InvalidDevice { .. })));
    assert!(matches!(Device::new(9999), Err(Error::NoSuchDevice { device: 9999, .. })));
}

#[test]
fn empty_buffers_and_slices_work() {
    let (mut empty, mut full) = (device().alloc_in::<u32>(0, MemoryKind::Pinned).unwrap(), counting(4));
    empty.fill(1).and(empty.copy_from(&full[4..])).and(full[4..].memset(9)).unwrap();
    assert_eq!((empty.on_host(), empty.to_vec().unwrap()), (Some(&[][..]), vec![]));
    assert_eq!(full.to_vec().unwrap(), [0, 1, 2, 3]);
}

#[test]
fn a_slice_reaches_only_its_own_elements() {
    let mut buffer = counting(12);
    let (slice, origin) = (&mut buffer[2..8], &[0, 0]);
    assert!(slice.get(..7).is_none() && slice.get(7..).is_none() && slice.get(..=usize::MAX).is_none());
    assert!(slice.get_mut((Bound::Excluded(usize::MAX), Bound::Unbounded)).is_none());
    assert!(catch_unwind(AssertUnwindSafe(|| slice.split_at_mut(7).0.len())).is_err());
    let refusals = [
        slice.fill_rect(9, &[2, 4], window(origin, &[2, 4])),
        slice.fill_rect(9, &[1, 1], window(&[0, 7], &[1 << 32, 1 << 32])),
        slice.fill_rect(9, &[1, 1], window(&[0, 7], &[0, 8])),
        slice.fill_rect(9, &[1, 1], window(&[7], &[6])),
        slice.fill_rect(9, &[], window(&[], &[])),
        slice.fill_batch(9, &[0..1, 5..7]),
        slice.fill_pattern(&[9; 4]),
        slice.fill_pattern(&[]),
        slice.copy_from(&[9; 7]),
        slice.copy_to(&mut [9; 5]),
        slice.copy_rect_from(window(origin, &[2, 3]), &[9; 5], window(origin, &[2, 3]), &[2, 3]),
        slice.copy_rect_to(window(origin, &[2, 3]), &mut [9; 5], window(origin, &[2, 3]), &[2, 3]),
        slice.copy_rect_within(window(&[0], &[6]), window(&[2], &[6]), &[3]),
    ];
    assert!(refusals.iter().all(Result::is_err), "{refusals:#?}");
    assert!(buffer.to_vec().unwrap().into_iter().eq(0..12));
}

#[test]
fn a_range_that_changes_its_answers_cannot_escape() {
    struct Shifty(std::cell::Cell<usize>);
    impl RangeBounds<usize> for Shifty {
        fn start_bound(&self) -> Bound<&usize> {
            Bound::Included(if self.0.replace(1) == 0 { &2 } else { &1000 })
        }
        fn end_bound(&self) -> Bound<&usize> {
            Bound::Excluded(&4)
        }
    }
    assert_eq!(counting(4)[Shifty(0.into())].to_vec().unwrap(), [2, 3]);
}

#[test]
fn an_index_out_of_range_names_the_range_and_the_length() {
    let message = |index: fn(&mut Buffer<u32>) -> usize| {
        *catch_unwind(|| index(&mut counting(4))).unwrap_err().downcast::<String>().unwrap()
    };
    assert_eq!(message(|it| it[2..9].len()), "the range 2..9 does not fit a slice of 4 elements");
    assert_eq!(message(|it| it[..=4].as_mut_ptr() as usize), "the range ..=4 does not fit a slice of 4 elements");
    assert_eq!(message(|it| it[5..].len()), "the range 5.. does not fit a slice of 4 elements");
}

#[test]
fn a_foreign_pointer_becomes_a_slice_only_within_its_allocation() {
    let (pointer, on_host) = (support::ffi::omp_target_alloc(16, device().number()).cast::<u32>(), [0u32; 4]);
    // SAFETY: the block is used through one slice at a time, written first, and freed last.
    unsafe {
        Slice::from_raw_parts_mut(pointer, 4).unwrap().fill_pattern(&[1, 2]).unwrap();
        assert_eq!(Slice::from_raw_parts(pointer.add(1), 3).unwrap().to_vec().unwrap(), [2, 1, 2]);
        assert!(matches!(Slice::from_raw_parts(pointer.add(1), 4), Err(Error::Overrun { .. })));
        assert!(matches!(Slice::from_raw_parts(pointer, usize::MAX), Err(Error::Overflow { .. })));
        assert!(matches!(Slice::from_raw_parts(on_host.as_ptr(), 4), Err(Error::NoAllocation { .. })));
        assert_eq!(Slice::<u32>::from_raw_parts(std::ptr::null(), 0).unwrap().to_vec().unwrap(), [0u32; 0]);
        support::ffi::omp_target_free(pointer.cast(), device().number());
    }
}

#[test]
fn halves_go_to_different_threads() {
    let mut buffer = counting(6);
    let (front, back) = buffer.split_at_mut(2);
    std::thread::scope(|scope| {
        scope.spawn(|| front.fill(7).unwrap());
        scope.spawn(|| back.fill_pattern(&[8, 9]).unwrap());
    });
    assert_eq!(std::thread::spawn(move || buffer.to_vec()).join().unwrap().unwrap(), [7, 7, 8, 9, 8, 9]);
}

#[test]
fn rect_copies_go_every_way() {
    let (mut grid, mut column) = (counting(6), [0; 2]);
    let (array, packed) = (|offsets| window(offsets, &[2, 3]), window(&[0, 0], &[2, 1]));
    grid.copy_rect_to(array(&[0, 1]), &mut column, packed, &[2, 1]).unwrap();
    grid.copy_rect_within(array(&[0, 0]), array(&[0, 1]), &[2, 1]).unwrap();
    grid.copy_rect_from(array(&[0, 0]), &column, packed, &[2, 1]).unwrap();
    assert_eq!(grid.to_vec().unwrap(), [1, 0, 2, 4, 3, 5]);
}

#[test]
fn only_host_visible_buffers_lend_their_elements() {
    assert_eq!(counting(2).on_host().is_some(), device().is_host());
    let mut pinned = device().alloc_in::<u32>(3, MemoryKind::Pinned).unwrap();
    pinned.on_host_mut().unwrap()[1] = 5;
    assert_eq!(device().upload(pinned.on_host().unwrap()).unwrap().to_vec().unwrap(), [0, 5, 0]);
    let info = ompmem::pointer_info(pinned[2..].as_ptr()).unwrap();
    assert_eq!((info.base, info.size, info.memory), (pinned.as_ptr() as usize, 12, MemoryKind::Pinned));
}

#[test]
fn an_association_ends_with_its_guard_or_its_buffer() {
    let (buffer, host) = (counting(4), [0; 3]);
    let mapped = || device().mapped_ptr(&host[2]).unwrap().map(<*mut u32>::cast_const);
    assert!(buffer.associate(&host).is_err());
    let association = buffer[1..].associate(&host).unwrap();
    assert_eq!(mapped(), Some(buffer[3..].as_ptr()));
    drop(association);
    assert_eq!(mapped(), None);
    std::mem::forget(buffer[1..].associate(&host).unwrap());
    drop(buffer);
    assert_eq!(mapped(), None);
}

#[test]
fn a_queue_keeps_its_order_and_refuses_at_the_call() {
    let (mut buffer, mut snapshots, source) = (counting(4), [0; 12], [10, 20]);
    queue(|queue| {
        let (buffer, snapshots) = (queue.lend_mut(&mut buffer), queue.lend_mut(&mut snapshots));
        let snapshot = |index: usize| queue.copy(snapshots.get(4 * index..4 * index + 4).unwrap(), buffer);
        snapshot(0)?;
        queue.memset(buffer, 0)?;
        queue.fill_rect(buffer, 7, &[2, 1], window(&[0, 1], &[2, 2]))?;
        snapshot(1)?;
        assert!(matches!(queue.copy(buffer, buffer), Err(Error::Overlap { .. })));
        assert!(queue.copy(buffer, snapshots).is_err() && buffer.get(..5).is_none());
        queue.wait()?;
        let (to, from) = (window(&[0, 0], &[2, 2]), window(&[0, 0], &[2, 1]));
        queue.copy_rect((buffer, to), (queue.lend(&source), from), &[2, 1])?;
        snapshot(2)
    })
    .unwrap();
    assert_eq!(snapshots, [0, 1, 2, 3, 0, 7, 0, 7, 10, 7, 20, 7]);
}

#[test]
fn a_queue_finishes_its_work_before_a_panic_leaves_it() {
    let mut bytes = vec![0u8; 4 << 20];
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        queue::<()>(|queue| {
            let lent = queue.lend_mut(&mut bytes);
            (1..=50).try_for_each(|value| queue.memset(lent, value))?;
            std::panic::resume_unwind(Box::new(()))
        })
    }));
    assert!(outcome.is_err() && bytes.iter().all(|&byte| byte == 50));
}
