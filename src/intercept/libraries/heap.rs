//! Intercepts `free` and `realloc`, once `omp_target_alloc` has given out a block of the heap.
//!
//! A runtime takes such a block from `malloc`, so a program that gives it to `free` works alone. Our record of the
//! block must end there, or it would bound whatever `malloc` puts at that address next.

use crate::manager::external_frees::{Free, before_free};
use process::contain_panic;
use process::loader::{self, Redirection};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

static ORIGINAL_FREE: AtomicUsize = AtomicUsize::new(0);
static ORIGINAL_REALLOC: AtomicUsize = AtomicUsize::new(0);

type FreeFunction = unsafe extern "C" fn(usize);
type ReallocFunction = unsafe extern "C" fn(usize, usize) -> usize;

pub fn redirections() -> Vec<Redirection> {
    vec![
        Redirection { name: c"free", hook: free as FreeFunction as usize, original: &ORIGINAL_FREE },
        Redirection { name: c"realloc", hook: realloc as ReallocFunction as usize, original: &ORIGINAL_REALLOC },
    ]
}

/// As the heap does for a second free that it notices.
fn end_the_program(function: &str, block: usize) -> ! {
    crate::log::write_line(format!("{function}: {block:#x} has been freed already, by omp_target_free"));
    std::process::abort()
}

unsafe extern "C" fn free(block: usize) {
    match contain_panic(|| before_free(block)).unwrap_or(Free::PassOn) {
        // SAFETY: it is the call that the caller meant to make.
        Free::PassOn => unsafe { loader::function_at::<FreeFunction>(ORIGINAL_FREE.load(Acquire))(block) },
        Free::Done => {}
        Free::Refuse => end_the_program("free", block),
    }
}

unsafe extern "C" fn realloc(block: usize, bytes: usize) -> usize {
    // SAFETY: it is the call that the caller meant to make, or one for a new block. The copy is within both blocks.
    unsafe {
        let realloc = loader::function_at::<ReallocFunction>(ORIGINAL_REALLOC.load(Acquire));
        // The heap does not know a block by the address after its redzone.
        if let Some(old_bytes) = contain_panic(|| crate::checker::size_with_redzones(block)).flatten() {
            let moved = realloc(0, bytes);
            if moved != 0 {
                std::ptr::copy_nonoverlapping(block as *const u8, moved as *mut u8, old_bytes.min(bytes));
                free(block);
            }
            return moved;
        }
        if contain_panic(|| before_free(block)) == Some(Free::Refuse) {
            end_the_program("realloc", block);
        }
        realloc(block, bytes)
    }
}
