//! Wrong map clauses and their mended twins, and correct programs that come close to them.

use crate::{ERROR_STATUS, OMPMEM, assert_said, marks, place, said};
use libtest_mimic::Trial;
use std::path::Path;
use std::process::Command;
use support::common::{Ran, compile, on_host_devices, run, trial};
use support::toolchains::*;

const C: &str = "tests/check/maps/mistakes.c";
const CPP: &str = "tests/check/maps/mistakes.cpp";
const FORTRAN: &str = "tests/check/maps/mistakes.F90";
const VALID: &str = "tests/check/maps/valid.c";
const ACC_C: &str = "tests/check/maps/openacc.c";
const ACC_FORTRAN: &str = "tests/check/maps/openacc.F90";
const ACC_VALID: &str = "tests/check/maps/openacc_valid.c";

/// What it takes to find a mistake, beyond a device with memory of its own.
#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Nothing,
    /// That a region can be run again, which one of GCC's for AMD's GPUs cannot.
    Trials,
    /// Real device code. A test driver runs the host's copy of a region, which has the host's variables and memory.
    DeviceCode,
    Llvm,
}
use Needs::*;

/// The file, the scenario, what it needs, the start of its finding, and words that follow in that order.
type Mistake = (&'static str, &'static str, Needs, &'static str, &'static [&'static str]);

#[rustfmt::skip]
const MISTAKES: &[Mistake] = &[
    (C, "no_upload", Trials, "error: stale on device: `rho`", &["elements 16 to 47", "`target update to(rho[16:32])`"]),
    (C, "by_address", Trials, "warning: stale on device: `rho`", &["element 5", ": 0 errors, 1 warning"]),
    (C, "short_upload", Trials, "error: stale on device: `cells`", &["to 299999"]),
    (C, "to_of_present", Trials, "error: stale on device: `weights`", &["copied nothing", "element 0", "`map(always, to: weights"]),
    (C, "global", DeviceCode, "error: stale on device: `viscosity`", &["never uploaded", "element 2"]),
    (C, "no_download", Nothing, "error: stale on host: `u`", &["elements 1 to 99", "`target update from(u[1:99])`"]),
    (C, "short_download", Nothing, "error: stale on host: `u`", &["elements 2990 to 2999"]),
    (C, "static_array", Nothing, "error: stale on host: `field`", &[]),
    (C, "stack_array", Nothing, "error: not copied back: `local`", &[]),
    (C, "stack_end", Nothing, "error: not copied back: `local`", &[]),
    (C, "written_to_file", Nothing, "error: stale on host: `u`", &[]),
    (C, "path_beside", Nothing, "error: stale on host: `u`", &[]),
    (C, "to_for_tofrom", Nothing, "error: not copied back: `y`", &["elements 0 to 2999", "`map(tofrom: y[0"]),
    (C, "lost_scalar", Nothing, "warning: not copied back: `count`", &[]),
    (C, "with_nowait", Nothing, "error: stale on host: `u`", &[]),
    (C, "boundary_lost", Nothing, "error: host write lost:", &["`u`", "element 2999", "`target update to(u[2999:1])`"]),
    (C, "entered_twice", Nothing, "error: still mapped:", &["`energy`"]),
    (C, "freed", Nothing, "error: freed while mapped: `old`", &[]),
    (C, "frame_ended", Nothing, "error: out of scope while mapped: `work`", &[]),
    (C, "update_first", Nothing, "warning: update not mapped:", &["`table`"]),
    (C, "update_too_long", Nothing, "error: update partly mapped:", &["`table`", "elements 1000 to 1499"]),
    (C, "strided", Llvm, "error: update partly mapped:", &["`row`"]),
    (C, "section_too_long", Nothing, "error: section too long:", &["`nodes`", "element 100"]),
    (C, "never_mapped", DeviceCode, "error: unmapped pointer:", &["`mass`"]),
    (C, "shallow_copy", DeviceCode, "error: unmapped pointer:", &["`mesh.x`"]),
    (C, "integer_total", Trials, "error: uninitialised read:", &["`hits`"]),
    (C, "flags", Trials, "error: uninitialised read:", &["`visited`", "elements 0 to 2999"]),
    (C, "nan_spreads", Trials, "warning: uninitialised read:", &["`source`", "error: uninitialised read:", "`source`", ": 1 error, 0 warnings"]),
    (C, "only_copied", Trials, "warning: uninitialised read:", &["`from`", ": 0 errors, 1 warning"]),
    (C, "halo_not_uploaded", Trials, "error: uninitialised read:", &["`received`", "elements 8 to 15"]),
    (C, "upper_bound", Trials, "error: uninitialised read:", &["`limit`"]),
    (C, "enum_tested", Trials, "error: uninitialised read:", &["`shape`"]),
    (C, "poison_comes_back", Trials, "error: uninitialised read:", &["`grid`", ": 1 error, 0 warnings"]),
    (C, "one_sum_lost", Nothing, "warning: not copied back: `energy`", &[]),
    (C, "stencil_at_edge", Trials, "error: read out of bounds:", &["`line`"]),
    (C, "overlap", Nothing, "error: crash:", &["7.81 KiB", "grid[0", "80 B", "other[0"]),
    (CPP, "member_changed", Trials, "error: stale on device: `this`", &[]),
    (CPP, "member_not_mapped", DeviceCode, "error: unmapped pointer:", &["`this->values`"]),
    (CPP, "vector_read", Nothing, "error: stale on host: `v`", &["elements 0 to 2999"]),
    (CPP, "vector_grown", Nothing, "warning: freed while mapped: `p`", &[]),
    (FORTRAN, "no_upload", Trials, "error: stale on device: `rho`", &["elements 11 to 20"]),
    (FORTRAN, "no_download", Nothing, "error: stale on host: `energy`", &[]),
    (FORTRAN, "deallocated", Nothing, "error: freed while mapped: `old`", &[]),
    (FORTRAN, "component_stale", Nothing, "error: not copied back: `g%u`", &[]),
    (FORTRAN, "component_not_mapped", DeviceCode, "error: unmapped pointer:", &["`g%u`"]),
    (ACC_C, "no_upload", Trials, "error: stale on device: `rho`", &["elements 16 to 47", "`acc update device(rho[16:32])`"]),
    (ACC_C, "no_download", Nothing, "error: stale on host: `u`", &["elements 1 to 99", "`acc update self(u[1:99])`"]),
    (ACC_C, "copyin_for_copy", Nothing, "error: not copied back: `y`", &["`copy(y[0:N])`"]),
    (ACC_C, "create_for_copyin", Trials, "error: uninitialised read:", &["`weights`", "`copyin(weights[0:N])`"]),
    (ACC_C, "entered_twice", Nothing, "error: still mapped:", &["`copyout`", "`energy`", "element 7", "`acc update self(energy[0:3000])`"]),
    (ACC_C, "overrun", Nothing, "error: overrun:", &["8 bytes", "offset 24000", "first[0:N]"]),
    (ACC_C, "queued_overrun", Nothing, "error: overrun:", &["8 bytes", "offset 24000", "Not checked:", "`async`"]),
    (ACC_C, "never_written", Nothing, "warning: never written:", &["result"]),
    (ACC_C, "section_too_long", Nothing, "error: section too long:", &["`nodes`", "element 100"]),
    (ACC_C, "not_present", Nothing, "error: not present:", &["`mass`", "`acc enter data copyin(mass[0:N])`", "the OpenACC runtime ended"]),
    (ACC_C, "update_absent", Nothing, "error: not present:", &["`mass`"]),
    (ACC_C, "after_a_wait", Nothing, "error: stale on host: `u`", &[]),
    (ACC_FORTRAN, "no_upload", Trials, "error: stale on device: `rho`", &["elements 11 to 20", "`acc update device(rho"]),
    (ACC_FORTRAN, "no_download", Nothing, "error: stale on host: `energy`", &["`acc update self(energy"]),
    (ACC_FORTRAN, "deallocated", Nothing, "error: freed while mapped: `old`", &["`acc exit data delete(old)`"]),
    (ACC_FORTRAN, "overrun", Nothing, "error: overrun:", &["8 bytes", "offset 24000"]),
    (ACC_FORTRAN, "create_for_copyin", Trials, "error: uninitialised read:", &["`weights`", "`copyin(weights)`"]),
];

#[rustfmt::skip]
const CORRECT_IN_OPENACC: [(&str, &[Toolchain], &[&str]); 3] = [
    (ACC_VALID, FOR_OPENACC, &[
        "nested", "on_the_host", "reference_counts", "attached", "device_pointers", "not_created", "declared", "queues",
        "threads", "shut_down",
    ]),
    (ACC_VALID, &[GCC_NVPTX], &["with_openmp"]),
    (ACC_FORTRAN, FOR_FORTRAN, &["valid_component", "valid_arguments", "valid_routines"]),
];

#[rustfmt::skip]
const CORRECT: [&str; 19] = [
    "scratch", "halos", "disjoint_parts", "nested", "always", "cleared_before_download", "reduced_in_place", "padding",
    "unordered_sums", "pointer_on_device", "routines", "system_calls", "output_thread", "own_handler", "forked", "stack_reused",
    "threads", "struct_with_pointer", "thread_per_device",
];

const WITH_DEVICE_CODE: &[Toolchain] = &[CLANG_OFFLOAD, CLANG_GPU, GCC_GPU];
const FOR_C: &[Toolchain] = &[CLANG_OFFLOAD, CLANG_CUDA, CLANG_HSA, CLANG_GPU, GCC_NVPTX, GCC_GCN, GCC_GPU];
const FOR_CPP: &[Toolchain] = &[CLANG_OFFLOAD, CLANG_GPU, GCC_NVPTX, GCC_GPU];
const FOR_OPENACC: &[Toolchain] = &[GCC_NVPTX, GCC_GPU];
const FOR_FORTRAN: &[Toolchain] = &[GFORTRAN_NVPTX, GFORTRAN_GPU];

fn has(toolchain: Toolchain, needs: Needs) -> bool {
    match needs {
        Nothing => true,
        Trials => toolchain.name != GCC_GCN.name,
        DeviceCode => WITH_DEVICE_CODE.iter().chain([&GFORTRAN_GPU]).any(|it| it.name == toolchain.name),
        Llvm => toolchain.is_llvm(),
    }
}

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    for &mistake @ (file, scenario, needs, ..) in MISTAKES {
        let (language, toolchains) = match file {
            C => ("c", FOR_C),
            CPP => ("cpp", FOR_CPP),
            ACC_C => ("openacc_c", FOR_OPENACC),
            ACC_FORTRAN => ("openacc_fortran", FOR_FORTRAN),
            _ => ("fortran", FOR_FORTRAN),
        };
        let name = format!("maps_{language}_{scenario}");
        let fitting = toolchains.iter().filter(|&&toolchain| has(toolchain, needs));
        tests.extend(fitting.flat_map(|it| it.tests(&name, move |it| is_found(it, mistake))));
    }
    for scenario in CORRECT {
        let correct = move |it: Toolchain| is_clean(it, &it.build(VALID, Link::Without), &[scenario]);
        let name = format!("maps_valid_{scenario}");
        let fitting = FOR_C.iter().filter(|&&it| has(it, Trials));
        tests.extend(fitting.flat_map(|it| it.tests(&name, correct)));
    }
    for (file, toolchains, scenarios) in CORRECT_IN_OPENACC {
        for &scenario in scenarios {
            let correct = move |it: Toolchain| is_clean(it, &it.build(file, Link::Without), &[scenario]);
            let name = format!("maps_openacc_valid_{}", scenario.trim_start_matches("valid_"));
            tests.extend(toolchains.iter().flat_map(|it| it.tests(&name, correct)));
        }
    }
    let mut add = |name: &str, toolchains: &[Toolchain], body: fn(Toolchain)| {
        tests.extend(toolchains.iter().flat_map(|toolchain| toolchain.tests(name, body)));
    };
    add("maps_a_region_with_an_effect_runs_once", WITH_DEVICE_CODE, |it| {
        for (file, why) in
            [("prints", "calls `"), ("counts", "has the static variable `"), ("allocates", "only the device knows")]
        {
            let program = it.build(&format!("tests/check/maps/{file}.c"), Link::Without);
            is_clean(it, &program, &[]);
            assert_said(&checked(it, "--check", &program, &[]), 0, &["Not checked:", why]);
        }
    });
    add("maps_openacc_a_leak_has_its_name", FOR_OPENACC, |it| {
        let program = it.build(ACC_C, Link::Without);
        assert_said(&checked(it, "--check", &program, &["leak"]), 0, &[": 0 errors, 1 warning", "Leaks:", "lost[0:N]"]);
        is_clean(it, &program, &["leak", "mended"]);
    });
    add("maps_openacc_what_is_not_examined_is_counted", FOR_OPENACC, |it| {
        let program = it.build(ACC_VALID, Link::Without);
        let queued =
            ["transfers with `async`", "The data of 9 of the 14 runs of regions on device 0, which had `async`"];
        for (scenario, notes) in [("queues", &queued[..]), ("not_created", &["`no_create`"])] {
            assert_said(&checked(it, "--check", &program, &[scenario]), 0, &[&["Not checked:"], notes].concat());
        }
        assert!(!said(&checked(it, "--check", &program, &["nested"])).contains("Not checked"));
    });
    add("maps_openacc_a_tool_sees_what_it_sees_alone", FOR_OPENACC, |it| {
        let program = it.build("tests/check/maps/openacc_tool.c", Link::Without);
        is_clean(it, &program, &[]);
        assert_said(&checked(it, "--check", &program, &[]), 0, &["Not checked:", "OpenACC's profiling interface"]);
    });
    add("maps_openacc_a_region_that_can_abort_has_no_trial", FOR_OPENACC, |it| {
        // The test driver's image has no code of its own.
        let image = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&image, ".version 6.0\n.extern .func abort;\n.entry region (.param .u64 %in);\n\0").unwrap();
        let mut command = it.command(OMPMEM.as_ref());
        command.args(["run", "--check"]).arg(it.build("tests/check/maps/openacc_abort.c", Link::Without));
        let ran = run(command.env("TEST_GPU_IMAGE", image.path()));
        assert_said(&ran, 0, &["warning: stale on device: `u`", "Not checked:", "can end the program"]);
    });
    add("maps_without_trials_stale_data_is_a_warning", &[GCC_GCN], |it| {
        let ran = checked(it, "--check", &it.build(C, Link::Without), &["no_upload"]);
        assert_said(&ran, 0, &["warning: stale on device: `rho`", "Not checked:", "AMD's GPUs"]);
    });
    add("maps_are_left_out_with_the_scope_memory", &[CLANG_OFFLOAD, GCC_NVPTX], |it| {
        let ran = checked(it, "--check=memory", &it.build(C, Link::Without), &["no_download"]);
        assert_said(&ran, 0, &[": 0 errors, 0 warnings, 1 block checked"]);
    });
    add("maps_a_struct_with_a_pointer_is_downloaded_in_one_piece", &[GCC_NVPTX, GCC_GPU], |it| {
        for scope in ["--check", "--check=memory"] {
            let mut command = it.command(OMPMEM.as_ref());
            command.args(["run", scope, "--summary"]).arg(it.build(VALID, Link::Without)).arg("struct_with_pointer");
            assert_said(&run(&mut command), 0, &["download 1 23.45 KiB"]);
        }
    });
    add("maps_a_full_device_is_named_with_what_fills_it", &[CLANG_CUDA, GCC_NVPTX], |it| {
        let mut command = it.command(OMPMEM.as_ref());
        command.args(["run", "--check"]).arg(it.build("tests/check/maps/full.c", Link::Without));
        let ran = run(command.env("TEST_GPU_MEMORY", (32 << 20).to_string()));
        assert!(!ran.status.success());
        assert_in_order(&ran, &["error: crash:", "is full", "(full.c:", "wave[0"]);
    });
    tests.push(trial("maps_a_stale_buffer_is_sent_by_mpi", &["mpirun", "mpicc", "clang-22"], sent_by_mpi));
    tests
}

