//! Watching the test driver that `TEST_DRIVER` names, and making it fail.

use crate::common;
use ompmem::{Device, DriverError, Error};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

/// `test_driver_counts` of counts.h.
#[repr(C)]
pub struct Counts {
    pub calls: AtomicI64,
    pub failures: AtomicI64,
    pub commands: AtomicI64,
    pub fills: AtomicI64,
    pub waits: AtomicI64,
    pub uploaded_bytes: AtomicI64,
    pub relaxed_allocations: AtomicI64,
    pub pending: AtomicI64,
    pub allocations: AtomicI64,
    pub objects: AtomicI64,
    pub fail_from: AtomicI64,
    pub fail_until: AtomicI64,
}

/// # Safety
/// `T` is the type of that symbol in the driver.
pub unsafe fn symbol<T: Copy>(name: &str) -> T {
    // SAFETY: the file is the test driver, which stays loaded; the rest is the caller's contract.
    unsafe {
        let library = libloading::Library::new(std::env::var("TEST_DRIVER").unwrap()).unwrap();
        *Box::leak(Box::new(library)).get::<T>(name).unwrap()
    }
}

pub fn driver() -> &'static Counts {
    // SAFETY: the symbol has this layout.
    unsafe { symbol("test_driver_counts") }
}

/// Makes `count` calls fail, after `after` more have succeeded.
pub fn fail(after: i64, count: i64) {
    let from = driver().calls.load(SeqCst) + after;
    driver().fail_from.store(from, SeqCst);
    driver().fail_until.store(from + count, SeqCst);
}

/// How much `work` adds to each counter.
pub fn growth<const N: usize>(counters: [&AtomicI64; N], work: impl FnOnce() -> ompmem::Result<()>) -> [i64; N] {
    let before = counters.map(|counter| counter.load(SeqCst));
    work().unwrap();
    assert_eq!(driver().pending.load(SeqCst), 0, "a command outlived its call");
    std::array::from_fn(|index| counters[index].load(SeqCst) - before[index])
}

pub fn devices() -> [Device; 2] {
    [0, 1].map(|number| Device::new(number).unwrap())
}

/// The call that this process is to fail, if [`again_failing`] started it.
pub fn failing_call() -> Option<i64> {
    Some(std::env::var("FAILING_CALL").ok()?.parse().unwrap())
}

/// Runs this scenario again in a new process, so that the calls of a first use can fail too.
pub fn again_failing(call: i64) -> String {
    let mut command = common::command(std::env::current_exe().unwrap());
    common::run(command.env("FAILING_CALL", call.to_string())).succeeded().stdout
}

/// Fails each call of `work` in turn. An error must name `status`, `work` must then succeed, and
/// the driver must be left with no more than if nothing had failed.
pub fn fail_each_call(status: &str, work: impl Fn() -> ompmem::Result<()>) {
    let Some(call) = failing_call() else {
        let [calls] = growth([&driver().calls], work);
        let left = |call| -> [i64; 2] {
            let output = again_failing(call);
            // A tool's buffered output may come before it on the line.
            serde_json::from_str(output.lines().find_map(|line| line.split_once("left: ")).unwrap().1).unwrap()
        };
        let clean = left(-1);
        for call in 0..calls {
            let left = left(call);
            assert!(left[0] <= clean[0] && left[1] <= clean[1], "after call {call} failed: {left:?}, not {clean:?}");
        }
        return;
    };
    fail(call, 1);
    let outcome = work();
    assert_eq!((driver().failures.load(SeqCst), driver().pending.load(SeqCst)), (i64::from(call >= 0), 0));
    if let Err(error) = outcome {
        assert!(
            matches!(&error, Error::Driver { cause: DriverError::Call { name, .. }, .. } if name == status),
            "{error}"
        );
    }
    work().unwrap();
    for device in devices() {
        device.trim().unwrap();
    }
    println!("left: {:?}", [&driver().allocations, &driver().objects]);
}
