//! `omp_control_tool`: pauses, flushes and phases, and what a tool and the program get of it.

use crate::{MIB, line_of, live_bytes, perfetto, profiled};
use libtest_mimic::Trial;
use ompmem::{Control, control_tool};
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;
use support::common::{compile, link_arguments, run, scratch, trial};
use support::files::{events, json, names, total};
use support::toolchains::*;

const PROGRAM: &str = "tests/profiler/phases.c";
const FILES: [&str; 4] = ["--summary-file", "summary.json", "--trace", "trace.json"];
const ODD_NAME: &str = "</output> \"é\"";

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    let mut add = |name: &str, toolchains: &[Toolchain], body: fn(Toolchain, &Path)| {
        let test = move |it| body(it, tempfile::tempdir().unwrap().path());
        let name = format!("phases::{name}");
        tests.extend(toolchains.iter().flat_map(|toolchain| toolchain.tests(&name, test)));
    };
    add("pauses_are_left_out_and_names_add_up", &[CLANG_OFFLOAD, GCC_DEVICE], steps);
    add("a_flush_writes_both_files_and_prints_nothing", &[CLANG_OFFLOAD], flush);
    add("names_are_bounded", &[GCC_DEVICE], bounded);
    add("a_child_inherits_the_pause_and_the_phase", &[GCC_DEVICE], family);
    add("results_are_the_tools_or_the_runtimes", &[CLANG_OFFLOAD, GCC_DEVICE], results);
    add("the_checker_sees_what_is_paused", &[CLANG_OFFLOAD], |it, folder| {
        let ran = run(&mut under_ompmem(it, folder, &["--check"], "steps"));
        assert!(ran.stderr.contains(&format!("phases.c:{}", line_of("phases.c", "table"))), "{ran:?}");
    });
    add("the_run_begins_before_the_first_call", &[GCC_DEVICE], |it, folder| {
        run(&mut under_ompmem(it, folder, &FILES, "none")).succeeded();
        let summary = json(folder.join("summary.json"));
        assert!(summary["run_nanoseconds"].as_u64().unwrap() > summary["elapsed_nanoseconds"].as_u64().unwrap());
        assert_eq!([&summary["phases"], &summary["notes"]], [&json!([]); 2]);
    });
    let (c, fortran) = ("tests/profiler/phases_linked.c", "tests/profiler/phases.F90");
    for (compiler, file) in [("gcc", c), ("g++", c), ("clang++-22", c), ("gfortran", fortran), ("flang-22", fortran)] {
        tests.push(trial(format!("phases::linked::{compiler}"), &[compiler], move || {
            let folder = tempfile::tempdir().unwrap();
            let flag = match compiler {
                "gcc" => "-pedantic".into(),
                _ if file == c => "-xc++".into(),
                _ => format!("-J{}", folder.path().display()),
            };
            let arguments = [flag, file.into()].into_iter().chain(link_arguments());
            linked(&compile(compiler, &format!("phases-{compiler}"), arguments), folder.path(), &[]);
        }));
    }
    tests.push(trial("phases::linked::rust", &[], || {
        linked(&std::env::current_exe().unwrap(), tempfile::tempdir().unwrap().path(), &["rust-phases"])
    }));
    tests.push(trial("phases::perfetto_shows_them", &[], in_perfetto).with_ignored_flag(perfetto::folder().is_none()));
    tests
}

fn under_ompmem(toolchain: Toolchain, folder: &Path, options: &[&str], scenario: &str) -> Command {
    let mut command = toolchain.command(env!("CARGO_BIN_EXE_ompmem").as_ref());
    command.arg("run").args(options).arg(toolchain.build(PROGRAM, Link::Without)).arg(scenario);
    command.env("XDG_CACHE_HOME", scratch()).current_dir(folder);
    command
}

/// Each phase's name, and its calls of one operation.
fn calls_by_phase(summary: &Value, operation: &str) -> Value {
    let calls = |phase: &Value| phase["operations"][operation]["calls"].as_u64().unwrap_or(0);
    summary["phases"].as_array().unwrap().iter().map(|phase| json!([phase["name"], calls(phase)])).collect()
}