fn sent_by_mpi() {
    const FILE: &str = "tests/check/maps/ranks.c";
    let mpi = run(Command::new("mpicc").arg("--showme")).succeeded().stdout;
    let target = format!("-fopenmp-targets={}-pc-linux-gnu", std::env::consts::ARCH);
    let flags = [FILE, "-fopenmp", &target, "-Wl,-rpath,/usr/lib/llvm-22/lib"];
    let program = compile("clang-22", "maps-ranks", flags.into_iter().chain(mpi.split_whitespace().skip(1)));
    let job = |checker: &[&str], downloaded: &str| {
        let mut job = on_host_devices("mpirun");
        job.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
        run(job.args(["--oversubscribe", "--bind-to", "none", "-n", "2"]).args(checker).arg(&program).arg(downloaded))
    };
    let checker = [OMPMEM, "run", "--check", "--"];
    let mended = job(&checker, "3000");
    assert_said(&mended, 0, &[": 0 errors, 0 warnings, "; 2]);
    assert_eq!(mended.stdout, job(&[], "3000").succeeded().stdout);
    let site = place(FILE, "sent").unwrap();
    assert_said(
        &job(&checker, "2000"),
        ERROR_STATUS,
        &["error: stale on host: `sent`", "elements 2000 to 2999", &site],
    );
}

