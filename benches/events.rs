//! What reporting one operation costs, apart from the operation: `cargo bench --bench events`.
//!
//! A process starts its tool once, so the cases run in this order.

use criterion::{Criterion, criterion_group, criterion_main};
use ompt::runtime::{self, Options, Outcome};
use ompt::{DataOp, Op, Place};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};

type Lookup = extern "C" fn(*const c_char) -> *const c_void;
type Pointer = *mut c_void;

const DEVICE_INITIALIZE: c_int = 12;
const TARGET_DATA_OP_EMI: c_int = 34;
const RECORD_BYTES: usize = 104;

static HOST_LOOKUP: OnceLock<Lookup> = OnceLock::new();
static DEVICE_LOOKUP: OnceLock<Lookup> = OnceLock::new();
static DEVICE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
static RECORDS: AtomicU64 = AtomicU64::new(0);

/// Calls an entry point that returns an `int`.
macro_rules! call {
    ($lookup:ident, $name:literal, $($argument:expr => $type:ty),+) => {{
        let name: &CStr = $name;
        let function = $lookup.get().expect("the tool was not started")(name.as_ptr());
        // SAFETY: each use gives the types that OpenMP fixes for the name.
        let function = unsafe { std::mem::transmute::<*const c_void, extern "C" fn($($type),+) -> c_int>(function) };
        function($($argument),+)
    }};
}

#[unsafe(no_mangle)]
extern "C" fn ompt_start_tool(_version: c_uint, _runtime: *const c_char) -> *mut [*const (); 3] {
    extern "C" fn initialize(lookup: Lookup, _host: c_int, _data: Pointer) -> c_int {
        HOST_LOOKUP.get_or_init(|| lookup);
        set_callback(DEVICE_INITIALIZE, on_device as _)
    }
    extern "C" fn on_device(_number: c_int, _type: Pointer, device: Pointer, lookup: Lookup, _text: Pointer) {
        DEVICE_LOOKUP.get_or_init(|| lookup);
        DEVICE.store(device, Relaxed);
    }
    Box::into_raw(Box::new([initialize as _, std::ptr::null(), std::ptr::null()]))
}

fn set_callback(event: c_int, function: *const ()) -> c_int {
    call!(HOST_LOOKUP, c"ompt_set_callback", event => c_int, function => *const ())
}

extern "C" fn on_data_op(
    endpoint: c_int,
    _task_data: Pointer,
    _target_data: Pointer,
    _id: Pointer,
    _optype: c_int,
    _first: Pointer,
    _first_device: c_int,
    _second: Pointer,
    _second_device: c_int,
    _bytes: usize,
    _caller: Pointer,
) {
    black_box(endpoint);
}

extern "C" fn request(_device: c_int, buffer: &mut Pointer, bytes: &mut usize) {
    // SAFETY: it has no preconditions.
    *buffer = unsafe { libc::malloc(*bytes) };
}

extern "C" fn complete(_device: c_int, buffer: Pointer, bytes: usize, _cursor: u64, _owned: c_int) {
    RECORDS.fetch_add((bytes / RECORD_BYTES) as u64, Relaxed);
    // SAFETY: it came from `request`, and the runtime is done with it.
    unsafe { libc::free(buffer) };
}

/// What the manager does around a memset.
#[inline]
fn report() {
    if runtime::active() {
        let op = DataOp::new(Op::Memset, Place { address: 0, device: 1 }, Place { address: 64, device: 0 }, 64, 1);
        runtime::begin(black_box(&op)).end(&op, Outcome { succeeded: true, device_time: None });
    }
}

fn events(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("events");
    runtime::device_initialize(0, "bench;device");
    group.bench_function("no_tool", |bencher| bencher.iter(report));

    let subscription = ompt::subscribe(|event| _ = black_box(event));
    group.bench_function("subscriber", |bencher| bencher.iter(report));
    drop(subscription);

    runtime::start(Options { host_device: 1, strict: false });
    set_callback(TARGET_DATA_OP_EMI, on_data_op as _);
    group.bench_function("callback", |bencher| bencher.iter(report));

    let device = DEVICE.load(Relaxed);
    call!(DEVICE_LOOKUP, c"ompt_set_trace_ompt", device => Pointer, 1 => c_uint, 0 => c_uint);
    call!(DEVICE_LOOKUP, c"ompt_start_trace", device => Pointer, request as _ => *const (), complete as _ => *const ());
    let mut calls = 0;
    let mut counted = || {
        calls += 1;
        report();
    };
    group.bench_function("callback_and_trace", |bencher| bencher.iter(&mut counted));
    set_callback(TARGET_DATA_OP_EMI, std::ptr::null());
    group.bench_function("trace", |bencher| bencher.iter(&mut counted));
    call!(DEVICE_LOOKUP, c"ompt_stop_trace", device => Pointer);
    assert_eq!(RECORDS.load(Relaxed), calls, "records were lost");
}

criterion_group!(benches, events);
criterion_main!(benches);
