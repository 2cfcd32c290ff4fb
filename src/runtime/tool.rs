//! Connects to the OMPT tool that libomp has started.
//!
//! `ompt_libomp_connect` starts libomp and lends its callbacks. It also remembers its last caller,
//! and notifies only that one when the tool ends. That must be libomptarget, so we go before it.

use super::host::LIBOMP;
use super::libomptarget::{self, is_unwatched};
use crate::config;
use ompt::runtime::{GetCallback, Options};
use process::loader;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// libomptarget finds the tool through a library of exactly this name, and is silent without it.
pub const NAME: &CStr = c"libomp.so";

/// How long to wait for the loader's lock, whose holder may be waiting for this thread.
const PATIENCE: Duration = Duration::from_secs(2);

static CONNECTED: AtomicBool = AtomicBool::new(false);
static ATTACHED: AtomicBool = AtomicBool::new(false);
static REACHED: once_cell::race::OnceBool = once_cell::race::OnceBool::new();

/// `ompt_start_tool_result_t`.
#[repr(C)]
pub struct Connector {
    pub initialize: unsafe extern "C" fn(Lookup, c_int, *mut c_void) -> c_int,
    pub finalize: extern "C" fn(*mut c_void),
    pub data: u64,
}

/// `ompt_function_lookup_t`, for the one name that we ask about.
pub type Lookup = unsafe extern "C" fn(*const c_char) -> Option<GetCallback>;

/// libomp calls this only if it has a tool.
unsafe extern "C" fn initialize(lookup: Lookup, host: c_int, _: *mut c_void) -> c_int {
    ATTACHED.store(true, SeqCst);
    // From LLVM 23 on. Before, this is 0 whatever the devices are, and events have their number.
    if host == -1 {
        ompt::runtime::number_host_minus_one();
    }
    // SAFETY: the name is a C string, and what libomp gives for it works on any thread, for ever.
    process::contain_panic(|| unsafe {
        match lookup(c"ompt_get_callback".as_ptr()) {
            Some(get) => ompt::runtime::attach(Options { host_device: 0, strict: config::get().strict_ompt }, get),
            None => tracing::warn!("libomp does not share its tool's callbacks, so the tool misses our operations"),
        }
    });
    1
}

extern "C" fn finalize(_: *mut c_void) {}

/// Whether it is for libomp to start and finalise a tool.
pub fn belongs_to_runtime() -> bool {
    LIBOMP.get().is_some()
}

pub(super) fn is_attached() -> bool {
    ATTACHED.load(SeqCst)
}

/// Connects to the tool, which must happen before libomptarget starts.
pub fn connect_before_libomptarget() {
    let Some(libomp) = LIBOMP.get().filter(|_| !CONNECTED.swap(true, SeqCst)) else { return };
    // Its `ompt_get_callback` is kept for good.
    if !libomp.library.pin_within(PATIENCE) {
        return tracing::warn!("the loader is busy with libomp, so a tool misses our operations");
    }
    // SAFETY: this is the function's type, and the connector is never freed.
    unsafe {
        match libomp.library.function::<unsafe extern "C" fn(&'static mut Connector)>(c"ompt_libomp_connect") {
            Some(connect) => connect(Box::leak(Box::new(Connector { initialize, finalize, data: 0 }))),
            None => tracing::warn!("this libomp has no ompt_libomp_connect, so a tool misses our operations"),
        }
    }
}

/// Reports our operations to libomp's tool from now on, if it has one.
pub fn connect() {
    if is_unwatched() {
        tracing::warn!("libomptarget has reached libomp's tool first, so a tool misses our operations");
    } else {
        connect_before_libomptarget();
    }
}

/// The path of libomp, if it is loaded and libomptarget does not find it.
pub fn hidden_libomp() -> Option<&'static CStr> {
    Some(LIBOMP.get().filter(|_| loader::keep(NAME) == Some(false))?.library.path())
}

/// Whether there is a tool, and libomptarget reports to it.
pub fn is_reached_by_libomptarget() -> bool {
    // Intel's libomptarget asks for its own libomp.
    is_attached() && REACHED.get_or_init(|| loader::keep(NAME) != Some(false) || libomptarget::is_intels())
}

/// The `omp_control_tool` that the code at `caller` would reach without ompmem.
pub fn control_routine(caller: usize) -> Option<usize> {
    const ROUTINE: &CStr = c"omp_control_tool";
    let mut is_after_us = false;
    // One that comes before us, or another copy of ompmem, would pass the call back here.
    let others = loader::candidates(|library| {
        let is_us = library.holds(control_routine as fn(_) -> _ as usize);
        is_after_us |= is_us;
        is_after_us && !is_us && library.defines(ROUTINE) && !library.defines(c"ompx_target_last_error")
    });
    let reached = others.iter().find(|library| library.is_permanent() || library.is_linked_by(caller));
    reached.or(others.first()).or_else(|| Some(&LIBOMP.get()?.library))?.address(ROUTINE)
}
