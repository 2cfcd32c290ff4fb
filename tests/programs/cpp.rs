//! `ompmem.hpp`, with g++ and clang++.

use libtest_mimic::Trial;
use std::process::Command;
use support::common::{compile, link_arguments, on_host_devices, run, source, trial};

const PROGRAM: &str = "tests/programs/interface.cpp";

fn works(compiler: &str) {
    let flags = ["-std=c++17", "-pedantic", "-Wshadow", "-Wconversion", PROGRAM].map(String::from);
    let program = compile(compiler, &format!("interface-{compiler}"), flags.into_iter().chain(link_arguments()));
    run(&mut on_host_devices(program)).succeeded();
}

fn other_elements_do_not_compile() {
    for (case, cause) in [(1, "the source has elements of type T"), (2, "data("), (3, "copied as bytes")] {
        let arguments = ["-std=c++20", "-fsyntax-only", "-Iinclude", &format!("-DWRONG={case}"), PROGRAM];
        let ran = run(Command::new("g++").args(arguments).current_dir(source("")));
        assert!(!ran.status.success() && ran.stderr.contains(cause), "{ran:?}");
    }
}

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::from(["g++", "clang++-22"].map(|compiler| trial(compiler, &[compiler], || works(compiler))));
    trials.push(trial("other_elements_do_not_compile", &["g++"], other_elements_do_not_compile));
    trials
}
