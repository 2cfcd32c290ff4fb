//! What the Level Zero plugin asks of its driver, seen by the test driver behind the real loader.
//! The driver also aborts if a pattern or a seed changes before the wait, or if a barrier is missing.

use ompmem::{Device, Error, MemoryKind, Window};
use std::sync::atomic::Ordering::SeqCst;
use support::counts::{Counts, devices, driver, fail, fail_each_call, growth};
use support::drivers::level_zero::{new_loader, system_loader};
use support::scenario::{Scenario, is_loaded, million_rows, pattern, timed, traced, workout};

pub fn scenarios() -> Vec<Scenario> {
    fn test(name: &'static str, body: fn()) -> Scenario {
        Scenario { name, setup: system_loader, body, logs: &[] }
    }
    vec![
        test("the_system_loader_accepts_every_call", validated),
        Scenario { name: "a_new_loader_accepts_every_call", setup: new_loader, body: validated, logs: &[] },
        test("a_fill_takes_logarithmic_commands_and_one_wait", logarithmic),
        test("the_native_fill_is_used_within_the_groups_limit", native),
        test("a_batch_has_no_barriers_between_its_ranges", batch),
        test("narrow_boxes_take_few_commands", narrow),
        test("large_allocations_relax_limits_and_split_regions", large),
        test("a_fill_past_4_gib_is_whole", long_fill),
        test("peers_copy_directly", peers),
        test("a_failed_call_leaks_nothing_and_leaves_the_device_usable", failures),
        test("a_list_that_cannot_be_waited_for_is_replaced", lost_list),
        test("a_device_that_cannot_be_described_is_left_out", failed_discovery),
        Scenario {
            setup: || traced(new_loader().or_else(system_loader)?),
            ..test("the_device_times_fills", || timed(devices()[0]))
        },
    ]
}

fn validated() {
    for device in devices() {
        let info = device.info();
        assert_eq!((info.plugin, &*info.vendor, info.memory), ("level_zero", "intel", 16 << 30));
        assert_eq!(info.pci, Some([0x7e57, 1 + device.number() as u32, 0]));
        workout(device).unwrap();
        for memory in [MemoryKind::Pinned, MemoryKind::Shared] {
            let mut buffer = device.alloc_in::<[u8; 3]>(100, memory).unwrap();
            assert_eq!(growth([&driver().commands], || buffer.fill([1, 2, 3])), [0], "the host stores to {memory:?}");
            assert_eq!(buffer.to_vec().unwrap(), [[1, 2, 3]; 100]);
        }
    }
    assert_ne!(devices()[0].info().uid, devices()[1].info().uid);
    assert!(is_loaded("libze_validation_layer"));
}

fn logarithmic() {
    let Counts { commands, waits, uploaded_bytes, .. } = driver();
    let mut buffer = devices()[0].alloc::<u8>(48 << 20).unwrap();
    for period in [3, 12, 256] {
        for bytes in [3 << 10, 3 << 17, 48 << 20] {
            let [commands, waits, uploaded] =
                growth([commands, waits, uploaded_bytes], || buffer[..bytes].fill_pattern(&pattern(period)));
            // A copy and a barrier for the seed, and for each doubling of at least 1 KiB.
            assert!(commands <= 2 * (2 + i64::from((bytes >> 10).ilog2())), "{commands} commands for {bytes} bytes");
            assert!(waits == 1 && (1024..=2048).contains(&uploaded), "{waits} waits, {uploaded} bytes uploaded");
        }
        assert!(buffer.to_vec().unwrap() == pattern(period).repeat(buffer.len() / period));
    }
}

fn native() {
    for (device, limit) in devices().into_iter().zip([128, 16]) {
        let mut buffer = device.alloc::<u8>(8192).unwrap();
        let aligned = buffer.as_ptr().align_offset(256);
        let mut fills = |start: usize, pattern: &[u8]| {
            let part = &mut buffer[start..start + 3072];
            let [fills] = growth([&driver().fills], || part.fill_pattern(pattern));
            assert!(part.to_vec().unwrap() == pattern.repeat(3072 / pattern.len()));
            fills
        };
        assert_eq!(fills(aligned, &pattern(limit)), 1);
        assert_eq!(fills(aligned, &pattern(2 * limit)), 0);
        assert_eq!(fills(aligned + 2, &pattern(4)), 0);
        assert_eq!(fills(aligned + 1, &[5; 768]), 1, "equal bytes are one byte");
    }
}

fn batch() {
    let mut buffer = devices()[0].alloc_filled(2000, 0u32).unwrap();
    let ranges: Vec<_> = (0..1000).map(|index| 2 * index..2 * index + 1).collect();
    assert_eq!(growth([&driver().commands, &driver().waits], || buffer.fill_batch(0x0102_0304, &ranges)), [1001, 1]);
    assert_eq!(buffer.to_vec().unwrap(), [0x0102_0304, 0].repeat(1000));
}

