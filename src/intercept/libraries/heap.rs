//! Intercepts `free` and `realloc`, once `omp_target_alloc` has given out a block of the heap.
//!
//! A runtime takes such a block from `malloc`, so a program that gives it to `free` works alone. Our record of the
//! block must end there, or it would bound whatever `malloc` puts at that address next.
//!
//! The checker of map clauses needs both from the start.

use crate::checker::maps::{heap, host_access, usage};
use crate::intercept::hook::entry_points;
use crate::manager::external_frees::{Free, before_free};
use process::contain_panic;
use process::thread::uncancelled;

/// As the heap does for a second free that it notices.
fn end_the_program(function: &str, block: usize) -> ! {
    crate::log::write_line(format!("{function}: {block:#x} has been freed already, by omp_target_free"));
    std::process::abort()
}

/// Tells the checker that the call at `caller` is about to free a block, or to read it and move it.
#[inline]
fn note_free(block: usize, is_moved: bool, caller: usize) {
    if let Some(block) = crate::profiler::advises().then(|| heap::starting_at(block)).flatten() {
        uncancelled(|| usage::before_free(block, is_moved, caller));
    }
    if let Some(block) = heap::remove(block).filter(|block| block.was_mapped) {
        uncancelled(|| host_access::before_free(block, caller));
    }
}

entry_points! {
    fn free(call_original, caller, block: usize) -> () {
        contain_panic(|| note_free(block, false, caller));
        match contain_panic(|| before_free(block)).unwrap_or(Free::PassOn) {
            Free::PassOn => call_original(),
            Free::Done => {}
            Free::Refuse => end_the_program("free", block),
        }
    }

    fn realloc(call_original, caller, block: usize, bytes: usize) -> usize {
        // The heap does not know a block by the address after its redzone.
        if let Some(old_bytes) = contain_panic(|| crate::checker::size_with_redzones(block)).flatten() {
            // SAFETY: the copy is within both blocks, and the old one is given up.
            return unsafe {
                let moved = libc::malloc(bytes);
                if !moved.is_null() {
                    std::ptr::copy_nonoverlapping(block as *const u8, moved.cast(), old_bytes.min(bytes));
                    contain_panic(|| before_free(block));
                }
                moved as usize
            };
        }
        contain_panic(|| note_free(block, true, caller));
        if contain_panic(|| before_free(block)) == Some(Free::Refuse) {
            end_the_program("realloc", block);
        }
        call_original()
    }
}
