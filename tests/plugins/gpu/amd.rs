//! What is particular to AMD's GPUs: whose a pointer is, and HSA's queues and engines.

use super::control::{Kind, foreign, gpu, plugin};
use super::neighbours::{SIZE, read, use_to_its_end};
use ompmem::{Device, DriverError, Error, MemoryKind, Window};
use std::sync::atomic::Ordering::SeqCst;
use support::counts::{devices, driver, growth};
use support::ffi::*;
use support::scenario::{pattern, workout};

fn memset(pointer: *mut u8, value: i32, device: i32) -> Result<(), String> {
    // SAFETY: the memory is the test's, or the call is refused.
    if unsafe { omp_target_memset(pointer, value, SIZE, device) }.is_null() { Err(last_error()) } else { Ok(()) }
}

/// The device that the driver knows as this one.
fn numbered(gpu: u32) -> i32 {
    Device::all().iter().find(|device| device.info().pci.unwrap()[1] == 3 + gpu).unwrap().number()
}

/// Memory from `hipMalloc` and from a runtime's pool belongs to one GPU, and has an end.
pub fn owners() {
    for (kind, gpu) in [(Kind::Pool, 0), (Kind::Pool, 1), (Kind::Device, 0), (Kind::Device, 1)] {
        let (pointer, owner, other) = (foreign(SIZE, kind, gpu as i32), numbered(gpu), numbered(1 - gpu));
        let info = ompmem::pointer_info(pointer.wrapping_add(16)).unwrap();
        assert_eq!(
            (info.device, info.base, info.size, info.memory),
            (owner, pointer as usize, SIZE, MemoryKind::Device)
        );
        use_to_its_end(pointer, owner);
        for wrong in [other, -1] {
            assert!(memset(pointer, 1, wrong).unwrap_err().contains(&format!("belongs to device {owner}")));
        }
        // The other GPU has not been given access to it.
        let mut copy = Device::new(other).unwrap().alloc::<u8>(SIZE).unwrap();
        // SAFETY: both blocks have that size.
        succeeds(unsafe { omp_target_memcpy(copy.as_mut_ptr(), pointer, SIZE, 0, 0, other, owner) });
        assert_eq!(copy.to_vec().unwrap(), read(pointer, owner));
    }
}

pub fn host_pools() {
    for kind in [Kind::HostPool, Kind::Pinned] {
        let pointer = foreign(SIZE, kind, 0);
        let info = ompmem::pointer_info(pointer).unwrap();
        assert_eq!((info.base, info.size, info.memory), (pointer as usize, SIZE, MemoryKind::Pinned));
        [0, 1].into_iter().for_each(|device| use_to_its_end(pointer, device));
        assert_eq!(read(pointer, -1), read(pointer, 1));
        memset(pointer, 1, -1).unwrap();
    }
}

/// The driver ends the process if the host touches an alias, or a kernel the host's address of registered memory.
pub fn registered() {
    let (alias, mut ours) = (foreign(SIZE, Kind::Alias, 0), devices()[0].alloc::<u8>(SIZE).unwrap());
    use_to_its_end(alias, 0);
    assert!(memset(alias, 1, -1).is_err());
    for kind in [Kind::Registered, Kind::Managed] {
        let host = foreign(SIZE, kind, 0);
        [-1, 0, 1].into_iter().for_each(|device| memset(host, 2, device).unwrap());
        assert!(memset(host.wrapping_add(SIZE - 1), 3, 0).is_err());
        assert_eq!(read(host, -1), [2; SIZE]);
        let (starts, sizes) = ([ours.as_mut_ptr(), host, alias], [SIZE; 3]);
        // SAFETY: each block has that size.
        succeeds(unsafe { ompx_target_fill_batch(starts.as_ptr(), sizes.as_ptr(), 3, [1, 2, 3].as_ptr(), 3, 0) });
        assert!(starts.iter().all(|&start| read(start, 0) == [1, 2, 3].repeat(SIZE / 3)));
        let (volume, whole, origin) = ([100, 2], [100, 9], [0; 2]);
        let [volume, whole, origin] = [&volume, &whole, &origin].map(|list| list.as_ptr());
        // SAFETY: the box has fewer bytes than either block.
        succeeds(unsafe { omp_target_memcpy_rect(starts[0], host, 1, 2, volume, origin, origin, whole, whole, 0, -1) });
    }
}

/// With XNACK a GPU can use all host memory. Only on an APU can the host use the GPU's.
pub fn xnack() {
    let is_apu = std::env::var("TEST_ROCM_XNACK").unwrap() == "apu";
    let (mut host, mut block) = (vec![0; SIZE], devices()[0].alloc::<u8>(SIZE).unwrap());
    let (h, d) = (host.as_mut_ptr(), block.as_mut_ptr());
    assert_eq!((memset(h, 3, 0), read(h, 1), omp_target_is_accessible(h, SIZE, 0)), (Ok(()), vec![3; SIZE], 1));
    // SAFETY: both blocks have that size.
    succeeds(unsafe { omp_target_memcpy(d, h, SIZE, 0, 0, 0, 0) });
    assert_eq!(block.to_vec().unwrap(), [3; SIZE]);
    assert!(memset(std::ptr::without_provenance_mut(4096), 1, 0).is_err());
    assert!(ompmem::pointer_info(h).is_err());
    assert_eq!([memset(d, 4, -1).is_ok(), memset(d, 4, 1).is_ok()], [is_apu; 2]);
    assert_eq!(block.to_vec().unwrap(), [if is_apu { 4 } else { 3 }; SIZE]);
    workout(devices()[1]).unwrap();
}

