//! Programs that only have directives, under `ompmem run` and each compiler's runtime.

use crate::{MIB, findings, line_of};
use libtest_mimic::Trial;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use support::common::{Ran, run, without_settings};
use support::files::{assert_row, events, json, table, total};
use support::toolchains::*;

const OMPMEM: &str = env!("CARGO_BIN_EXE_ompmem");
const STEPS: &str = "tests/profiler/steps.c";
const WITH_DEVICES: &[Toolchain] =
    &[CLANG_OFFLOAD, CLANG_CUDA, CLANG_HSA, CLANG_GPU, GCC_DEVICE, GCC_NVPTX, GCC_GCN, GCC_GPU];

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    let mut add = |name: &str, toolchains: &[Toolchain], body: fn(Toolchain, &Path)| {
        let test = move |it| body(it, tempfile::tempdir().unwrap().path());
        tests.extend(toolchains.iter().flat_map(|toolchain| toolchain.tests(name, test)));
    };
    add("forty_steps_and_a_leak", WITH_DEVICES, |it, folder| {
        forty_steps(it, folder, "steps", &[]);
        forty_steps(it, folder, "steps", &[("OMPMEM_MAPS", "off")]);
        forty_steps(it, folder, "killed", &[]);
    });
    add("a_mended_program_is_clear_and_compares", WITH_DEVICES, mended);
    add("small_and_duplicate_transfers_are_found", WITH_DEVICES, waste);
    add(
        "deferred_directives_are_counted",
        &[CLANG_OFFLOAD, CLANG_CUDA, CLANG_HSA, CLANG_GPU, GCC_NVPTX, GCC_GCN, GCC_GPU],
        |it, folder| {
            let summary = profile(it, folder, &["deferred"], &[]).1;
            assert_eq!(["upload", "download"].map(|name| programs(&summary, name)), [[3, 3 * MIB]; 2]);
            assert_eq!(summary["leaks"], json!([]));
            assert!(!it.is_llvm() || row(&summary, "upload")["site"]["line"] == line("enter"), "{summary}");
        },
    );
    add("transfers_are_those_that_llvm_lists", &[CLANG_OFFLOAD, CLANG_CUDA, CLANG_GPU], |it, folder| {
        for scenario in ["steps", "waste"] {
            let (ran, summary) = profile(it, folder, &[scenario], &[("LIBOMPTARGET_INFO", "32")]);
            for (name, words) in [("upload", "from host to device"), ("download", "from device to host")] {
                let size = |line: &str| line.split_once("Size=")?.1.split(',').next()?.parse::<u64>().ok();
                let sizes = Vec::from_iter(ran.stderr.lines().filter(|line| line.contains(words)).filter_map(size));
                assert!(!sizes.is_empty(), "{ran:?}");
                assert_eq!(programs(&summary, name), [sizes.len() as u64, sizes.iter().sum()]);
            }
        }
    });
    add("llvms_allocators_are_counted", &[CLANG_OFFLOAD, CLANG_CUDA, CLANG_GPU], |it, folder| {
        let text = profile(it, folder, &["allocators"], &[]).0.stderr;
        assert_row(&text, "Peak memory", "0 5.00 MiB", "");
        assert_row(&text, "Peak memory", "0 2.00 MiB", "pinned host memory");
        let leak = |start, comment| format!("{start} allocators (steps.c:{})", line(comment));
        assert_eq!(
            table(&text, "Never freed"),
            [leak("0, pinned 1 2.00 MiB", "pinned"), leak("0 1 1.00 MiB", "device")]
        );
    });
    add("a_library_may_come_and_go", &[CLANG_OFFLOAD, GCC_DEVICE], |it, folder| {
        let arguments = ["module", &it.build(STEPS, Link::Module).display().to_string()];
        let (ran, summary) = profile(it, folder, &arguments, &[]);
        assert_eq!(ran.stdout, run(it.command(&it.build(STEPS, Link::Without)).args(arguments)).succeeded().stdout);
        let sites = BTreeSet::from_iter(rows(&summary, "upload").map(|row| row["site"].to_string()));
        assert_eq!((programs(&summary, "upload"), sites.len()), ([4, 4 * MIB], 1));
        assert_eq!(ran.stderr.contains("loaded later"), !it.is_llvm(), "{ran:?}");
    });
    add("fortran_has_its_names", &[FLANG_OFFLOAD], |it, folder| {
        let program = it.build("tests/profiler/steps.f90", Link::Without);
        let text = run(&mut command(it, folder, &program)).succeeded().stderr;
        assert_row(&text, "By call site", "upload host->0 3 23.44 KiB", "field in push (steps.f90:4)");
    });
    add("mappers_and_strides_keep_their_variables", &[CLANG_OFFLOAD], |it, folder| {
        let (ran, summary) = profile(it, folder, &["deep"], &[("LIBOMPTARGET_INFO", "32")]);
        assert_row(&ran.stderr, "By call site", "map 0 2 ", &format!("vector in deep (steps.c:{})", line("mapper")));
        assert!(row(&summary, "download")["variable"].as_str().unwrap().starts_with("grid"));
        // LLVM 19 makes one transfer of it.
        let downloads = ran.stderr.matches("from device to host").count() as u64;
        assert_eq!(total(&summary, "download", "calls"), downloads);
        let later = (downloads > 1).then(|| ("small_transfers".into(), line("strided"), "grid".into(), 49));
        assert_eq!(other_findings(&summary), later.into_iter().collect());
    });
    add("regions_on_the_host_are_timed", &[GCC], |it, folder| {
        let text = profile(it, folder, &["steps"], &[]).0.stderr;
        assert_row(&text, "By call site", "target host 40 -", &format!("step (steps.c:{})", line("region")));
    });
    add("a_linked_program_is_profiled", &[CLANG_OFFLOAD, GCC], |it, _| {
        // GCC 16's linker does not search the system's folders for what the static library needs.
        for link in [Link::Shared].into_iter().chain(it.is_llvm().then_some(Link::Static)) {
            let mut command = it.command(&it.build("examples/stencil.c", link));
            let text = run(command.args(["6", "3"]).env("OMPMEM_TOP", "all")).succeeded().stderr;
            assert_row(&text, "By operation", "memset 10 ", "");
            assert_row(&text, "By operation", "target ", "");
            assert_eq!(text.matches("ompmem summary").count(), 1, "{text}");
        }
    });
    add("a_tool_hears_what_it_heard_before", &[CLANG_OFFLOAD], tool_beside);
    add("libomp_may_lack_its_short_name", &[CLANG_OFFLOAD], without_short_name);
    add("a_runtime_that_was_not_watched_is_named", &[CLANG_OFFLOAD, GCC_DEVICE], |it, folder| {
        let setter = plain("cc", "late-profiler.so", &["-shared", "-fPIC", "tests/profiler/late.c"]);
        let mut command = it.command(&it.build(STEPS, Link::Shared));
        let text = run(command.arg("steps").env("LD_PRELOAD", setter).current_dir(folder)).succeeded().stderr;
        assert!(text.contains("Not in this summary:\n  - What lib") && !text.contains("was freed"), "{text}");
    });
    tests
}

