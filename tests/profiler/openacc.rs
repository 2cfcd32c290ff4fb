//! OpenACC's directives and routines under libgomp.

use crate::findings;
use libtest_mimic::Trial;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::Path;
use support::common::{run, source};
use support::files::{assert_row, events, json};
use support::toolchains::*;

const OMPMEM: &str = env!("CARGO_BIN_EXE_ompmem");
const HEAT: &str = "openacc_heat.f90";
const CALLS: &str = "openacc_calls.c";

/// The comment on a line, an operation, its variable, and its calls there.
type Row = (&'static str, &'static str, &'static str, u64);

const DIRECTIVES_OF_HEAT: [Row; 10] = [
    ("enter", "acc enter data", "", 1),
    ("data", "acc data", "", 1),
    ("kernels", "acc kernels", "", 20),
    ("parallel", "acc parallel", "", 20),
    ("queued", "acc parallel async", "", 20),
    ("update", "acc update async", "", 20),
    ("wait", "acc wait", "", 20),
    ("serial", "acc serial", "", 20),
    ("routine", "acc_update_self", "", 1),
    ("exit", "acc exit data", "", 1),
];

const DATA_OF_HEAT: [Row; 8] = [
    ("enter", "map", "history", 1),
    ("enter", "map", "table", 1),
    ("data", "upload", "t", 1),
    ("data", "upload", "next", 1),
    ("data", "download", "t", 1),
    ("kernels", "map", "source", 20),
    ("update", "download_async", "t(:, 2)", 20),
    ("routine", "download", "history(1:20)", 1),
];

const ROWS_OF_CALLS: [Row; 23] = [
    ("declare", "acc declare", "", 1),
    ("declare", "map", "work", 1),
    ("data", "acc data", "", 1),
    ("data", "download", "u[0:N]", 1),
    ("parallel", "acc parallel", "", 1),
    ("update", "acc update", "", 20),
    ("host_data", "acc host_data", "", 1),
    ("on_host", "acc kernels", "", 1),
    ("malloc", "acc_malloc", "", 3),
    ("malloc", "alloc", "", 3),
    ("to_device", "acc_memcpy_to_device", "", 3),
    ("to_device", "upload", "u", 3),
    ("from_device", "download", "v", 3),
    ("free", "acc_free", "", 3),
    ("free", "free", "", 3),
    ("copyin", "acc_copyin", "", 1),
    ("create", "acc_create_async", "", 1),
    ("queued", "upload_async", "v", 1),
    ("wait", "acc_wait", "", 1),
    ("copyout", "acc_copyout", "", 1),
    ("delete", "unmap", "v", 1),
    ("old_enter", "acc enter data", "", 1),
    ("old_exit", "acc exit data async", "", 1),
];

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    let mut add = |name: &str, toolchains: &[Toolchain], body: fn(Toolchain, &Path)| {
        let test = move |it| body(it, tempfile::tempdir().unwrap().path());
        tests.extend(toolchains.iter().flat_map(|toolchain| toolchain.tests(name, test)));
    };
    add("openacc_in_fortran_is_shown_by_line", &[GFORTRAN_NVPTX, GFORTRAN_GPU], |it, folder| {
        let (text, summary) = profile(it, folder, HEAT);
        assert_rows(&summary, HEAT, &[&DIRECTIVES_OF_HEAT[..], &DATA_OF_HEAT].concat());
        assert_row(&text, "By operation", "acc parallel 20 - ", "");
        assert_row(&text, "Never freed", "0 1 1.01 KiB table in", &format!("({HEAT}:{})", line(HEAT, "enter")));
        // The scalars that gfortran maps by itself are no findings.
        let again = |comment, variable: &str| ("mapped_again".into(), line(HEAT, comment), variable.into(), 19);
        assert_eq!(findings(&summary), BTreeSet::from([again("kernels", "source"), again("parallel", "change")]));
        assert!(text.contains("`acc data`") && !text.contains("target") && !text.contains("Not in this"), "{text}");
        assert_eq!(events(folder.join("trace"), "X").iter().filter(|it| it["name"] == "acc kernels").count(), 20);
    });
    add("openacc_in_c_is_shown_by_line", &[GCC_NVPTX, GCC_GPU], |it, folder| {
        let (text, summary) = profile(it, folder, CALLS);
        assert_rows(&summary, CALLS, &ROWS_OF_CALLS);
        assert_row(&text, "By operation", "acc_malloc 3 - ", "");
        let devices = ["parallel", "on_host"].map(|comment| &rows(&summary, CALLS, comment).next().unwrap()["device"]);
        assert_eq!((devices, &summary["leaks"]), ([&json!(0), &json!(-1)], &json!([])));
        let found = findings(&summary);
        assert!(found.contains(&("small_transfers".into(), line(CALLS, "update"), "u[i:1]".into(), 19)), "{found:?}");
        assert!(found.contains(&("allocated_again".into(), line(CALLS, "malloc"), String::new(), 2)), "{found:?}");
    });
    // These have GCC 16 too.
    add("openacc_on_the_host_is_shown_by_line", &[GFORTRAN], |it, folder| {
        let summary = profile(it, folder, HEAT).1;
        assert_rows(&summary, HEAT, &DIRECTIVES_OF_HEAT);
        assert!(summary["calls"].as_array().unwrap().iter().all(|it| it["device"] == -1), "{summary}");
    });
    tests
}

/// The printed and the stored summary. The program has printed what it does alone.
fn profile(toolchain: Toolchain, folder: &Path, file: &str) -> (String, Value) {
    let program = toolchain.build(&format!("tests/profiler/{file}"), Link::Without);
    let mut command = toolchain.command(OMPMEM.as_ref());
    command.args(["run", "--all", "--summary-file", "summary", "--trace", "trace"]).arg(&program);
    let ran = run(command.current_dir(folder)).succeeded();
    assert_eq!(ran.stdout, run(&mut toolchain.command(&program)).succeeded().stdout);
    (ran.stderr, json(folder.join("summary")))
}

fn line(file: &str, comment: &str) -> usize {
    let text = std::fs::read_to_string(source("tests/profiler").join(file)).unwrap();
    let endings = [format!("/* {comment} */"), format!(" ! {comment}")];
    text.lines().position(|line| endings.iter().any(|it| line.ends_with(it))).unwrap() + 1
}

fn rows<'a>(summary: &'a Value, file: &str, comment: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    let line = line(file, comment);
    summary["calls"].as_array().unwrap().iter().filter(move |it| it["site"]["line"] == line)
}

#[track_caller]
fn assert_rows(summary: &Value, file: &str, expected: &[Row]) {
    for &(comment, operation, variable, calls) in expected {
        let is_it = |it: &&Value| it["operation"] == operation && it["variable"].as_str().unwrap_or("") == variable;
        let (all, row) = (Vec::from_iter(rows(summary, file, comment)), rows(summary, file, comment).find(is_it));
        assert_eq!(row.map(|it| &it["calls"]), Some(&json!(calls)), "{operation} of `{variable}` among {all:#?}");
        assert!(row.unwrap()["nanoseconds"].as_u64() > Some(0), "{row:?}");
    }
}
