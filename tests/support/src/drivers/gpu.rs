//! The CUDA, HIP and HSA test drivers, which take the vendors' place through `LD_LIBRARY_PATH`.

use super::Variables;
use crate::common;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

const SOURCES: [&str; 3] = ["tests/drivers", "tests/support/src/drivers", "src/plugin/gpu/kernels"];

/// `aliases` are further names under which the library is opened.
fn build(name: &str, soname: &str, aliases: &[&str], more: &[&str]) -> PathBuf {
    // Beside the profiles' folders, since a driver is the same for all of them.
    let folder = format!("../../test-drivers/{name}");
    std::fs::create_dir_all(common::scratch().join(&folder)).unwrap();
    // Several drivers can be in one process, and each must keep to its own counters.
    let link = format!("-Wl,-Bsymbolic,-soname,{soname}");
    let file = format!("tests/drivers/{}.cpp", name.split('_').next().unwrap());
    let arguments = ["-std=c++20", "-O2", "-g1", "-fno-strict-aliasing", "-shared", "-fPIC", "-pthread", &link, &file];
    let built = common::scratch().join(&folder).canonicalize().unwrap().join(soname);
    // A driver takes long to compile, so all test programs share one until a source changes.
    let turn = std::fs::File::create(built.with_file_name("lock")).unwrap();
    turn.lock().unwrap();
    let changed = |path: &Path| path.metadata().and_then(|it| it.modified()).ok();
    let sources = SOURCES.iter().flat_map(|folder| common::source(folder).read_dir().unwrap());
    if changed(&built) < sources.filter_map(|entry| changed(&entry.unwrap().path())).max() {
        common::compile("c++", &format!("{folder}/{soname}"), arguments.iter().chain(more));
    }
    // An earlier test may have made them.
    aliases.iter().for_each(|alias| drop(std::os::unix::fs::symlink(soname, built.with_file_name(alias))));
    built
}

fn headers(name: &str) -> Option<PathBuf> {
    common::dependency(if name == "cuda" { "cuda/nvidia/cuda_runtime/include" } else { "rocr/include" })
}

/// It takes the vendor's headers, and for HIP the feature.
pub fn can_build(name: &str) -> bool {
    // A build with HIP loads HIP, which does not work on our HSA. Ours can stand in only for the ROCm 5 of Debian.
    let has_rocm_5 = || {
        let is_5 = common::needed_libraries().contains("libamdhip64.so.5");
        common::is_there("HIP 5", is_5) && common::exists("/usr/include/hip/hip_runtime_api.h")
    };
    headers(name).is_some() && (name == "cuda" || if common::has_hip() { has_rocm_5() } else { name == "hsa" })
}

/// A plugin's driver, or that of `hip_5_0`.
pub fn driver(name: &str) -> Option<&'static Path> {
    static BUILT: [OnceLock<PathBuf>; 4] = [const { OnceLock::new() }; 4];
    // libomptarget opens the names without a version.
    const HSA: [&str; 2] = ["libhsa-runtime64.so.1", "libhsa-runtime64.so"];
    let built = &BUILT[["cuda", "hsa", "hip", "hip_5_0"].iter().position(|&known| known == name)?];
    let headers = headers(name).filter(|_| can_build(name))?;
    // AMD's leave parts of the core unused.
    let versions = "-Wl,--version-script=tests/drivers/hip.map";
    let more = ["-isystem", headers.to_str().unwrap(), "-Wno-unused-function", versions, "-DHIP_5_0"];
    Some(built.get_or_init(|| match name {
        "cuda" => build(name, "libcuda.so.1", &["libcuda.so"], &more[..2]),
        "hsa" => build(name, HSA[0], &HSA[1..], &more[..3]),
        "hip" => build(name, "libamdhip64.so.5", &HSA, &more[..4]),
        _ => build(name, "libamdhip64.so.5", &HSA, &more),
    }))
}

/// For a program that never calls HIP. A build with HIP then loads the test driver in its place, since the real one's
/// constructors take longer than most of the tests' programs.
pub fn with_light_hip(command: &mut Command) -> &mut Command {
    static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        let driver = common::has_hip().then(|| driver("hip"))??;
        // Not the driver's own folder, where a runtime would find it under HSA's name too.
        let folder = driver.with_file_name("alone");
        std::fs::create_dir_all(&folder).unwrap();
        // An earlier test may have made it.
        drop(std::os::unix::fs::symlink(driver, folder.join(driver.file_name()?)));
        Some(folder)
    });
    let Some(folder) = &*FOLDER else { return command };
    let path = command.get_envs().find(|it| it.0 == "LD_LIBRARY_PATH").and_then(|it| it.1).unwrap_or_default();
    command.env("LD_LIBRARY_PATH", [path, folder.as_os_str()].join(":".as_ref()))
}

/// The folders in which a program finds these drivers.
pub fn folders<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<Vec<PathBuf>> {
    let with_hip = |name| std::iter::once(name).chain((name == "hsa" && common::has_hip()).then_some("hip"));
    names.into_iter().flat_map(with_hip).map(|name| Some(driver(name)?.parent()?.into())).collect()
}

/// The environment for a list of drivers, with further settings. `TEST_DRIVER` is the first one's file.
pub fn with(drivers: &str, settings: &[(&'static str, &str)]) -> Option<Variables> {
    let search = std::env::join_paths(folders(drivers.split(','))?.into_iter().chain([common::library_dir()])).ok()?;
    let (plugins, first) = (drivers.replace("_5_0", ""), driver(drivers.split(',').next()?)?);
    let ours = [("OMPMEM_PLUGINS", plugins.into()), ("LD_LIBRARY_PATH", search), ("TEST_DRIVER", first.into())];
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
