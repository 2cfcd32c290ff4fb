//! `ompmem bench` and `ompmem plot`, as a user runs them. No test depends on how long a fill takes.

use serde_json::{Value, json};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use support::common;
use support::common::Ran;

static STAND_IN: LazyLock<PathBuf> = LazyLock::new(|| {
    let arguments = ["-shared", "-fPIC", "-isystem/usr/lib/llvm-22/include/offload", "tests/command/offload.c"];
    common::compile("cc", "bench-liboffload.so", arguments)
});

fn ompmem(subcommand: &str, arguments: &str) -> Command {
    let mut command = common::on_host_devices(env!("CARGO_BIN_EXE_ompmem"));
    command.arg(subcommand).args(arguments.split_whitespace());
    command
}

fn bench(arguments: &str) -> Command {
    ompmem("bench", &format!("--seconds 0 {arguments}"))
}

fn with_peer(arguments: &str) -> Command {
    let mut command = bench(arguments);
    command.arg("--liboffload").arg(&*STAND_IN);
    command
}

fn report(mut command: Command) -> Value {
    let ran = common::run(command.arg("--json")).succeeded();
    assert_eq!(ran.stderr, "", "the progress bar is for terminals");
    serde_json::from_str(&ran.stdout).unwrap()
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

fn plot(input: &str, arguments: &str) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    common::run(ompmem("plot", arguments).arg(file.path()))
}

#[track_caller]
fn assert_refused(ran: Ran, cause: &str) {
    assert!(matches!(ran.status.code(), Some(1 | 2)) && ran.stdout.is_empty() && ran.stderr.contains(cause), "{ran:?}");
}

#[test]
fn the_table_has_every_device_and_case() {
    let ran = common::run(&mut bench("--sizes 64,8K --patterns 3")).succeeded();
    let titles = Vec::from_iter(ran.stdout.lines().filter_map(|line| line.strip_prefix("Device ")));
    assert_eq!(
        titles,
        ["0: Host-backed device (plugin host)", "1: Host-backed device (plugin host)", "2: Host (plugin host)"]
    );
    let rows = Vec::from_iter(ran.stdout.lines().skip(2).take(4).map(|line| Vec::from_iter(line.split_whitespace())));
    assert_eq!(rows[0], ["size", "pattern", "ompmem", "GB/s", "libc", "memset", "ratio"]);
    for (row, start) in
        rows[1..].iter().zip([&["64", "B", "memset"][..], &["8", "KiB", "memset"], &["8", "KiB", "3", "B"]])
    {
        let figures = row.strip_prefix(start).unwrap_or_else(|| panic!("{row:?}"));
        assert!([0, 2, 3, 5].iter().all(|&at| figures[at].parse::<f64>().is_ok()) && figures.len() == 6, "{row:?}");
    }
}

#[test]
fn json_is_versioned_and_its_figures_agree() {
    let report = report(bench("--device 1 --sizes 4K,100,4k --patterns 24,1,4096"));
    assert_eq!((&report["format"], &report["version"]), (&json!("ompmem-bench"), &json!(1)));
    assert_eq!(column(&report["devices"], "number"), json!([1]));
    let device = &report["devices"][0];
    assert_eq!((&device["baseline"], &device["baseline_is_direct"]), (&json!("libc memset"), &json!(true)));
    assert_eq!(column(&device["results"], "size"), json!([100, 4096, 4096, 4096]));
    assert_eq!(column(&device["results"], "pattern"), json!([1, 1, 24, 4096]));
    assert_eq!(column(&device["results"], "bytes"), json!([100, 4096, 4080, 4096]));
    for result in device["results"].as_array().unwrap() {
        let number = |path| result.pointer(path).and_then(Value::as_f64).unwrap();
        let agree = |a: f64, b: f64| (a / b - 1.0).abs() < 1e-9;
        assert!(agree(number("/ompmem/gb_per_s") * 1e9, number("/bytes") / number("/ompmem/seconds")), "{result}");
        assert!(agree(number("/ratio"), number("/ompmem/seconds") / number("/baseline/seconds")), "{result}");
        assert_eq!((&result["ompmem"]["samples"], &result["peer"]), (&json!(3), &Value::Null));
    }
}

#[test]
fn a_grid_has_each_pattern_at_the_sizes_that_hold_it() {
    let report = report(bench("--device -1,2 --grid --sizes 64,5M --patterns 8,4099"));
    assert_eq!(column(&report["devices"], "name"), json!(["Host"]));
    assert_eq!(column(&report["devices"][0]["results"], "pattern"), json!([1, 1, 8, 8, 4099]));
}

