//! Makes the task of a directive with `nowait` an ordinary one, for the checker: see [`nowait`].
//!
//! Outside a parallel region libomp runs such a task at once, and not on a helper thread.

use crate::intercept::hook::entry_points;
use crate::intercept::nowait;
use crate::runtime::{self, OffloadRuntime};
use once_cell::race::OnceBox;
use process::loader::{first_definition, function_at};
use std::cell::Cell;
use std::ffi::c_int;

type AllocateTask = unsafe extern "C" fn(usize, c_int, c_int, usize, usize, usize) -> usize;
type Level = extern "C" fn() -> c_int;

thread_local! {
    static HAS_ORDINARY_TASK: Cell<bool> = const { Cell::new(false) };
}

/// Whether the directive with `nowait` that this thread has reached is in such a task, and so is to be complete on return.
#[inline]
pub fn take_ordinary() -> bool {
    HAS_ORDINARY_TASK.take()
}

fn allocator_of_ordinary_tasks() -> Option<AllocateTask> {
    static FUNCTIONS: OnceBox<Option<(AllocateTask, Level)>> = OnceBox::new();
    // SAFETY: libomp's ABI fixes the types.
    let find = || unsafe {
        Some((
            function_at(first_definition(c"__kmpc_omp_task_alloc")?),
            function_at(first_definition(c"omp_get_level")?),
        ))
    };
    let (allocate, level) = (*FUNCTIONS.get_or_init(|| Box::new(find())))?;
    let has_tool = runtime::llvm_offload().is_some_and(OffloadRuntime::reports_to_tool);
    (level() == 0 && !has_tool && nowait::runs_at_once()).then_some(allocate)
}

entry_points! {
    fn __kmpc_omp_target_task_alloc(
        call_original, _caller, ident: usize, thread: c_int, flags: c_int, bytes: usize, shared_bytes: usize, entry: usize, device: i64,
    ) -> usize {
        let Some(Some(allocate)) = process::contain_panic(allocator_of_ordinary_tasks) else { return call_original() };
        HAS_ORDINARY_TASK.set(true);
        // SAFETY: it takes the same arguments, without the device.
        unsafe { allocate(ident, thread, flags, bytes, shared_bytes, entry) }
    }
}