fn line(comment: &str) -> usize {
    line_of("steps.c", comment)
}

/// `ompmem run` with the toolchain's runtime. It prints the summary, and writes `summary` and `trace` in `folder`.
fn command(toolchain: Toolchain, folder: &Path, program: &Path) -> Command {
    let mut command = toolchain.command(OMPMEM.as_ref());
    command.args(["run", "--all", "--summary-file", "summary", "--trace", "trace"]).arg(program);
    command.env("XDG_CACHE_HOME", support::common::scratch()).current_dir(folder);
    command
}

/// The monitor writes a killed program's profile after that has ended, and keeps the pipe of stderr open until then.
fn run_with_monitor(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { command: format!("{command:?}"), status: output.status, stdout, stderr }
}

#[track_caller]
fn profile(toolchain: Toolchain, folder: &Path, arguments: &[&str], settings: &[(&str, &str)]) -> (Ran, Value) {
    let mut command = command(toolchain, folder, &toolchain.build(STEPS, Link::Without));
    command.args(arguments).envs(settings.iter().copied());
    let ran = if arguments[0] == "killed" { run_with_monitor(&mut command) } else { run(&mut command) };
    assert_eq!(
        ran.status.signal().or(ran.status.code()),
        Some(if arguments[0] == "killed" { 9 } else { 0 }),
        "{ran:?}"
    );
    assert!(
        ran.stderr
            .lines()
            .skip_while(|line| !line.starts_with("ompmem summary"))
            .all(|line| line.chars().count() <= 100)
    );
    (ran, json(folder.join("summary")))
}

