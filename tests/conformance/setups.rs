//! Environments under which the whole suite runs again, each in a child process.

use std::process::Command;

/// Sets a child's environment, which starts with no `OMP*` variable. `Err` names what is missing,
/// and the setup shows as ignored. It should set `OMPMEM_PLUGINS`, so that a lost device fails.
pub type Prepare = fn(&mut Command) -> Result<(), String>;

pub const SETUPS: &[(&str, Prepare)] = &[
    // One line each.
    ("two_host_devices", two_host_devices),
];

fn two_host_devices(child: &mut Command) -> Result<(), String> {
    child.env("OMPMEM_PLUGINS", "host").env("OMPMEM_HOST_DEVICES", "2").env("OMPMEM_TEST_MAX_BYTES", "64M");
    Ok(())
}
