//! The Level Zero test driver behind a real loader that validates parameters. `None` if one is not installed.

use super::Variables;
use crate::common;
use std::path::PathBuf;
use std::process::Command;

/// With the system's loader.
pub fn system_loader() -> Option<Variables> {
    static DRIVER: std::sync::OnceLock<PathBuf> = std::sync::OnceLock::new();
    let driver = common::exists("/usr/include/level_zero/ze_ddi.h").then(|| {
        // The loader exports the same names as a driver.
        let arguments = ["-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", "tests/drivers/level_zero.c"];
        DRIVER.get_or_init(|| common::compile("cc", "libze_test_driver.so", arguments))
    })?;
    Some(vec![
        ("OMPMEM_PLUGINS", "level_zero".into()),
        ("TEST_DRIVER", driver.into()),
        ("ZE_ENABLE_ALT_DRIVERS", driver.into()),
        ("ZE_ENABLE_VALIDATION_LAYER", "1".into()),
        ("ZE_ENABLE_PARAMETER_VALIDATION", "1".into()),
    ])
}

/// With conda-forge's newer loader, which checks more.
pub fn new_loader() -> Option<Variables> {
    let loader = common::dependency("level_zero/lib/libze_loader.so.1")?;
    let search = std::env::join_paths([common::library_dir().as_path(), loader.parent()?]).ok()?;
    Some([system_loader()?, vec![("LD_LIBRARY_PATH", search)]].concat())
}

/// Sets the stricter of them up for the conformance suite.
pub fn prepare(child: &mut Command) -> Result<(), String> {
    child.envs(new_loader().or_else(system_loader).ok_or("Level Zero is missing; see scripts/deps/level_zero.sh")?);
    Ok(())
}
