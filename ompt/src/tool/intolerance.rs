//! Recognises a tool that ends the program at an operation which it does not know.
//!
//! Every runtime reports allocations, deletes and transfers that involve an offload device. We also report memsets,
//! which are new in OpenMP 6.0, associations, and operations on the host. Score-P 9 aborts on each of those, and
//! ompt-printf on a memset if it was built with assertions and an older header.
//!
//! OMPT gives a tool no way to say what it knows, and nothing that it does tells: ompt-printf makes the same calls
//! whichever header it was built with. Nor does the runtime's version, since a tool for 6.0 runs under LLVM 22 too. But
//! the strings of the object that has the callback do tell. A tool is *intolerant* if none mentions a memset, and
//!
//! - one of them complains of an unknown operation, or
//! - one of them names the older operations, and the tool can abort.
//!
//! Such a tool gets only what every runtime reports. Any other gets everything, so a tool that merely ignores or counts
//! unknown operations still sees them. `ompmem-tools.h` puts the word into each tool that includes it.
//!
//! Both tools also abort when a device number is announced twice. So where libomptarget announces devices of its own
//! under our numbers, as in standalone mode, an intolerant tool gets nothing from us.

use super::callbacks;
use super::state::{Options, options};
use crate::{DataOp, Op, Place};
use process::loader::{self, Text};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

const COMPLAINTS: [&str; 5] = ["unknown", "unexpected", "unsupported", "unhandled", "invalid"];
const WORDS_FOR_OPERATION: [&str; 2] = ["optype", "data_op"];
const OLDER_OPERATION: &str = "transfer_to_device";
const WAYS_TO_ABORT: [&[u8]; 2] = [b"abort", b"__assert_fail"];

/// Score-P may be linked into a program, whose own strings mention memsets. So only the name of one of its regions,
/// which all start so, shows that it knows them.
static SCORE_P_COMPLAINT: [u8; 35] = *b"[OMPT] Unknown data transfer optype";
static SCORE_P_REGION: [u8; 6] = *b"!$omp ";

static NUMBERS_COLLIDE: AtomicBool = AtomicBool::new(false);

/// Notes that the runtime which has the tool announces other devices under the numbers of ours.
pub fn note_numbers_collide() {
    NUMBERS_COLLIDE.store(true, Relaxed);
}

/// Whether the tool must not be told of our devices.
pub(super) fn withholds_devices() -> bool {
    let callback = callbacks::data_op_emi().map(|it| it as usize).or(callbacks::data_op_once().map(|it| it as usize));
    NUMBERS_COLLIDE.load(Relaxed) && !options().strict && callback.is_some_and(is_intolerant)
}

/// Whether the tool whose callback for data operations is at `callback` must not be told of `op`.
#[inline]
pub(super) fn withholds(callback: usize, op: &DataOp, options: Options) -> bool {
    let is_on_host = |place: Place| options.is_host(place.device);
    let every_runtime_reports_it = matches!(op.op, Op::Alloc | Op::Delete | Op::Transfer | Op::TransferRect)
        && !(is_on_host(op.source) && is_on_host(op.destination));
    let is_risky = !every_runtime_reports_it || NUMBERS_COLLIDE.load(Relaxed);
    // Whoever asks for the form of 6.0 has said that the tool knows it.
    is_risky && !options.strict && is_intolerant(callback)
}

/// Whether the record of `op` belongs in its source's trace. A copy between devices is a `transfer_from_device`, and
/// Score-P deadlocks if it finds that in the trace of the destination.
#[inline]
pub(super) fn wants_record_at_source(callback: usize, op: &DataOp, options: Options) -> bool {
    let is_between_devices = !options.is_host(op.source.device) && !options.is_host(op.destination.device);
    is_between_devices && !options.strict && is_intolerant(callback)
}

#[inline]
fn is_intolerant(callback: usize) -> bool {
    // The last callback of each kind. Threads that race find the same answer.
    static TOLERANT: AtomicUsize = AtomicUsize::new(0);
    static INTOLERANT: AtomicUsize = AtomicUsize::new(0);
    #[cold]
    fn examine(callback: usize) -> bool {
        // SAFETY: a tool stays loaded while its callback is registered.
        let is_intolerant = shows_intolerance(&unsafe { loader::text_around(callback) });
        if is_intolerant {
            tracing::info!(
                "the OMPT tool would not survive a memset event, so it gets only allocations, deletes and transfers \
                 on offload devices"
            );
        }
        (if is_intolerant { &INTOLERANT } else { &TOLERANT }).store(callback, Relaxed);
        is_intolerant
    }
    callback != TOLERANT.load(Relaxed) && (callback == INTOLERANT.load(Relaxed) || examine(callback))
}

fn shows_intolerance(text: &Text) -> bool {
    let any_string = |is_wanted: &dyn Fn(&[u8]) -> bool| {
        let mut strings = text.constants.iter().flat_map(|bytes| bytes.split(|byte| !matches!(byte, b' '..=b'~')));
        strings.any(is_wanted)
    };
    if any_string(&|string| has(string, &SCORE_P_COMPLAINT)) {
        return !any_string(&|string| has(string, &SCORE_P_REGION) && has(string, "memset"));
    }
    let can_abort = text.symbol_names.split(|&byte| byte == 0).any(|name| WAYS_TO_ABORT.contains(&name));
    let is_evidence = |string: &[u8]| {
        let has_any = |words: &[&str]| words.iter().any(|word| has(string, word));
        (has_any(&WORDS_FOR_OPERATION) && has_any(&COMPLAINTS)) || (can_abort && has(string, OLDER_OPERATION))
    };
    !any_string(&|string| has(string, "memset")) && any_string(&is_evidence)
}

/// Case does not matter. In a static link our own words are in the tool's object, so `word` itself does not count.
fn has(string: &[u8], word: &(impl AsRef<[u8]> + ?Sized)) -> bool {
    let word = word.as_ref();
    string.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word) && !std::ptr::eq(window, word))
}
