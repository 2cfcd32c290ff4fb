//! The functions of OpenACC that we call in libgomp, and the device that it has given a thread.

use crate::directive::Array;
use crate::manager::HOST;
use once_cell::race::OnceBox;
use process::loader::{self, Library};
use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// `acc_device_host`.
pub const DEVICE_HOST: c_int = 2;

/// OpenACC and libgomp's ABI fix the types. The functions that are declared safe use an address only as a key.
pub struct Libgomp {
    device_type: extern "C" fn() -> c_int,
    device_number: extern "C" fn(c_int) -> c_int,
    pub device_address: extern "C" fn(usize) -> usize,
    pub is_present: extern "C" fn(usize, usize) -> c_int,
    pub wait: extern "C" fn(c_int),
    pub wait_all: extern "C" fn(),
    pub begin_data: unsafe extern "C" fn(c_int, usize, Array<usize>, Array<usize>, *const u16),
    pub end_data: unsafe extern "C" fn(),
}

static LIBGOMP: OnceBox<Libgomp> = OnceBox::new();
static HAS_TOOL: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The last device of a plugin's to which this thread was attached.
    static ATTACHED: Cell<Option<i32>> = const { Cell::new(None) };
}

/// libgomp attaches this thread to the device with this number.
pub fn note_attached(device: i32) {
    ATTACHED.set(Some(device));
}

/// Looks the functions up, and returns whether they are those of the only OpenACC runtime.
pub fn find() -> bool {
    let runtimes = loader::libraries(|library| library.defines(c"acc_malloc"));
    let [library] = &runtimes[..] else { return false };
    let registers = |it: &Library| !it.defines(c"acc_malloc") && it.imports(|name| name == "acc_prof_register");
    let is_named = std::env::var_os("ACC_PROFLIB").is_some_and(|libraries| !libraries.is_empty());
    HAS_TOOL.fetch_or(is_named || !loader::libraries(registers).is_empty(), SeqCst);
    Libgomp::load(library).map(|found| LIBGOMP.get_or_init(|| Box::new(found))).is_some()
}

/// Whether a tool may use OpenACC's profiling interface. It would take the checker's steps for the program's.
pub fn has_tool() -> bool {
    HAS_TOOL.load(SeqCst)
}

pub fn get() -> Option<&'static Libgomp> {
    LIBGOMP.get()
}

impl Libgomp {
    fn load(library: &Library) -> Option<Self> {
        library.defines(c"GOMP_PLUGIN_fatal").then_some(())?;
        // SAFETY: see the type.
        unsafe {
            Some(Self {
                device_type: library.function(c"acc_get_device_type")?,
                device_number: library.function(c"acc_get_device_num")?,
                device_address: library.function(c"acc_deviceptr")?,
                is_present: library.function(c"acc_is_present")?,
                wait: library.function(c"acc_wait")?,
                wait_all: library.function(c"acc_wait_all")?,
                begin_data: library.function(c"GOACC_data_start")?,
                end_data: library.function(c"GOACC_data_end")?,
            })
        }
    }

    /// The device of this thread's next call.
    ///
    /// If that call `opens` a device for a thread without one, this does so first. Otherwise it must not, because
    /// `acc_init` ends the program if the device is open.
    pub fn device(&self, opens: bool) -> i32 {
        if opens {
            (self.device_address)(0);
        } else if ATTACHED.get().is_none() {
            return HOST;
        }
        match (self.device_type)() {
            DEVICE_HOST => HOST,
            of_plugin => ATTACHED.get().unwrap_or_else(|| (self.device_number)(of_plugin)),
        }
    }
}
