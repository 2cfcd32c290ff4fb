//! What is particular to the OpenCL plugin, on CPU runtimes. The conformance suite covers the rest.

use ompmem::{Buffer, Device, DeviceKind, MemoryKind, Window};
use std::sync::Mutex;
use support::drivers::opencl::{coarse_svm, lesser, svm, usm};
use support::scenario::{Scenario, Variables, is_loaded, million_rows, timed, traced, workout};

const WITH_KERNELS: &[&str] = &["Native period=16", "Kernel period=3", "Kernel period=300", "Kernel period=5000"];
const WITHOUT_KERNELS: &[&str] = &["Native period=16", "Doubling period=3", "Doubling period=5000"];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario { name: "svm_runs_the_kernels", setup: svm, body: with_host_memory, logs: WITH_KERNELS },
        Scenario { name: "usm_runs_the_kernels", setup: usm, body: with_host_memory, logs: WITH_KERNELS },
        Scenario {
            name: "coarse_svm_is_only_device_memory",
            setup: coarse_svm,
            body: without_host_memory,
            logs: WITH_KERNELS,
        },
        Scenario { name: "batches_need_no_tables", setup: || lesser("no-tables"), body: works, logs: WITH_KERNELS },
        Scenario {
            name: "no_compiler_means_doubling",
            setup: || lesser("no-compiler"),
            body: works,
            logs: WITHOUT_KERNELS,
        },
        Scenario {
            name: "a_failed_build_is_logged_and_survived",
            setup: || lesser("coarse bad-compiler"),
            body: works,
            logs: &["CL_BUILD_PROGRAM_FAILURE", "Doubling period=3"],
        },
        Scenario {
            name: "a_device_without_pointers_is_left_out",
            setup: || lesser("no-pointers"),
            body: left_out,
            logs: &[],
        },
        Scenario {
            name: "cpus_are_not_used_unless_named",
            setup: || with(svm()?, "OMPMEM_PLUGINS", ""),
            body: no_cpu,
            logs: &[],
        },
        Scenario {
            name: "a_missing_driver_is_explained",
            setup: || with(svm()?, "OCL_ICD_VENDORS", "none.icd"),
            body: no_driver,
            logs: &[],
        },
        Scenario {
            name: "equal_devices_differ_in_uid",
            setup: || with(usm()?, "POCL_DEVICES", "cpu cpu"),
            body: two_devices,
            logs: &[],
        },
        Scenario { name: "the_device_times_fills", setup: || traced(svm()?), body: || timed(device()), logs: &[] },
        Scenario { name: "late_exit_handlers_are_refused_but_may_free", setup: svm, body: exiting, logs: &[] },
        Scenario { name: "a_large_grid_takes_several_launches", setup: svm, body: several_launches, logs: &[] },
    ]
}

fn with(mut variables: Variables, name: &'static str, value: &str) -> Option<Variables> {
    variables.push((name, value.into()));
    Some(variables)
}

fn device() -> Device {
    let device = Device::new(0).unwrap();
    assert_eq!(device.info().plugin, "opencl");
    device
}

fn notes() -> String {
    ompmem::plugins().iter().find(|plugin| plugin.name == "opencl").unwrap().notes.join("\n")
}

fn works() {
    workout(device()).unwrap();
}

fn with_host_memory() {
    works();
    million_rows(device()).unwrap();
    for memory in [MemoryKind::Pinned, MemoryKind::Shared] {
        let mut buffer = device().alloc_in::<[u8; 3]>(100, memory).unwrap();
        buffer.fill([1, 2, 3]).unwrap();
        assert_eq!(buffer.to_vec().unwrap(), [[1, 2, 3]; 100]);
    }
}

fn without_host_memory() {
    for memory in [MemoryKind::Pinned, MemoryKind::Shared] {
        let error = device().alloc_in::<u8>(100, memory).unwrap_err().to_string();
        assert!(error.contains("fine-grained SVM"), "{error}");
    }
    works();
    million_rows(device()).unwrap();
}

fn left_out() {
    assert!(notes().contains("is left out: it has neither shared virtual memory nor"), "{}", notes());
    assert!(Device::all().is_empty());
}

fn no_cpu() {
    assert!(
        Device::all().iter().all(|device| device.info().plugin != "opencl" || device.info().kind != DeviceKind::Cpu)
    );
    assert!(notes().contains("OMPMEM_PLUGINS"), "{}", notes());
    assert_eq!(is_loaded("libpocl"), !notes().contains("not started"));
}

fn no_driver() {
    assert!(notes().contains("no OpenCL driver is registered"), "{}", notes());
}

fn two_devices() {
    let [first, second] = [0, 1].map(|number| Device::new(number).unwrap());
    assert_eq!((first.info().plugin, second.info().plugin), ("opencl", "opencl"));
    assert_ne!(first.info().uid, second.info().uid);
    let mut to = second.alloc::<u16>(3).unwrap();
    to.copy_from(&first.upload(&[1, 2, 3]).unwrap()).unwrap();
    assert_eq!(to.to_vec().unwrap(), [1, 2, 3]);
}

/// Without the refusal, the fill would start a compiler whose statics have been destroyed.
fn exiting() {
    static BUFFER: Mutex<Option<Buffer<[u8; 3]>>> = Mutex::new(None);
    extern "C" fn late() {
        let mut buffer = BUFFER.lock().unwrap().take().unwrap();
        let error = buffer.fill([1, 2, 3]).unwrap_err().to_string();
        assert!(error.contains("the process is exiting"), "{error}");
        drop(buffer);
        assert!(device().trim().unwrap() > 0);
    }
    // SAFETY: the handler is a function of this program.
    unsafe { libc::atexit(late) };
    *BUFFER.lock().unwrap() = Some(device().alloc(100).unwrap());
    let mut busy = device().alloc::<u8>(1 << 20).unwrap();
    let (started, has_started) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        started.send(busy.memset(1)).unwrap();
        while busy.memset(1).is_ok() {}
    });
    has_started.recv().unwrap().unwrap();
}

fn several_launches() {
    // A launch has 2²⁰ groups of 256 narrow rows.
    let rows = (1 << 28) + 1000;
    let mut buffer = device().alloc::<u8>(2 * rows).unwrap();
    buffer.fill_rect(7, &[rows - 1, 1], Window { offsets: &[0, 1], dimensions: &[rows, 2] }).unwrap();
    assert_eq!(buffer[2 * (rows - 2000)..].to_vec().unwrap(), [[0, 7].repeat(1999), vec![0, 0]].concat());
}
