//! Prints a hint if the program's OpenMP runtime has no device, though the machine has a GPU.
//!
//! No driver is asked: starting one takes long, and would keep the program's children from using it.

use super::matching::is_allowed;
use crate::config::{self, OffloadPolicy};
use crate::log;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// How to see that the machine has a vendor's GPU.
struct Vendor {
    gpu: &'static str,
    plugins: &'static [&'static str],
    /// All of these exist.
    files: &'static [&'static str],
    /// Each of these variables hides the GPU if it is empty or -1.
    hidden_by: &'static [&'static str],
}

#[rustfmt::skip]
const VENDORS: [Vendor; 3] = [
    Vendor { gpu: "an NVIDIA GPU", plugins: &["cuda"], files: &["dev/nvidiactl"], hidden_by: &["CUDA_VISIBLE_DEVICES"] },
    Vendor { gpu: "an AMD GPU", plugins: &["hip", "hsa"], files: &["dev/kfd"],
             hidden_by: &["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"] },
    Vendor { gpu: "an Intel GPU", plugins: &["level_zero", "opencl"], files: &["dev/dri", "etc/OpenCL/vendors/intel.icd"],
             hidden_by: &[] },
];

fn gpu_under(root: &Path, is_hidden_by: impl Fn(&str) -> bool) -> Option<&'static str> {
    let is_there = |vendor: &&Vendor| {
        vendor.plugins.iter().any(|plugin| is_allowed(plugin))
            && vendor.files.iter().all(|file| root.join(file).exists())
            && !vendor.hidden_by.iter().any(|variable| is_hidden_by(variable))
    };
    VENDORS.iter().find(is_there).map(|vendor| vendor.gpu)
}

/// For a program that has asked for the devices or used the host's memory, and whose runtime has no device.
pub fn print() {
    static IS_PRINTED: AtomicBool = AtomicBool::new(false);
    if IS_PRINTED.load(Relaxed) || IS_PRINTED.swap(true, Relaxed) || config::get().offload == OffloadPolicy::Disabled {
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
