//! `ompmem.h` alone and beside each compiler's `omp.h`, from C and C++, and against the library.

use libtest_mimic::Trial;
use std::collections::BTreeSet;
use std::process::Command;
use support::common::{compile, library_dir, link_arguments, on_host_devices, run, scratch, source, trial};

fn compiles_and_runs(compiler: &str, standard: &str) {
    let language = if compiler.contains("++") { "-xc++" } else { "-xc" };
    for flags in [
        &["-DOMP_H=0", "-DOMPMEM_NO_OMP_H"][..],
        &["-DOMP_H=0"],
        &["-DOMP_H=1", "-fopenmp"],
        &["-DOMP_H=2", "-fopenmp"],
    ] {
        let arguments =
            [standard, "-pedantic", language, "tests/programs/header.c"].into_iter().chain(flags.iter().copied());
        let name = format!("header-{compiler}{standard}");
        run(&mut on_host_devices(compile(compiler, &name, arguments.map(String::from).chain(link_arguments()))))
            .succeeded();
    }
}

/// The words of `text` that name a routine.
fn routines(text: &str) -> BTreeSet<&str> {
    let starts = ["omp_target_", "ompx_target_", "omp_get_", "omp_set_", "omp_is_", "ompmem_get_"];
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    // Those that end in an underscore are gfortran's names for the same routines.
    words.filter(|word| starts.iter().any(|start| word.starts_with(start)) && !word.ends_with('_')).collect()
}

fn every_interface_has_every_routine() {
    let symbols =
        run(Command::new("nm").args(["-D", "--defined-only"]).arg(library_dir().join("libompmem.so"))).succeeded();
    let exported = routines(&symbols.stdout);
    assert!(exported.contains("omp_target_memset"));
    for file in ["include/ompmem.h", "include/ompmem.F90", "docs/routines.md"] {
        let text = std::fs::read_to_string(source(file)).unwrap();
        let differences: Vec<_> = routines(&text).symmetric_difference(&exported).copied().collect();
        assert_eq!(differences, [""; 0], "in only one of {file} and the library");
    }
}

/// The C type for a Rust one in an exported routine.
fn in_c(rust: &str) -> String {
    match rust.trim().split_once(' ') {
        Some(("*const", target)) => format!("{} const *", in_c(target)),
        Some(("*mut", target)) => format!("{} *", in_c(target)),
        _ => match rust.trim() {
            "()" | "c_void" => "void",
            "c_int" => "int",
            "c_char" => "char",
            "usize" => "size_t",
            "Depend" => "omp_depend_t",
            "PointerInfo" => "ompx_pointer_info_t",
            "MemoryInfo" => "ompx_memory_info_t",
            other => panic!("no C type is known for {other}"),
        }
        .into(),
    }
}

/// Has the C compiler compare each declaration with one that is written from the definition in `src/capi`.
fn the_header_has_the_signatures_of_the_definitions() {
    let files = std::fs::read_dir(source("src/capi")).unwrap();
    let rust = String::from_iter(files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()));
    let header = std::fs::read_to_string(source("include/ompmem.h")).unwrap();
    let mut program = String::from("#include <ompmem.h>\n");
    for name in routines(&header) {
        let starts = ["routine!(fn", "extern \"C\" fn"].map(|start| format!("{start} {name}("));
        let rest = starts.iter().find_map(|start| rust.split_once(start)).expect(name).1;
        let (arguments, rest) = rest.split_once(')').unwrap();
        let types = Vec::from_iter(arguments.split(',').filter_map(|it| Some(in_c(it.split_once(':')?.1))));
        // `shared_routine!` names no result, and gives an `int`.
        let implied = if name.starts_with("ompmem_") { "()" } else { "c_int" };
        let result = rest.strip_prefix(" ->").map_or(implied, |rest| rest.split([',', '{']).next().unwrap());
        let types = if types.is_empty() { "void".into() } else { types.join(", ") };
        program += &format!("{} {name}({types});\n", in_c(result));
    }
    let file = scratch().join("signatures.c");
    std::fs::write(&file, program).unwrap();
    compile("gcc", "signatures.o", ["-DOMPMEM_NO_OMP_H", "-c", file.to_str().unwrap()]);
}

/// Builds a program that prints the version in its header and then the library's.
fn the_versions_are_cargos(compiler: &str, name: &str, arguments: &[&str]) {
    let arguments = arguments.iter().map(|&argument| argument.into()).chain(link_arguments());
    let printed = run(&mut support::common::without_settings(compile(compiler, name, arguments))).succeeded().stdout;
    let (major, minor, patch) = ompmem::version();
    assert_eq!(format!("{major}.{minor}.{patch}"), env!("CARGO_PKG_VERSION"));
    assert_eq!(Vec::from_iter(printed.lines()), [env!("CARGO_PKG_VERSION"); 2]);
}

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![trial("every_interface_has_every_routine", &["nm"], every_interface_has_every_routine)];
    trials.push(trial("signatures", &["gcc"], the_header_has_the_signatures_of_the_definitions));
    for (compiler, language, header) in
        [("gcc", "-xc", "ompmem.h"), ("gcc", "-xc", "ompmem-tools.h"), ("g++", "-xc++", "ompmem.hpp")]
    {
        trials.push(trial(format!("version::{compiler}::{header}"), &[compiler], move || {
            let arguments = [&format!("-DHEADER=<{header}>"), language, "tests/programs/version.c"];
            the_versions_are_cargos(compiler, &format!("version-{header}"), &arguments)
        }));
    }
    trials.push(trial("version::gfortran", &["gfortran"], || {
        let modules = tempfile::tempdir().unwrap();
        let modules = format!("-J{}", modules.path().display());
        let arguments = [&modules, "include/ompmem.F90", "tests/programs/version.f90"];
        the_versions_are_cargos("gfortran", "version-fortran", &arguments)
    }));
    for (compiler, standard) in [
        ("gcc", "-std=c99"),
        ("g++", "-std=c++11"),
        ("g++", "-std=c++20"),
        ("clang-22", "-std=c99"),
        ("clang++-22", "-std=c++20"),
    ] {
        trials.push(trial(format!("{compiler}{standard}"), &[compiler], move || compiles_and_runs(compiler, standard)));
    }
    trials
}
