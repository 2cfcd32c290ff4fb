//! Telling a program whose OpenMP runtime has no device that the machine has one.
//!
//! No driver is asked: starting one takes long, and would keep the program's children from using it.

use super::matching::is_allowed;
use crate::config::{self, OffloadPolicy};
use crate::log;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A vendor's GPU: its name, its plugins, the files that show it, and the variables that hide it when empty or -1.
type Sign = (&'static str, &'static [&'static str], &'static [&'static str], &'static [&'static str]);

const SIGNS: [Sign; 3] = [
    ("an NVIDIA GPU", &["cuda"], &["dev/nvidiactl"], &["CUDA_VISIBLE_DEVICES"]),
    ("an AMD GPU", &["hip", "hsa"], &["dev/kfd"], &["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"]),
    ("an Intel GPU", &["level_zero", "opencl"], &["dev/dri", "etc/OpenCL/vendors/intel.icd"], &[]),
];

fn gpu_under(root: &Path, is_hidden_by: impl Fn(&str) -> bool) -> Option<&'static str> {
    let is_there = |(_, plugins, files, variables): &&Sign| {
        plugins.iter().any(|plugin| is_allowed(plugin))
            && files.iter().all(|file| root.join(file).exists())
            && !variables.iter().any(|variable| is_hidden_by(variable))
    };
    SIGNS.iter().find(is_there).map(|sign| sign.0)
}

/// For a program that has asked for the devices or used the host's memory, and whose runtime has no device.
pub fn tell() {
    static IS_TOLD: AtomicBool = AtomicBool::new(false);
    if IS_TOLD.load(Relaxed) || IS_TOLD.swap(true, Relaxed) || config::get().offload == OffloadPolicy::Disabled {
        return;
    }
    let is_hidden_by =
        |variable: &str| std::env::var_os(variable).is_some_and(|value| value.is_empty() || value == "-1");
    let gpu = process::thread::uncancelled(|| gpu_under(Path::new("/"), is_hidden_by));
    let what = match (gpu, config::get().host_devices) {
        (Some(gpu), _) => format!("this machine has {gpu}"),
        (None, Some(1..)) => "OMPMEM_HOST_DEVICES asks for some".into(),
        (None, _) => return,
    };
    log::say(format_args!(
        "ompmem: the program's OpenMP runtime has no device, though {what}. Build with offloading, or, if no target \
         region uses the memory, set OMPMEM_MODE=standalone"
    ));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_counts_if_its_files_are_there_and_nothing_hides_it() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("dev/dri")).unwrap();
        assert_eq!(gpu_under(root.path(), |_| false), None);
        std::fs::write(root.path().join("dev/nvidiactl"), "").unwrap();
        assert_eq!(gpu_under(root.path(), |_| false), is_allowed("cuda").then_some("an NVIDIA GPU"));
        assert_eq!(gpu_under(root.path(), |variable| variable == "CUDA_VISIBLE_DEVICES"), None);
    }
}
