//! A program that works alone gives the same answers with ompmem in front of its runtime.

use libtest_mimic::Trial;
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use support::common;
use support::common::{Ran, run};
use support::drivers::{gpu, opencl};
use support::toolchains::*;

const VALID: &str = "tests/dropin/valid.c";
const GUEST: &str = "tests/dropin/guest.c";
const LIBGOMP_10: &str = "libgomp10/lib";
const CHECKED: &str = "tests/dropin/checked.c";

const WITH_DEVICES: &[Toolchain] =
    &[CLANG_OFFLOAD, CLANG_CUDA, CLANG_HSA, GCC_NVPTX, GCC_GCN, GCC_DEVICE, GCC_CUDA, CLANG_GPU, GCC_GPU];
const ALL: &[Toolchain] =
    &[CLANG_OFFLOAD, CLANG_CUDA, CLANG_HSA, GCC_NVPTX, GCC_GCN, GCC, GCC_DEVICE, GCC_CUDA, CLANG_GPU, GCC_GPU];
/// No plugin serves any device.
const FORWARDED: (&str, &str) = ("OMPMEM_PLUGINS", "level_zero");

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    for (scenario, toolchains, warning) in [
        ("order", ALL, None),
        ("sections", ALL, None),
        ("reassociate", WITH_DEVICES, None),
        ("unified", &[CLANG_UNIFIED], None),
        ("idle", ALL, None),
        ("queries", &[ALL, &[CLANG_UNIFIED]].concat(), None),
        ("failures", ALL, None),
        ("exit_handlers", &[GCC_DEVICE, GCC_NVPTX, GCC_GCN, GCC_CUDA, GCC_GPU], None),
        ("free_elsewhere", &[CLANG_OFFLOAD, GCC_DEVICE], Some("a free names another device")),
        ("short_dimension", ALL, Some("a rectangle does not fit its array")),
        ("inner_dimension", ALL, Some("a rectangle does not fit its array")),
        ("many_dimensions", ALL, None),
        ("wrong_device", &[CLANG_OFFLOAD], Some("a fill or copy names the wrong device")),
        ("odd_associations", WITH_DEVICES, Some("an association does not fit its block")),
        ("overlap", &[CLANG_OFFLOAD, GCC, GCC_DEVICE, GCC_CUDA], Some("a copy writes over its source")),
        ("empty_copy", &[CLANG_OFFLOAD, CLANG_GPU], Some("an empty copy names a missing device")),
        ("empty_copy", &[GCC, GCC_DEVICE], None),
    ] {
        tests.extend(toolchains.iter().flat_map(|it| it.tests(scenario, move |it| valid(it, scenario, warning))));
    }
    for (scenario, toolchains) in [
        ("constructor_waits", ALL),
        ("first_call_during_dlopen", ALL),
        ("fork_handlers", &[CLANG_OFFLOAD, GCC]),
        ("fork_while_listing", &[GCC, GCC_DEVICE]),
        ("cancelled_taskgroup", ALL),
        ("cancelled_thread", &[GCC, GCC_NVPTX, GCC_DEVICE, GCC_CUDA, GCC_GPU]),
        ("small_stack", &[CLANG_OFFLOAD, GCC, GCC_DEVICE]),
        ("sparse_block", &[CLANG_OFFLOAD, GCC]),
    ] {
        tests.extend(toolchains.iter().flat_map(|it| it.tests(scenario, move |it| guest(it, scenario))));
    }
    let mut add = |name: &str, toolchains: &[Toolchain], body: fn(Toolchain)| {
        tests.extend(toolchains.iter().flat_map(|toolchain| toolchain.tests(name, body)));
    };
    // The runtime leaves such a copy to the driver, which does not define its result.
    add("overlap", &[CLANG_GPU, GCC_GPU], |it| {
        drop(in_front(command(it, VALID, Link::Without, "overlap")).succeeded())
    });
    add("reserved_gap", &[CLANG_CUDA], |it| {
        let alone = run(&mut command(it, VALID, Link::Without, "reserved_gap")).succeeded();
        assert!(alone.stdout.starts_with("0: 64 65 "), "{alone:?}");
        assert_eq!(same_as(&alone, command(it, VALID, Link::Without, "reserved_gap")), [""; 0]);
    });
    add("wrong_device", &[CLANG_CUDA, CLANG_HSA, GCC_NVPTX, GCC_GCN, GCC_DEVICE], |it| ends_the_same(it, "wrong_gpu"));
    add("missing_device", &[GCC_16], |it| drop(same(|| command(it, VALID, Link::Without, "missing_device"))));
    add("odd_depend_objects", &[CLANG_OFFLOAD, GCC_16], |it| {
        drop(same(|| command(it, VALID, Link::Without, "odd_depend_objects")))
    });
    add("free_on_invalid_device", &[GCC], |it| ends_the_same(it, "free_on_invalid_device"));
    add("random_programs", &[ALL, &[CLANG_UNIFIED]].concat(), random_programs);
    add("address_sanitizer_finds_the_same", &[GCC], address_sanitizer);
    add("thread_sanitizer_finds_no_race", &[GCC], |toolchain| {
        same(|| command(toolchain, CHECKED, Link::Sanitized("thread"), "correct"));
    });
    add("valgrind_finds_the_same", &[GCC], valgrind);
    let mut add_with = |name: &str, is_installed: bool, body: fn(Toolchain)| {
        let test = common::trial(format!("gcc::{name}"), &["gcc-12"], move || body(GCC));
        tests.push(if is_installed { test } else { test.with_ignored_flag(true) });
    };
    add_with("thread_sanitizer_sees_a_plugins_locks", opencl::svm().is_some(), |toolchain| {
        let mut command = command(toolchain, CHECKED, Link::Sanitized("thread"), "only_allocations");
        command.envs(opencl::svm().unwrap()).envs([("OMPMEM_MODE", "standalone"), ("OMPMEM_LOG", "info")]);
        let ran = in_front(command).succeeded();
        assert!(ran.stderr.contains(r#"number=0 plugin="opencl""#), "{ran:?}");
    });
    add_with("an_unsupported_libgomp_gets_its_calls", common::dependency(LIBGOMP_10).is_some(), |toolchain| {
        let command = || {
            let mut command = command(toolchain, "tests/dropin/old_libgomp.c", Link::Without, "");
            command.env("LD_LIBRARY_PATH", common::dependency(LIBGOMP_10).unwrap());
            command
        };
        let outputs = [run(&mut command()), run(command().env("LD_PRELOAD", library()))];
        assert_eq!(outputs.map(|ran| ran.succeeded().stdout), ["-2 7\n"; 2]);
    });
    tests
}

fn command(toolchain: Toolchain, file: &str, link: Link, argument: &str) -> Command {
    let mut command = toolchain.command(&toolchain.build(file, link));
    // Threads that spin would starve one another on a small machine.
    command.arg(argument).env("OMP_WAIT_POLICY", "passive");
    command
}

fn with(mut command: Command, settings: &[(&str, &str)]) -> Command {
    command.envs(settings.iter().copied());
    command
}

/// Runs it with ompmem preloaded, and sees that ompmem was called.
fn in_front(mut command: Command) -> Ran {
    // It joins a run whose first process only waits. That run takes the checker's status, and says if no one has called.
    let mut waiting = common::without_settings(env!("CARGO_BIN_EXE_ompmem"));
    gpu::with_light_hip(&mut waiting).args(["run", "sh", "-c", "echo $OMPMEM_RUN; read line"]);
    let mut waiting = waiting.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let name = BufReader::new(waiting.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let ran = run(command.env("LD_PRELOAD", library()).env("OMPMEM_RUN", name));
    let hint = String::from_utf8(waiting.wait_with_output().unwrap().stderr).unwrap();
    assert!(!hint.contains("never called"), "ompmem was not called: {ran:?}");
    ran
}

/// It works alone and in front, and prints the same. Returns the lines that ompmem wrote.
#[track_caller]
fn same(command: impl Fn() -> Command) -> Vec<String> {
    same_as(&run(&mut command()).succeeded(), command())
}

#[track_caller]
fn same_as(alone: &Ran, command: Command) -> Vec<String> {
    let ours = in_front(command).succeeded();
    let difference = alone.stdout.lines().zip(ours.stdout.lines()).enumerate().find(|(_, (alone, ours))| alone != ours);
    assert!(alone.stdout == ours.stdout, "{}: the first difference is {difference:?}\n{}", ours.command, ours.stderr);
    ours.stderr.lines().filter(|line| line.starts_with("omp_") || line.starts_with("ompmem")).map(Into::into).collect()
}

/// For a scenario that some runtimes or drivers end with an error, which ompmem must not hide.
fn ends_the_same(toolchain: Toolchain, scenario: &str) {
    let command = || command(toolchain, VALID, Link::Without, scenario);
    let [alone, ours] = [run(&mut command()), in_front(command())];
    assert_eq!((ours.status, &ours.stdout), (alone.status, &alone.stdout), "{ours:?}");
}

fn valid(toolchain: Toolchain, scenario: &str, warning: Option<&str>) {
    for settings in [&[][..], &[FORWARDED]] {
        let said = same(|| with(command(toolchain, VALID, Link::Without, scenario), settings));
        let (warnings, refusals): (Vec<_>, Vec<_>) =
            said.iter().partition(|line| line.starts_with("ompmem: warning: "));
        assert!(
            warnings.len() == warning.iter().len() && warning.is_none_or(|text| warnings[0].contains(text)),
            "{said:?}"
        );
        // What the runtime refuses too gets a message.
        let is_refused = ["failures", "reassociate", "empty_copy"].contains(&scenario) && warning.is_none();
        let is_refused =
            is_refused || scenario == "odd_associations" || scenario == "inner_dimension" && !toolchain.is_llvm();
        assert_eq!(!refusals.is_empty(), is_refused, "{said:?}");
    }
    let said = same(|| with(command(toolchain, VALID, Link::Without, scenario), &[("OMPMEM_CHECK", "on")]));
    let count = |start: &str| said.iter().filter(|line| line.starts_with(start)).count();
    assert_eq!(count("ompmem: error: "), count("ompmem: error: refused call: "), "{said:?}");
    assert_eq!(count("ompmem: warning: misuse: ") > 0, warning.is_some(), "{said:?}");
}

fn guest(toolchain: Toolchain, scenario: &str) {
    let (module, folder) = (toolchain.build(GUEST, Link::Module), tempfile::tempdir().unwrap());
    let trace = folder.path().join("trace.json");
    let stack = if scenario == "small_stack" { "16k" } else { "4m" };
    let settings = [("MODULE", module.to_str().unwrap()), ("OMP_CANCELLATION", "true"), ("OMP_STACKSIZE", stack)];
    // The checker writes every page of a fresh block.
    let checker = &[("OMPMEM_CHECK", "regions")][..usize::from(scenario != "sparse_block")];
    for profiler in [&[][..], &[("OMPMEM_TRACE", trace.to_str().unwrap()), ("OMPMEM_SUMMARY", "on")], checker] {
        same(|| with(command(toolchain, GUEST, Link::Without, scenario), &[&settings, profiler].concat()));
    }
}

/// `OMPMEM_TEST_SEEDS` says how many.
fn random_programs(toolchain: Toolchain) {
    let seeds = std::env::var("OMPMEM_TEST_SEEDS").map_or(6, |count| count.parse().unwrap());
    // libgomp's plugin queues a copy on a device in whichever context was used last, and so out of order.
    let one_device = [("TEST_GPU_SINGLE", "1")];
    let one_device = &one_device[..usize::from(toolchain.name == GCC_NVPTX.name)];
    let program = |seed: u32| {
        let mut command =
            with(command(toolchain, "tests/dropin/random.c", Link::Without, &seed.to_string()), one_device);
        // With the defaults, blocks expire and ompmem polls, which smaller copies need to be staged.
        if seed.is_multiple_of(3) {
            command.env_remove("OMPMEM_CACHE_EXPIRY").env_remove("OMP_WAIT_POLICY");
            command.envs([("GOMP_SPINCOUNT", "0"), ("KMP_BLOCKTIME", "0")]);
        }
        command
    };
    let mut outputs = BTreeSet::new();
    for seed in 0..seeds {
        let settings = [&[][..], &[("OMPMEM_CACHE_LIMIT", "64k")], &[FORWARDED]][seed as usize % 3];
        let alone = run(&mut program(seed)).succeeded();
        assert_eq!(same_as(&alone, with(program(seed), settings)), [""; 0]);
        let checked = [settings, &[("OMPMEM_CHECK", ["on", "regions"][seed as usize % 2])]].concat();
        let said = same_as(&alone, with(program(seed), &checked));
        // The program lets the two copies of its arrays differ on purpose, which is suspect.
        let is_suspicion = |line: &&String| {
            ["stale on ", "host write lost"].iter().any(|title| line.starts_with(&format!("ompmem: warning: {title}")))
        };
        let rest = Vec::from_iter(said.iter().filter(|line| !is_suspicion(line)));
        assert!(matches!(&rest[..], [last] if last.contains(": 0 errors, ")), "{said:?}");
        assert!(outputs.insert(alone.stdout), "two seeds gave one program");
    }
    assert!(outputs.len() > 1, "OMPMEM_TEST_SEEDS must be at least 2");
}

/// A checker says the same of each bug alone and in front, and nothing of the correct program.
fn finds_the_same(command: impl Fn(&str) -> Command, reports: [&str; 4]) {
    for (scenario, report) in ["overrun", "use_after_free", "leak", "overrun_in_a_copy"].into_iter().zip(reports) {
        for ran in [run(&mut command(scenario)), in_front(command(scenario))] {
            assert!(!ran.status.success() && ran.stderr.contains(report), "{report} is not in {ran:?}");
        }
    }
    same(|| command("correct"));
}

fn address_sanitizer(toolchain: Toolchain) {
    let settings = [("ASAN_OPTIONS", "verify_asan_link_order=0")];
    let command = |scenario: &str| with(command(toolchain, CHECKED, Link::Sanitized("address"), scenario), &settings);
    finds_the_same(command, ["1001-byte region", "heap-use-after-free", "Direct leak of", "heap-buffer-overflow"]);
}

fn valgrind(toolchain: Toolchain) {
    let command = |scenario: &str| {
        let mut command = toolchain.command("valgrind".as_ref());
        command.args(common::memcheck_arguments()).arg(toolchain.build(CHECKED, Link::Without)).arg(scenario);
        command
    };
    let profiled = in_front(with(command("only_allocations"), &[("OMPMEM_SUMMARY_FILE", "/dev/null")]));
    assert!(profiled.status.code().is_some() && !profiled.stderr.contains("Invalid"), "{profiled:?}");
    finds_the_same(
        command,
        ["block of size 1,001 alloc'd", "block of size 1,001 free'd", "definitely lost", "Invalid write"],
    );
}