fn checked(toolchain: Toolchain, option: &str, program: &Path, arguments: &[&str]) -> Ran {
    run(toolchain.command(OMPMEM.as_ref()).args(["run", option, "--"]).arg(program).args(arguments))
}

#[track_caller]
fn assert_in_order(ran: &Ran, parts: &[&str]) {
    let text = said(ran);
    let rest = parts.iter().try_fold(&text[..], |rest, part| Some(rest.split_once(part)?.1));
    assert!(rest.is_some(), "{parts:?} are not in what {} said:\n{}", ran.command, ran.stderr);
}

/// It has no finding, and prints what it does alone.
fn is_clean(toolchain: Toolchain, program: &Path, arguments: &[&str]) {
    let alone = run(toolchain.command(program).args(arguments)).succeeded();
    for scope in ["--check", "--check=regions"] {
        let ran = checked(toolchain, scope, program, arguments);
        assert_said(&ran, 0, &[": 0 errors, 0 warnings, "]);
        assert_eq!(ran.stdout, alone.stdout, "{}", ran.stderr);
    }
}

fn is_found(toolchain: Toolchain, (file, scenario, _, start, words): Mistake) {
    let program = toolchain.build(file, Link::Without);
    let ran = checked(toolchain, "--check", &program, &[scenario]);
    assert_in_order(&ran, &[&[format!("ompmem: {start}").as_str()], words].concat());
    let is_error = said(&ran).contains("ompmem: error: ");
    // The runtime ends the program for some of them.
    let has_ended_itself = !ran.stdout.is_empty();
    assert!(!has_ended_itself || ran.status.code() == Some(if is_error { ERROR_STATUS } else { 0 }), "{}", ran.stderr);
    let marks = marks(file);
    let places = Vec::from_iter(
        marks.iter().filter_map(|(mark, site)| Some((mark.strip_prefix(scenario)?.strip_prefix(':')?, site))),
    );
    assert!(!places.is_empty(), "no comment in {file} names a place of {scenario}");
    for (role, site) in places {
        let label = format!("{}:", role.replace('_', " "));
        let is_there = |line: &str| line.trim_start().starts_with(&label) && line.ends_with(&format!("({site})"));
        let is_named = ran.stderr.lines().any(is_there) || role == "crash" && said(&ran).contains(site.as_str());
        assert!(is_named, "{label} is not at {site}:\n{}", ran.stderr);
    }
    is_clean(toolchain, &program, &[scenario, "mended"]);
}
