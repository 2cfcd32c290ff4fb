//! What the shared library exports. A symbol that has been released stays for good.

use std::collections::BTreeSet;
use std::process::Command;
use support::common::{library_dir, run};

fn inspect(tool: &str, options: &[&str]) -> String {
    run(Command::new(tool).env("LC_ALL", "C").args(options).arg(library_dir().join("libompmem.so"))).succeeded().stdout
}

/// A version after a name would show here too; programs bound to another runtime would bypass it.
#[test]
fn the_exported_symbols_are_the_listed_ones() {
    let exported = inspect("nm", &["--dynamic", "--defined-only", "--format=posix"]);
    let exported: BTreeSet<_> = exported.lines().filter_map(|line| line.split(' ').next()).collect();
    let listed: BTreeSet<_> = include_str!("../symbols.txt").lines().collect();
    let (lost, new) = (&listed - &exported, &exported - &listed);
    assert!(lost.is_empty() && new.is_empty(), "no longer exported: {lost:?}; not in tests/symbols.txt: {new:?}");
}

#[test]
fn the_soname_leads_to_the_library() {
    assert!(inspect("readelf", &["--dynamic"]).contains("Library soname: [libompmem.so.0]"));
    assert_eq!(
        library_dir().join("libompmem.so.0").canonicalize().unwrap(),
        library_dir().join("libompmem.so").canonicalize().unwrap()
    );
}
