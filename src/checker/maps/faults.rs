//! The signal handler for guarded pages, on x86-64.
//!
//! 1. An access faults. The page is made readable, and the instruction runs again with the processor's trap flag.
//! 2. If it faults again it is a write, and if it traps it was a read. Not every kernel says which a fault is.
//! 3. A helper thread judges it, because that calls the driver. If the bytes were not stale, the page is guarded again.
//!
//! The program never sees the handler: it is taken out, with every guard, before the program sets or asks for its own,
//! and before a fault that is not ours is repeated.

use super::budget::{self, Priority};
use super::crash;
use super::guards::{self, EPOCH, FRAMES, Slot, page_of};
use super::host_access::{self, Next};
use super::mapping::stack_of;
use super::{strays, table};
use crate::plugin::scan::PAGE;
use crate::profiler::thread::thread;
use libc::{REG_EFL, REG_RIP, REG_RSP, SIGSEGV, SIGTRAP, c_int, c_void, sigaction, siginfo_t, ucontext_t};
use process::thread::{detach, wait_until};
use process::{Once, stack};
use std::cell::{Cell, UnsafeCell};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use yaxpeax_x86::long_mode::InstDecoder;

const SIGNALS: [c_int; 2] = [SIGSEGV, SIGTRAP];
const TRAP_FLAG: i64 = 0x100;
/// A guard breaks after so many faults, which are enough to read through two pages; or fewer if there is no time.
const MOST_FAULTS: u32 = 2200;
const FEW_FAULTS: u32 = 32;
/// What a write counts as among those.
const WRITE_FAULTS: u32 = MOST_FAULTS / 8;
/// A wider load may have lanes that the program does not use.
const WIDEST: usize = 8;
/// The stack that judging an access takes on the faulting thread, and the size of an alternate stack of ours.
const STACK_NEEDED: usize = 24 << 10;
const ALTERNATE_STACK: usize = 256 << 10;
/// The faulting thread may hold a lock that the helper needs.
const PATIENCE: Duration = Duration::from_secs(5);

/// The program's actions for [`SIGNALS`]. They are used only inside [`guards::exclusively`].
struct Previous(UnsafeCell<[sigaction; 2]>);
// SAFETY: see above.
unsafe impl Sync for Previous {}
// SAFETY: zeroes are the default action.
static PREVIOUS: Previous = Previous(UnsafeCell::new(unsafe { std::mem::zeroed() }));
static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

/// The stale bytes of the page that was judged last, so that the reads beside them need no helper.
static KNOWN_PAGE: AtomicUsize = AtomicUsize::new(0);
static KNOWN_EPOCH: AtomicU64 = AtomicU64::new(0);
static KNOWN_MASK: [AtomicU64; PAGE / 64] = [const { AtomicU64::new(0) }; _];

/// An instruction that is running with the trap flag.
#[derive(Clone, Copy)]
struct Step {
    slot: &'static Slot,
    address: usize,
    instruction: usize,
}

thread_local! {
    static STEP: Cell<Option<Step>> = const { Cell::new(None) };
    /// The epoch in which this thread has last repeated a fault that had no guard.
    static RETRIED_IN: Cell<u64> = const { Cell::new(0) };
    static IS_SETTING_ACTION: Cell<bool> = const { Cell::new(false) };
}

fn set_action(signal: c_int, new: *const sigaction, old: *mut sigaction) {
    IS_SETTING_ACTION.set(true);
    // SAFETY: each pointer is NULL or to an action.
    unsafe { sigaction(signal, new, old) };
    IS_SETTING_ACTION.set(false);
}

/// Sets the handler, and allows guards.
pub fn install() {
    static CAN_STEP: Once<bool> = Once::new();
    // A debugger stops at each fault, and takes the traps for its own.
    let can_step = || {
        process::in_every_child(guards::disable_in_child);
        std::fs::read_to_string("/proc/self/status").is_ok_and(|status| status.contains("TracerPid:\t0\n"))
    };
    if CAN_STEP.get_or_make(can_step) != Some(&true) {
        return;
    }
    give_first_thread_a_stack();
    // SAFETY: zeroes are a valid action, and this thread has the previous ones to itself.
    guards::exclusively(|| unsafe {
        let mut action: sigaction = std::mem::zeroed();
        action.sa_sigaction = handle as extern "C" fn(_, _, _) as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER;
        libc::sigfillset(&mut action.sa_mask);
        SIGNALS.iter().for_each(|&signal| _ = libc::sigdelset(&mut action.sa_mask, signal));
        if !IS_INSTALLED.swap(true, SeqCst) {
            SIGNALS
                .iter()
                .zip(&mut *PREVIOUS.0.get())
                .for_each(|(&signal, previous)| set_action(signal, &action, previous));
        }
        guards::set_enabled(true);
    });
}

