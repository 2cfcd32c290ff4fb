//! libomptarget from LLVM 19 on, which has its plugins built in.
//!
//! It starts the GPUs that an image can run on while that image is registered, and numbers them in that order.

use super::served::{self, Started};
use super::{checked, cuda, hsa};
use crate::host_runtime::lookup::{self, Lookup, dlsym_with, guarded};
use crate::host_runtime::{self, OffloadRuntime, life};
use crate::profiler;
use process::loader::{self, Library};
use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// `llvm::sys::DynamicLibrary::getAddressOfSymbol`.
const GET_ADDRESS: &CStr = c"_ZN4llvm3sys14DynamicLibrary18getAddressOfSymbolEPKc";

static THEIR_GET_ADDRESS: AtomicUsize = AtomicUsize::new(0);
/// Its look-ups may also come to us for the profiler alone.
static IS_SERVING: AtomicBool = AtomicBool::new(false);

fn answer(name: &CStr, found: usize) -> Option<usize> {
    match name.to_bytes() {
        bytes if bytes.starts_with(b"ompt_") => profiler::llvm::answer(name, found),
        _ if !IS_SERVING.load(SeqCst) => None,
        bytes if bytes.starts_with(b"hsa_") => hsa::answer(name, found),
        _ => cuda::answer(name, found),
    }
}

unsafe extern "C" fn get_address(library: usize, name: *const c_char) -> usize {
    // SAFETY: this is the call that libomptarget meant to make, and its name is a C string.
    unsafe {
        let found = loader::function_at::<Lookup>(THEIR_GET_ADDRESS.load(SeqCst))(library, name);
        lookup::answer(name, found, answer)
    }
}

/// Returns whether its look-ups now come to us.
fn redirect(library: &Library) -> bool {
    // SAFETY: each function stands for the one that is named, and images are registered one at a time.
    let is_known = unsafe {
        // It has LLVM's support library beside it, or linked in.
        let through_libllvm = library.reached_from_here(GET_ADDRESS).is_some_and(|theirs| {
            THEIR_GET_ADDRESS.store(theirs, SeqCst);
            library.redirect(GET_ADDRESS, get_address as Lookup as usize)
        });
        through_libllvm || library.redirect(c"dlsym", dlsym_with!(answer))
    };
    if !is_known {
        served::stand_aside("libomptarget does not look its driver's functions up in a way that we know");
    }
    is_known
}

/// Runs `register`, which passes a new user on to libomptarget, and serves the GPUs that this brings.
pub fn around(register: impl FnOnce()) {
    static IS_REDIRECTED: process::Once<bool> = process::Once::new();
    let runtime = guarded(|| {
        host_runtime::search();
        let runtime = host_runtime::libomptarget()?;
        let is_profiling = profiler::watch_directives();
        let is_redirected = IS_REDIRECTED.get_or_make(|| {
            IS_SERVING.store(served::is_wanted(), SeqCst);
            is_profiling.then(|| profiler::llvm::prepare(&runtime.library));
            IS_SERVING.load(SeqCst).then(|| checked::redirect(&runtime.library));
            (is_profiling || IS_SERVING.load(SeqCst)) && redirect(&runtime.library)
        })?;
        (*is_redirected && IS_SERVING.load(SeqCst))
            .then(|| (runtime, life::has_users().then(|| runtime.device_count()).flatten().unwrap_or(0)))
    });
    register();
    if let Some((runtime, before)) = runtime.flatten() {
        guarded(|| adopt(runtime, before));
    }
}

/// `first` is the number of devices that it had before.
fn adopt(runtime: &'static OffloadRuntime, first: i32) {
    let (started, numbers) = (served::take_started(), first..runtime.device_count().unwrap_or(0));
    if numbers.is_empty() {
        return;
    }
    if started.is_empty() && checked::adopt_host_devices(runtime, numbers.clone()) {
        return;
    }
    if started.len() != numbers.len() {
        let of_cuda = cuda::is_in_use().then(|| cuda::driver().err()).flatten();
        let why = of_cuda.or_else(|| hsa::is_in_use().then(|| hsa::machine().err()).flatten());
        return served::stand_aside(
            why.as_deref().unwrap_or("not all of its new devices are GPUs that we saw it start"),
        );
    }
    for (number, gpu) in numbers.zip(started) {
        let adopted = match gpu {
            // SAFETY: the runtime has retained it from that driver.
            Started::Cuda { context } => cuda::driver().map(|it| unsafe { cuda::adopt(it, runtime, number, context) }),
            Started::Hsa { ordinal } => hsa::machine().map(|machine| hsa::adopt(machine, runtime, number, ordinal)),
        };
        adopted.unwrap_or_else(|why| served::stand_aside(&why));
    }
}
