//! Map clauses and kernels under `ompmem run`, with the real runtimes on the CUDA and HSA test drivers.

use libtest_mimic::Trial;
use std::os::unix::process::ExitStatusExt;
use support::common::{Ran, run};
use support::files::assert_row;
use support::toolchains::*;

const REGIONS: &str = "tests/dropin/regions.c";
const NO_POLLING: (&str, &str) = ("OMP_WAIT_POLICY", "passive");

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
        let summary = under_ompmem(it, "--all", "steps").stderr;
        assert_row(&summary, "By call site", "target 0 10 ", "step (regions.c:9)");
        // Two arrays of 1000 and of 400000 doubles, five times.
        assert_row(&summary, "By operation", "download 20 30.59 MiB", "");
        assert!(summary.contains("Every allocation was freed.\n"), "{summary}");
    });
    add("the_checker_finds_nothing", |it| {
        for option in ["--check", "--check=regions"] {
            let report = under_ompmem(it, option, "steps").stderr;
            let words = Vec::from_iter(report.split_whitespace()).join(" ");
            assert!(words.contains(": 0 errors, 0 warnings, 30 blocks checked"), "{report}");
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
    add("a_kernel_finds_new_memory_zero", |it| {
        alone(it, "new_memory").succeeded();
        under_ompmem(it, "--", "new_memory");
    });
    let on_cuda = [CLANG_CUDA, GCC_NVPTX].into_iter();
    tests.extend(on_cuda.flat_map(|it| it.tests("a_region_adds_no_wait_of_its_own", adds_no_wait)));
    tests.extend(CLANG_CUDA.tests("another_threads_kernel_follows_the_zeroing", |it| {
        drop(preloaded(it, "beside_queued_zeroes", NO_POLLING))
    }));
    tests.extend(GCC_NVPTX.tests("a_dependent_region_zeroes_only_what_it_must", |it| {
        drop(under_ompmem(it, "--", "dependent_region_costs"))
    }));
    for scenario in ["openacc_in_a_task", "enter_data_as_a_task"] {
        tests.extend(GCC_NVPTX.tests(scenario, move |it| {
            alone(it, scenario).succeeded();
            under_ompmem(it, "--", scenario);
        }));
    }
    tests.extend(CLANG_CUDA.tests("ranks_upload_a_small_regions_zeroes", |it| {
        preloaded(it, "small_region_among_ranks", ("MPI_LOCALNRANKS", "2"));
    }));
    tests.extend(CLANG_CUDA.tests("a_deferred_region_is_polled_for", |it| {
        let sleeps = |preload: String| {
            let mut command = it.command(&it.build(REGIONS, Link::Without));
            run(command.arg("deferred_regions").envs([
                ("TEST_GPU_POLLS", "1000"),
                ("STILL_FOR_ALL", "1"),
                ("LD_PRELOAD", &preload),
            ]))
            .succeeded()
            .stdout
        };
        assert_ne!(sleeps(String::new()), "0");
        assert_eq!(sleeps(format!("{} {}", library().display(), still_clock())), "0");
    }));
    tests
}

/// The zeroing runs on the kernel's stream. libgomp waits for its context and no stream, and so does the free.
fn adds_no_wait(toolchain: Toolchain) {
    let expected = if toolchain.is_llvm() { "fills 1, waits 1, frees 1" } else { "fills 1, waits 0, frees 0" };
    assert_eq!(preloaded(toolchain, "region_costs", NO_POLLING).stdout, expected);
}

#[track_caller]
fn preloaded(toolchain: Toolchain, scenario: &str, setting: (&str, &str)) -> Ran {
    let mut command = toolchain.command(&toolchain.build(REGIONS, Link::Without));
    run(command.arg(scenario).env("LD_PRELOAD", library()).envs([setting])).succeeded()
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
