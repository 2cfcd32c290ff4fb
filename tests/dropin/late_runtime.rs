//! Rust's handles, when a library brings an OpenMP runtime and its devices after they were made.

use libtest_mimic::Trial;
use ompmem::Device;
use support::common;
use support::toolchains::{GCC_DEVICE, Link};

/// What the test's child process does.
pub fn child(module: &str) {
    let load = || {
        // SAFETY: the module has no constructor of its own, and stays loaded.
        std::mem::forget(unsafe { libloading::Library::new(module) }.unwrap());
        // ompmem looks for runtimes when code calls that has not called before.
        assert!(Device::default_device().is_ok());
    };
    if std::env::args().nth(1).unwrap() == "host" { host_handle(load) } else { device_handle(load) }
}

pub fn trials() -> Vec<Trial> {
    let tests = [("the_hosts_handle_stays_the_hosts", "host"), ("a_devices_handle_keeps_its_device", "device")];
    let tests = tests.into_iter().flat_map(|(name, handle)| {
        GCC_DEVICE.tests(name, move |toolchain| {
            let mut command = toolchain.command(&std::env::current_exe().unwrap());
            command.arg(handle).env("LATE_MODULE", toolchain.build("tests/dropin/same.c", Link::Module));
            common::run(command.env("OMPMEM_PLUGINS", "host")).succeeded();
        })
    });
    tests.collect()
}

/// Its number comes to mean a device whose memory the host cannot read.
fn host_handle(load: impl FnOnce()) {
    let host = Device::host().unwrap();
    assert_eq!(host.number(), 1);
    load();
    let buffer = host.alloc_filled(100, 7u8).unwrap();
    assert_eq!(buffer.on_host(), Some(&[7; 100][..]));
    assert_eq!((host.number(), host), (2, Device::host().unwrap()));
    assert!(Device::all().len() == 2 && !Device::all().contains(&host));
}

fn device_handle(load: impl FnOnce()) {
    let device = Device::new(0).unwrap();
    load();
    let buffer = device.alloc::<u8>(100).unwrap();
    assert_eq!(Device::new(ompmem::pointer_info(buffer.as_ptr()).unwrap().device).unwrap().info(), device.info());
    assert_eq!(Device::all(), [device]);
}
