//! The CUDA and HIP test drivers, which take the vendors' place through `LD_LIBRARY_PATH`.
#![allow(dead_code, reason = "each test target uses some of this")]

use crate::common;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

type Variables = Vec<(&'static str, OsString)>;

fn build(plugin: &str, soname: &str, more: &[&str]) -> PathBuf {
    let folder = format!("{plugin}_test_driver");
    std::fs::create_dir_all(Path::new(env!("CARGO_TARGET_TMPDIR")).join(&folder)).unwrap();
    // Both drivers can be in one process, and each must keep to its own counters.
    let link = format!("-Wl,-Bsymbolic,-soname,{soname}");
    let file = format!("tests/drivers/{plugin}.cpp");
    let arguments = ["-std=c++20", "-O2", "-g1", "-fno-strict-aliasing", "-shared", "-fPIC", "-pthread", &link, &file];
    common::compile("c++", &format!("{folder}/{soname}"), arguments.iter().chain(more))
}

/// `None` without the vendor's header, or for HIP without the feature.
pub fn driver(plugin: &str) -> Option<&'static Path> {
    static CUDA: OnceLock<PathBuf> = OnceLock::new();
    static HIP: OnceLock<PathBuf> = OnceLock::new();
    if plugin == "cuda" {
        let headers = common::dependency("cuda/nvidia/cuda_runtime/include")?;
        return Some(CUDA.get_or_init(|| {
            let file = build(plugin, "libcuda.so.1", &["-isystem", headers.to_str().unwrap()]);
            // libomptarget opens this name. An earlier test may have made it.
            let _ = std::os::unix::fs::symlink("libcuda.so.1", file.with_extension(""));
            file
        }));
    }
    // It stands in for the ROCm 5 that Debian ships, and only a build against that one would load it.
    let linked = cfg!(feature = "hip") && std::fs::read_to_string("/proc/self/maps").ok()?.contains("libamdhip64.so.5");
    (linked && Path::new("/usr/include/hip/hip_runtime_api.h").exists()).then(|| {
        &**HIP.get_or_init(|| build(plugin, "libamdhip64.so.5", &["-Wl,--version-script=tests/drivers/hip.map"]))
    })
}

/// The environment for a list of plugins, with further settings. `TEST_DRIVER` is the first one's file.
pub fn with(plugins: &str, settings: &[(&'static str, &str)]) -> Option<Variables> {
    let drivers: Vec<_> = plugins.split(',').map(driver).collect::<Option<_>>()?;
    let library = common::library_dir();
    let search = std::env::join_paths(drivers.iter().filter_map(|file| file.parent()).chain([&*library])).ok()?;
    let ours = [("OMPMEM_PLUGINS", plugins.into()), ("LD_LIBRARY_PATH", search), ("TEST_DRIVER", drivers[0].into())];
    Some(ours.into_iter().chain(settings.iter().map(|&(name, value)| (name, value.into()))).collect())
}

/// Devices that load no kernels and cannot reach each other.
pub const BARE: &[(&str, &str)] =
    &[("TEST_GPU_NO_KERNELS", "1"), ("TEST_GPU_NO_PEERS", "1"), ("OMPMEM_TEST_NO_KERNEL", "1")];

/// Sets a driver up for the conformance suite.
pub fn prepare(child: &mut Command, plugin: &str, settings: &[(&'static str, &str)]) -> Result<(), String> {
    let variables = with(plugin, settings).ok_or("it needs scripts/deps/base.sh, and HIP needs --features hip")?;
    child.envs(variables).env("OMPMEM_TEST_MAX_BYTES", "64M");
    Ok(())
}