/// Breaks every guard, and gives the program its actions back.
pub fn uninstall() {
    // SAFETY: this thread has the previous actions to itself.
    guards::exclusively(|| unsafe {
        if !IS_SETTING_ACTION.get() && IS_INSTALLED.swap(false, SeqCst) {
            guards::set_enabled(false);
            SIGNALS
                .iter()
                .zip(&*PREVIOUS.0.get())
                .for_each(|(&signal, previous)| set_action(signal, previous, std::ptr::null_mut()));
        }
    });
}

/// A guard may be on the first thread's stack, where the handler then could not run.
fn give_first_thread_a_stack() {
    static HAS_STACK: AtomicBool = AtomicBool::new(false);
    if HAS_STACK.load(SeqCst) || thread() != std::process::id() {
        return;
    }
    HAS_STACK.store(true, SeqCst);
    // SAFETY: zeroes are a valid description, and the memory is never freed.
    unsafe {
        let mut old: libc::stack_t = std::mem::zeroed();
        if libc::sigaltstack(std::ptr::null(), &mut old) == 0 && old.ss_flags & libc::SS_DISABLE != 0 {
            let ss_sp = Box::leak(Box::<[u8]>::new_uninit_slice(ALTERNATE_STACK)).as_mut_ptr().cast();
            libc::sigaltstack(&libc::stack_t { ss_sp, ss_flags: 0, ss_size: ALTERNATE_STACK }, std::ptr::null_mut());
        }
    }
}

extern "C" fn handle(signal: c_int, info: &siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a context, and these two signals have an address. `errno` is this thread's.
    let (context, address, errno) =
        unsafe { (&mut *context.cast::<ucontext_t>(), info.si_addr() as usize, *libc::__errno_location()) };
    let is_from_processor = info.si_code > 0;
    let deal = || is_from_processor && if signal == SIGSEGV { on_fault(address, context) } else { on_trap(context) };
    if process::contain_panic(deal) != Some(true) {
        // SAFETY: nothing changes the action while it is installed.
        let is_fatal = guards::exclusively(|| unsafe { (*PREVIOUS.0.get())[0].sa_sigaction == libc::SIG_DFL });
        uninstall();
        if signal == SIGSEGV && is_from_processor {
            if is_fatal || crash::is_in_directive() {
                process::contain_panic(crash::note_fault_on_cpu);
            }
        } else {
            // SAFETY: it takes any signal. Only a fault comes again by itself.
            unsafe { libc::raise(signal) };
        }
    }
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}

/// Returns whether the fault is ours.
fn on_fault(address: usize, context: &mut ucontext_t) -> bool {
    let (step, instruction) = (STEP.take(), context.uc_mcontext.gregs[REG_RIP as usize] as usize);
    let found = guards::find(&(address..address.saturating_add(1)));
    if let Some(step) = step {
        context.uc_mcontext.gregs[REG_EFL as usize] &= !TRAP_FLAG;
        let is_write = step.instruction == instruction && page_of(step.address) == page_of(address);
        let may_ask = is_write
            && step.slot.faults.fetch_add(WRITE_FAULTS, SeqCst) < MOST_FAULTS
            && !step.slot.is_on_stack.load(SeqCst);
        if !may_ask || ask(step, context, move |stack| host_access::write(address, stack)).is_none() {
            step.slot.break_guard();
        }
        return true;
    }
    // Another thread may have released the guard since the fault.
    let Some(slot) = found else { return RETRIED_IN.replace(EPOCH.load(SeqCst)) != EPOCH.load(SeqCst) };
    if slot.is_watch.load(SeqCst) {
        slot.break_watch(&frames_of(instruction, context).map_or([0; _], |(frames, _)| frames));
        return true;
    }
    let most = if budget::allows(Priority::First) { MOST_FAULTS } else { FEW_FAULTS };
    // SAFETY: the set is the kernel's.
    let is_trap_blocked = unsafe { libc::sigismember(&context.uc_sigmask, SIGTRAP) } == 1;
    // A caller's array may start just above the stack pointer.
    let below_stack = (context.uc_mcontext.gregs[REG_RSP as usize] as usize).wrapping_sub(address);
    let is_stack_growing = below_stack <= 16 && slot.is_on_stack.load(SeqCst);
    let is_programs = !strays::note_fault(address) && !table::is_held() && !crash::is_in_directive();
    if !is_programs || is_trap_blocked || is_stack_growing || slot.faults.fetch_add(1, SeqCst) >= most {
        slot.break_guard();
        return true;
    }
    slot.set_access(address, libc::PROT_READ);
    STEP.set(Some(Step { slot, address, instruction }));
    context.uc_mcontext.gregs[REG_EFL as usize] |= TRAP_FLAG;
    true
}

