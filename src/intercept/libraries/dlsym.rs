//! What stands for `dlsym` and `dlopen`.
//!
//! The loader's answers depend on who calls it. So both hooks jump to the real function with the caller's return address
//! in place. Only the look-up of a [wrapped function](super::functions) is made from here.

use super::functions::{self, DRIVERS};
use crate::host_runtime::lookup::{Lookup, guarded};
use crate::manager::other_libraries;
use crate::plugin::dynamic;
use process::loader::{self, Object, Redirection};
use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

/// How a hook ends. It is returned in two registers.
#[repr(C)]
struct Outcome {
    result: usize,
    /// The function to jump to with the same arguments; or 0, to return the result.
    next: usize,
}

/// The body of a naked function with two arguments. `$decide` gets those and the return address, and gives an [`Outcome`].
macro_rules! decide_and_jump {
    ($decide:path) => {{
        #[cfg(target_arch = "x86_64")]
        std::arch::naked_asm!(
            ".cfi_startproc",
            "mov rdx, [rsp]",
            ".irp saved, rdi, rsi, rdx", "push \\saved", ".cfi_adjust_cfa_offset 8", ".endr",
            "call {}",
            ".irp saved, rcx, rsi, rdi", "pop \\saved", ".cfi_adjust_cfa_offset -8", ".endr",
            "test rdx, rdx", "jz 2f", "jmp rdx",
            "2:", "ret",
            ".cfi_endproc",
            sym $decide
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::naked_asm!(
            ".cfi_startproc",
            "mov x2, x30",
            "stp x29, x30, [sp, -32]!", ".cfi_def_cfa_offset 32", ".cfi_offset x30, -24",
            "stp x0, x1, [sp, 16]",
            "bl {}",
            "mov x16, x1", "cbz x16, 2f",
            "ldp x0, x1, [sp, 16]",
            "2:", "ldp x29, x30, [sp], 32", ".cfi_def_cfa_offset 0", ".cfi_restore x30",
            "cbz x16, 3f", "br x16",
            "3:", "ret",
            ".cfi_endproc",
            sym $decide
        );
    }};
}

/// It is exported, because the CUDA runtime looks the driver's functions up once, often before the first directive.
#[unsafe(no_mangle)]
// SAFETY: the trampoline calls on an aligned stack. It then either returns, or jumps to a function of the same type with
// the stack and the arguments as they were.
#[unsafe(naked)]
unsafe extern "C" fn dlsym(handle: usize, name: *const c_char) -> usize {
    decide_and_jump!(look_up)
}

/// A sanitizer gets here before any constructor, and before its heap works. Its names take no heap.
unsafe extern "C" fn look_up(handle: usize, name: *const c_char, _caller: usize) -> Outcome {
    let pass_on = Outcome { result: 0, next: next_dlsym() };
    // Whoever asks for the next definition stands for the function too, and needs the real one.
    if handle == libc::RTLD_NEXT as usize || name.is_null() {
        return pass_on;
    }
    if handle != libc::RTLD_DEFAULT as usize {
        guarded(super::before_lookup);
    }
    // SAFETY: these are the arguments of a call of `dlsym`.
    let found = unsafe {
        let Some(purpose) = functions::purpose(CStr::from_ptr(name)) else { return pass_on };
        (loader::function_at::<Lookup>(pass_on.next)(handle, name), purpose)
    };
    match found {
        // The caller's own libraries may have it. If not, the message of `dlerror` is to name the caller.
        (0, _) => pass_on,
        (function, purpose) => Outcome { result: super::wrappers::wrap(function, purpose), next: 0 },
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

fn is_ours(object: &Object) -> bool {
    object.holds(&raw const REAL_DLOPEN as usize)
}

/// Whether the look-ups of other code reach ours.
pub fn is_first_dlsym_ours() -> bool {
    let first = loader::first_definition(c"dlsym");
    first.is_some_and(|first| loader::objects().iter().any(|object| object.holds(first) && is_ours(object)))
}

static REAL_DLOPEN: AtomicUsize = AtomicUsize::new(0);

pub fn dlopen() -> Redirection {
    // SAFETY: as for `dlsym`.
    #[unsafe(naked)]
    unsafe extern "C" fn hook(file: *const c_char, flags: usize) -> usize {
        decide_and_jump!(open)
    }
    let hook: unsafe extern "C" fn(_, _) -> _ = hook;
    Redirection { name: c"dlopen", hook: hook as usize, original: &REAL_DLOPEN }
}

unsafe extern "C" fn open(file: *const c_char, flags: usize, caller: usize) -> Outcome {
    if !file.is_null() && flags as i32 & libc::RTLD_NOLOAD == 0 && !other_libraries::is_own_call() {
        // SAFETY: it is the argument of a call of `dlopen`.
        guarded(|| brings_new_code(unsafe { CStr::from_ptr(file) }, caller).then(other_libraries::before_load));
    }
    Outcome { result: 0, next: REAL_DLOPEN.load(Acquire) }
}

/// A driver that loads a part of itself holds its locks, and cannot be called back.
fn brings_new_code(file: &CStr, caller: usize) -> bool {
    let is_driver = |object: &Object| DRIVERS.iter().chain(&["libnvidia-"]).any(|name| object.file_starts_with(name));
    // A library may have been loaded by a name with another version.
    let name = file.to_str().ok().filter(|name| !name.contains('/')).map(dynamic::without_version);
    let is_the_file = |object: &Object| object.path() == file || name.is_some_and(|name| object.file_starts_with(name));
    !loader::objects().iter().any(|object| is_the_file(object) || object.holds(caller) && is_driver(object))
}
