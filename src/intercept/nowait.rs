//! Whether directives with `nowait` or `depend` are run at once, so that the checker of map clauses can follow them.
//!
//! OpenMP lets a runtime do that with any task. But a program may count on the runtime that it has: it may let a task
//! wait for the host, or signal to a running kernel. So this is left alone if any of its code has the means for that.

use crate::checker::maps;
use crate::runtime::libomptarget;
use process::loader;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// Functions that make tasks of the host's. LLVM's runtime runs those at once wherever we do so with directives.
const MAKE_TASKS: [&str; 4] = ["GOMP_task", "GOMP_taskloop", "GOMP_taskloop_ull", "omp_fulfill_event"];
/// How the names start of those that give memory which both the host and a running kernel can use.
const SHARE_MEMORY: [&str; 9] = [
    "llvm_omp_target_alloc_",
    "ompx_target_alloc",
    "cudaHost",
    "cudaMallocHost",
    "cudaMallocManaged",
    "cuMemHost",
    "cuMemAllocHost",
    "hipHost",
    "hipMallocManaged",
];

pub fn runs_at_once() -> bool {
    /// Twice the loader's count of loads when the program was last looked at, plus the answer.
    static KNOWN: AtomicU64 = AtomicU64::new(0);
    if !maps::directives::are_checked() || libomptarget::requires_shared_memory() {
        return false;
    }
    let loads = loader::loads() << 1;
    if KNOWN.load(SeqCst) & !1 != loads {
        let is_means = |name: &str| {
            let is_asynchronous = name.starts_with("omp") && name.trim_end_matches('_').ends_with("_async");
            is_asynchronous
                || MAKE_TASKS.contains(&name.trim_end_matches('_'))
                || SHARE_MEMORY.iter().any(|it| name.starts_with(it))
        };
        let has_directives = |name: &str| name.starts_with("__tgt_target_") || name.starts_with("GOMP_");
        let with_means =
            || loader::libraries(|it| (it.path().is_empty() || it.imports(has_directives)) && it.imports(is_means));
        KNOWN.store(loads | u64::from(process::contain_panic(with_means).is_some_and(|it| it.is_empty())), SeqCst);
    }
    KNOWN.load(SeqCst) & 1 != 0
}
