//! The life of libomptarget, which works only while it has a user and crashes when called without one.
//!
//! Its users are the images that programs register and the callers of `__tgt_rtl_init`. We export
//! the four functions that add and remove them, and count as we pass the calls on.

use super::library::{self, Library, Object};
use super::tool;
use once_cell::race::OnceBox;
use std::ffi::CStr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};
use std::time::{Duration, Instant};

pub const REGISTER: &CStr = c"__tgt_register_lib";

/// How long its shutdown waits for our calls on other threads.
const PATIENCE: Duration = Duration::from_secs(2);

static LIBRARY: OnceBox<Library> = OnceBox::new();
static USERS: AtomicIsize = AtomicIsize::new(0);
/// Our calls that are inside it.
static CALLS: AtomicUsize = AtomicUsize::new(0);
/// Whether the program's registrations come through us.
static WATCHED: AtomicBool = AtomicBool::new(false);
/// Whether another definition of these functions comes before ours.
static BEHIND: AtomicBool = AtomicBool::new(false);
static SHARED_MEMORY: AtomicBool = AtomicBool::new(false);
/// Whether a user may have brought devices that are not the host's.
static OTHER_DEVICES: AtomicBool = AtomicBool::new(false);

/// `__tgt_bin_desc`.
#[repr(C)]
struct Binary {
    image_count: i32,
    images: *const Image,
    first_entry: *const Entry,
    end_of_entries: *const Entry,
}

/// `__tgt_device_image`.
#[repr(C)]
struct Image {
    start: *const u8,
    end: *const u8,
    entries: [usize; 2],
}

impl Image {
    /// Whether it is an ELF file for the host's processor.
    ///
    /// # Safety
    /// Its bytes are readable.
    unsafe fn is_for_the_host(&self) -> bool {
        let machine = if cfg!(target_arch = "x86_64") { libc::EM_X86_64 } else { libc::EM_AARCH64 };
        let is_long_enough = (self.end as usize).saturating_sub(self.start as usize) >= size_of::<libc::Elf64_Ehdr>();
        // SAFETY: the caller's contract, and any bits are a header.
        let header = is_long_enough.then(|| unsafe { self.start.cast::<libc::Elf64_Ehdr>().read_unaligned() });
        header.is_some_and(|header| header.e_ident.starts_with(b"\x7fELF") && header.e_machine == machine)
    }
}

/// `llvm::offloading::EntryTy`, since LLVM 20. Before, the first word was an address.
#[repr(C)]
struct Entry {
    reserved: u64,
    version: u16,
    kind: u16,
    flags: u32,
    address: usize,
    name: usize,
    size: u64,
    data: u64,
    auxiliary: usize,
}

const ENTRY_IS_REQUIRES: u32 = 0x10;
const REQUIRES_UNIFIED_SHARED_MEMORY: u64 = 0x8;

pub fn found(library: &Library) {
    let is_first =
        |object: &Object| library::symbol(libc::RTLD_DEFAULT, REGISTER).is_none_or(|first| object.holds(first));
    let is_us = |object: &&Object| object.holds(&raw const USERS as usize);
    BEHIND.store(!library::objects().iter().find(is_us).is_some_and(is_first), SeqCst);
    let _ = LIBRARY.set(Box::new(library.clone()));
}

/// Whether the program has `requires unified_shared_memory`.
pub fn requires_shared_memory() -> bool {
    SHARED_MEMORY.load(Relaxed)
}

/// Whether all its devices are certainly host devices.
pub fn has_only_host_devices() -> bool {
    !OTHER_DEVICES.load(SeqCst) && !BEHIND.load(SeqCst)
}

/// Whether libomptarget started before us, or out of our sight.
pub fn is_unwatched() -> bool {
    !WATCHED.load(SeqCst) && BEHIND.load(SeqCst)
}

/// Runs `call` unless libomptarget has not started or has shut down.
pub fn while_alive<T>(call: impl FnOnce() -> T) -> Option<T> {
    if USERS.load(SeqCst) <= 0 {
        become_user_if_unwatched();
    }
    CALLS.fetch_add(1, SeqCst);
    let result = (USERS.load(SeqCst) > 0).then(call);
    CALLS.fetch_sub(1, SeqCst);
    result
}

/// We cannot count users that do not come through us, so we become one until the program exits.
#[cold]
fn become_user_if_unwatched() {
    static JOINED: crate::sync::Once<()> = crate::sync::Once::new();
    extern "C" fn leave() {
        remove_user(c"__tgt_rtl_deinit", std::ptr::null());
    }
    if is_unwatched() {
        JOINED.get_or_make(|| {
            tracing::warn!("libomptarget comes before ompmem, so the program's standard routines are its own");
            // One that lacks the function is older, and works from the moment it is loaded.
            pass_on(c"__tgt_rtl_init", std::ptr::null());
            USERS.fetch_add(1, SeqCst);
            // SAFETY: the handler touches only statics, and this library is never unloaded.
            unsafe { libc::atexit(leave) };
        });
    }
}

/// Calls libomptarget's function, which takes `binary` or nothing.
fn pass_on(name: &CStr, binary: *const Binary) {
    // SAFETY: the argument is the program's own, and a C function ignores one that it does not take.
    unsafe {
        if let Some(function) = LIBRARY.get().and_then(|library| library.function::<unsafe extern "C" fn(_)>(name)) {
            function(binary);
        }
    }
}

fn add_user(name: &CStr, binary: *const Binary) {
    let first = !WATCHED.swap(true, SeqCst) && USERS.load(SeqCst) == 0;
    let _ = std::panic::catch_unwind(|| {
        super::search();
        if first {
            tool::connect_before_libomptarget();
        }
    });
    pass_on(name, binary);
    USERS.fetch_add(1, SeqCst);
    // The image may have brought devices, and asking announces the change.
    super::device_count();
}

fn remove_user(name: &CStr, binary: *const Binary) {
    if USERS.fetch_sub(1, SeqCst) == 1 {
        let started = Instant::now();
        while CALLS.load(SeqCst) > 0 && started.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
    pass_on(name, binary);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_register_lib(binary: &Binary) {
    let bytes = (binary.end_of_entries as usize).saturating_sub(binary.first_entry as usize);
    let entries = (0..bytes / size_of::<Entry>()).map(|index| binary.first_entry.wrapping_add(index));
    // SAFETY: each lies wholly in the table, and any bits are an entry.
    let entries = entries.map(|entry| unsafe { entry.read_unaligned() });
    if entries
        .take_while(|entry| entry.reserved == 0 && entry.version == 1)
        .any(|entry| entry.flags == ENTRY_IS_REQUIRES && entry.data & REQUIRES_UNIFIED_SHARED_MEMORY != 0)
    {
        SHARED_MEMORY.store(true, Relaxed);
        crate::log::start();
        tracing::info!("the program requires unified shared memory");
    }
    // SAFETY: the compiler's description has that many images.
    let is_for_the_host = |index| unsafe { (*binary.images.offset(index)).is_for_the_host() };
    OTHER_DEVICES.fetch_or(!(0..binary.image_count as isize).all(is_for_the_host), SeqCst);
    add_user(REGISTER, binary);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_unregister_lib(binary: &Binary) {
    remove_user(c"__tgt_unregister_lib", binary);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_rtl_init() {
    OTHER_DEVICES.store(true, SeqCst);
    add_user(c"__tgt_rtl_init", std::ptr::null());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_rtl_deinit() {
    remove_user(c"__tgt_rtl_deinit", std::ptr::null());
}
