//! Map clauses and kernels under `ompmem run`, with the real runtimes on the CUDA and HSA test drivers.

use libtest_mimic::Trial;
use std::os::unix::process::ExitStatusExt;
use support::common::{Ran, run};
use support::files::assert_row;
use support::toolchains::*;

const REGIONS: &str = "tests/dropin/regions.c";

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    let mut add = |name: &str, body: fn(Toolchain)| {
        tests.extend([CLANG_CUDA, GCC_NVPTX, CLANG_HSA, GCC_GCN].iter().flat_map(|it| it.tests(name, body)));
    };
    add("kernels_work_on_cached_blocks", |it| {
        assert_ne!(alone(it, "steps").succeeded().stdout, "0", "the runtime alone allocates in each step");
        assert_eq!(under_ompmem(it, "--", "steps").stdout, "0");
    });
    add("the_summary_has_each_kernel_and_transfer", |it| {
        let summary = under_ompmem(it, "--summary", "steps").stderr;
        assert_row(&summary, "By call site", "target 0 10 ", "step (regions.c:8)");
        // Two arrays of 1000 and of 400000 doubles, five times.
        assert_row(&summary, "By operation", "download 20 30.59 MiB", "");
        assert!(summary.contains("Every allocation was freed.\n"), "{summary}");
    });
    add("the_checker_finds_nothing", |it| {
        for option in ["--check", "--check=regions"] {
            let report = under_ompmem(it, option, "steps").stderr;
            let words = Vec::from_iter(report.split_whitespace()).join(" ");
            assert!(words.ends_with(": 0 errors, 0 warnings, 30 blocks checked"), "{report}");
        }
    });
    add("kernels_and_routines_keep_their_order", |it| {
        alone(it, "between_routines").succeeded();
        for option in ["--", "--summary", "--check"] {
            under_ompmem(it, option, "between_routines");
        }
    });
    add("the_test_driver_hides_device_memory_after_a_kernel", |it| {
        let ran = alone(it, "read_from_the_host");
        assert_eq!((&*ran.stdout, ran.status.signal()), ("launched\n", Some(libc::SIGSEGV)), "{ran:?}");
    });
    tests
}

fn alone(toolchain: Toolchain, scenario: &str) -> Ran {
    run(toolchain.command(&toolchain.build(REGIONS, Link::Without)).arg(scenario))
}

#[track_caller]
fn under_ompmem(toolchain: Toolchain, option: &str, scenario: &str) -> Ran {
    let mut command = toolchain.command(env!("CARGO_BIN_EXE_ompmem").as_ref());
    command.args(["run", option]).arg(toolchain.build(REGIONS, Link::Without)).arg(scenario);
    let ran = run(command.env("OMPMEM_LOG", "info")).succeeded();
    assert!(ran.stderr.contains(crate::SERVED) && !ran.stderr.contains("WARN"), "{ran:?}");
    ran
}
