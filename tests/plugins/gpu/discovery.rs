//! Finding the devices, and saying why there are none.

use super::control::{by_vendor, gpu, plugin};
use ompmem::{Device, PluginStatus};
use std::sync::atomic::Ordering::SeqCst;
use support::common;
use support::counts::{again_failing, devices, driver, fail, failing_call};
use support::scenario::{Variables, workout};

fn status() -> &'static PluginStatus {
    ompmem::plugins().iter().find(|status| status.name == plugin()).unwrap()
}

pub fn described() {
    let uids = by_vendor(
        ["CUDA-00102030-4050-6070-8090-a0b0c0d0e0f0", "CUDA-01112131-4151-6171-8191-a1b1c1d1e1f1"],
        ["AMDGPU-1234567890abcde0", "AMDGPU-0a3d:04:07"],
    );
    for ((number, device), uid) in (0..).zip(devices()).zip(uids) {
        let info = device.info();
        assert_eq!((&*info.name, &*info.uid, info.memory), (&*format!("Test GPU {number}"), uid, 16 << 30));
        assert_eq!(info.pci, Some([by_vendor(0xc0da, 0xa3d), 3 + number, 7]));
        let traits = by_vendor(["nvidia", "nvptx64", "sm_86"], ["amd", "amdgcn", "gfx942"]);
        assert_eq!([&info.vendor, &info.arch, &info.isa], traits);
    }
    assert_eq!([&driver().objects, &driver().allocations].map(|count| count.load(SeqCst)), [0; 2]);
}

pub fn failures() {
    let Some(call) = failing_call() else {
        assert_eq!(status().devices, 2);
        // A failure costs all devices while the driver starts, then one. HSA need not say which CPUs are nearest.
        let left: String = (0..driver().calls.load(SeqCst)).map(again_failing).collect();
        let (later, spared) = (left.trim_start_matches('0'), if plugin() == "hsa" { 2 } else { 0 });
        return assert!(left.starts_with("00") && later.replace('1', "") == "2".repeat(spared), "{left}");
    };
    fail(call, 1);
    let PluginStatus { devices, notes, failed, .. } = status();
    assert_eq!(*failed, *devices == 0);
    assert!(notes.len() == usize::from(*devices < 2) && notes.iter().all(|note| note.contains("(1001)")), "{notes:?}");
    workout(Device::new(0).unwrap()).unwrap();
    print!("{devices}");
}

pub fn cuda_without_gpu() {
    gpu().fail_status.store(100, SeqCst);
    fail(0, 1);
    assert_eq!(status().notes, ["the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"]);
}

pub fn modules(loaded: i64) {
    workout(devices()[0]).unwrap();
    assert_eq!((gpu().modules.load(SeqCst), gpu().launches.load(SeqCst).min(1)), (loaded, loaded));
}

/// For a build with HIP or for one without, on a machine with no GPU of any vendor.
pub fn no_gpu(has_hip: bool) -> Option<Variables> {
    let any =
        ["/dev/kfd", "/dev/nvidiactl", "/dev/dri", "/dev/dxg"].iter().any(|file| std::path::Path::new(file).exists());
    (cfg!(feature = "hip") == has_hip && !any).then(Vec::new)
}

pub fn hsa_is_not_loaded() {
    let hsa = ompmem::plugins().iter().find(|status| status.name == "hsa").unwrap();
    assert_eq!(hsa.notes, ["not started, as the machine has no /dev/kfd and so no AMD GPU"]);
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libhsa-runtime64"));
}

pub fn real_hip() {
    let device = Device::default_device().unwrap();
    assert_eq!(device.info().plugin, "host");
    workout(device).unwrap();

    let mut command = common::without_settings(env!("CARGO_BIN_EXE_ompmem"));
    let listing = common::run(command.arg("devices")).succeeded().stdout;
    assert!(listing.contains("hipInit failed with hipError") && listing.contains("check that rocminfo"), "{listing}");
    assert!(listing.contains("hsa_init failed with HSA_STATUS_ERROR_OUT_OF_RESOURCES"), "{listing}");
    let named = common::run(command.env("OMPMEM_PLUGINS", "hip"));
    assert_eq!(named.status.code(), Some(1));
    assert!(named.stderr.contains("OMPMEM_PLUGINS names hip, which cannot start: hipInit failed"), "{named:?}");
    assert!(!named.stdout.contains("HOST-0"), "{named:?}");
}
