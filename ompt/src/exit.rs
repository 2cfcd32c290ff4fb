//! The end of the process, for the tool and the subscribers.
//!
//! This is a library destructor, as in libomp, and not an `atexit` handler: those run in reverse
//! order of registration, so listeners would miss the frees in the program's own handlers and in
//! the destructors of its C++ globals.

use crate::{subscribers, tool};

/// The priority puts it after the program's own destructors in a static link.
#[used]
#[unsafe(link_section = ".fini_array.00100")]
static DESTRUCTOR: extern "C" fn() = finish;

extern "C" fn finish() {
    process::contain_panic(tool::finalize);
    process::contain_panic(subscribers::finish_all);
}

/// Refers to the destructor, so that a linker takes it out of a static library.
pub(crate) fn keep_destructor() {
    std::hint::black_box(&DESTRUCTOR);
}
