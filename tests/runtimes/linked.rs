//! Runtimes and plugins that are linked with their driver: stand-ins, on the CUDA and HSA test drivers.

use crate::{SERVED, assert_found, assert_has, assert_row, line_of, same_answers, under};
use libtest_mimic::Trial;
use std::path::{Path, PathBuf};
use std::process::Command;
use support::common::{dependency, run, scratch};
use support::drivers::gpu;
use support::toolchains::*;

const PROGRAM: &str = "tests/runtimes/linked.c";
const RUNTIME: &str = "tests/runtimes/libomptarget.c";

/// How the stand-in for libomptarget is built.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Build {
    WithoutOmpt,
    WithOmpt,
    SeparatePlugin,
}

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    for toolchain in [CLANG_CUDA, CLANG_HSA] {
        for build in [Build::WithoutOmpt, Build::WithOmpt, Build::SeparatePlugin] {
            tests.extend(toolchain.tests(&format!("{build:?}_is_served_and_checked"), move |it| served(it, build)));
        }
        tests.extend(toolchain.tests("a_library_that_replaces_a_drivers_function_keeps_it", replaced));
    }
    tests.extend(GCC_LINKED.tests("libgomps_plugin_is_served", |it| {
        let mut command = it.command(&it.build("tests/dropin/maps.c", Link::Without));
        command.arg("counts").env("TEST_GPU_RUNTIME", "1");
        assert!(!run(&mut command).succeeded().stdout.contains("allocations 0"));
        let ran = under(&["run"], command.env("OMPMEM_LOG", "info")).succeeded();
        assert!(ran.stderr.contains(SERVED) && ran.stdout.contains("allocations 0"), "{ran:?}");
    }));
    tests
}

fn driver_of(toolchain: Toolchain) -> &'static str {
    if toolchain.name == CLANG_HSA.name { "hsa" } else { "cuda" }
}

/// Compiles the stand-in as the file `name`.
fn stand_in(driver: &str, name: &str, more: &[&str]) -> PathBuf {
    std::fs::create_dir_all(scratch().join(name).parent().unwrap()).unwrap();
    let headers =
        dependency(if driver == "hsa" { "rocr/include" } else { "cuda/nvidia/cuda_runtime/include" }).unwrap();
    let mut arguments =
        vec!["-shared", "-fPIC", "-Wl,-Bsymbolic-functions", RUNTIME, "-isystem", headers.to_str().unwrap()];
    arguments.extend((driver == "hsa").then_some("-DON_HSA"));
    arguments.extend((!more.contains(&"-DNO_PLUGIN")).then(|| gpu::driver(driver).unwrap().to_str().unwrap()));
    plain("gcc-12", name, &[&arguments, more].concat())
}

/// The program, with the stand-in in front of the real libomptarget.
fn command(toolchain: Toolchain, build: Build) -> Command {
    let driver = driver_of(toolchain);
    let name = |file| format!("linked-{driver}-{build:?}/{file}");
    let flags: &[_] = match build {
        Build::WithoutOmpt => &[],
        Build::WithOmpt => &["-DWITH_OMPT"],
        Build::SeparatePlugin => &["-DWITH_OMPT", "-DNO_PLUGIN"],
    };
    let runtime = stand_in(driver, &name("libomptarget.so"), flags);
    let program = toolchain.build(PROGRAM, Link::Without);
    let mut command = toolchain.command(&program);
    // The program asks for the real one by its soname.
    let folder = runtime.parent().unwrap();
    for soname in ["libomptarget.so.19.1", "libomptarget.so.22.1"] {
        // An earlier test may have made it.
        drop(std::os::unix::fs::symlink(&runtime, folder.join(soname)));
    }
    search_first(&mut command, folder);
    // A build with HIP loads the HIP test driver, which defines HSA's functions too.
    command.env("LD_PRELOAD", gpu::driver(driver).unwrap());
    if build == Build::SeparatePlugin {
        command.env("TEST_PLUGIN", stand_in(driver, &name("libomptarget.rtl.gpu.so"), &["-DPLUGIN"]));
    }
    command
}

fn search_first(command: &mut Command, folder: &Path) {
    let rest = command.get_envs().find(|it| it.0 == "LD_LIBRARY_PATH").and_then(|it| it.1).unwrap().to_owned();
    command.env("LD_LIBRARY_PATH", [folder.as_os_str(), &rest].join(":".as_ref()));
}

fn served(toolchain: Toolchain, build: Build) {
    let command = || command(toolchain, build);
    assert_eq!(same_answers(command()), "6 1\n");
    let ran = under(&["run", "--all"], command().env("OMPMEM_LOG", "info")).succeeded();
    assert_has(&ran.stderr, &[SERVED]);
    let place = format!("linked.c:{}", line_of(PROGRAM, "mapped"));
    assert_row(&ran.stderr, "map", 3, &["changed[0:N]", &place]);
    // HSA's copies are not intercepted.
    let sees_transfers = build != Build::WithoutOmpt || driver_of(toolchain) == "cuda";
    assert_eq!(!ran.stderr.contains("it has no OMPT"), sees_transfers, "{ran:?}");
    if sees_transfers {
        assert_row(&ran.stderr, "upload", 3, &["kept[0:N]", &place]);
    }
    assert_found(command().arg("overrun"), &["error: overrun: 8 bytes", "changed[0:N]", &place]);
}

/// A tool that counts the runtime's frees would miss those that the cache takes.
fn replaced(toolchain: Toolchain) {
    let name = if driver_of(toolchain) == "hsa" { "hsa_amd_memory_pool_free" } else { "cuMemFree_v2" };
    let tool = plain(
        "gcc-12",
        &format!("replaces-{name}.so"),
        &["-shared", "-fPIC", &format!("-DNAME={name}"), "tests/runtimes/replaces.c"],
    );
    let mut command = command(toolchain, Build::WithOmpt);
    let preload = [tool.as_os_str(), gpu::driver(driver_of(toolchain)).unwrap().as_os_str()].join(":".as_ref());
    let alone = run(command.env("LD_PRELOAD", preload)).succeeded().stdout;
    let ran = under(&["run"], command.env("OMPMEM_LOG", "info")).succeeded();
    assert!(ran.stdout == alone && alone.matches("freed").count() == 6, "{ran:?}");
    assert_has(&ran.stderr, &[&format!("another library replaces {name}")]);
}
