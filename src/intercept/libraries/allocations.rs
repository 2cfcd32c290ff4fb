//! Intercepts the program's allocations on the heap, so that the checker of map clauses knows its arrays.
//!
//! The program is the executable and the libraries that have directives. Other code's calls are passed on.

use crate::checker::maps::heap;
use crate::intercept::hook::entry_points;
use crate::plugin::scan::PAGE;
use process::loader::{self, Redirection};
use process::{AppendList, contain_panic};
use std::ffi::{CStr, c_int};
use std::ops::Range;

static PROGRAM: AppendList<Range<usize>> = AppendList::new();

fn has_directives(library: &loader::Library) -> bool {
    library.imports(|name| ["__tgt_target_", "GOMP_target_", "GOACC_"].iter().any(|start| name.starts_with(start)))
}

/// Whether any code that is loaded has directives.
pub fn is_offloading() -> bool {
    !loader::libraries(has_directives).is_empty()
}

/// The hooks for the functions that are the C and C++ libraries' own. Another allocator may not take their blocks.
pub fn hooks() -> Vec<Redirection> {
    let objects = loader::objects();
    let is_from = |name: &'static CStr, files: &[&str]| {
        let holder =
            loader::first_definition(name).and_then(|function| objects.iter().find(|object| object.holds(function)));
        holder.is_some_and(|object| files.iter().any(|file| object.file_starts_with(file)))
    };
    // If ompmem is linked into the program, its own allocations could not be told from the program's.
    let is_programs =
        |it: &loader::Library| (it.path().is_empty() || has_directives(it)) && !it.holds(&raw const PROGRAM as usize);
    for library in loader::libraries(is_programs) {
        PROGRAM.insert(library.span(), PartialEq::eq);
    }
    let has_own_heap = ![c"malloc", c"free", c"memalign"].into_iter().all(|name| is_from(name, &["libc.", "libc-"]));
    // `new[]` calls `new`, which the program may have replaced.
    let is_standard = |hook: &Redirection| match hook.name.to_bytes() {
        _ if has_own_heap => false,
        [b'_', ..] => [hook.name, c"_Znwm"].into_iter().all(|name| is_from(name, &["libstdc++.", "libc++"])),
        _ => is_from(hook.name, &["libc.", "libc-"]),
    };
    redirections().into_iter().filter(is_standard).collect()
}

#[inline]
fn allocate(bytes: usize, alignment: usize, is_zeroed: bool, caller: usize) -> Option<usize> {
    let is_ours = alignment.is_power_of_two() && alignment <= PAGE && PROGRAM.iter().any(|span| span.contains(&caller));
    is_ours.then(|| contain_panic(|| heap::allocate(bytes, is_zeroed, caller)))??
}

entry_points! {
    fn malloc(call_original, caller, bytes: usize) -> usize {
        allocate(bytes, 1, false, caller).unwrap_or_else(call_original)
    }

    fn calloc(call_original, caller, count: usize, size: usize) -> usize {
        count.checked_mul(size).and_then(|bytes| allocate(bytes, 1, true, caller)).unwrap_or_else(call_original)
    }

    fn aligned_alloc(call_original, caller, alignment: usize, bytes: usize) -> usize {
        allocate(bytes, alignment, false, caller).unwrap_or_else(call_original)
    }

    fn memalign(call_original, caller, alignment: usize, bytes: usize) -> usize {
        allocate(bytes, alignment, false, caller).unwrap_or_else(call_original)
    }

    fn posix_memalign(call_original, caller, result: *mut usize, alignment: usize, bytes: usize) -> c_int {
        let Some(block) = (alignment >= 8).then(|| allocate(bytes, alignment, false, caller)).flatten() else { return call_original() };
        // SAFETY: the caller passes room for the address.
        unsafe { result.write(block) };
        0
    }

    // C++'s `new` and `new[]`, and the same with an alignment.
    fn _Znwm(call_original, caller, bytes: usize) -> usize {
        allocate(bytes, 1, false, caller).unwrap_or_else(call_original)
    }

    fn _Znam(call_original, caller, bytes: usize) -> usize {
        allocate(bytes, 1, false, caller).unwrap_or_else(call_original)
    }

    fn _ZnwmSt11align_val_t(call_original, caller, bytes: usize, alignment: usize) -> usize {
        allocate(bytes, alignment, false, caller).unwrap_or_else(call_original)
    }

    fn _ZnamSt11align_val_t(call_original, caller, bytes: usize, alignment: usize) -> usize {
        allocate(bytes, alignment, false, caller).unwrap_or_else(call_original)
    }
}
