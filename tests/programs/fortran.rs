//! The Fortran module, with gfortran and flang.

use libtest_mimic::Trial;
use support::common;
use support::toolchains::{FLANG, FLANG_OFFLOAD, GFORTRAN, GFORTRAN_GCN, GFORTRAN_GPU, GFORTRAN_NVPTX, Toolchain};

fn output_of(compiler: &str, name: &str, file: &str, flags: &[&str]) -> String {
    let modules = tempfile::tempdir().unwrap();
    let mut arguments = vec![format!("-J{}", modules.path().display()), "include/ompmem.F90".into(), file.into()];
    arguments.extend(flags.iter().map(|&flag| flag.into()).chain(common::link_arguments()));
    let program = common::compile(compiler, &format!("{compiler}-{name}"), arguments);
    // An OpenMP runtime would number the devices otherwise.
    common::run(common::on_host_devices(program).env("OMPMEM_MODE", "standalone")).succeeded().stdout
}

fn sections(toolchain: Toolchain, how: &str, settings: &[(&str, &str)]) {
    assert_eq!(toolchain.run("tests/programs/sections.F90", how, settings).succeeded().stdout, "done\n");
}

pub fn trials() -> Vec<Trial> {
    const ROUTINES: &str = "tests/programs/routines.F90";
    let cases: [(&str, &str, &[&str], &str); 4] = [
        ("alone", ROUTINES, &[], "done\n"),
        ("beside_omp_lib", ROUTINES, &["-DBESIDE_OMP_LIB"], "done\n"),
        ("with_openmp", ROUTINES, &["-DBESIDE_OMP_LIB", "-fopenmp"], "done\n"),
        ("example", "examples/fill.f90", &[], " -1.0  1.0  1.0\n".repeat(4).leak()),
    ];
    let trials = ["gfortran", "flang-22"].into_iter().flat_map(|compiler| {
        cases.map(|(name, file, flags, expected)| {
            common::trial(format!("{compiler}::{name}"), &[compiler], move || {
                assert_eq!(output_of(compiler, name, file, flags), expected)
            })
        })
    });
    let associated = [GFORTRAN, FLANG].into_iter().flat_map(|toolchain| {
        toolchain.tests("sections_match_assignments", |toolchain| {
            sections(toolchain, "associate", &[("OMPMEM_MODE", "standalone"), ("OMPMEM_PLUGINS", "host")])
        })
    });
    let mapped = [FLANG_OFFLOAD, GFORTRAN_NVPTX, GFORTRAN_GCN, GFORTRAN_GPU].into_iter().flat_map(|toolchain| {
        toolchain.tests("mapped_sections_match_assignments", |toolchain| sections(toolchain, "map", &[]))
    });
    trials.chain(associated).chain(mapped).collect()
}