fn slice_names(trace: &Path, kind: &str) -> Value {
    events(trace, kind).iter().map(|event| event["name"].clone()).collect()
}

fn steps(toolchain: Toolchain, folder: &Path) {
    let ran = run(&mut under_ompmem(toolchain, folder, &FILES, "steps")).succeeded();
    assert_eq!(ran.stdout, "0 0 0 0 0 0 0 0 1 1 ");
    let (summary, trace) = (json(folder.join("summary.json")), folder.join("trace.json"));
    assert_eq!(calls_by_phase(&summary, "upload"), json!([[null, 1], ["solve", 5], [ODD_NAME, 0]]));
    assert_eq!(["upload", "download"].map(|name| total(&summary, name, "bytes")), [6 * MIB, 4 * MIB]);
    assert!(summary["calls"].as_array().unwrap().iter().all(|row| row["calls"] != 0), "{summary}");
    let findings = Vec::from_iter(crate::findings(&summary).into_iter().map(|it| format!("{} {}", it.0, it.3)));
    assert_eq!(findings, ["mapped_again 5", "unused_allocation 6", "unused_upload 6"]);

    // libgomp adds a few bytes to each block, to align it.
    let mebibytes = |bytes: &Value| bytes.as_u64().unwrap() / MIB;
    let phases = summary["phases"].as_array().unwrap();
    assert_eq!(Vec::from_iter(phases.iter().map(|phase| mebibytes(&phase["peak_bytes"]))), [5, 5, 4]);
    assert_eq!(mebibytes(&summary["devices"][0]["peak_bytes"]), 12);
    let [leak] = &summary["leaks"].as_array().unwrap()[..] else { panic!("{summary}") };
    assert_eq!((mebibytes(&leak["bytes"]), &leak["site"]["line"]), (4, &json!(line_of("phases.c", "table"))));

    let sum = |figure: &dyn Fn(&Value) -> &Value| phases.iter().filter_map(|it| figure(it).as_u64()).sum::<u64>();
    assert_eq!(summary["run_nanoseconds"], sum(&|phase| &phase["nanoseconds"]));
    assert_eq!(total(&summary, "upload", "nanoseconds"), sum(&|phase| &phase["operations"]["upload"]["nanoseconds"]));
    assert!(summary["notes"][0].as_str().unwrap().contains("had paused the profile"), "{summary}");

    let expected = json!(["(paused)", "solve", ODD_NAME, "solve", "(paused)"]);
    assert_eq!([slice_names(&trace, "b"), slice_names(&trace, "e")], [expected.clone(), expected]);
    // The run is the time between the two pauses.
    let begins = Vec::from_iter(events(&trace, "b").iter().map(|event| event["ts"].as_f64().unwrap() * 1000.0));
    assert!((begins[4] - begins[1] - summary["run_nanoseconds"].as_f64().unwrap()).abs() < 100.0);
    assert_eq!(events(&trace, "X").iter().filter(|slice| slice["name"] == "upload").count(), 6);
    let live = Vec::from_iter(live_bytes(&trace, "device 0").into_iter().map(|bytes| bytes / MIB));
    assert_eq!(live, [4, 5, 4, 5, 4, 5, 4, 5, 4, 5, 4, 5, 4]);
}

fn flush(toolchain: Toolchain, folder: &Path) {
    let ran = run(&mut under_ompmem(toolchain, folder, &[&FILES[..], &["--summary"]].concat(), "flush")).succeeded();
    assert_eq!((&*ran.stdout, ran.stderr.matches("ompmem summary of").count()), ("0 0 ", 1));
    for (prefix, uploads) in [("flushed-", 3), ("", 4)] {
        let [summary, trace] = ["summary", "trace"].map(|name| folder.join(format!("{prefix}{name}.json")));
        assert_eq!(calls_by_phase(&json(summary), "upload"), json!([[null, 0], ["solve", uploads]]));
        assert_eq!(events(&trace, "X").iter().filter(|slice| slice["name"] == "upload").count(), uploads);
        assert_eq!(slice_names(&trace, "b"), json!(["solve"]));
    }
}

