//! `ompmem report --html`, in Chromium. The tests are the functions that `checks.mjs` exports.

use std::path::Path;
use support::common::{compile, dependency, link_arguments, on_host_devices, run, run_groups, source, trial};

const OMPMEM: &str = env!("CARGO_BIN_EXE_ompmem");
/// It gets `real.json` in its folder.
const OF_A_REAL_RUN: &str = "a_real_run_has_its_source_lines";

fn main() {
    let has_playwright = dependency("browser/node_modules/playwright-core").is_some();
    let checks = std::fs::read_to_string(source("tests/page/checks.mjs")).unwrap();
    let names = checks.lines().filter_map(|line| Some(line.strip_prefix("export async function ")?.split_once('(')?.0));
    let trials = names.map(str::to_owned).map(|name| {
        let trial = trial(name.clone(), &["node", "chromium"], move || check(&name));
        if has_playwright { trial } else { trial.with_ignored_flag(true) }
    });
    run_groups([("page", trials.collect())])
}

fn check(name: &str) {
    let folder = tempfile::tempdir().unwrap();
    if name == OF_A_REAL_RUN {
        profile_a_program(folder.path());
    }
    let mut node = on_host_devices("node");
    run(node.arg(source("tests/page/run.mjs")).arg(name).env("OMPMEM", OMPMEM).current_dir(&folder)).succeeded();
}

fn profile_a_program(folder: &Path) {
    let arguments = ["tests/profiler/app.c", "-pthread"].map(String::from).into_iter().chain(link_arguments());
    let mut program = on_host_devices(compile("cc", "for-the-page", arguments));
    run(program.arg("tour").env("OMPMEM_SUMMARY_FILE", folder.join("real.json"))).succeeded();
}
