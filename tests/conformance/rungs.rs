//! The fills again with each way to fill forced in turn, in a child, whose log shows what ran.

use crate::target::Outcome;
use ompmem::Device;

pub const RUNGS: [&str; 4] = ["native", "stores", "kernel", "doubling"];

pub fn check(plugin: &str, devices: &[Device], rung: &str) -> Outcome {
    if matches!(rung, "native" | "kernel") && devices.iter().all(|device| device.info().host_backed) {
        return Err("the host has no such way to fill".into());
    }
    if rung == "kernel" && plugin == "level_zero" {
        return Err("the plugin has no kernels".into());
    }
    if rung == "native" && plugin == "hsa" {
        return Err("the plugin does not use the driver's fill".into());
    }
    if rung == "kernel" && std::env::var_os("OMPMEM_TEST_NO_KERNEL").is_some() {
        return Err("OMPMEM_TEST_NO_KERNEL says that this driver cannot run kernels".into());
    }
    let mut child = support::common::command(std::env::current_exe().unwrap());
    child.arg(format!("{plugin}::fill_")).env("OMPMEM_FILL", rung).env("OMPMEM_LOG", "ompmem::plugin=trace");
    let ran = crate::run_child(&mut child);
    let (fills, rest): (Vec<_>, Vec<_>) = ran.stderr.lines().partition(|line| line.contains(": fill rung="));
    assert!(ran.status.success(), "{}\n{}{}", ran.status, ran.stdout, rest[rest.len().saturating_sub(40)..].join("\n"));
    if ran.stdout.contains(" 0 passed;") {
        return Err("no fill can run with it".into());
    }
    let wanted = format!("rung={rung} ");
    let (forced, mut strays): (Vec<&str>, Vec<_>) =
        fills.iter().partition(|line| line.to_lowercase().contains(&wanted));
    if rung == "native" {
        // A driver takes only some patterns, but always a single byte.
        strays.retain(|line| line.ends_with(" period=1"));
    }
    if rung == "kernel" && matches!(plugin, "cuda" | "hip" | "hsa") {
        // Their kernels take patterns of up to about 1 MiB.
        strays.retain(|line| line.rsplit_once(" period=").unwrap().1.parse::<usize>().unwrap() < 1_000_000);
    }
    assert!(!forced.is_empty(), "none of {} fills took the {rung} rung", fills.len());
    assert!(strays.is_empty(), "{} of {} fills left the {rung} rung, first: {}", strays.len(), fills.len(), strays[0]);
    Ok(())
}
