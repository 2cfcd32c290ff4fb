//! Whatever a program does with its process, it keeps its result and its files, and gets its profile.

use crate::{build, fills_by_file};
use libtest_mimic::Trial;
use serde_json::json;
use std::fs::read_to_string;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;
use support::common::{Ran, on_host_devices, run, trial};
use support::files::{json, names, total};
use support::toolchains::{CLANG_OFFLOAD, GCC_NVPTX, Link, Toolchain};

const OMPMEM: &str = env!("CARGO_BIN_EXE_ompmem");
const FILES: &str = "OMPMEM_SUMMARY_FILE=summary.json OMPMEM_TRACE=trace.json";
static LIVES: LazyLock<PathBuf> = LazyLock::new(|| build("lives.c", "lives", &[]));
static ONE_HEAP: LazyLock<PathBuf> = LazyLock::new(|| build("one_heap.c", "one-heap", &[]));

/// Who collects the profile.
#[derive(Clone, Copy, PartialEq)]
enum Collector {
    Thread,
    Monitor,
}

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    macro_rules! with_each_collector {
        ($($test:ident),* $(,)?) => {$(
            for (name, collector) in [("linked", Collector::Thread), ("run", Collector::Monitor)] {
                let test = move || Ok($test(collector, tempfile::tempdir()?.path()));
                tests.push(Trial::test(format!("lives::{name}::{}", stringify!($test)), test));
            }
        )*};
    }
    with_each_collector![
        every_program_of_an_exec_chain_has_its_files,
        underscore_exit_loses_nothing_and_a_vfork_child_ends_nothing,
        an_early_death_leaves_files_that_open,
        a_handler_that_has_interrupted_malloc_may_exit,
        a_jobs_log_is_added_to,
        no_message_lands_in_a_file_that_took_descriptor_2,
        a_redirected_stderr_gets_the_messages,
        closed_streams_stay_closed,
        a_full_non_blocking_stderr_gets_the_summary,
        a_message_that_cannot_be_written_raises_no_signal,
    ];
    tests
        .push(trial("lives::call_paths_to_one_line_take_no_memory", &[], || tree(tempfile::tempdir().unwrap().path())));
    tests.extend(CLANG_OFFLOAD.tests("a_thread_outlives_the_runtime_while_exit_waits", |it| {
        assert_eq!(messages_of_workers(it, &["offload", "fault", "abort", "exit"]), "");
    }));
    tests.extend(GCC_NVPTX.tests("a_thread_finds_the_device_shut_down_before_exit_waits", |it| {
        assert_eq!(messages_of_workers(it, &["early"]).matches("device is finalized").count(), 2);
    }));
    tests.extend(GCC_NVPTX.tests("openacc_does_not_renumber_the_devices", |it| {
        let folder = tempfile::tempdir().unwrap();
        let mut command = it.command(OMPMEM.as_ref());
        command.args(["run", "--summary-file", "s"]).arg(it.build("tests/profiler/openacc.c", Link::Without));
        run(command.current_dir(&folder)).succeeded();
        let summary = json(folder.path().join("s"));
        let devices = Vec::from_iter(summary["devices"].as_array().unwrap().iter().map(|it| &it["device"]));
        assert_eq!((devices, &summary["leaks"]), (vec![&json!(0)], &json!([])));
        assert_eq!(total(&summary, "download", "bytes"), 8 * (3 * 4096 + 512));
    }));
    tests
}

/// Runs `worker.c` for each deed, preloaded and linked, and sees that it ends well.
fn messages_of_workers(it: Toolchain, deeds: &[&str]) -> String {
    let stderr = |(deed, link)| {
        let program = it.build("tests/profiler/worker.c", link);
        let mut command = it.command(if link == Link::Shared { &program } else { OMPMEM.as_ref() });
        (link == Link::Without).then(|| command.arg("run").arg(&program));
        command.envs([("OMPMEM_TRACE", "/dev/fd/50"), ("OMPMEM_SUMMARY_FILE", "/dev/fd/51")]);
        let ran = run(command.env("OMP_TARGET_OFFLOAD", "mandatory").arg(deed)).succeeded();
        assert_eq!(ran.stdout, "result 42\n");
        ran.stderr
    };
    deeds.iter().flat_map(|deed| [(deed, Link::Without), (deed, Link::Shared)]).map(stderr).collect()
}