/// Returns whether the trap is ours.
fn on_trap(context: &mut ucontext_t) -> bool {
    let Some(step @ Step { slot, address, instruction }) = STEP.take() else { return false };
    context.uc_mcontext.gregs[REG_EFL as usize] &= !TRAP_FLAG;
    let bytes = address..page_of(address).end.min(address + access_bytes(instruction));
    let (page, epoch) = (page_of(address).start, EPOCH.load(SeqCst));
    let is_stale = |address: usize| KNOWN_MASK[address % PAGE / 64].load(SeqCst) >> (address % 64) & 1 != 0;
    if (KNOWN_PAGE.load(SeqCst), KNOWN_EPOCH.load(SeqCst)) == (page, epoch) && !bytes.clone().any(is_stale) {
        budget::spend(|| slot.set_access(address, libc::PROT_NONE));
        return true;
    }
    match ask(step, context, move |stack| host_access::read(bytes, stack)) {
        Some(Next::Watch(mask)) => {
            KNOWN_MASK.iter().zip(mask.0).for_each(|(known, bits)| known.store(bits, SeqCst));
            KNOWN_PAGE.store(page, SeqCst);
            KNOWN_EPOCH.store(epoch, SeqCst);
            slot.set_access(address, libc::PROT_NONE);
        }
        Some(Next::Done) => {}
        None => slot.break_guard(),
    }
    true
}

/// How many bytes the instruction that has just run takes from memory, up to [`WIDEST`].
fn access_bytes(instruction: usize) -> usize {
    // SAFETY: the decoder reads no byte past the instruction, which is at most so long.
    let code = unsafe { std::slice::from_raw_parts(instruction as *const u8, 15) };
    let size = InstDecoder::default().decode_slice(code).ok().and_then(|it| it.mem_size()?.bytes_size());
    size.map_or(1, usize::from).min(WIDEST)
}

/// The return addresses of the code that has faulted at `instruction`, followed by zeroes, and their number.
fn frames_of(instruction: usize, context: &ucontext_t) -> Option<([usize; FRAMES], usize)> {
    let alternate = context.uc_stack.ss_sp as usize..context.uc_stack.ss_sp as usize + context.uc_stack.ss_size;
    let here = &raw const alternate as usize;
    if alternate.contains(&here) && here - alternate.start < STACK_NEEDED {
        return None;
    }
    // A return address is after its call.
    let (mut frames, mut count, mut signals) = ([0; FRAMES], 1, 0);
    frames[0] = instruction + 1;
    stack::walk(|frame| {
        if signals > 0 && count < FRAMES {
            frames[count] = frame.address();
            count += 1;
        }
        signals += usize::from(frame.is_interrupted());
        true
    });
    // A handler of the program's may have interrupted `malloc`, which starting a thread calls.
    (signals == 1).then_some((frames, count))
}

/// Has a helper thread `judge` an access, for which it gets the id of its stack.
fn ask(
    step: Step,
    context: &ucontext_t,
    judge: impl FnOnce(&dyn Fn() -> u64) -> Option<Next> + Send + 'static,
) -> Option<Next> {
    let (frames, count) = frames_of(step.instruction, context)?;
    let result = Arc::new(OnceLock::new());
    let theirs = result.clone();
    detach(Box::new(move || _ = theirs.set(judge(&|| stack_of(&frames[..count]))))).ok()?;
    wait_until(PATIENCE, || result.get().is_some());
    result.get()?.clone()
}