/// HIP cannot say which of two partitions has a pool's memory, so neither takes it.
pub fn partitions() {
    let theirs = foreign(SIZE, Kind::Pool, 1);
    assert_eq!([memset(theirs, 1, 0).is_ok(), memset(theirs, 1, 1).is_ok()], [false, plugin() == "hsa"]);
    use_to_its_end(foreign(SIZE, Kind::Device, 1), 1);
}

/// The plugins of the first devices, which are all the AMD GPUs.
pub fn each_gpu_once(expected: &str) {
    // This loads the driver, which makes up for the missing /dev/kfd.
    assert_eq!(driver().allocations.load(SeqCst), 0);
    let amd: Vec<_> = Device::all().into_iter().filter(|device| device.info().vendor == "amd").collect();
    assert_eq!(amd.iter().map(|device| device.info().plugin).collect::<Vec<_>>(), [expected; 2]);
}

pub fn old_hip() {
    assert_eq!(devices().map(|device| &*device.info().uid), ["AMDGPU-0a3d:03:07", "AMDGPU-0a3d:04:07"]);
    workout(devices()[1]).unwrap();
    owners();
    assert!(memset(vec![0; SIZE].as_mut_ptr(), 1, 0).is_err());
}

fn failure(result: ompmem::Result<()>) -> (&'static str, String) {
    assert_eq!(driver().pending.load(SeqCst), 0, "a command outlived its call");
    match result {
        Err(Error::Driver { cause: DriverError::Call { call, name, .. }, .. }) => (call, name),
        other => panic!("{other:?}"),
    }
}

/// Each row is a copy that waits for the one before.
pub fn failed_copies() {
    let (mut block, source) = (devices()[0].alloc::<u8>(SIZE).unwrap(), pattern(SIZE));
    let [spread, packed] = [&[5, 7], &[5, 3]].map(|dimensions| Window { offsets: &[0, 0], dimensions });
    for copy in 1..=5 {
        gpu().copies_to_failure.store(copy, SeqCst);
        assert_eq!(
            failure(block.copy_rect_from(spread, &source, packed, &[5, 3])),
            ("a copy", "HSA_STATUS_ERROR".into())
        );
    }
    workout(devices()[0]).unwrap();
}

pub fn stopped_queue() {
    let mut block = devices()[0].alloc::<u8>(4000).unwrap();
    // A long pattern takes two kernels.
    gpu().kernels_to_failure.store(1, SeqCst);
    for _ in 0..2 {
        assert_eq!(
            failure(block.fill_pattern(&pattern(1000))),
            ("the GPU's queue", "HSA_STATUS_ERROR_EXCEPTION".into())
        );
    }
    block.copy_from(&pattern(4000)[..]).unwrap();
    workout(devices()[1]).unwrap();
}

/// Each box of a rank above 3 is a launch: more than a stream has slots for, in a queue of four packets.
pub fn many_packets() {
    let fill = |value| {
        let mut block = devices()[0].alloc::<u8>(100 * 3 * 66 * 3).unwrap();
        let window = Window { offsets: &[0; 4], dimensions: &[100, 3, 66, 3] };
        block.fill_rect(value, &[100, 2, 65, 2], window).unwrap();
        assert_eq!(block.to_vec().unwrap().iter().filter(|&&byte| byte == value).count(), 100 * 2 * 65 * 2);
    };
    let launches = gpu().launches.load(SeqCst);
    std::thread::scope(|scope| (1..5).for_each(|value| drop(scope.spawn(move || fill(value)))));
    assert!(gpu().launches.load(SeqCst) - launches >= 400);
}

/// Without our kernels, the copy engine takes a box whose pitches are multiples of 4 in one command.
pub fn engine_boxes(commands: i64) {
    let mut block = devices()[0].upload(&pattern(40 * 20 * 12)).unwrap();
    let [left, right] = [&[0, 0, 1], &[20, 1, 6]].map(|offsets| Window { offsets, dimensions: &[40, 20, 12] });
    assert_eq!(growth([&driver().commands], || block.copy_rect_within(left, right, &[10, 10, 5])), [commands]);
    assert_eq!(
        block.to_vec().unwrap()[(29 * 20 + 10) * 12 + 6..][..5],
        pattern(40 * 20 * 12)[(9 * 20 + 9) * 12 + 1..][..5]
    );
}

/// HSA cannot lock such pages, so they must be staged.
pub fn read_only_source() {
    static SOURCE: [u8; 300_000] = [7; _];
    for bytes in [1, 65_537, SOURCE.len()] {
        assert!(devices()[0].upload(&SOURCE[..bytes]).unwrap().to_vec().unwrap() == SOURCE[..bytes]);
    }
}
