//! The suite that every device must pass. The binary needs no other file, so it can be copied to
//! the machine with the device.
//!
//! | Test | What it does |
//! |---|---|
//! | `<plugin>::<case>` | runs on each device of the plugin; `initial` is the host itself |
//! | `<plugin>::rung_<name>` | runs the `fill_` cases with `OMPMEM_FILL=<name>` |
//! | `setup::<name>` | runs everything under an environment of `SETUPS`, unless `OMPMEM_PLUGINS` is set |
//!
//! | Variable | Effect |
//! |---|---|
//! | `OMPMEM_PLUGINS` | a plugin that it names fails if it has no device |
//! | `OMPMEM_TEST_MAX_BYTES` | caps sizes and thins the fill matrix; below `1M`, thins every case for a simulator |
//! | `OMPMEM_TEST_NO_KERNEL` | says that the driver cannot run our kernel |

mod block;
mod copies;
mod fills;
mod huge;
mod queries;
mod refusals;
mod rungs;
mod sections;
mod sequences;
mod shape;
mod target;

use libtest_mimic::{Arguments, Completion, Trial};
use ompmem::{Device, MemoryKind};
use std::process::{Command, ExitCode};
use std::time::Duration;
use support::common;
use support::drivers::{Prepare, SETUPS};
use target::{Outcome, Target};

const PLUGINS: [&str; 7] = ["cuda", "hip", "hsa", "level_zero", "opencl", "host", "initial"];

type Case = fn(&mut Target) -> Outcome;

const CASES: &[(&str, Case)] = &[
    ("identity", queries::identity),
    ("memset", fills::memset),
    ("fill_known_faults", fills::known_faults),
    ("fill_matrix", fills::matrix),
    ("fill_short_periods", fills::short_periods),
    ("fill_long_patterns", fills::long_patterns),
    ("fill_patterns_past_64_kib", fills::patterns_past_64_kib),
    ("fill_patterns_past_2_mib", fills::patterns_past_2_mib),
    ("fill_large", fills::large),
    ("fill_rect", fills::rect),
    ("fill_batch", fills::batch),
    ("batch_of_100000", fills::long_batch),
    ("pinned_memory", fills::pinned),
    ("shared_memory", fills::shared),
    ("copy_directions", copies::directions),
    ("copy_between_devices", copies::between_devices),
    ("copy_large", copies::large),
    ("copy_rect_shapes", copies::rect_shapes),
    ("copy_rect_ranks", copies::rect_ranks),
    ("copy_rect_within_an_array", copies::rect_within_an_array),
    ("copy_a_million_rows", copies::million_rows),
    ("section_fills", sections::fills),
    ("section_copies", sections::copies),
    ("section_reversed_in_pieces", sections::large_reversal),
    ("sections_of_one_array", sections::within_an_array),
    ("refuses_sections", sections::refusals),
    ("refuses_ranges", refusals::ranges),
    ("refuses_rects", refusals::rects),
    ("refuses_pointers", refusals::pointers),
    ("refuses_associations", refusals::associations),
    ("nothing_to_do", queries::nothing_to_do),
    ("pointer_info", queries::pointers),
    ("associations", queries::associations),
    ("cache", queries::cache),
    ("memory_info", queries::memory_info),
    ("rust_api", queries::rust_api),
    ("model", sequences::one_thread),
    ("model_on_32_threads", sequences::many_threads),
    ("neighbouring_threads", sequences::neighbours),
    ("past_4_gib", huge::past_4_gib),
];

const CHILD: &str = "OMPMEM_TEST_CHILD";

fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}

fn run_child(command: &mut Command) -> common::Ran {
    common::run_within(command.env(CHILD, "1"), Duration::from_secs(target::effort(900, 7200)))
}

fn trial(name: String, test: impl FnOnce() -> Outcome + Send + 'static) -> Trial {
    Trial::ignorable_test(name, || Ok(test().map_or_else(Completion::ignored_with, |()| Completion::Completed)))
}

