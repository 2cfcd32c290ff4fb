//! The environment variables, as a C program and `ompmem devices` see them.

use std::path::PathBuf;
use std::sync::LazyLock;
use support::common;
use support::common::{Ran, c_program, on_host_devices, run, without_settings};

static DEVICES: LazyLock<PathBuf> = LazyLock::new(|| c_program("tests/programs/devices.c"));

type Settings<'a> = &'a [(&'a str, &'a str)];

fn program(settings: Settings, allocate_on: Option<&str>) -> Ran {
    run(on_host_devices(&*DEVICES).envs(settings.iter().copied()).args(allocate_on))
}

/// The devices and the default, from a run that had nothing to complain of.
#[track_caller]
fn devices(settings: Settings) -> String {
    let ran = program(settings, None).succeeded();
    assert_eq!(ran.stderr, "");
    ran.stdout
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} in {text:?}");
}

#[test]
fn with_no_setting_there_is_always_a_device() {
    let ran = run(without_settings(&*DEVICES).arg("0")).succeeded();
    assert!(!ran.stdout.starts_with("default") && ran.stdout.ends_with(" default 0, allocated"), "{ran:?}");
    assert_eq!(ran.stderr, "");
}

#[test]
fn plugins_and_host_devices_take_any_case_and_spacing() {
    assert_eq!(devices(&[("OMPMEM_PLUGINS", " HOST ,, Host"), ("OMPMEM_HOST_DEVICES", "")]), "HOST-0 default 0");
    assert_eq!(devices(&[("OMPMEM_HOST_DEVICES", " 3 ")]), "HOST-0 HOST-1 HOST-2 default 0");
    assert_eq!(devices(&[("OMPMEM_HOST_DEVICES", "0")]), "default 0");
}

#[test]
fn a_named_plugin_that_cannot_start_says_why() {
    let ran = program(&[("OMPMEM_PLUGINS", "metal,host")], Some("3")).succeeded();
    assert_eq!(ran.stdout, "HOST-0 HOST-1 default 0, refused");
    assert_has(&ran.stderr, &["names metal", "the plugins are", "opencl", "(a plugin in OMPMEM_PLUGINS cannot start)"]);
}

#[test]
fn a_bad_value_is_named_once_and_ignored() {
    for (name, value, expected) in [
        ("OMPMEM_THREADS", "-3", "1 to 256"),
        ("OMPMEM_CACHE_LIMIT", "1.5G", "such as 512M"),
        ("OMPMEM_FILL", "fast", "native, stores, kernel, doubling"),
        ("OMPMEM_LOG", "loud", "debug or trace"),
        ("OMP_TARGET_OFFLOAD", "yes", "default, mandatory, disabled"),
        ("OMP_DEFAULT_DEVICE", "gpu", "a number, initial, invalid, default or a trait"),
        ("OMP_DEFAULT_DEVICE", "99999999999", "a smaller device number"),
        ("OMP_AVAILABLE_DEVICES", "kind(gpu", "')'"),
    ] {
        let ran = program(&[(name, value)], Some("1")).succeeded();
        assert_eq!((ran.stdout.as_str(), ran.stderr.lines().count()), ("HOST-0 HOST-1 default 0, allocated", 1));
        assert_has(&ran.stderr, &[name, value, expected]);
    }
}

#[test]
fn the_log_shows_the_devices() {
    assert_has(&program(&[("OMPMEM_LOG", "Info")], None).succeeded().stderr, &["INFO", "Host-backed device"]);
}

#[test]
fn disabled_offload_leaves_only_the_host() {
    let disabled = [("OMP_TARGET_OFFLOAD", " Disabled")];
    assert_eq!(program(&disabled, Some("0")).succeeded().stdout, "default 0, allocated");
    assert_has(&program(&disabled, Some("1")).succeeded().stderr, &["no device 1", "OMP_TARGET_OFFLOAD is disabled"]);
}

#[test]
fn only_the_errors_that_openmp_names_end_the_program() {
    let mandatory = ("OMP_TARGET_OFFLOAD", "MANDATORY");
    assert_has(&program(&[], Some("3")).succeeded().stdout, &["refused"]);
    for device in ["1", "2", "-1"] {
        assert_has(&program(&[mandatory], Some(device)).succeeded().stdout, &["allocated"]);
    }
    for (settings, device, cause) in [
        (&[mandatory][..], "3", "OMP_TARGET_OFFLOAD is mandatory"),
        (&[mandatory], "-3", "OMP_TARGET_OFFLOAD is mandatory"),
        (&[("OMPMEM_LOG", "off")], "-2", "omp_invalid_device"),
        (&[], "-4", "omp_invalid_device"),
    ] {
        let ran = program(settings, Some(device));
        assert_eq!((ran.status.code(), ran.stdout.as_str()), (Some(1), "HOST-0 HOST-1 default 0"));
        assert_has(&ran.stderr, &["omp_target_alloc: ", cause]);
    }
    assert_eq!(devices(&[mandatory, ("OMPMEM_HOST_DEVICES", "0")]), "default -2");
}