fn narrow() {
    let [commands] = growth([&driver().commands], || million_rows(devices()[0]));
    assert!(commands < 50, "{commands}");

    let mut buffer = devices()[0].alloc_filled(2_000_000, 0u8).unwrap();
    let column = Window { offsets: &[0, 1], dimensions: &[1_000_000, 2] };
    let [commands] = growth([&driver().commands], || buffer.fill_rect(7, &[1_000_000, 1], column));
    assert!(commands <= 2 * 21, "{commands}");
    assert!(buffer.to_vec().unwrap() == [0, 7].repeat(1_000_000));
}

// A `Buffer` starts zeroed. With these, only the pages that are written take memory.
unsafe extern "C" {
    safe fn omp_target_alloc(size: usize, device: i32) -> usize;
    safe fn ompx_target_alloc_pinned(size: usize, device: i32) -> usize;
    safe fn ompx_target_alloc_shared(size: usize, device: i32) -> usize;
    fn ompx_target_fill(to: usize, pattern: &[u8; 2], pattern_size: usize, size: usize, device: i32) -> i32;
    fn omp_target_memcpy(
        to: *mut u8,
        from: usize,
        size: usize,
        to_offset: usize,
        from_offset: usize,
        to_device: i32,
        from_device: i32,
    ) -> i32;
    fn omp_target_memcpy_rect(
        to: usize,
        from: *const u8,
        element: usize,
        rank: i32,
        volume: &[usize; 3],
        to_offsets: &[usize; 3],
        from_offsets: &[usize; 3],
        to_dimensions: &[usize; 3],
        from_dimensions: &[usize; 3],
        to_device: i32,
        from_device: i32,
    ) -> i32;
}

fn long_fill() {
    const BYTES: usize = (4 << 30) + 64;
    let (block, mut read) = (omp_target_alloc(BYTES, 0), [0; 4]);
    // SAFETY: the library checks the device's side, and the array has room.
    unsafe {
        assert_eq!(ompx_target_fill(block, &[1, 2], 2, BYTES, 0), 0);
        for offset in [0, (1 << 30) - 2, 3 << 30, BYTES - 4] {
            assert_eq!((omp_target_memcpy(read.as_mut_ptr(), block, 4, 0, offset, -1, 0), read), (0, [1, 2, 1, 2]));
        }
    }
}

fn large() {
    for alloc in [omp_target_alloc, ompx_target_alloc_pinned, ompx_target_alloc_shared] {
        let before = driver().relaxed_allocations.load(SeqCst);
        assert!(alloc(1 << 30, 1) != 0 && alloc(5 << 30, 1) != 0);
        assert_eq!(driver().relaxed_allocations.load(SeqCst), before + 1);
    }
    assert!(matches!(devices()[0].alloc::<u8>(17 << 30), Err(Error::OutOfMemory { .. })));

    let array = omp_target_alloc(10 << 30, 0);
    for dimensions in [[1, 10, 1 << 30], [1, 2, 5 << 30], [20, 4, 1 << 27], [2, 5, 1 << 30]] {
        let volume = [dimensions[0], dimensions[1] - dimensions[0].min(2) + 1, 5];
        let source = pattern(volume.iter().product());
        // SAFETY: the source holds the volume, and the library checks the device's side.
        let status = unsafe {
            omp_target_memcpy_rect(
                array,
                source.as_ptr(),
                1,
                3,
                &volume,
                &[0, 0, 9],
                &[0; 3],
                &dimensions,
                &volume,
                0,
                -1,
            )
        };
        assert_eq!(status, 0);
        for (index, expected) in source.chunks(5).enumerate() {
            let start = (index / volume[1] * dimensions[1] + index % volume[1]) * dimensions[2] + 9;
            let mut row = [0; 5];
            // SAFETY: likewise, and `row` has room.
            assert_eq!(unsafe { omp_target_memcpy(row.as_mut_ptr(), array, 5, 0, start, -1, 0) }, 0);
            assert_eq!(row, expected, "row {index} of {dimensions:?}");
        }
    }
}

fn peers() {
    let [first, second] = devices();
    let (from, mut to) = (first.upload(&pattern(999)).unwrap(), second.alloc::<u8>(999).unwrap());
    assert_eq!(growth([&driver().waits, &driver().uploaded_bytes], || to.copy_from(&from)), [1, 0]);
    assert_eq!(to.to_vec().unwrap(), pattern(999));
}

fn failures() {
    let device = devices()[0];
    fail_each_call("ZE_RESULT_ERROR_UNKNOWN", || workout(device));
}

fn lost_list() {
    let device = devices()[0];
    let mut buffer = device.alloc_filled(64, 0u8).unwrap();
    let objects = driver().objects.load(SeqCst);
    fail(1, 1000);
    assert!(buffer.memset(1).is_err());
    fail(0, 0);
    workout(device).unwrap();
    assert_eq!(driver().objects.load(SeqCst), objects);
}

fn failed_discovery() {
    // Two calls list the devices, and the next asks for the first one's properties.
    fail(2, 1);
    let notes = &ompmem::plugins().iter().find(|plugin| plugin.name == "level_zero").unwrap().notes;
    assert!(notes[0].contains("zeDeviceGetProperties failed"), "{notes:?}");
    assert_eq!(Device::all().len(), 1);
    workout(Device::new(0).unwrap()).unwrap();
}
