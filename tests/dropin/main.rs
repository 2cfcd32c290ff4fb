//! Programs that have an OpenMP runtime, with ompmem in front of it.

mod cache;
mod heap;
mod late_runtime;
mod maps;
mod regions;
mod routines;
mod same_answers;
mod tasks;

/// What the log says once ompmem has taken over a runtime's maps on a GPU.
const SERVED: &str = "ompmem serves the runtime's allocations";

fn main() {
    if let Ok(module) = std::env::var("LATE_MODULE") {
        return late_runtime::child(&module);
    }
    support::common::run_groups([
        ("routines", routines::trials()),
        ("same_answers", same_answers::trials()),
        ("maps", maps::trials()),
        ("regions", regions::trials()),
        ("heap", heap::trials()),
        ("cache", cache::trials()),
        ("tasks", tasks::trials()),
        ("late_runtime", late_runtime::trials()),
    ])
}
