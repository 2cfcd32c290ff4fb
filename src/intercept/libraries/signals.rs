//! Intercepts the calls that set signal handlers and masks, so that the faults on the checker's guards reach its handler.

use crate::checker::maps::faults;
use crate::intercept::hook::entry_points;
use libc::{SIG_UNBLOCK, SIGSEGV, SIGTRAP, c_int, sigset_t};
use process::loader::{self, Redirection};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

/// The program gets its own action back before it sets or asks for one.
fn before_action(signal: c_int) {
    if [SIGSEGV, SIGTRAP].contains(&signal) {
        process::contain_panic(faults::uninstall);
    }
}

entry_points! {
    fn signal(call_original, _caller, number: c_int, handler: usize) -> usize {
        before_action(number);
        call_original()
    }

    fn __sysv_signal(call_original, _caller, number: c_int, handler: usize) -> usize {
        before_action(number);
        call_original()
    }
}

/// `set` without SIGSEGV. A fault while that is blocked ends the process, whatever its handler is.
fn without_segv(mut set: sigset_t) -> sigset_t {
    // SAFETY: the pointer is to a set.
    unsafe { libc::sigdelset(&mut set, SIGSEGV) };
    set
}

type SetAction = unsafe extern "C" fn(c_int, Option<&libc::sigaction>, usize) -> c_int;
type SetMask = unsafe extern "C" fn(c_int, Option<&sigset_t>, usize) -> c_int;

static ORIGINAL_ACTION: AtomicUsize = AtomicUsize::new(0);
static ORIGINAL_MASKS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

unsafe extern "C" fn set_action(signal: c_int, action: Option<&libc::sigaction>, old: usize) -> c_int {
    before_action(signal);
    let action = action.map(|action| libc::sigaction { sa_mask: without_segv(action.sa_mask), ..*action });
    // SAFETY: it is the call that the caller meant to make.
    unsafe { loader::function_at::<SetAction>(ORIGINAL_ACTION.load(Acquire))(signal, action.as_ref(), old) }
}

unsafe extern "C" fn set_mask<const INDEX: usize>(how: c_int, set: Option<&sigset_t>, old: usize) -> c_int {
    let set = set.map(|&set| if how == SIG_UNBLOCK { set } else { without_segv(set) });
    // SAFETY: it is the call that the caller meant to make.
    unsafe { loader::function_at::<SetMask>(ORIGINAL_MASKS[INDEX].load(Acquire))(how, set.as_ref(), old) }
}

pub fn hooks() -> impl Iterator<Item = Redirection> {
    redirections().into_iter().chain([
        Redirection { name: c"sigaction", hook: set_action as SetAction as usize, original: &ORIGINAL_ACTION },
        Redirection { name: c"sigprocmask", hook: set_mask::<0> as SetMask as usize, original: &ORIGINAL_MASKS[0] },
        Redirection { name: c"pthread_sigmask", hook: set_mask::<1> as SetMask as usize, original: &ORIGINAL_MASKS[1] },
    ])
}
