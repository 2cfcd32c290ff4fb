//! The source's imports run down the layers of docs/architecture.md, and no files import each other in a circle.

mod imports;

use imports::{Crate, Module};
use std::collections::BTreeSet;
use std::path::Path;

/// From the top. Code may import its own folder and those in later rows.
const LAYERS: [&[&str]; 14] = [
    &["capi", "api"],
    &["intercept"],
    &["checker"],
    &["profiler"],
    &["directive"],
    &["manager"],
    &["memory"],
    &["runtime"],
    &["plugin"],
    &["shape"],
    &["log"],
    &["config"],
    &["error"],
    &["limits", "memory_info", "testing", "version"],
];

/// Crates that only some folders may use: the manager is not to know the profiler, nor a plugin the OMPT tool.
const RESTRICTED_CRATES: [(&str, &[&str]); 2] = [
    ("collector", &["capi", "intercept", "checker", "profiler", "directive", "config"]),
    ("ompt", &["capi", "api", "intercept", "profiler", "manager", "runtime"]),
];

const CRATES: [&str; 5] = ["src", "src/bin/ompmem", "src/crates/collector/src", "src/crates/process/src", "ompt/src"];

fn read(folder: &str) -> Crate {
    let source = Crate::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    assert!(source.files().any(|file| !source.imported_by(file).is_empty()), "no import was found in {folder}");
    source
}

fn layer(folder: &str) -> usize {
    LAYERS.iter().position(|row| row.contains(&folder)).unwrap_or_else(|| panic!("src/{folder} is not in LAYERS"))
}

/// A line for each import that breaks the order of the layers. The crate's root may import anything.
fn upward_imports(source: &Crate) -> Vec<String> {
    let mut faults = Vec::new();
    for file in source.files().filter(|file| !file.is_empty()) {
        let (folder, name) = (file[0].as_str(), file.join("::"));
        let is_allowed = |other: &Module| other.first().is_some_and(|it| it == folder || layer(it) > layer(folder));
        for other in source.imported_by(file).iter().filter(|other| !is_allowed(other)) {
            faults.push(format!("{name} imports crate::{}", other.join("::")));
        }
        // The lower folder could call such a method without any import.
        for other in source.types_extended_by(file).iter().filter(|other| other.first() != file.first()) {
            faults.push(format!("{name} adds methods to a type of crate::{}", other.join("::")));
        }
        for (other, users) in RESTRICTED_CRATES {
            if source.uses_crate(file, other) && !users.contains(&folder) {
                faults.push(format!("{name} uses the crate {other}"));
            }
        }
    }
    faults
}

/// A line for each group of files that import each other, directly or through others.
fn circles(source: &Crate) -> BTreeSet<String> {
    let reached_from = |file: &Module| {
        let (mut reached, mut next) = (BTreeSet::new(), vec![file.clone()]);
        while let Some(file) = next.pop() {
            next.extend(source.imported_by(&file).iter().filter(|&other| reached.insert(other.clone())).cloned());
        }
        reached
    };
    let describe = |file: &Module| {
        let group = BTreeSet::from_iter(reached_from(file).into_iter().filter(|it| reached_from(it).contains(file)));
        let imports = group.iter().map(|member| {
            let others = Vec::from_iter(source.imported_by(member).intersection(&group).map(|it| it.join("::")));
            format!("[{}] -> [{}]", member.join("::"), others.join(", "))
        });
        Vec::from_iter(imports).join("; ")
    };
    source.files().filter(|file| reached_from(file).contains(*file)).map(describe).collect()
}

#[test]
fn no_import_runs_upward() {
    let faults = upward_imports(&read("src"));
    assert!(faults.is_empty(), "see the layers in docs/architecture.md: {faults:#?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let found = CRATES.map(|folder| (folder, circles(&read(folder))));
    assert!(found.iter().all(|(_, circles)| circles.is_empty()), "{found:#?}");
}

fn example(files: &[(&str, &str)]) -> Crate {
    Crate::parse(files.iter().map(|&(path, text)| (path.into(), text.into())))
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    let with_manager = |text| {
        let profiler = [("profiler/mod.rs", "pub use session::start;"), ("profiler/session.rs", "pub fn start() {}")];
        let others = [("lib.rs", "pub use profiler::start;"), ("memory/mod.rs", ""), ("manager/fill.rs", text)];
        upward_imports(&example(&[&profiler[..], &others].concat()))
    };
    for text in [
        "use crate::profiler::start;",
        "use crate::{memory::{self, Pool}, profiler::session as it};",
        "use super::super::profiler::session::*;",
        "fn fill() { crate::start() }",
        "macro_rules! begin { () => { $crate::profiler::start() }; }",
        "mod inner { use super::super::super::profiler::start; }",
    ] {
        assert_eq!(with_manager(text), ["manager::fill imports crate::profiler::session"], "{text}");
    }
    assert_eq!(with_manager("use collector::Op;"), ["manager::fill uses the crate collector"]);
    let extension = "use crate::memory::Pool; impl<'a> Pool<'a> { fn fill() {} }";
    assert_eq!(with_manager(extension), ["manager::fill adds methods to a type of crate::memory"]);
    let harmless =
        "use crate::memory::Pool; impl Fill for Pool {} /* crate::start */ #[cfg(test)] mod t { use crate::start; }";
    assert_eq!(with_manager(harmless), [""; 0]);
}

#[test]
fn a_circle_is_found_through_a_folders_reexports() {
    let with_last = |text| {
        let root = ("lib.rs", "pub use a::A; pub use b::B; pub use c::C;");
        Vec::from_iter(circles(&example(&[root, ("a.rs", "use super::B;"), ("b.rs", "use crate::c;"), ("c.rs", text)])))
    };
    assert_eq!(with_last("pub(super) struct C;"), [""; 0]);
    assert_eq!(with_last("pub struct C(super::A);"), ["[a] -> [b]; [b] -> [c]; [c] -> [a]"]);
}
