//! The environments in which a child process finds a test driver or a runtime for the CPU.

pub mod gpu;
pub mod level_zero;
pub mod opencl;

use std::ffi::OsString;
use std::process::Command;

pub type Variables = Vec<(&'static str, OsString)>;

/// Sets a child's environment, which starts with no `OMP*` variable. `Err` names what is missing,
/// and the setup shows as ignored. It should set `OMPMEM_PLUGINS`, so that a lost device fails.
pub type Prepare = fn(&mut Command) -> Result<(), String>;

/// The conformance suite and the checker's tests run under each.
pub const SETUPS: &[(&str, Prepare)] = &[
    // One line each.
    ("two_host_devices", two_host_devices),
    ("opencl_svm", |child| opencl::prepare(child, opencl::svm())),
    ("opencl_coarse_svm", |child| opencl::prepare(child, opencl::coarse_svm())),
    ("opencl_usm", |child| opencl::prepare(child, opencl::usm())),
    ("level_zero", level_zero::prepare),
    ("cuda", |child| gpu::prepare(child, "cuda", &[])),
    ("cuda_bare", |child| gpu::prepare(child, "cuda", gpu::BARE)),
    ("hip", |child| gpu::prepare(child, "hip", &[])),
    ("hip_bare", |child| gpu::prepare(child, "hip", gpu::BARE)),
    ("hsa", |child| gpu::prepare(child, "hsa", &[])),
    ("hsa_bare", |child| gpu::prepare(child, "hsa", gpu::BARE)),
];

fn two_host_devices(child: &mut Command) -> Result<(), String> {
    child.env("OMPMEM_PLUGINS", "host").env("OMPMEM_HOST_DEVICES", "2").env("OMPMEM_TEST_MAX_BYTES", "64M");
    Ok(())
}