#[test]
fn default_sizes_that_do_not_fit_are_left_out() {
    let mut command = common::on_host_devices("sh");
    let script = r#"ulimit -d 131072 && exec "$0" bench --seconds 0 --device 0 --patterns 1 "$@""#;
    command.args(["-c", script, env!("CARGO_BIN_EXE_ompmem")]);
    let device = &report(command)["devices"][0];
    assert_eq!(column(&device["results"], "size"), json!([64, 4 << 10, 64 << 10, 1 << 20, 16 << 20]));
    assert!(device["notes"][0].as_str().unwrap().starts_with("256 MiB is left out"), "{device}");
}

#[test]
fn bad_options_are_refused_with_the_cause() {
    for (arguments, cause) in [
        ("--sizes 0", "at least 1 byte"),
        ("--sizes 1.5M", "whole number of bytes"),
        ("--sizes 64,", "whole number of bytes"),
        ("--sizes 99999999999G", "whole number of bytes"),
        ("--sizes 1000000G", "1000000 GiB does not fit"),
        ("--sizes 18446744073709551615", "does not fit"),
        ("--patterns 0", "at least 1 byte"),
        ("--patterns 2M", "at most 1M"),
        ("--sizes 64 --patterns 65", "a pattern of 65 B is longer than the largest size, 64 B"),
        ("--device 3", "device 3"),
        ("--device -2", "-2"),
        ("--device gpu", "a device's number"),
        ("--seconds -1", "from 0 to 3600"),
        ("--seconds nan", "from 0 to 3600"),
        ("--liboffload /nonexistent.so", "--liboffload: /nonexistent.so"),
        ("--liboffload libm.so.6", "olInit"),
    ] {
        assert_refused(common::run(&mut ompmem("bench", arguments)), cause);
    }
    assert_refused(common::run(bench("").env("OMPMEM_THREADS", "many")), "OMPMEM_THREADS");
}

#[test]
fn the_peer_is_timed_on_the_devices_that_it_has() {
    let report = report(with_peer("--device 0,1 --sizes 4K --patterns 3"));
    assert_eq!(column(&report["devices"], "peer"), json!(["LLVM olMemFill", null]));
    assert_eq!(column(&report["devices"], "notes"), json!([[], ["liboffload cannot fill this device's memory"]]));
    assert_eq!(column(&column(&report["devices"][0]["results"], "peer"), "samples"), json!([3, 3]));
}

#[test]
fn a_wrong_fill_ends_the_run() {
    for (fault, cause) in [
        ("short", "memset of 3 MiB: LLVM olMemFill left a wrong byte at offset 3145727"),
        ("long", "LLVM olMemFill left a wrong byte at offset 3145728"),
        ("error", "olMemFill failed with code 1: injected"),
    ] {
        assert_refused(common::run(with_peer("--sizes 3M").env("FAULT", fault)), cause);
    }
}

#[test]
fn the_plot_names_each_line_and_keeps_text_as_text() {
    let mut report = report(with_peer("--device 0,1 --grid --sizes 64,4K --patterns 3,8"));
    report["devices"][0]["name"] = json!("<b>&\0\u{1b}\u{ffff}");
    let svg = plot(&format!("\u{feff}{report}"), "").succeeded().stdout;
    assert!(svg.starts_with("<svg") && svg.ends_with("</svg>\n") && !svg.contains("<b>"));
    for text in [
        r"&lt;b&gt;&amp;\u{0}\u{1b}\u{ffff}",
        "libc memset",
        "ompmem, 1 byte",
        "LLVM olMemFill, 8 bytes",
        "filling 4 KiB",
    ] {
        assert!(svg.contains(text), "{text}");
    }
    assert!(!plot(&report.to_string(), "--device 1").succeeded().stdout.contains("LLVM"));
}

#[test]
fn the_plot_takes_one_point_and_refuses_bad_files() {
    let good = report(bench("--device 0 --sizes 1"));
    assert!(plot(&good.to_string(), "").succeeded().stdout.contains("<circle"));
    assert_refused(plot(&good.to_string(), "--device 1"), "no such device; it has [0]");
    for (path, value, cause) in [
        ("/version", json!(2), "format version 2, but this ompmem reads version 1"),
        ("/format", json!("other"), "not the output of"),
        ("/devices", json!(7), "not the output of"),
        ("/devices/0/results", json!([]), "no results"),
        ("/devices/0/results/0/size", json!(0), "cannot be"),
        ("/devices/0/results/0/ompmem/gb_per_s", json!(-1), "cannot be"),
    ] {
        let mut bad = good.clone();
        *bad.pointer_mut(path).unwrap() = value;
        assert_refused(plot(&bad.to_string(), ""), cause);
    }
    assert_refused(plot("Device 0", ""), "not the output of");
    assert_refused(common::run(&mut ompmem("plot", "/dev/zero")), "larger than 16 MiB");
    assert_refused(common::run(&mut ompmem("plot", "/nonexistent.json")), "/nonexistent.json: No such file");
}