/// The rows of an operation, without those for the runtime's own ends.
fn rows<'a>(summary: &'a Value, operation: &'a str) -> impl Iterator<Item = &'a Value> {
    summary["calls"]
        .as_array()
        .unwrap()
        .iter()
        .filter(move |it| it["operation"] == operation && it["variable"] != "(runtime)")
}

/// Their calls and bytes.
fn programs(summary: &Value, operation: &str) -> [u64; 2] {
    ["calls", "bytes"].map(|figure| rows(summary, operation).map(|it| it[figure].as_u64().unwrap()).sum())
}

/// The one with the most calls.
fn row<'a>(summary: &'a Value, operation: &'a str) -> &'a Value {
    rows(summary, operation).max_by_key(|it| it["calls"].as_u64()).unwrap()
}

/// For a program without regions, in which all data is unused.
fn other_findings(summary: &Value) -> BTreeSet<(String, usize, String, u64)> {
    findings(summary).into_iter().filter(|finding| !finding.0.starts_with("unused")).collect()
}

fn forty_steps(toolchain: Toolchain, folder: &Path, scenario: &str, settings: &[(&str, &str)]) {
    let (Ran { stderr: text, .. }, summary) = profile(toolchain, folder, &[scenario], settings);
    let (step, grid) = (line(if toolchain.has_regions() { "region" } else { "data" }), "grid[0:GRID]");
    let in_step = format!("{grid} in step (steps.c:{step})");
    let findings = if toolchain.has_regions() { findings } else { other_findings };
    for start in ["map 0 40 40.00 MiB", "download 0->host 40 40.00 MiB", "unmap 0 40 40.00 MiB"] {
        assert_row(&text, "By call site", start, &in_step);
    }
    assert_eq!(total(&summary, "target", "calls"), if toolchain.has_regions() { 40 } else { 0 });
    let leak = format!("kept[0:KEPT] in leak (steps.c:{})", line("leak"));
    assert_eq!(table(&text, "Never freed"), [format!("0 1 32.00 MiB {leak}")]);
    assert_row(&text, "Peak memory", "0 33.00 MiB", "");
    assert_eq!(findings(&summary), [("mapped_again".into(), step, grid.into(), 39)].into());
    assert!(text.contains(&format!("mapped again: {in_step}\n     39 of 40 mappings")), "{text}");
    assert_eq!(text.contains("Not in this summary"), scenario == "killed", "{text}");

    let slices = events(folder.join("trace"), "X");
    let downloads = Vec::from_iter(slices.iter().filter(|it| it["name"] == "download" && it["args"]["bytes"] == MIB));
    assert_eq!((downloads.len(), downloads[0]["args"]["variable"].as_str().unwrap_or_default()), (40, grid));
    let span =
        |slice: &Value| slice["ts"].as_f64().map(|start| start..=start + slice["dur"].as_f64().unwrap()).unwrap();
    let directives = Vec::from_iter(slices.iter().filter(|it| it["name"] == "target" || it["name"] == "exit_data"));
    assert_eq!(directives.len(), downloads.len());
    assert!(downloads.iter().zip(directives).all(|(inner, outer)| span(outer).contains(span(inner).start())));
}

