//! Runtimes that arrive by `dlopen`: extensions that Python loads, and PyOMP.

use crate::{SERVED, assert_found, assert_has, assert_row, line_of, same_answers, under};
use libtest_mimic::Trial;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use support::common::{dependency, run, scratch, source, trial, without_settings};
use support::drivers::gpu;
use support::toolchains::*;

const EXTENSION: &str = "tests/runtimes/extension.c";
const PYOMP: &str = "tests/runtimes/pyomp.py";

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    for toolchain in [GCC_NVPTX, GCC_GCN, CLANG_CUDA] {
        tests.extend(toolchain.tests("an_extension_is_served_and_checked", extension));
    }
    tests.extend(GCC_NVPTX.tests("another_wheels_libgomp_changes_nothing", two_copies));
    let has_pyomp = cfg!(target_arch = "x86_64") && dependency("pyomp/numba/openmp").is_some();
    tests.push(trial("pyomp", &["python3"], pyomp).with_ignored_flag(!has_pyomp));
    let is_complete = has_pyomp && gpu::can_build("cuda");
    tests.push(
        trial("pyomps_gpus_are_served_beside_its_host_devices", &["python3"], pyomps_devices)
            .with_ignored_flag(!is_complete),
    );
    tests
}

/// The interpreter itself, and not a script that starts it.
fn python() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        run(Command::new("python3").args(["-c", "import sys; print(sys.executable)"])).succeeded().stdout.trim().into()
    });
    &PATH
}

pub fn command(toolchain: Toolchain, scenario: &str, before: &[&Path]) -> Command {
    let mut command = toolchain.command(python());
    command.arg(source("tests/runtimes/extension.py")).arg(scenario).args(before);
    command.arg(toolchain.build(EXTENSION, Link::Module));
    command
}

fn extension(toolchain: Toolchain) {
    let command = |scenario| command(toolchain, scenario, &[]);
    assert_eq!(same_answers(command("right")), "[8997000.0, 17994000.0, 35988000.0]\n[2]\n");
    let ran = under(&["run", "--all"], command("right").env("OMPMEM_LOG", "info")).succeeded();
    let place = format!("extension.c:{}", line_of(EXTENSION, "scaled"));
    assert!(ran.stderr.contains(SERVED) && !ran.stderr.contains("Not in this summary"), "{ran:?}");
    assert_row(&ran.stderr, "target", 3, &[&place]);
    assert_row(&ran.stderr, "download", 3, &[&place]);
    assert_found(&command("overrun"), &["error: overrun: 8 bytes", "values", &place]);
    if toolchain.name != GCC_GCN.name {
        assert_found(&command("stale"), &["error: stale on device: `values`"]);
    }
}

/// A wheel brings libgomp under a name of its own. This copy finds no plugin, and so has no device.
fn two_copies(toolchain: Toolchain) {
    let original = run(Command::new("gcc-12").arg("-print-file-name=libgomp.so.1")).succeeded().stdout;
    let mut bytes = std::fs::read(original.trim()).unwrap();
    for (old, new) in [("libgomp.so.1\0", "libgomp-a.so\0"), ("nvptx,gcn", "other,any")] {
        let at = memchr::memmem::find(&bytes, old.as_bytes()).unwrap();
        bytes[at..][..new.len()].copy_from_slice(new.as_bytes());
    }
    let copy = scratch().join("libgomp-a.so");
    std::fs::write(&copy, bytes).unwrap();
    let flags = ["-shared", "-fPIC", "-w", EXTENSION, copy.to_str().unwrap(), "-Wl,-rpath,$ORIGIN"];
    let other = plain("gcc-12", "other-wheel.so", &flags);
    let mut command = command(toolchain, "right", &[&other]);
    let ran = under(&["run"], command.env("OMPMEM_LOG", "info")).succeeded();
    assert_has(&ran.stderr, &[SERVED, "left alone"]);
    assert!(same_answers(command).ends_with("[0, 2]\n"));
}

fn pyomps_devices() {
    let mut command = CLANG_CUDA.command(python());
    // Not LLVM's folder, whose libomp would take the place of PyOMP's.
    command.env("LD_LIBRARY_PATH", gpu::driver("cuda").unwrap().parent().unwrap());
    command.args(["-c", "import numba.openmp"]).env("PYTHONPATH", dependency("pyomp").unwrap());
    let report = under(&["doctor", "--run"], &command).succeeded().stdout;
    assert_has(&report, &["transfers and waits on devices 0, 1.", "map clauses on devices 0, 1, 2, 3, 4, 5."]);
}

fn pyomp() {
    let command = || {
        let mut command = without_settings(python());
        command.arg(source(PYOMP)).env("PYTHONPATH", dependency("pyomp").unwrap()).env("PYTHONSAFEPATH", "1");
        // Its devices are then the host's, whatever the machine has.
        command.envs([("CUDA_VISIBLE_DEVICES", ""), ("ROCR_VISIBLE_DEVICES", ""), ("OMP_TARGET_OFFLOAD", "mandatory")]);
        command
    };
    assert_eq!(run(&mut command()).succeeded().stdout, "8997000.0\n");
    assert_eq!(under(&["run"], &command()).succeeded().stdout, "8997000.0\n");
    let ran = under(&["run", "--all", "--check"], &command()).succeeded();
    let place = format!("step (module:{})", line_of(PYOMP, "stepped"));
    assert!(ran.stdout == "8997000.0\n" && !ran.stderr.contains("Not in this summary"), "{ran:?}");
    assert_row(&ran.stderr, "target", 3, &[&place]);
    assert_row(&ran.stderr, "download", 3, &["field", &place]);
    assert_found(command().arg("overrun"), &["error: overrun: 8 bytes", "field", &place]);
}
