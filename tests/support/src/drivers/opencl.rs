//! The environments in which the OpenCL plugin is tested. Each is `None` if its runtime is not installed.

use super::Variables;
use crate::common;
use std::path::{Path, PathBuf};
use std::process::Command;

fn runtime(icd: PathBuf) -> Variables {
    vec![("OMPMEM_PLUGINS", "opencl".into()), ("OCL_ICD_VENDORS", icd.into())]
}

/// Debian's PoCL, which has SVM.
pub fn svm() -> Option<Variables> {
    let icd = Path::new("/etc/OpenCL/vendors/pocl.icd");
    common::exists(icd).then(|| runtime(icd.into()))
}

/// conda-forge's PoCL, which has Intel's USM.
pub fn usm() -> Option<Variables> {
    common::dependency("pocl/etc/OpenCL/vendors/pocl.icd").map(runtime)
}

/// Debian's PoCL, made to act as `opencl.c` describes for `words`.
pub fn lesser(words: &str) -> Option<Variables> {
    let mut variables = svm().filter(|_| common::exists("/usr/include/CL/cl_layer.h"))?;
    static LAYER: std::sync::OnceLock<PathBuf> = std::sync::OnceLock::new();
    let layer = LAYER
        .get_or_init(|| common::compile("cc", "libopencl_layer.so", ["-shared", "-fPIC", "tests/drivers/opencl.c"]));
    variables.extend([("OPENCL_LAYERS", layer.into()), ("TEST_LAYER", words.into())]);
    Some(variables)
}

/// Coarse-grained SVM alone, as on NVIDIA's GPUs.
pub fn coarse_svm() -> Option<Variables> {
    lesser("coarse")
}

/// Sets one of them up for the conformance suite.
pub fn prepare(child: &mut Command, variables: Option<Variables>) -> Result<(), String> {
    child.envs(variables.ok_or("PoCL is missing; see scripts/deps/opencl.sh")?);
    Ok(())
}
