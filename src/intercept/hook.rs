//! What stands in for a runtime's look-up of a function by name.

use process::thread::uncancelled;
use std::ffi::{CStr, c_char};

/// `dlsym`, and LLVM's method around it.
pub type Lookup = unsafe extern "C" fn(usize, *const c_char) -> usize;

/// Runs our part of a call from a runtime. `None` means that it panicked.
#[inline]
pub fn guarded<R>(work: impl FnOnce() -> R) -> Option<R> {
    uncancelled(|| process::contain_panic(work))
}

/// What `replace` makes of a function that was found.
///
/// # Safety
/// `name` is a C string.
pub unsafe fn answer(name: *const c_char, found: usize, replace: fn(&CStr, usize) -> Option<usize>) -> usize {
    // SAFETY: the caller's contract.
    let name = unsafe { CStr::from_ptr(name) };
    // After a failure, nothing may disturb `dlerror`.
    (found != 0).then(|| guarded(|| replace(name, found))).flatten().flatten().unwrap_or(found)
}

/// A [`Lookup`] that is `dlsym`, but for the functions that `$replace` has a replacement for.
///
/// With `RTLD_DEFAULT` and `RTLD_NEXT` the answer depends on who calls, so those jump straight to `dlsym`.
macro_rules! dlsym_with {
    ($replace:path) => {{
        unsafe extern "C" fn in_library(handle: usize, name: *const std::ffi::c_char) -> usize {
            // SAFETY: these are the arguments of a call of `dlsym`.
            unsafe { $crate::host_runtime::lookup::answer(name, libc::dlsym(handle as *mut _, name) as usize, $replace) }
        }
        // SAFETY: it changes only a scratch register, and both targets take the same arguments.
        #[unsafe(naked)]
        unsafe extern "C" fn lookup(handle: usize, name: *const std::ffi::c_char) -> usize {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                ".cfi_startproc", "lea rax, [rdi + 1]", "cmp rax, 1", "ja {}", "jmp {}@PLT", ".cfi_endproc",
                sym in_library, sym libc::dlsym,
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                ".cfi_startproc", "add x9, x0, 1", "cmp x9, 1", "b.ls 2f", "b {}", "2: b {}", ".cfi_endproc",
                sym in_library, sym libc::dlsym,
            );
        }
        lookup as $crate::host_runtime::lookup::Lookup as usize
    }};
}
pub(crate) use dlsym_with;

/// Declares functions that stand in for those of the same names, and `replacement`, which gives one for a name.
///
/// A body gets a closure that makes the call as it came. If the body panics, the result is `$failure`.
macro_rules! hooks {
    (-> $result:ty, or $failure:expr; $(fn $name:ident($original:pat_param $(, $argument:ident: $type:ty)* $(,)?) $body:block)*) => {
        /// The hook for the function `name`, which is at `found`.
        pub fn replacement(name: &std::ffi::CStr, found: usize) -> Option<usize> {
            use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
            $(if name.to_bytes() == stringify!($name).as_bytes() {
                type Function = unsafe extern "C" fn($($type),*) -> $result;
                static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
                unsafe extern "C" fn hook($($argument: $type),*) -> $result {
                    // SAFETY: it is the function that the runtime meant to call, with the runtime's arguments.
                    let $original = || unsafe { process::loader::function_at::<Function>(ORIGINAL.load(SeqCst))($($argument),*) };
                    $crate::host_runtime::lookup::guarded(|| $body).unwrap_or($failure)
                }
                // A hook stands for one library's function, and not for that of a second copy.
                let first = ORIGINAL.compare_exchange(0, found, SeqCst, SeqCst).err().unwrap_or(found);
                return (first == found).then_some(hook as Function as usize);
            })*
            None
        }
    };
}
pub(crate) use hooks;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_found_in_a_named_library_is_replaced() {
        fn replace(name: &CStr, _: usize) -> Option<usize> {
            (name != c"getuid").then_some(7)
        }
        // SAFETY: it is a `Lookup`, the handles are valid, and the names are C strings.
        unsafe {
            let lookup: Lookup = process::loader::function_at(dlsym_with!(replace));
            let libc = libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY);
            assert_eq!(lookup(libc as usize, c"getpid".as_ptr()), 7);
            assert!(lookup(libc as usize, c"missing".as_ptr()) == 0 && !libc::dlerror().is_null());
            for (handle, name) in [(libc, c"getuid"), (libc::RTLD_DEFAULT, c"getpid"), (libc::RTLD_NEXT, c"getpid")] {
                assert_eq!(lookup(handle as usize, name.as_ptr()), libc::dlsym(handle, name.as_ptr()) as usize);
            }
        }
    }
}
