//! Intercepts `dlsym`, so that a look-up of a [wrapped function](functions) gives its wrapper, and one of
//! [libomptarget's entry points](jit) gives its hook.

use super::redirect;
use crate::intercept::driver::{functions, wrappers};
use crate::intercept::hook::{Lookup, guarded};
use crate::intercept::llvm::jit;
use crate::intercept::trampoline::{Outcome, decide_and_jump};
use process::loader;
use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

/// It is exported, because the CUDA runtime looks the driver's functions up once, often before the first directive.
#[unsafe(no_mangle)]
// SAFETY: `look_up` takes these arguments, and gives a result or a function of this type to jump to.
#[unsafe(naked)]
unsafe extern "C" fn dlsym(handle: usize, name: *const c_char) -> usize {
    decide_and_jump!(look_up)
}

/// A sanitizer gets here before any constructor, and before its heap works. Its names take no heap.
unsafe extern "C" fn look_up(handle: usize, name: *const c_char) -> Outcome {
    let pass_on = Outcome::jump_to(next_dlsym());
    // Whoever asks for the next definition wraps the function too, and needs the original.
    if handle == libc::RTLD_NEXT as usize || name.is_null() {
        return pass_on;
    }
    if handle != libc::RTLD_DEFAULT as usize {
        guarded(redirect::before_lookup);
    }
    // SAFETY: these are the arguments of a call of `dlsym`.
    let text = unsafe { CStr::from_ptr(name) };
    let purpose = functions::purpose(text);
    if purpose.is_none() && !jit::may_be_entry_point(text) {
        return pass_on;
    }
    // SAFETY: as above.
    match (unsafe { loader::function_at::<Lookup>(next_dlsym())(handle, name) }, purpose) {
        // The caller's own libraries may have it. If not, the message of `dlerror` is to name the caller.
        (0, _) => pass_on,
        (function, Some(purpose)) => Outcome::returning(wrappers::wrap(function, purpose)),
        (function, None) => guarded(|| jit::replacement(text, function)).flatten().map_or(pass_on, Outcome::returning),
    }
}

/// The `dlsym` that callers would reach without ours: another tool's, or the C library's.
fn next_dlsym() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    const FIRST_VERSION: &CStr = if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
    if NEXT.load(Acquire) == 0 {
        // SAFETY: the names are C strings. Ours has no version, so the first look-up gives the C library's `dlsym`.
        unsafe {
            let of_libc = libc::dlvsym(libc::RTLD_DEFAULT, c"dlsym".as_ptr(), FIRST_VERSION.as_ptr()) as usize;
            let next = loader::function_at::<Lookup>(of_libc)(libc::RTLD_NEXT as usize, c"dlsym".as_ptr());
            NEXT.store(if next == 0 { of_libc } else { next }, Release);
        }
    }
    NEXT.load(Acquire)
}
