//! Answers the look-ups of libomptarget's entry points. A JIT compiler, such as PyOMP's, finds them with `dlsym`.
//!
//! Its code has no global offset table, and a look-up in libomptarget itself passes our exported functions by.

use super::{entry_points, registration};
use crate::intercept::profiling;
use crate::runtime::{self, libomptarget};
use std::ffi::CStr;

/// It uses no heap, because an allocator may be looking a function up.
pub fn may_be_entry_point(name: &CStr) -> bool {
    name.to_bytes().starts_with(b"__tgt_")
}

/// What a caller gets for the function `name`, which it has found at `found`.
pub fn replacement(name: &CStr, found: usize) -> Option<usize> {
    let directive = entry_points::redirections().into_iter().find(|hook| hook.name == name);
    let exported = registration::replacement(name);
    // libomp looks other functions up while it holds its locks.
    if directive.is_none() && exported.is_none() {
        return None;
    }
    runtime::search();
    runtime::llvm_offload().filter(|runtime| runtime.library.holds(found) && !libomptarget::is_unwatched())?;
    let wants_directives = || profiling::start_if_wanted() || profiling::zeroing_wants_directives();
    exported.or_else(|| directive.filter(|_| wants_directives())?.hook_for(found))
}
