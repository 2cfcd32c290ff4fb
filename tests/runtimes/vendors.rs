//! The runtimes of NVIDIA's HPC SDK and of Cray, which are left alone. These are stand-ins with their names.

use crate::{assert_found, assert_has, under};
use libtest_mimic::Trial;
use std::process::Command;
use support::common::{run, scratch, trial, without_settings};
use support::toolchains::plain;

const FILE: &str = "tests/runtimes/vendor.c";

pub fn trials() -> Vec<Trial> {
    let vendors = [("libnvomp.so", "NVIDIA's HPC SDK"), ("libcrayacc_amdgpu.so.6", "Cray")];
    Vec::from_iter(vendors.map(|(soname, vendor)| trial(soname, &["gcc-12"], move || left_alone(soname, vendor))))
}

pub fn command(soname: &str) -> Command {
    let runtime = plain("gcc-12", soname, &["-shared", "-fPIC", "-DRUNTIME", &format!("-Wl,-soname,{soname}"), FILE]);
    let mut command = without_settings(plain("gcc-12", &format!("on-{soname}"), &[FILE, runtime.to_str().unwrap()]));
    command.env("LD_LIBRARY_PATH", scratch());
    command
}

fn left_alone(soname: &str, vendor: &str) {
    let alone = run(&mut command(soname)).succeeded().stdout;
    assert!(alone.starts_with("free 0x40 6\n") && alone.ends_with("begin data\n7 0x105\n"), "{alone}");
    let notice = format!("the OpenMP runtime of {vendor} is not supported");
    for arguments in [&["run"][..], &["run", "--summary"]] {
        let ran = under(arguments, &command(soname)).succeeded();
        assert!(ran.stdout == alone && ran.stderr.matches(&notice).count() == 1, "{ran:?}");
    }
    assert_found(&command(soname), &[&notice, "error: nothing checked"]);
    assert_has(
        &under(&["doctor"], &command(soname)).succeeded().stdout,
        &[soname, "Routines no The OpenMP runtime of"],
    );
}