#[test]
fn the_default_device_is_the_first_item_that_matches() {
    for (value, expected) in [
        ("1", 1),
        ("2", 2),
        (" INITIAL ", 2),
        ("invalid", -2),
        ("Default,1", 0),
        ("7, 1", 1),
        ("kind(gpu), uid(HOST-1)", 1),
        ("kind(cpu)[1]", 1),
        ("kind(nohost)[2], 1", 1),
        ("kind(host)", 2),
        ("device_num(1) && kind(any)", 1),
    ] {
        assert_eq!(devices(&[("OMP_DEFAULT_DEVICE", value)]), format!("HOST-0 HOST-1 default {expected}"), "{value}");
    }
    let ran = program(&[("OMP_DEFAULT_DEVICE", "3,vendor(nvidia)")], None).succeeded();
    assert_eq!(ran.stdout, "HOST-0 HOST-1 default -2");
    assert_has(&ran.stderr, &["OMP_DEFAULT_DEVICE matches no device"]);
}

#[test]
fn available_devices_are_selected_and_ordered() {
    for (value, expected) in [
        ("*", "0123"),
        ("uid(HOST-2), *", "2013"),
        ("kind(gpu)", ""),
        ("KIND(cpu) && !uid(HOST-0) [1:2]", "23"),
        ("*[3], *[:2], *[1], *[9]", "301"),
        ("(uid(HOST-3) || uid(HOST-1)) && kind(nohost)", "13"),
    ] {
        let expected: String = expected.chars().map(|ordinal| format!("HOST-{ordinal} ")).collect();
        assert_eq!(devices(&[("OMPMEM_HOST_DEVICES", "4"), ("OMP_AVAILABLE_DEVICES", value)]), expected + "default 0");
    }
    // The default device is chosen among those, by their new numbers.
    let both = [("OMP_AVAILABLE_DEVICES", "*[1],*"), ("OMP_DEFAULT_DEVICE", "uid(HOST-0)")];
    assert_eq!(devices(&both), "HOST-1 HOST-0 default 1");
}

fn command(settings: Settings) -> Ran {
    run(on_host_devices(env!("CARGO_BIN_EXE_ompmem")).arg("devices").envs(settings.iter().copied()))
}

#[test]
fn the_command_lists_devices_and_plugins() {
    let printed = command(&[("OMP_DEFAULT_DEVICE", "1")]).succeeded().stdout;
    let line = |start: &str| printed.lines().find(|line| line.trim_start().starts_with(start)).unwrap_or_default();
    assert_has(line("1  "), &["Host-backed device", "plugin host", "HOST-1", "the default"]);
    assert_has(line("2  "), &["also device -1"]);
    assert_has(line("host "), &["2 devices"]);
    assert_has(&printed, &["opencl      no device", "not in OMPMEM_PLUGINS"]);
    assert_eq!(printed.matches("the default").count(), 1);
}

#[test]
fn the_command_fails_on_a_bad_setting_and_explains_each_idle_plugin() {
    for setting in [("OMPMEM_PLUGINS", "metal"), ("OMPMEM_THREADS", "many")] {
        let ran = command(&[setting]);
        assert_eq!(ran.status.code(), Some(1));
        assert_has(&ran.stderr, &[setting.0, setting.1]);
    }
    let printed = command(&[("OMPMEM_PLUGINS", "")]).succeeded().stdout;
    let lines: Vec<_> = printed.lines().chain([""]).collect();
    for pair in lines.windows(2).filter(|pair| pair[0].ends_with("no device")) {
        assert!(pair[1].starts_with("     ") && pair[1].trim().len() > 10, "no reason follows {:?}", pair[0]);
    }
}

#[test]
fn every_setting_is_in_the_manual() {
    let files = ["src/config/mod.rs", "src/config/profiling.rs", "docs/settings.md"];
    let [general, profiling, manual] = files.map(|file| std::fs::read_to_string(common::source(file)).unwrap());
    let code = general + &profiling.replace("path(\"", "get(\"");
    let names: Vec<_> = code.split("get(\"").skip(1).filter_map(|rest| Some(rest.split_once('"')?.0)).collect();
    assert!(names.contains(&"OMPMEM_FILL") && names.contains(&"OMPMEM_TRACE") && names.contains(&"OMPMEM_SARIF"));
    assert_eq!(names.into_iter().find(|name| !manual.contains(&format!("| `{name}` |"))), None);
}
