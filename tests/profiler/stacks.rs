//! How a stack becomes a site.

use crate::{APP, build, finished, line_of, profiled};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use support::common::{compile, link_arguments, run};
use support::files::json;

fn wrapped(level: &str) -> PathBuf {
    let arguments = ["tests/profiler/wrapped.cpp", level].map(String::from).into_iter().chain(link_arguments());
    compile("c++", &format!("profiled-wrapped{level}"), arguments)
}

fn line(comment: &str) -> usize {
    line_of("wrapped.cpp", comment)
}

/// The calls of each operation by its line and its callers.
fn rows(program: &Path, folder: &Path, settings: &[(&str, &str)]) -> BTreeMap<String, u64> {
    run(profiled(program, folder, &[]).envs(settings.iter().copied())).succeeded();
    let row = |it: &Value| {
        let callers = it["site"].get("callers").map(Value::to_string).unwrap_or_default();
        (
            format!("{} {}{callers}", it["operation"].as_str().unwrap(), it["site"]["line"]),
            it["calls"].as_u64().unwrap(),
        )
    };
    json(folder.join("summary.json"))["calls"].as_array().unwrap().iter().map(row).collect()
}

pub fn a_site_is_the_first_frame_outside_the_wrappers(folder: &Path) {
    for program in ["-O0", "-O2"].map(wrapped) {
        for (wrappers, clear) in [("", "house"), ("other, house_", "clear")] {
            let expected = [
                (format!("alloc {}", line("view")), 1),
                (format!("memset {}", line(clear)), 1),
                (format!("memset {}", line("first")), 4),
                (format!("memset {}", line("second")), 4),
                (format!("free {}", line("last") + 2), 1),
            ];
            assert_eq!(rows(&program, folder, &[("OMPMEM_WRAPPERS", wrappers)]), expected.into());
        }
    }
}

pub fn depth_tells_callers_apart(folder: &Path) {
    let rows = rows(&wrapped("-O1"), folder, &[("OMPMEM_DEPTH", "5")]);
    let calls = |from| rows[&format!("memset {}[\"main (wrapped.cpp:{})\"]", line("second"), line(from))];
    assert_eq!((calls("loop"), calls("last"), rows.len()), (3, 1, 7));
}

pub fn separate_debug_files_are_read_if_they_match(folder: &Path) {
    let objcopy = |arguments: &[&str]| run(Command::new("objcopy").args(arguments).current_dir(folder)).succeeded();
    let found = || {
        finished(profiled(&folder.join("app"), folder, &["tour"]).env("OMPMEM_DEBUG_DIR", "symbols"));
        json(folder.join("summary.json"))["leaks"][0]["site"]["line"].take()
    };
    let leak = json!(line_of("app.c", "leak"));
    for (name, id) in [("with-id", "-Wl,--build-id=0xabcdef0123"), ("without-id", "-Wl,--build-id=none")] {
        let program = build("app.c", &format!("profiled-{name}"), &[id]);
        objcopy(&["--only-keep-debug", program.to_str().unwrap(), "app.debug"]);
        objcopy(&["--strip-all", "--add-gnu-debuglink=app.debug", program.to_str().unwrap(), "app"]);
        assert_eq!(found(), leak);
        let by_id = folder.join("symbols/.build-id/ab");
        std::fs::create_dir_all(&by_id)
            .and_then(|()| std::fs::rename(folder.join("app.debug"), by_id.join("cdef0123.debug")))
            .unwrap();
        assert_eq!(found(), if name == "with-id" { leak.clone() } else { Value::Null });
        std::fs::remove_dir_all(by_id).unwrap();
        // That of another build would give wrong lines.
        objcopy(&["--only-keep-debug", APP.to_str().unwrap(), "app.debug"]);
        assert_eq!(found(), Value::Null);
    }
}
