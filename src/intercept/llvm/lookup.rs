//! Intercepts libomptarget's look-ups of functions and its calls of a linked driver, and adopts the GPUs that it starts.
//!
//! Its plugins are built in, or in ROCm 6.2 are libraries of their own. It starts the GPUs that an image can run on
//! while that image is registered, and numbers them in that order.

use super::{heap, opencl, tool_events, without_ompt};
use crate::intercept::driver::devices::{self, Started};
use crate::intercept::driver::{cuda, hsa, linked};
use crate::intercept::hook::{self, Lookup, Replace, dlsym_with, guarded};
use crate::intercept::profiling;
use crate::profiler;
use crate::runtime::{self, OffloadRuntime, libomptarget};
use process::loader::{self, Library};
use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// `llvm::sys::DynamicLibrary::getAddressOfSymbol`.
const GET_ADDRESS: &CStr = c"_ZN4llvm3sys14DynamicLibrary18getAddressOfSymbolEPKc";

static ORIGINAL_GET_ADDRESS: AtomicUsize = AtomicUsize::new(0);
/// If not, its look-ups are intercepted only for the profiler.
static INTERCEPTS_MAPS: AtomicBool = AtomicBool::new(false);

fn replacement(name: &CStr, found: usize) -> Option<usize> {
    match name.to_bytes() {
        bytes if bytes.starts_with(b"ompt_") => tool_events::replacement(name, found),
        _ if !INTERCEPTS_MAPS.load(SeqCst) => None,
        // It looks every function of a plugin up before it calls one.
        b"__tgt_rtl_init_plugin" => {
            loader::libraries(|library| library.holds(found)).iter().for_each(redirect_plugin);
            None
        }
        bytes if bytes.starts_with(b"__tgt_") => None,
        bytes if bytes.starts_with(b"hsa_") => hsa::intercept(name, found),
        bytes if bytes.starts_with(b"cl") => profiler::checking().and_then(|_| opencl::replacement(name, found)),
        _ => cuda::intercept(name, found),
    }
}

unsafe extern "C" fn get_address(library: usize, name: *const c_char) -> usize {
    // SAFETY: this is the call that libomptarget meant to make, and its name is a C string.
    unsafe {
        let found = loader::function_at::<Lookup>(ORIGINAL_GET_ADDRESS.load(SeqCst))(library, name);
        hook::answer(name, found, replacement)
    }
}

/// Returns whether its look-ups are now intercepted.
fn redirect_lookups(library: &Library) -> bool {
    // SAFETY: each function replaces the one that is named, and images are registered one at a time.
    unsafe {
        // It has LLVM's support library beside it, or linked in.
        let through_libllvm = library.reached_from_here(GET_ADDRESS).is_some_and(|original| {
            ORIGINAL_GET_ADDRESS.store(original, SeqCst);
            library.redirect(GET_ADDRESS, get_address as Lookup as usize)
        });
        through_libllvm || library.redirect(c"dlsym", dlsym_with!(replacement))
    }
}

/// Sets the hooks that the settings ask for. Returns whether the runtime's calls of its drivers are intercepted.
fn set_hooks(runtime: &OffloadRuntime, is_profiling: bool) -> bool {
    let intercepts_maps = devices::are_wanted();
    INTERCEPTS_MAPS.store(intercepts_maps, SeqCst);
    if is_profiling {
        tool_events::prepare(&runtime.library);
    }
    let is_redirected = (is_profiling || intercepts_maps) && redirect_lookups(&runtime.library);
    if intercepts_maps {
        heap::redirect_settings(&runtime.library);
    }
    let is_known = intercepts_maps && (redirect_linked(&runtime.library) || is_redirected);
    if intercepts_maps && !is_known {
        devices::log_not_intercepted("libomptarget does not call its driver in a way that we know");
    }
    is_known
}

/// Returns whether it is linked with a driver. If its calls of that cannot be intercepted, the log says why.
fn redirect_linked(library: &Library) -> bool {
    let mut is_linked = false;
    for (driver, replace) in [(cuda::FILE, cuda::intercept as Replace), (hsa::FILE, hsa::intercept)] {
        // SAFETY: each hook stands for the driver's function, and images are registered one at a time.
        let result = unsafe { linked::redirect(library, driver, replace) };
        is_linked |= result.inspect_err(|why| devices::log_not_intercepted(why)).unwrap_or(true);
    }
    is_linked
}

fn redirect_plugin(plugin: &Library) {
    redirect_lookups(plugin);
    redirect_linked(plugin);
    heap::redirect_settings(plugin);
}

/// Runs `register`, which passes a new user on to libomptarget, and adopts the GPUs that this starts.
pub fn around_registration(register: impl FnOnce()) {
    static IS_INTERCEPTED: process::Once<bool> = process::Once::new();
    let before = guarded(|| {
        runtime::search();
        let (runtime, is_profiling) = (runtime::llvm_offload()?, profiling::for_new_code());
        let count = || libomptarget::has_users().then(|| runtime.device_count()).flatten().unwrap_or(0);
        IS_INTERCEPTED.get_or_make(|| set_hooks(runtime, is_profiling))?.then(|| (runtime, count()))
    });
    register();
    if let Some((runtime, count)) = before.flatten() {
        guarded(|| {
            adopt(runtime, count);
            without_ompt::note_if_watched(runtime);
        });
    }
}

/// `first` is the number of devices that it had before.
fn adopt(runtime: &'static OffloadRuntime, first: i32) {
    let (started, numbers) = (devices::take_started(), first..runtime.device_count().unwrap_or(0));
    // Asking for a device's UID loads its images, which should come after its adoption.
    let may_have_host_devices = started.len() < numbers.len();
    let is_host_device = |&number: &i32| may_have_host_devices && runtime.is_host_device(runtime.uid(number).flatten());
    let (host_devices, numbers): (Vec<_>, Vec<_>) = numbers.partition(is_host_device);
    heap::adopt_host_devices(runtime, &host_devices);
    if numbers.is_empty() {
        return;
    }
    if started.len() != numbers.len() {
        let of_cuda = cuda::is_in_use().then(|| cuda::driver().err()).flatten();
        let why = of_cuda.or_else(|| hsa::is_in_use().then(|| hsa::machine().err()).flatten());
        let why = why.as_deref().unwrap_or("not all of its new devices are NVIDIA's or AMD's GPUs");
        return devices::log_not_intercepted(why);
    }
    for (number, gpu) in numbers.into_iter().zip(started) {
        let adopted = match gpu {
            // SAFETY: the runtime has retained it from that driver.
            Started::Cuda { context } => cuda::driver().map(|it| unsafe { cuda::adopt(it, runtime, number, context) }),
            Started::Hsa { ordinal } => hsa::machine().map(|machine| hsa::adopt(machine, runtime, number, ordinal)),
            Started::OpenCl { context, device } => {
                // SAFETY: the runtime has just made a queue for them.
                unsafe { opencl::adopt(runtime, number, context, device) };
                Ok(())
            }
        };
        adopted.unwrap_or_else(|why| devices::log_not_intercepted(&why));
    }
}
