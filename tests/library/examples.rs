//! The short examples in C and Rust print what they should. The one in Fortran is in `programs/fortran.rs`.

use support::common;
use support::common::{c_program, library_dir, on_host_devices, run};

#[test]
fn memset_in_c() {
    let printed = run(&mut on_host_devices(c_program("examples/memset.c"))).succeeded().stdout;
    let expected = "the last byte is 0x2a\nrefused: omp_target_memset: 100 bytes at offset 1 overrun the 100-byte";
    assert!(printed.starts_with(expected), "{printed}");
}

/// Cargo builds examples for some ways of running tests only, so this builds its own.
#[test]
fn fill_in_rust() {
    let (folder, program) = (library_dir(), support::common::scratch().join("example-fill"));
    let mut rustc = std::process::Command::new(std::path::Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc.arg("--edition=2024").arg(common::source("examples/fill.rs")).arg("-L").arg(&folder).arg("-o").arg(&program);
    run(rustc.arg(format!("--extern=ompmem={}/libompmem.rlib", folder.display()))).succeeded();
    let (border, inside) = ("[0.0, 0.0, 0.0, 0.0, 0.0, 0.0]\n", "[0.0, 1.0, 1.0, 1.0, 1.0, 0.0]\n");
    assert_eq!(run(&mut on_host_devices(program)).succeeded().stdout, [border, inside, inside, border].concat());
}
