//! The clock of trace records.

use process::loader;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// The bits of what `omp_get_wtime` is ahead of our clock, in seconds. For GCC's it is 0.
static HOST_AHEAD: AtomicU64 = AtomicU64::new(0);

/// Every device's clock: nanoseconds of `CLOCK_MONOTONIC`.
#[inline]
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is writable, and this clock always exists.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// A time of [`now`] as `omp_get_wtime` would have given it.
pub fn on_host(time: u64) -> f64 {
    time as f64 / 1e9 + f64::from_bits(HOST_AHEAD.load(SeqCst))
}

/// Measures the other runtime's `omp_get_wtime` against our clock, once. libomp's counts from 1970.
pub fn follow_host_clock() {
    let Some(wtime) = loader::first_definition(c"omp_get_wtime") else { return };
    // SAFETY: OpenMP fixes the type of the function with this name.
    let wtime: extern "C" fn() -> f64 = unsafe { loader::function_at(wtime) };
    // A delay between the two readings makes the difference smaller.
    let ahead = (0..4).map(|_| wtime() - now() as f64 / 1e9).fold(f64::MIN, f64::max);
    let _measured_before = HOST_AHEAD.compare_exchange(0, ahead.to_bits(), SeqCst, SeqCst);
}
