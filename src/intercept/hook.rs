//! The macros that declare hooks.
//!
//! | Macro | For a function that |
//! |---|---|
//! | [`entry_points`] | Compiled code imports |
//! | [`hooks`] | A runtime looks up by name. [`dlsym_with`] makes the look-up give the hook |

use process::thread::uncancelled;
use std::ffi::{CStr, c_char};

/// `dlsym`, and LLVM's method around it.
pub type Lookup = unsafe extern "C" fn(usize, *const c_char) -> usize;

/// Gives the hook for the function with this name, which is at this address.
pub type Replace = fn(&CStr, usize) -> Option<usize>;

/// The panic guard around our part of an intercepted call, which also puts off cancellation. `None` means a panic.
#[inline]
pub fn guarded<R>(work: impl FnOnce() -> R) -> Option<R> {
    uncancelled(|| process::contain_panic(work))
}

/// The result of an intercepted look-up: what `replace` gives for the function that was `found`, or else that function.
///
/// # Safety
/// `name` is a C string.
pub unsafe fn answer(name: *const c_char, found: usize, replace: Replace) -> usize {
    // SAFETY: the caller's contract.
    let name = unsafe { CStr::from_ptr(name) };
    // After a failure, nothing may disturb `dlerror`.
    (found != 0).then(|| guarded(|| replace(name, found))).flatten().flatten().unwrap_or(found)
}

/// A [`Lookup`] that is `dlsym`, except for the functions that `$replace` has a replacement for.
///
/// With `RTLD_DEFAULT` and `RTLD_NEXT` the answer depends on who calls, so those jump straight to `dlsym`.
macro_rules! dlsym_with {
    ($replace:path) => {{
        unsafe extern "C" fn in_library(handle: usize, name: *const std::ffi::c_char) -> usize {
            // SAFETY: these are the arguments of a call of `dlsym`.
            unsafe { $crate::intercept::hook::answer(name, libc::dlsym(handle as *mut _, name) as usize, $replace) }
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
        lookup as $crate::intercept::hook::Lookup as usize
    }};
}
pub(crate) use dlsym_with;

/// Declares hooks for the functions of these names, and `replacement`, which gives the hook for a name.
///
/// A body's first argument is a closure that calls the original function. If the body panics, the result is `or`.
macro_rules! hooks {
    ($(-> $result:ty, or $failure:expr; $(fn $name:ident($original:pat_param $(, $argument:ident: $type:ty)* $(,)?) $body:block)*)*) => {
        /// The hook for the function `name`, which is at `found`.
        pub fn replacement(name: &std::ffi::CStr, found: usize) -> Option<usize> {
            use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
            $($(if name.to_bytes() == stringify!($name).as_bytes() {
                type Function = unsafe extern "C" fn($($type),*) -> $result;
                static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
                unsafe extern "C" fn hook($($argument: $type),*) -> $result {
                    // SAFETY: it is the function that the runtime meant to call, with the runtime's arguments.
                    let $original = || unsafe { process::loader::function_at::<Function>(ORIGINAL.load(SeqCst))($($argument),*) };
                    $crate::intercept::hook::guarded(|| $body).unwrap_or($failure)
                }
                // A hook replaces one library's function, and not that of a second copy of the library.
                let first = ORIGINAL.compare_exchange(0, found, SeqCst, SeqCst).err().unwrap_or(found);
                return (first == found).then_some(hook as Function as usize);
            })*)*
            None
        }
    };
}
pub(crate) use hooks;

/// Declares hooks for the functions by which compiled code enters a runtime, and `redirections`, which lists them.
///
/// A body's first arguments are a closure that calls the original function, and the return address. A region may run
/// the program's code on this thread, which may end the thread. So a body has nothing to drop, and catches nothing.
///
/// `[pattern = values]` before a body gives some of the arguments new values, also for that closure.
macro_rules! entry_points {
    ($(fn $name:ident($original:ident, $caller:ident $(, $argument:ident: $type:ty)* $(,)?) -> $result:ty $([$changed:pat = $values:expr])? $body:block)*) => {
        pub fn redirections() -> Vec<process::loader::Redirection> {
            use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
            vec![$({
                type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
                static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
                unsafe extern "C-unwind" fn body($($argument: $type,)* caller: f64) -> $result {
                    $(let $changed = $values;)?
                    // SAFETY: it is the function that the program meant to call, with the program's arguments.
                    let $original = || unsafe { process::loader::function_at::<Function>(ORIGINAL.load(SeqCst))($($argument),*) };
                    let $caller = caller.to_bits() as usize;
                    $body
                }
                // SAFETY: it changes only a register that the caller does not expect kept, and `body` takes the same
                // arguments and that register.
                #[unsafe(naked)]
                unsafe extern "C-unwind" fn hook($($argument: $type),*) -> $result {
                    process::jump_with_caller!(body)
                }
                let name = std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).unwrap_or_default();
                process::loader::Redirection { name, hook: hook as Function as usize, original: &ORIGINAL }
            }),*]
        }
    };
}
pub(crate) use entry_points;

/// An array with sixteen instances of a generic function for each row, which are numbered from 0 on.
macro_rules! sixteen_each {
    ($function:ident as $type:ty; $($row:literal)*) => {
        [$(sixteen_each!(@ $function, $type, $row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*]
    };
    (@ $function:ident, $type:ty, $row:literal: $($column:literal)*) => { [$($function::<{ 16 * $row + $column }> as $type),*] };
}
pub(crate) use sixteen_each;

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