/// The plugin's devices, or why it has none.
fn devices(plugin: &str) -> Result<Vec<Device>, String> {
    if plugin == "initial" {
        return Ok(vec![Device::host().unwrap()]);
    }
    let found: Vec<_> = Device::all().into_iter().filter(|device| device.info().plugin == plugin).collect();
    if !found.is_empty() {
        return Ok(found);
    }
    let status = ompmem::plugins().iter().find(|status| status.name == plugin);
    let named = std::env::var("OMPMEM_PLUGINS").unwrap_or_default().to_lowercase().replace('-', "_").contains(plugin);
    assert!(!named, "OMPMEM_PLUGINS names {plugin}, which has no device: {status:?}");
    Err("no device".into())
}

/// A case is ignored only if it can run on none of the devices.
fn on_each(devices: Vec<Device>, name: &str, case: Case) -> Outcome {
    let stores = std::env::var("OMPMEM_FILL").is_ok_and(|rung| rung == "stores") && name.starts_with("fill_");
    let outcomes = devices.into_iter().map(|device| {
        let mut target = Target::new(device, device.number() as u64);
        if stores && !device.info().host_backed {
            target.use_memory(MemoryKind::Pinned)?;
        }
        case(&mut target)
    });
    outcomes.reduce(Result::or).unwrap()
}

/// The cases that cannot run in a setup, in the order of the list. No one sees its child ignore any other.
fn left_out(setup: &str) -> &[&str] {
    match setup {
        "two_host_devices" => &["past_4_gib", "rung_native", "rung_kernel"],
        "opencl_coarse_svm" => &["pinned_memory", "shared_memory", "past_4_gib", "rung_stores"],
        "level_zero" | "cuda_bare" | "hip_bare" => &["past_4_gib", "rung_kernel"],
        "hsa" => &["past_4_gib", "rung_native"],
        "hsa_bare" => &["past_4_gib", "rung_native", "rung_kernel"],
        _ => &["past_4_gib"],
    }
}

fn run_setup(name: &str, prepare: Prepare) -> Outcome {
    let mut child = common::without_settings(std::env::current_exe().unwrap());
    // The models' large vectors come and go, and huge pages spare most of their page faults.
    child.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
    prepare(child.args(["--skip", "initial::"]))?;
    let ran = run_child(&mut child).succeeded();
    let plugin = PLUGINS.into_iter().find(|plugin| name.contains(plugin)).unwrap();
    let start = format!("test {plugin}::");
    let results = Vec::from_iter(ran.stdout.lines().filter_map(|line| line.strip_prefix(&start)?.split_once(' ')));
    assert_eq!(results.len(), CASES.len() + rungs::RUNGS.len(), "{}", ran.stdout);
    let ignored = results.iter().filter(|(_, result)| !result.ends_with("... ok")).map(|&(case, _)| case);
    assert_eq!(Vec::from_iter(ignored), left_out(name), "{}", ran.stdout);
    Ok(())
}

fn main() -> ExitCode {
    let mut trials = vec![trial("settings_are_valid".into(), || {
        assert_eq!(ompmem::setting_problems(), [""; 0]);
        assert_eq!(ompmem::plugins().iter().find(|plugin| plugin.failed), None);
        Ok(())
    })];
    for plugin in PLUGINS {
        // The initial device fills as the host plugin does, so the slowest tests leave it out.
        for &(name, case) in CASES.iter().filter(|(name, _)| plugin != "initial" || *name != "past_4_gib") {
            trials.push(trial(format!("{plugin}::{name}"), move || on_each(devices(plugin)?, name, case)));
        }
        for rung in rungs::RUNGS.into_iter().filter(|_| plugin != "initial") {
            trials.push(trial(format!("{plugin}::rung_{rung}"), move || rungs::check(plugin, &devices(plugin)?, rung)));
        }
    }
    // Cases share each device's cache and use stale pointers, so they run one at a time.
    let cases = libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials);
    if is_child() || std::env::var_os("OMPMEM_PLUGINS").is_some() {
        return cases.exit_code();
    }
    let setups =
        SETUPS.iter().map(|&(name, prepare)| trial(format!("setup::{name}"), move || run_setup(name, prepare)));
    let setups = libtest_mimic::run(&Arguments::from_args(), setups.collect());
    if cases.has_failed() { cases } else { setups }.exit_code()
}
