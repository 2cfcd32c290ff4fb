//! `ompmem doctor`.

use crate::{assert_has, python, under};
use libtest_mimic::Trial;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use support::common::{run, trial, without_settings};
use support::toolchains::*;

const PROGRAM: &str = "tests/runtimes/patient.c";
const ALL_YES: [&str; 4] = ["Routines yes", "Maps yes", "Profiler yes", "Checker yes"];

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    for toolchain in [CLANG_CUDA, CLANG_HSA, GCC_NVPTX, GCC_GCN] {
        tests.extend(toolchain.tests("a_served_program", served));
    }
    tests.extend(CLANG_OFFLOAD.tests("host_devices", |it| {
        let folder = tempfile::tempdir().unwrap();
        let stripped = folder.path().join("stripped");
        run(Command::new("strip").arg(it.build(PROGRAM, Link::Without)).arg("-o").arg(&stripped)).succeeded();
        assert_has(&report(&it.command(&stripped)), &["Maps no There is nothing to speed up", "Checker yes", "add -g"]);
    }));
    tests.extend(CLANG_UNIFIED.tests("unified_memory", |it| {
        assert_has(&report(&command(it)), &["Checker no On devices 0, 1, 2, 3, regions work on the host's own data"]);
    }));
    tests.extend(GCC.tests("no_device", |it| {
        assert_has(&report(&command(it)), &["Routines yes On the host only", "Checker no The runtime has no device"]);
    }));
    tests.extend(CLANG_HSA.tests("zero_copy_without_a_requires_directive", |it| {
        let mut command = command(it);
        assert_has(
            &report(command.envs([("TEST_ROCM_XNACK", "gpu"), ("OMPX_APU_MAPS", "1")])),
            &["Checker no", "HSA_XNACK=0"],
        );
    }));
    tests.extend(GCC_NVPTX.tests("python_and_scripts", later));
    tests.push(trial("programs_that_cannot_be_stopped_are_not_started", &["gcc-12"], refusals));
    tests
}

fn command(toolchain: Toolchain) -> Command {
    toolchain.command(&toolchain.build(PROGRAM, Link::Without))
}

/// What the doctor prints of a program, which would make a file if it ran.
#[track_caller]
fn report(program: &Command) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(program.get_program());
    command.arg(folder.path().join("ran")).envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let report = under(&["doctor"], command.env("OMPMEM_TRACE", folder.path().join("trace"))).succeeded().stdout;
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    report
}

fn served(toolchain: Toolchain) {
    let mut command = command(toolchain);
    let (text, compiler) = (report(&command), if toolchain.is_llvm() { "clang version" } else { "GCC: " });
    assert_has(&text, &ALL_YES);
    assert_has(&text, &[compiler, "Devices 0 Test GPU 0", "test-drivers/", env!("CARGO_PKG_VERSION")]);
    assert!(!text.contains("add -g"), "{text}");
    let text = report(command.env("OMPMEM_MAPS", "off").env("OMP_\x1b[31m", "1"));
    assert_has(&text, &["OMPMEM_MAPS=off", "Routines yes", "Maps no", "Checker no", "Unset OMPMEM_MAPS."]);
    assert!(!text.contains('\x1b'));
}

fn script(path: &Path, text: &str) {
    // By a child, because a file that another thread's fork still has open for writing cannot be executed.
    run(Command::new("sh").args(["-c", r#"printf %s "$1" >"$0""#]).arg(path).arg(text)).succeeded();
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

fn later(toolchain: Toolchain) {
    let python = python::command(toolchain, "right", &[]);
    assert_has(&under(&["doctor"], &python).succeeded().stdout, &["Routines no", "add --run"]);
    assert_has(&under(&["doctor", "--run"], &python).succeeded().stdout, &ALL_YES);

    let folder = tempfile::tempdir().unwrap();
    let (job, after) = (folder.path().join("job"), folder.path().join("after"));
    script(&job, "#!/bin/sh\nafter=$1; shift; /bin/true; \"$@\"; touch \"$after\"\n");
    let mut command = toolchain.command(&job);
    command.arg(&after).arg(python.get_program()).args(python.get_args());
    assert_has(&under(&["doctor"], &command).stderr, &["is a script", "--run"]);
    assert_has(&under(&["doctor", "--run"], &command).succeeded().stdout, &ALL_YES);
    assert!(!after.exists());
}

fn refusals() {
    let folder = tempfile::tempdir().unwrap();
    let build = |name, flags: &[&str]| plain("gcc-12", name, &[&["-Wno-unknown-pragmas", PROGRAM], flags].concat());
    let privileged = build("patient-set-user", &[]);
    std::fs::set_permissions(&privileged, PermissionsExt::from_mode(0o4755)).unwrap();
    let unfound = plain("gcc-12", "libunfound.so", &["-shared", "-Wl,-soname,libunfound.so", "-xc", "/dev/null"]);
    let programs = [
        (build("patient-static", &["-static"]), "is linked statically"),
        (privileged, "is set-user-ID"),
        (build("patient-lacking", &["-Wl,--no-as-needed", unfound.to_str().unwrap()]), "libunfound.so: cannot open"),
        (folder.path().join("missing"), "cannot find the program"),
    ];
    for (program, why) in programs {
        let ran = under(&["doctor"], without_settings(program).arg(folder.path().join("ran")));
        assert!(ran.status.code() == Some(1) && ran.stdout.contains("Program "), "{ran:?}");
        assert_has(&ran.stderr, &[why]);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