fn bounded(toolchain: Toolchain, folder: &Path) {
    run(&mut under_ompmem(toolchain, folder, &FILES, "names")).succeeded();
    let calls = calls_by_phase(&json(folder.join("summary.json")), "upload");
    let calls = calls.as_array().unwrap();
    assert_eq!(calls[1..4], [json!([format!("x{}", "é".repeat(63)), 1]), json!(["\u{fffd}", 1]), json!(["step 0", 2])]);
    assert_eq!(calls[256..], [json!(["step 253", 1]), json!(["(other phases)", 46])]);
}

fn family(toolchain: Toolchain, folder: &Path) {
    run(&mut under_ompmem(toolchain, folder, &FILES, "family")).succeeded();
    let child = names(folder).into_iter().find(|name| name.starts_with("summary.pid")).unwrap();
    assert_eq!(calls_by_phase(&json(folder.join(child)), "upload"), json!([["inherited", 3]]));
}

fn results(toolchain: Toolchain, folder: &Path) {
    let tool = plain("gcc-12", "phases-tool.so", &["-shared", "-fPIC", "tests/profiler/phases_tool.c"]);
    let with_tool = ("OMP_TOOL_LIBRARIES", tool.to_str().unwrap());
    let commands = ["2 7 -", "28525 7 solve", "1 7 -", "64 7 other"];
    for (settings, unprofiled, profiled) in [
        (&[][..], "-2 -2 -2 -2 ", "0 0 0 1 "),
        (&[with_tool, ("NO_CALLBACK", "1")], "-1 -1 -1 -1 ", "0 0 0 1 "),
        (&[with_tool], "65 65 65 65 ", "65 65 65 65 "),
    ] {
        let outcome = |mut command: Command| run(command.envs(settings.iter().copied())).succeeded();
        let mut alone = toolchain.command(&toolchain.build(PROGRAM, Link::Without));
        alone.arg("results");
        // libgomp starts no tool.
        assert_eq!(outcome(alone).stdout, if toolchain.is_llvm() { unprofiled } else { "-2 -2 -2 -2 " });
        let [off, on] = [&[][..], &FILES].map(|options| outcome(under_ompmem(toolchain, folder, options, "results")));
        assert_eq!([&off.stdout, &on.stdout], [unprofiled, profiled]);
        for command in commands.iter().filter(|_| settings.len() == 1) {
            assert!(off.stderr.contains(&format!("tool: {command} from the program\n")), "{off:?}");
            assert!(on.stderr.contains(&format!("tool: {command}")), "{on:?}");
        }
        assert_eq!(calls_by_phase(&json(folder.join("summary.json")), "upload"), json!([["solve", 1]]));
    }
}

/// The same as `phases_linked.c`.
pub fn rust_program() {
    assert!(control_tool(Control::Pause));
    let mut buffer = ompmem::Device::default_device().unwrap().alloc::<u8>(64).unwrap();
    buffer.fill(0).unwrap();
    assert!(control_tool(Control::Start) && control_tool(Control::Phase(Some("solve"))));
    buffer.fill(0).and_then(|()| buffer.fill(0)).unwrap();
    assert!(control_tool(Control::Phase(None)));
    buffer.fill(0).unwrap();
    assert!(control_tool(Control::Flush) && control_tool(Control::End) && !control_tool(Control::Start));
}

fn linked(program: &Path, folder: &Path, arguments: &[&str]) {
    run(profiled(program, folder, arguments).env("OMPMEM_MODE", "standalone")).succeeded();
    let summary = json(folder.join("summary.json"));
    assert_eq!(calls_by_phase(&summary, "memset"), json!([[null, 1], ["solve", 2]]));
    assert_eq!((total(&summary, "alloc", "calls"), &summary["leaks"]), (0, &json!([])));
}

fn in_perfetto() {
    let folder = tempfile::tempdir().unwrap();
    linked(&std::env::current_exe().unwrap(), folder.path(), &["rust-phases"]);
    let slices = "select group_concat(name) from slice where category = 'phase' and dur > 0";
    let query = format!("select ({slices}) || '; ' || ({})", crate::PROBLEMS);
    assert_eq!(perfetto::query(&folder.path().join("trace.json"), &query), "(paused),solve,(paused); none");
}