fn mended(toolchain: Toolchain, folder: &Path) {
    profile(toolchain, folder, &["steps"], &[]);
    std::fs::rename(folder.join("summary"), folder.join("old")).unwrap();
    let (ran, summary) = profile(toolchain, folder, &["mended"], &[]);
    assert!(ran.stderr.contains("Every allocation was freed.\n") && other_findings(&summary).is_empty(), "{ran:?}");
    assert_eq!(findings(&summary).is_empty(), toolchain.has_regions(), "{ran:?}");
    assert_eq!(ran.stdout, if toolchain.has_regions() { "40\n" } else { "0\n" });
    for arguments in [&["summary", "--before", "old"][..], &["--before", "old", "--after", "summary"]] {
        let text = run(without_settings(OMPMEM).arg("report").args(arguments).current_dir(folder)).succeeded().stdout;
        assert_row(&text, "In all", "never freed 32.00 MiB 0 B -100%", "");
        assert_row(&text, "By operation", "map 41 -> 1 72.00 MiB -> 1.00 MiB", "");
        assert_row(&text, "Findings", "mapped again 39 -> 0 gone", ")");
    }
}

fn waste(toolchain: Toolchain, folder: &Path) {
    let finding = |kind: &str, comment, variable: &str, calls| (kind.into(), line(comment), variable.into(), calls);
    let small = finding("small_transfers", "small", "grid[8 * i:8]", 99);
    let plain = profile(toolchain, folder, &["waste"], &[]).1;
    assert_eq!(other_findings(&plain), [small.clone()].into());
    assert!(findings(&plain).contains(&finding("unused_upload", "small", "grid[8 * i:8]", 100)), "{plain}");
    let all = [
        small,
        finding("duplicate_upload", "same", "table[0:GRID]", 4),
        finding("duplicate_download", "back", "table[0:GRID]", 1),
        finding("round_trip", "back", "table[0:GRID]", 1),
    ];
    assert_eq!(other_findings(&profile(toolchain, folder, &["waste"], &[("OMPMEM_DUPLICATES", "on")]).1), all.into());
}

fn tool_beside(toolchain: Toolchain, folder: &Path) {
    // The tool tells whether an event's address is in a program of this name.
    let program = folder.join("valid.c");
    run(Command::new("cp").arg(toolchain.build(STEPS, Link::Without)).arg(&program)).succeeded();
    for kind in ["TOOL_HAS_ENDPOINTS", "TOOL_TELLS_ALL"] {
        let settings = [("OMP_TOOL_LIBRARIES", &*tool()), (kind, "1")];
        let alone = run(toolchain.command(&program).arg("steps").envs(settings)).succeeded();
        let both = run(command(toolchain, folder, &program).arg("steps").envs(settings)).succeeded();
        assert!(
            alone.stdout.len() > 600 && both.stdout == alone.stdout && both.stderr.starts_with(&alone.stderr),
            "{both:?}"
        );
        assert_eq!(programs(&json(folder.join("summary")), "download"), [40, 40 * MIB]);
    }
}

/// libomptarget looks for `libomp.so`, which Debian has only in a development package.
fn without_short_name(toolchain: Toolchain, folder: &Path) {
    let hider = plain("cc", "hide-libomp.so", &["-shared", "-fPIC", "-DHIDE", "tests/profiler/late.c"]);
    let settings = [("LD_PRELOAD", hider.to_str().unwrap()), ("OMP_TOOL_LIBRARIES", &*tool())];
    let (ran, summary) = profile(toolchain, folder, &["steps"], &settings);
    assert_eq!((&*ran.stdout, programs(&summary, "download")), ("40\n", [40, 40 * MIB]));
}
