//! Start, exit, fork, lack of memory, the cache and messages, in real C programs.

use libtest_mimic::Trial;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use support::common;
use support::common::{Ran, c_program, compile, library_dir, on_host_devices, run, scenario, trial, under_valgrind};

const SOURCE: &str = "tests/programs/lifecycle.c";
static SHARED: LazyLock<PathBuf> = LazyLock::new(|| c_program(SOURCE));
static STATIC: LazyLock<PathBuf> = LazyLock::new(|| {
    let archive = library_dir().join("libompmem.a").display().to_string();
    let hip = cfg!(feature = "hip").then_some("-lamdhip64");
    compile("cc", "lifecycle-static", [SOURCE, &archive, "-lm", "-ldl", "-pthread"].into_iter().chain(hip))
});
static DLOPEN: LazyLock<PathBuf> =
    LazyLock::new(|| compile("cc", "dlopen", ["tests/programs/dlopen.c", "-ldl", "-pthread"]));
static UNLOAD: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
    const FILE: &str = "tests/programs/unload.c";
    let program = [FILE, "-pthread", "-rdynamic", "-ldl"].map(String::from).into_iter().chain(common::link_arguments());
    let module = [FILE, "-DMODULE", "-shared", "-fPIC", "-fopenmp"];
    [compile("cc", "unload", program), compile("gcc", "unload.so", module)]
});

#[track_caller]
fn assert_ended(ran: Ran, status: i32, stdout: &str) {
    assert_eq!((ran.status.code(), ran.stdout.as_str()), (Some(status), stdout), "{ran:#?}");
}

/// Checks how a scenario ended.
fn judge(name: &str, ran: Ran) {
    match name {
        "constructors_destructors_and_atexit_may_call" => assert_ended(ran, 7, "atexit\ndestructor\n"),
        "the_first_call_may_come_from_atexit" => assert_ended(ran, 7, "atexit\n"),
        "the_cache_has_a_cap" => assert_ended(ran, 0, "8"),
        _ => assert_ended(ran, 0, ""),
    }
}

fn the_cap_is_a_setting() {
    for (limit, blocks) in [("0", "0"), ("63M", "0"), ("200 MiB", "3"), ("1g", "12")] {
        assert_ended(scenario(&SHARED, "the_cache_has_a_cap", &[("OMPMEM_CACHE_LIMIT", limit)]), 0, blocks);
    }
}

fn refusals_are_rate_limited_and_can_be_silenced() {
    let printed = scenario(&SHARED, "a_thousand_refusals", &[]).succeeded().stderr;
    let lines: Vec<_> = printed.lines().collect();
    assert!(lines.len() == 21 && lines[19].starts_with("omp_target_alloc: there is no device 1019:"), "{printed}");
    assert!(lines[20].contains("further errors are not printed") && lines[20].contains("OMPMEM_LOG=off"), "{printed}");
    assert_eq!(scenario(&SHARED, "a_thousand_refusals", &[("OMPMEM_LOG", " Off ")]).succeeded().stderr, "");
}

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        trial("the_cap_is_a_setting", &["cc"], the_cap_is_a_setting),
        trial("refusals_are_rate_limited_and_can_be_silenced", &["cc"], refusals_are_rate_limited_and_can_be_silenced),
        trial("dlopen_and_dlclose", &["cc"], || {
            assert_ended(run(on_host_devices(&*DLOPEN).arg(library_dir().join("libompmem.so"))), 7, "");
        }),
        trial("valgrind::dlopen_and_dlclose", &["cc", "valgrind"], || {
            assert_ended(under_valgrind(&DLOPEN, library_dir().join("libompmem.so")), 7, "");
        }),
    ];
    for moment in ["beside_a_destructor", "in_a_destructor", "awaited_by_a_destructor", "awaited_by_a_constructor"] {
        trials.push(trial(format!("a_runtime_is_unloaded_after_a_first_call_{moment}"), &["cc", "gcc"], move || {
            let [program, module] = &*UNLOAD;
            assert_ended(run(on_host_devices(program).arg(module).arg(moment)), 0, "");
        }));
    }
    for name in common::scenarios_in(SOURCE).into_iter().map(|name| &*name.leak()) {
        let with = move |program: &Path| judge(name, scenario(program, name, &[]));
        trials.push(trial(name, &["cc"], move || with(&SHARED)));
        // A static link changes the order in which code starts and ends.
        if name.contains("_may_") {
            trials.push(trial(format!("static::{name}"), &["cc"], move || with(&STATIC)));
        }
        // The others limit the address space or fork many times, which valgrind does not bear.
        if name.contains("_may_") || name.ends_with("per_thread") || name.ends_with("trimmed") {
            let test = move || judge(name, under_valgrind(&SHARED, name));
            trials.push(trial(format!("valgrind::{name}"), &["cc", "valgrind"], test));
        }
    }
    trials
}
