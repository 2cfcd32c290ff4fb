//! Misuse and other runtimes' faults, in real C programs: each scenario in a process of its own,
//! under a time and a memory cap, and then under valgrind.

use libtest_mimic::Trial;
use std::path::PathBuf;
use std::sync::LazyLock;
use support::common;
use support::common::{c_program, compile, link_arguments, scenario, scenarios_in, trial};

const FAULTS: &str = "tests/programs/faults.c";
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| c_program(FAULTS));

/// These measure or limit the address space, which valgrind shares.
const NOT_FOR_VALGRIND: [&str; 2] =
    ["a_memset_takes_no_memory_of_its_own", "a_memset_works_with_memory_nearly_used_up"];

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for name in scenarios_in(FAULTS).into_iter().map(|name| &*name.leak()) {
        trials.push(trial(name, &["cc"], move || {
            let printed = scenario(&PROGRAM, name, &[]).succeeded().stderr;
            assert_eq!(printed.starts_with("omp"), name.contains("refused"), "{printed}");
        }));
        if !NOT_FOR_VALGRIND.contains(&name) {
            trials.push(trial(format!("valgrind::{name}"), &["cc", "valgrind"], move || {
                common::under_valgrind(&PROGRAM, name).succeeded();
            }));
        }
    }
    for compiler in ["gcc", "clang-22"] {
        trials.push(trial(format!("{compiler}::async_arguments_are_copied_at_the_call"), &[compiler], move || {
            let arguments = ["tests/programs/deferred.c", "-fopenmp"].map(String::from);
            let program =
                compile(compiler, &format!("deferred-{compiler}"), arguments.into_iter().chain(link_arguments()));
            scenario(&program, "arguments_are_copied_at_the_call", &[]).succeeded();
        }));
    }
    trials
}