/// A shell, in whose script `$RUN` goes before `$LIVES` or another program.
fn shell(collector: Collector, folder: &Path, script: &str) -> Command {
    let mut command = on_host_devices("sh");
    command.args(["-c", script]).current_dir(folder).env("LIVES", &*LIVES);
    command.env("RUN", if collector == Collector::Monitor { format!("{OMPMEM} run") } else { String::new() });
    command
}

#[track_caller]
fn script(collector: Collector, folder: &Path, script: &str) -> Ran {
    run(&mut shell(collector, folder, script)).succeeded()
}

fn every_program_of_an_exec_chain_has_its_files(collector: Collector, folder: &Path) {
    script(collector, folder, &format!("{FILES} $RUN $LIVES again 5"));
    let fills = fills_by_file(folder);
    let pid = &json(folder.join("summary.json"))["process"]["pid"];
    let tags =
        [String::new(), format!(".pid{pid}")].into_iter().chain((2..5).map(|count| format!(".pid{pid}.{count}")));
    assert_eq!(fills, tags.map(|tag| format!("summary{tag}.json")).zip([5, 4, 3, 2, 1]).collect());
    // Another run takes the plain name again.
    script(collector, folder, &format!("{FILES} $RUN $LIVES again 2"));
    assert_eq!(fills_by_file(folder)["summary.json"], 2);
}

fn underscore_exit_loses_nothing_and_a_vfork_child_ends_nothing(collector: Collector, folder: &Path) {
    let ran = script(collector, folder, &format!("{FILES} OMPMEM_SUMMARY=on $RUN $LIVES _exit"));
    assert_eq!(fills_by_file(folder), [("summary.json".into(), 5)].into());
    assert_eq!(ran.stderr.matches("ompmem summary").count(), 1, "{ran:?}");
}

fn an_early_death_leaves_files_that_open(collector: Collector, folder: &Path) {
    // The pipe ends with the monitor.
    let ran = shell(collector, folder, &format!("{FILES} exec $RUN $LIVES dies")).output().unwrap();
    assert_eq!(ran.status.signal(), Some(libc::SIGKILL));
    assert_eq!(fills_by_file(folder), [("summary.json".into(), 0)].into());
    let report = script(collector, folder, &format!("{OMPMEM} report summary.json")).stdout;
    assert!(report.contains("the process was killed"), "{report}");
}

fn a_handler_that_has_interrupted_malloc_may_exit(collector: Collector, folder: &Path) {
    for how in ["exit", "_exit"] {
        let ran = run(shell(collector, folder, &format!("{FILES} $RUN $0 {how}")).arg(&*ONE_HEAP));
        let (fills, is_whole) = (fills_by_file(folder)["summary.json"], collector == Collector::Monitor);
        assert_eq!((ran.status.code(), ran.stderr.contains("interrupted malloc")), (Some(5), !is_whole), "{ran:?}");
        assert!(fills == 1 || !is_whole);
    }
}

fn a_jobs_log_is_added_to(collector: Collector, folder: &Path) {
    for (setting, redirection, words) in [
        ("OMPMEM_SUMMARY_FILE=/dev/stdout", ">log", "\"ompmem-summary\""),
        ("OMPMEM_SUMMARY_FILE=/dev/stdout PMI_RANK=1", ">>log", "\"ompmem-summary\""),
        ("OMPMEM_SUMMARY_FILE=log", ">log", "\"ompmem-summary\""),
        ("OMPMEM_SUMMARY_FILE=/dev/fd/7", ">log 7>&1", "\"ompmem-summary\""),
        ("OMPMEM_TRACE=/dev/stderr", ">log 2>&1", "\"memset\""),
    ] {
        script(
            collector,
            folder,
            &format!("rm -f log; (echo earlier; {setting} $RUN $LIVES prints; echo later) {redirection}"),
        );
        let log = read_to_string(folder.join("log")).unwrap();
        assert!(log.starts_with("earlier\nbefore\nres") && log.ends_with("\nlater\n") && log.contains(words), "{log}");
        // The trace is written while the program runs.
        assert!(log.contains(if setting.contains("TRACE") { "ult\n" } else { "\nresult\n" }), "{log}");
        assert_eq!(names(folder), ["log"]);
    }
    if collector == Collector::Monitor {
        let both = "OMPMEM_SUMMARY_FILE=/dev/stdout OMPMEM_TRACE=/dev/stdout $RUN sh -c '$LIVES prints; $LIVES prints'";
        let ran = script(collector, folder, both);
        assert_eq!(["\"ompmem-summary\"", "process_name"].map(|it| ran.stdout.matches(it).count()), [2, 1]);
        assert!(ran.stderr.contains("an earlier process of this run writes its trace there"), "{ran:?}");
    }
}

