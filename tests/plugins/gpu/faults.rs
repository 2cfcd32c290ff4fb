//! Full devices, failing calls and fork.

use super::control::{Kind, by_vendor, foreign, gpu, plugin};
use ompmem::{Device, DriverError, Error, MemoryKind};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering::SeqCst;
use support::common;
use support::counts::{devices, driver, fail, fail_each_call, growth, symbol};
use support::ffi::*;
use support::scenario::{pattern, workout};

/// The device has 16 MiB.
pub fn full() {
    let device = devices()[0];
    let allocations = || driver().allocations.load(SeqCst);
    drop([4, 5, 6].map(|mebibytes| device.alloc::<u8>(mebibytes << 20).unwrap()));
    assert_eq!(allocations(), 3, "the cache keeps them");
    let first = device.alloc::<u8>(12 << 20).unwrap();
    assert_eq!(allocations(), 1);
    let Err(Error::OutOfMemory { bytes, device: 0, memory: Some(memory) }) = device.alloc::<u8>(5 << 20) else {
        panic!("there is no room for it");
    };
    assert_eq!((bytes, memory.live, memory.cached), (5 << 20, 12 << 20, 0));
    drop(first);

    // What is left holds this, but not the size to which the cache would round it.
    let _theirs = foreign(512 << 10, Kind::Device, 0);
    device.alloc::<u8>((15 << 20) + 1).unwrap();
    workout(device).unwrap();
}

/// The driver gives no block of more than 512 KiB, so no staging memory.
pub fn cramped() {
    workout(devices()[0]).unwrap();
    assert_eq!(gpu().pinned_bytes.load(SeqCst), 0);
    let source = pattern(300_000);
    assert!(devices()[0].upload(&source).unwrap().to_vec().unwrap() == source);
}

pub fn named() {
    let mut buffer = devices()[0].alloc::<u8>(64).unwrap();
    let [calls] = growth([&driver().calls], || buffer.memset(1));
    gpu().fail_status.store(700, SeqCst);
    // The wait is the last call, but for popping CUDA's context.
    fail(calls - by_vendor(2, 1), 1);
    // SAFETY: the range is the buffer.
    assert!(unsafe { omp_target_memset(buffer.as_mut_ptr(), 2, 64, 0) }.is_null());
    let cause = by_vendor(
        "cuStreamSynchronize failed with CUDA_ERROR_ILLEGAL_ADDRESS",
        "hipStreamSynchronize failed with hipErrorIllegalAddress",
    );
    assert_eq!(last_error(), format!("omp_target_memset: device 0: {cause} (700)"));
}

pub fn shut_down() {
    let device = devices()[0];
    let mut buffer = device.alloc::<u8>(64).unwrap();
    gpu().fail_status.store(4, SeqCst);
    fail(0, 1000);
    assert!(matches!(buffer.memset(1), Err(Error::Driver { cause: DriverError::Call { code: 4, .. }, .. })));
    drop(buffer);
    assert_eq!(device.trim(), Ok(64));
}

pub fn each_call() {
    let [first, second] = devices();
    let source = pattern(4099).repeat(1030);
    fail_each_call(if plugin() == "hip" { "hipErrorUnknown" } else { "an unknown error" }, || {
        workout(second)?;
        let large = second.upload(&source)?;
        assert!(large.to_vec()? == source);
        for memory in [MemoryKind::Device, MemoryKind::Pinned, MemoryKind::Shared] {
            let mut buffer = first.alloc_in::<u8>(100, memory)?;
            buffer.copy_from(&large[..100])?;
            assert_eq!(buffer.to_vec()?, source[..100]);
        }
        first.trim().map(drop)
    });
}

/// Runs `body` in the child of a fork.
fn in_child(body: impl FnOnce()) {
    // SAFETY: the child runs only `body`, which the library promises to survive, and then ends.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(30);
            libc::_exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err().into());
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

pub fn fork() {
    in_child(|| workout(devices()[0]).expect("a driver that has not started works in a child"));

    let [first, second] = devices();
    let [mut busy, mut idle] = [(); 2].map(|()| first.alloc::<u8>(64).unwrap());
    let mut pinned = first.alloc_in::<u8>(64, MemoryKind::Pinned).unwrap();
    let theirs = foreign(64, Kind::Device, 0);
    gpu().absent_threads.store(2, SeqCst);
    std::thread::scope(|scope| {
        scope.spawn(|| busy.memset(1).unwrap());
        while gpu().absent_threads.load(SeqCst) > 1 {
            std::thread::yield_now();
        }
        // The other thread is now in the driver, which ends a child that calls it.
        in_child(|| {
            let lost = |device| Some(Error::Forked { device });
            assert_eq!(idle.memset(2).err(), lost(0));
            assert_eq!(idle.to_vec().err(), lost(0));
            assert_eq!(pinned.memset(2).err(), lost(0));
            assert_eq!(first.trim().err(), lost(0));
            assert_eq!(second.alloc::<u8>(1).err(), lost(1));
            assert!(ompmem::pointer_info(theirs).is_err());
            workout(Device::host().unwrap()).unwrap();
        });
        idle.memset(3).unwrap();
    });
    assert_eq!([busy.to_vec().unwrap(), idle.to_vec().unwrap()], [[1; 64], [3; 64]]);
}

