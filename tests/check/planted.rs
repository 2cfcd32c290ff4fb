//! Programs with one bug each and their mended twins, under each compiler's runtime.

use crate::{ERROR_STATUS, OMPMEM, assert_said, place, said};
use libtest_mimic::Trial;
use std::path::Path;
use support::common::{Ran, run};
use support::files::table;
use support::toolchains::*;

#[derive(Clone, Copy)]
struct Bug {
    file: &'static str,
    report: Report,
    variable: Option<&'static str>,
}

#[derive(Clone, Copy)]
enum Report {
    Error(&'static str),
    Warning(&'static str),
    /// A table at the end, and the start of its row.
    Row(&'static str, &'static str),
}
use Report::*;

const PARTLY: &str = "Downloads that were written only in part";

const fn routines(file: &'static str, report: Report) -> Bug {
    Bug { file, report, variable: None }
}

const fn maps(file: &'static str, variable: &'static str, report: Report) -> Bug {
    Bug { file, report, variable: Some(variable) }
}

const BUGS: [Bug; 20] = [
    routines("overrun.c", Error("overrun: 8 bytes were written at offset 8000 of a block of 8000 bytes")),
    routines("underrun.c", Error("underrun: 4 bytes were written at offset -4 of a block of 4000 bytes")),
    routines("terminator.c", Error("overrun: 1 byte was written at offset 13 of a block of 13 bytes")),
    routines(
        "write_after_free.c",
        Error("write after free: 40 bytes were written at offset 40 of a freed block of 4000"),
    ),
    routines("double_free.c", Error("refused call: omp_target_free: ")),
    routines("long_copy.c", Error("refused call: omp_target_memcpy: 8000 bytes at offset 0 overrun the 1000-byte")),
    routines("wrong_buffer.c", Warning("never written: 8000 bytes at offset 0 ")),
    routines("leak.c", Row("Leaks", " 4 4.00 KiB ")),
    routines("index_zero.F90", Error("underrun: 8 bytes were written at offset -8 of a block of 8000 bytes")),
    routines("late_copy.F90", Error("refused call: omp_target_memcpy: ")),
    maps("map_overrun.c", "a[0:N]", Error("overrun: 8 bytes were written at offset 8000 of a block of 8000 bytes")),
    maps(
        "map_short_section.c",
        "grid[0:cells]",
        Error("overrun: 128 bytes were written at offset 8064 of a block of 8064"),
    ),
    maps("map_stale_pointer.c", "counts[0:N]", Error("write after free: 4 bytes were written at offset 20 of a freed")),
    maps(
        "map_long_copy.c",
        "a[0:N]",
        Error("refused call: omp_target_memcpy: 4001 bytes at offset 0 overrun the 4000-byte"),
    ),
    maps("map_from.c", "sum[0:N]", Warning("never written: 8000 bytes at offset 0 ")),
    maps("map_alloc.c", "field[0:N]", Warning("never written: 4000 bytes at offset 0 ")),
    maps("map_short_loop.c", "out[0:N]", Row(PARTLY, "1 4 of 4000 bytes from offset 3996 ")),
    maps("map_leak.c", "table[0:512]", Row("Leaks", "0 1 4.00 KiB ")),
    maps("halo.F90", "u", Error("overrun: 8 bytes were written at offset 8000 of a block of 8000 bytes")),
    maps("no_update.F90", "field", Warning("never written: 8000 bytes at offset 0 ")),
];

const WITH_DEVICES: &[Toolchain] = &[CLANG_OFFLOAD, CLANG_CUDA, CLANG_HSA, CLANG_GPU, GCC_NVPTX, GCC_GCN, GCC_GPU];
const FORTRAN: &[Toolchain] = &[GFORTRAN, GFORTRAN_NVPTX, GFORTRAN_GCN, GFORTRAN_GPU, FLANG_OFFLOAD];

impl Bug {
    fn path(self) -> String {
        format!("tests/check/bugs/{}", self.file)
    }

    fn fits(self, toolchain: Toolchain) -> bool {
        let text = std::fs::read_to_string(support::common::source(self.path())).unwrap();
        let has_regions = text.contains("omp target teams") || text.contains("omp target is_device_ptr");
        // flang cannot link a region for a host device.
        let runs_regions = toolchain.has_regions() && toolchain.name != FLANG_OFFLOAD.name;
        let needs_device = self.variable.is_some() || matches!(self.report, Warning(_));
        (runs_regions || !has_regions) && (toolchain.devices() > 0 || !needs_device)
    }
}

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    for bug in BUGS {
        let toolchains = if bug.file.ends_with(".c") { &[WITH_DEVICES, &[GCC]].concat() } else { FORTRAN };
        let fitting = toolchains.iter().filter(|&&toolchain| bug.fits(toolchain));
        tests.extend(fitting.flat_map(|it| it.tests(bug.file.split('.').next().unwrap(), move |it| planted(it, bug))));
    }
    let mut add = |name: &str, toolchains: &[Toolchain], body: fn(Toolchain)| {
        tests.extend(toolchains.iter().flat_map(|toolchain| toolchain.tests(name, body)));
    };
    add("variables_of_one_construct_mean_the_same_apart", WITH_DEVICES, |it| {
        is_clean(it, &it.build("tests/check/together.c", Link::Without));
    });
    add("a_tool_hears_nothing_of_the_checker", &[CLANG_OFFLOAD, CLANG_GPU], |it| {
        for file in ["tests/check/bugs/map_overrun.c", "tests/check/bugs/overrun.c"] {
            let heard = |options: &[&str]| {
                let mut command = it.command(OMPMEM.as_ref());
                command.arg("run").args(options).arg(it.build(file, Link::Mended)).env("OMP_TOOL_LIBRARIES", tool());
                let ran = run(&mut command).succeeded();
                let of_devices = ran.stderr.lines().filter(|line| line.starts_with("tool: "));
                Vec::from_iter(ran.stdout.lines().chain(of_devices).map(String::from))
            };
            let without = heard(&[]);
            assert!(without.len() > 4, "{without:?}");
            assert_eq!(heard(&["--check=regions"]), without);
        }
    });
    add("a_linked_program_is_checked_beside_the_profiler", &[CLANG_OFFLOAD, CLANG_GPU, GCC_GPU], |it| {
        let mut command = it.command(&it.build("tests/check/bugs/map_overrun.c", Link::Shared));
        let ran = run(command.envs([("OMPMEM_CHECK", " On"), ("OMPMEM_SUMMARY", "on")]));
        assert_said(
            &ran,
            ERROR_STATUS,
            &["error: overrun", "ompmem summary of", "download 1 7.81 KiB", "1 error, 0 warn"],
        );
        assert!(!ran.stderr.contains("memset"), "{}", ran.stderr);
    });
    add("blocks_that_are_not_ours_are_named", &[CLANG_OFFLOAD, GCC_NVPTX], |it| {
        let mut command = it.command(OMPMEM.as_ref());
        command.args(["run", "--check"]).arg(it.build("tests/check/bugs/map_alloc.c", Link::Without));
        assert_said(
            &run(command.env("OMPMEM_MAPS", "off")),
            ERROR_STATUS,
            &["0 blocks checked Not checked: - 1 block on device 0", "error: nothing checked"],
        );
    });
    tests
}

fn checked(toolchain: Toolchain, option: &str, program: &Path) -> Ran {
    run(toolchain.command(OMPMEM.as_ref()).args(["run", option, "--"]).arg(program))
}

/// It has no finding, leaves no block out, and prints what it does alone.
fn is_clean(toolchain: Toolchain, program: &Path) {
    let ran = checked(toolchain, "--check=regions", program);
    assert_said(&ran, 0, &[": 0 errors, 0 warnings, "]);
    let is_all_checked = !ran.stderr.contains("Not checked") || ran.stderr.contains("AMD's GPUs");
    assert!(is_all_checked && !said(&ran).contains(" 0 blocks"), "{}", ran.stderr);
    assert_eq!(ran.stdout, run(&mut toolchain.command(program)).succeeded().stdout);
}

fn planted(toolchain: Toolchain, bug: Bug) {
    let (path, variable) = (&bug.path(), bug.variable);
    let program = toolchain.build(path, Link::Without);
    let ran = checked(toolchain, "--check=memory", &program);
    let (level, words, status, counts) = match bug.report {
        Error(words) => ("error", words, ERROR_STATUS, ": 1 error, 0 warnings, "),
        Warning(words) => ("warning", words, 0, ": 0 errors, 1 warning, "),
        Row(title, start) => {
            assert_said(&ran, 0, &[": 0 errors, 1 warning, "]);
            let site = place(path, if title == PARTLY { "found" } else { "allocated" }).unwrap();
            let end = format!("{start}{}main ({site})", variable.map(|it| format!("{it} in ")).unwrap_or_default());
            assert!(matches!(&table(&ran.stderr, title)[..], [row] if row.ends_with(&end)), "{end}: {}", ran.stderr);
            return is_clean(toolchain, &toolchain.build(path, Link::Mended));
        }
    };
    assert_said(&ran, status, &[&format!("ompmem: {level}: {words}"), counts]);
    let field = |ran: &Ran, name: &str| {
        let text = said(ran);
        let value = text.split_once(&format!(" {name}: "))?.1;
        Some(value.split_inclusive(')').next()?.to_owned())
    };
    let sites = ["allocated", "freed", "found"].into_iter().filter_map(|name| Some((name, place(path, name)?)));
    assert!(sites.clone().count() > 0, "no comment in {path} names a site");
    for (name, site) in sites {
        let is_right = field(&ran, name).is_some_and(|it| it.ends_with(&format!("({site})")));
        assert!(is_right, "{name} is not at {site}: {}", ran.stderr);
    }
    assert!(variable.is_none_or(|name| said(&ran).contains(&format!("variable: {name} "))), "{}", ran.stderr);
    if let Some(region) = place(path, "region") {
        let ran = checked(toolchain, "--check=regions", &program);
        assert_said(
            &ran,
            status,
            &[words, "found: after the region in ", &format!("({region}) ompmem check of"), counts],
        );
    }
    is_clean(toolchain, &toolchain.build(path, Link::Mended));
}