fn no_message_lands_in_a_file_that_took_descriptor_2(collector: Collector, folder: &Path) {
    let all = format!("{FILES} OMPMEM_SUMMARY=on OMPMEM_CHECK=on OMPMEM_LOG=debug");
    for settings in ["", &all, "OMPMEM_TRACE=/dev/stderr"] {
        for how in ["inherited 2>&-", "close", "fclose"] {
            let ran = run(&mut shell(collector, folder, &format!("{settings} $RUN $LIVES data {how}")));
            assert_eq!(ran.status.code(), Some(if settings == all { 70 } else { 0 }), "{ran:?}");
            assert_eq!(read_to_string(folder.join("data")).unwrap(), "DATA", "{ran:?}");
            // The reports go to the stderr that the program had.
            let is_reported = ["ompmem summary", "ompmem check"].map(|words| ran.stderr.contains(words));
            assert_eq!(is_reported, [settings == all && !how.contains('&'); 2], "{ran:?}");
        }
    }
}

fn a_redirected_stderr_gets_the_messages(collector: Collector, folder: &Path) {
    for how in ["freopen", "dup2"] {
        let ran = script(collector, folder, &format!("OMPMEM_SUMMARY=on $RUN $LIVES data {how}"));
        let log = read_to_string(folder.join("log")).unwrap();
        assert!(log.starts_with("omp_target_memset: 65 bytes") && log.contains("ompmem summary"), "{log} {ran:?}");
    }
}

fn closed_streams_stay_closed(collector: Collector, folder: &Path) {
    script(collector, folder, &format!("{FILES} OMPMEM_SUMMARY=on $RUN $LIVES closed <&- >&- 2>&-"));
    assert_eq!(fills_by_file(folder), [("summary.json".into(), 1)].into());
}

fn a_full_non_blocking_stderr_gets_the_summary(collector: Collector, folder: &Path) {
    let (mut ours, mut theirs) = std::io::pipe().unwrap();
    // SAFETY: the descriptor is open.
    unsafe { libc::fcntl(theirs.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) };
    while theirs.write(b"full....").is_ok() {}
    let mut command = shell(collector, folder, &format!("{FILES} OMPMEM_SUMMARY=on $RUN $LIVES prints"));
    let mut child = command.stdout(Stdio::null()).stderr(theirs).spawn().unwrap();
    drop(command);
    // The file is finished just before the summary is printed.
    let is_stored = || read_to_string(folder.join("summary.json")).is_ok_and(|text| text.contains("\"notes\": []"));
    assert!(process::thread::wait_until(Duration::from_secs(60), is_stored));
    let mut text = String::new();
    ours.read_to_string(&mut text).unwrap();
    assert!(child.wait().unwrap().success() && text.contains("ompmem summary") && text.contains("Never freed"));
}

fn a_message_that_cannot_be_written_raises_no_signal(collector: Collector, folder: &Path) {
    let (_, closed) = std::io::pipe().unwrap();
    assert!(shell(collector, folder, "$RUN $LIVES refused").stderr(closed).status().unwrap().success());
    script(collector, folder, &format!("ulimit -f 0; {FILES} $RUN $LIVES refused 2>log"));
}

fn tree(folder: &Path) {
    for (depth, sites) in [(1, 1), (4, 8)] {
        let ran = script(Collector::Thread, folder, &format!("OMPMEM_SUMMARY_FILE=s OMPMEM_DEPTH={depth} $LIVES tree"));
        assert!(ran.stdout.parse::<u32>().unwrap() < 16, "{} MiB", ran.stdout);
        let summary = json(folder.join("s"));
        let rows = summary["calls"].as_array().unwrap().iter().filter(|row| row["site"]["function"] == "walk");
        assert_eq!(
            Vec::from_iter(rows.map(|row| row["calls"].as_u64().unwrap())),
            vec![(1 << 16) / sites; sites as usize]
        );
    }
}
