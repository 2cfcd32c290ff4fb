//! Intercepts `dlopen`, and empties the caches before new code is loaded.

use crate::intercept::driver::functions::DRIVERS;
use crate::intercept::hook::guarded;
use crate::intercept::trampoline::{Outcome, decide_and_jump};
use crate::memory::{interceptor, other_libraries};
use crate::plugin::dynamic;
use process::loader::{self, Object, Redirection};
use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

static ORIGINAL: AtomicUsize = AtomicUsize::new(0);

pub fn redirection() -> Redirection {
    // SAFETY: `open` takes these arguments, and gives a function of this type to jump to.
    #[unsafe(naked)]
    unsafe extern "C" fn hook(file: *const c_char, flags: usize) -> usize {
        decide_and_jump!(open)
    }
    let hook: unsafe extern "C" fn(_, _) -> _ = hook;
    Redirection { name: c"dlopen", hook: hook as usize, original: &ORIGINAL }
}

unsafe extern "C" fn open(file: *const c_char, flags: usize, caller: f64) -> Outcome {
    if !file.is_null() && flags as i32 & libc::RTLD_NOLOAD == 0 && !interceptor::is_own_call() {
        // SAFETY: it is the argument of a call of `dlopen`.
        let (file, caller) = (unsafe { CStr::from_ptr(file) }, caller.to_bits() as usize);
        guarded(|| brings_new_code(file, caller).then(other_libraries::before_load));
    }
    Outcome::jump_to(ORIGINAL.load(Acquire))
}

/// A driver that loads a part of itself holds its locks, and cannot be called back.
fn brings_new_code(file: &CStr, caller: usize) -> bool {
    let is_driver = |object: &Object| DRIVERS.iter().chain(&["libnvidia-"]).any(|name| object.file_starts_with(name));
    // A library may have been loaded by a name with another version.
    let name = file.to_str().ok().filter(|name| !name.contains('/')).map(dynamic::without_version);
    let is_the_file = |object: &Object| object.path() == file || name.is_some_and(|name| object.file_starts_with(name));
    !loader::objects().iter().any(|object| is_the_file(object) || object.holds(caller) && is_driver(object))
}