/// Breaks a rule by calling the driver directly.
fn misuse(rule: &str) {
    type Fill = extern "C" fn(*mut u8, u32, usize, usize) -> u32;
    let [create, fill, free] = by_vendor(
        ["cuStreamCreate", "cuMemsetD32Async", "cuMemFree_v2"],
        ["hipStreamCreateWithFlags", "hipMemsetD32Async", "hipFree"],
    );
    // SAFETY: the symbols have these types.
    let (create, fill, free): (extern "C" fn(&mut usize, u32) -> u32, Fill, extern "C" fn(*mut u8) -> u32) =
        unsafe { (symbol(create), symbol(fill), symbol(free)) };
    devices();
    let choose = |device| super::control::current_device().set(device);
    let ([here, there], mut stream) = ([0, 1].map(|device| foreign(64, Kind::Device, device)), 0);
    choose(0);
    assert_eq!([create(&mut stream, 1), fill(here, 1, 16, stream)], [0; 2]);
    let address = here as usize;
    let fill_from = move |device| {
        choose(device);
        fill(address as *mut u8, 1, 1, stream)
    };
    match rule {
        "aligned" => fill(here.wrapping_add(2), 1, 1, stream),
        "stays in its allocation" => fill(here, 1, 17, stream),
        "peer access" => fill(there, 1, 1, stream),
        "no pending command" => free(here),
        "capture is not disturbed" => {
            gpu().capturing.store(1, SeqCst);
            free(foreign(64, Kind::Device, 0))
        }
        "access to mapped memory" => fill(foreign(256, Kind::Reserved, 0), 1, 33, stream),
        "its own device current" => {
            super::control::enable_peer(1);
            fill_from(1)
        }
        "do not share" => std::thread::spawn(move || fill_from(0)).join().unwrap(),
        // SAFETY: the page is mapped without access, so the read ends the process, as it is meant to.
        _ => unsafe { here.read_volatile().into() },
    };
}

/// The same for HSA.
fn misuse_hsa(rule: &str) {
    type Copy = extern "C" fn(*mut u8, usize, *const u8, usize, usize, u32, *const usize, usize) -> u32;
    type Create = extern "C" fn(i64, u32, usize, &mut usize) -> u32;
    // SAFETY: the symbols have these types.
    let (copy, create, store, free): (Copy, Create, extern "C" fn(usize, i64), extern "C" fn(*mut u8) -> u32) = unsafe {
        let store = symbol("hsa_signal_store_screlease");
        (symbol("hsa_amd_memory_async_copy"), symbol("hsa_signal_create"), store, symbol("hsa_amd_memory_pool_free"))
    };
    const FIRST_GPU: usize = 0xa000;
    let ours = devices()[0].alloc::<u8>(64).unwrap().as_mut_ptr();
    let ([here, there], mut signals) = ([0, 1].map(|device| foreign(64, Kind::Pool, device)), [0; 3]);
    signals.iter_mut().zip([1, 1, 0]).for_each(|(signal, value)| assert_eq!(create(value, 0, 0, signal), 0));
    let copy = |from, bytes, signal| copy(here, FIRST_GPU, from, FIRST_GPU, bytes, 1, &signals[2], signal);
    assert_eq!(copy(ours, 64, signals[0]), 0);
    match rule {
        "stays in its allocation" => _ = copy(ours, 65, signals[1]),
        "peer access" => _ = copy(there, 64, signals[1]),
        "pageable memory" => _ = copy([0; 64].as_ptr(), 64, signals[1]),
        "a raised signal of its own" => _ = copy(ours, 64, signals[0]),
        "all have seen it fall" => store(signals[2], 1),
        "no pending command" => _ = free(here),
        // SAFETY: the page is mapped without access, so the read ends the process, as it is meant to.
        _ => _ = unsafe { here.read_volatile() },
    }
}

/// The other tests rely on the driver to notice these.
pub fn strictness() {
    if let Ok(rule) = std::env::var("BROKEN_RULE") {
        // SAFETY: it only keeps this process from leaving a core file.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
        return if plugin() == "hsa" { misuse_hsa(&rule) } else { misuse(&rule) };
    }
    let breaking =
        |rule| common::run(std::process::Command::new(std::env::current_exe().unwrap()).env("BROKEN_RULE", rule));
    let particular: &[_] = match &*plugin() {
        "hsa" => &["pageable memory", "a raised signal of its own", "all have seen it fall"],
        _ => &[
            "aligned",
            "its own device current",
            "do not share",
            "capture is not disturbed",
            "access to mapped memory",
        ],
    };
    for &rule in ["stays in its allocation", "peer access", "no pending command"].iter().chain(particular) {
        let ran = breaking(rule);
        assert!(ran.status.signal() == Some(libc::SIGABRT) && ran.stderr.contains(rule), "{ran:?}");
    }
    assert_eq!(breaking("the host cannot read device memory").status.signal(), Some(libc::SIGSEGV));
}
