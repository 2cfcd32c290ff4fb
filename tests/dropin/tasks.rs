//! The asynchronous routines as tasks of libomp and libgomp.

use libtest_mimic::Trial;
use support::common::Ran;
use support::toolchains::*;

const ALL: &[Toolchain] =
    &[CLANG_GPU, GCC_GPU, CLANG_OFFLOAD, CLANG, GCC, GCC_DEVICE, GCC_ON_LIBOMP, GCC_LIBOMP_FIRST, GCC_LIBOMP_LAST];

fn run(toolchain: Toolchain, scenario: &str, settings: &[(&str, &str)]) -> Ran {
    // Threads that spin would starve one another on a small machine.
    toolchain.run("tests/dropin/tasks.c", scenario, &[settings, &[("OMP_WAIT_POLICY", "passive")]].concat())
}

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    let mut add = |name: &str, toolchains: &[Toolchain], body: fn(Toolchain)| {
        tests.extend(toolchains.iter().flat_map(|toolchain| toolchain.tests(name, body)));
    };
    add("every_item_of_every_object_orders_the_work", ALL, |toolchain| {
        assert_eq!(run(toolchain, "order", &[]).succeeded().stdout, "all ordered\n");
    });
    add("without_the_dependences_that_test_fails", ALL, |toolchain| {
        assert_eq!(run(toolchain, "order_without_dependences", &[]).succeeded().stdout, "none ordered\n");
    });
    add("standalone_devices_are_ordered_too", &[CLANG, GCC], |toolchain| {
        let settings = [("OMPMEM_MODE", "standalone"), ("OMPMEM_PLUGINS", "host")];
        assert_eq!(run(toolchain, "order", &settings).succeeded().stdout, "all ordered\n");
    });
    add("a_failure_in_the_task_is_reported", &[CLANG_OFFLOAD, GCC], |toolchain| {
        let stderr = run(toolchain, "late_failure", &[]).succeeded().stderr;
        assert!(stderr.starts_with("omp_target_memset_async: ") && stderr.contains("already freed"), "{stderr}");
    });
    add("exit_with_work_pending_keeps_the_status", ALL, |toolchain| {
        for settings in [&[][..], &[("OMPMEM_PLUGINS", "cuda")]] {
            let ran = run(toolchain, "exit_pending", settings);
            assert!(ran.status.code() == Some(5) && !ran.stderr.contains("omp_target"), "{ran:?}");
        }
    });
    add("exit_waits_for_our_threads_however_long_they_take", &[GCC_ON_LIBOMP], |toolchain| {
        assert_eq!(run(toolchain, "exit_waits", &[]).succeeded().stdout, "copied\n");
    });
    for (scenario, toolchains) in [
        ("one_object", ALL),
        ("pthreads", ALL),
        ("refusals", ALL),
        ("late_follower", ALL),
        ("overlaps_the_caller", &[CLANG_OFFLOAD, GCC_ON_LIBOMP]),
        ("between_regions", &[CLANG_OFFLOAD, GCC, CLANG_GPU, GCC_GPU]),
        ("in_exit_handler", &[CLANG_OFFLOAD, CLANG, GCC, GCC_ON_LIBOMP]),
        ("forked", &[CLANG, GCC]),
    ] {
        let body = move |toolchain| drop(run(toolchain, scenario, &[]).succeeded());
        tests.extend(toolchains.iter().flat_map(|toolchain| toolchain.tests(scenario, body)));
    }
    tests
}
