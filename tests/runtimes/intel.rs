//! Intel's `icx` and its runtime, on Intel's OpenCL CPU device.

use crate::{assert_found, assert_has, assert_row, same_answers, under};
use libtest_mimic::Trial;
use std::process::Command;
use support::common::{compile, dependency, run, trial, without_settings};
use support::toolchains::{built, tool};

const MISTAKES: &str = "tests/check/maps/mistakes.c";

pub fn trials() -> Vec<Trial> {
    let tests: [(&str, fn()); 4] = [
        ("gives_the_same_answers", answers),
        ("is_profiled", profiled),
        ("is_checked", checked),
        ("a_tool_keeps_its_events", tool_keeps_events),
    ];
    let is_there = cfg!(target_arch = "x86_64") && dependency("icx/lib/libomptarget.so").is_some();
    Vec::from_iter(tests.map(|(name, test)| trial(name, &[], test).with_ignored_flag(!is_there)))
}

fn command(file: &str) -> Command {
    let folder = dependency("icx").unwrap();
    let flags = ["-g", "-O1", "-fiopenmp", "-fopenmp-targets=spir64", "-D_GNU_SOURCE=1", "-w", file];
    let build = |name: &str| compile(folder.join("bin/icx").to_str().unwrap(), name, flags);
    let mut command = without_settings(built(format!("icx-{}", file.replace('/', "-")), build));
    command.env("LD_LIBRARY_PATH", folder.join("lib")).env("OCL_ICD_VENDORS", folder.join("etc/OpenCL/vendors"));
    command.envs([("LIBOMPTARGET_PLUGIN", "OPENCL"), ("LIBOMPTARGET_DEVICETYPE", "CPU")]);
    command.env("OMP_TARGET_OFFLOAD", "mandatory");
    command
}

fn answers() {
    let mut stencil = command("examples/stencil.c");
    stencil.args(["16", "3"]);
    assert_eq!(same_answers(stencil), "checksum 1769328.5546875\n");
    assert_eq!(same_answers(command("tests/runtimes/reduction.c")), "4498500 4498500 4498500\n");
}

fn profiled() {
    let ran = under(&["run", "--duplicates", "--all"], &command("tests/runtimes/reduction.c")).succeeded();
    assert_row(&ran.stderr, "upload", 3, &["terms[10:N]", "reduction.c:"]);
    assert_has(&ran.stderr, &["duplicate upload: terms[10:N] in main (reduction.c:", "2 of 3 uploads are of bytes"]);
}

fn checked() {
    assert_found(&command("tests/check/bugs/map_overrun.c"), &["error: overrun: 8 bytes", "a[0:N]", "map_overrun.c:"]);
    assert_found(command(MISTAKES).arg("no_download"), &["error: stale on host: `u`", "elements 1 to 99"]);
    assert_found(command(MISTAKES).arg("freed"), &["error: freed while mapped: `old`"]);
}

fn tool_keeps_events() {
    let mut command = command("tests/runtimes/reduction.c");
    let alone = run(command.env("OMP_TOOL_LIBRARIES", tool())).succeeded().stdout;
    assert!(alone.contains(" (2)"), "{alone}");
    assert_eq!(same_answers(command), alone);
}
