//! The summary and the trace of linked programs, which get them through settings.

mod advice;
mod directives;
mod edits;
mod lives;
mod openacc;
mod perfetto;
mod phases;
mod stacks;

use libtest_mimic::{Arguments, Trial};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use support::common::{Ran, compile, link_arguments, on_host_devices, run, source};
use support::files::{assert_row, events, json, names, table, total};

const MIB: u64 = 1 << 20;
static APP: LazyLock<PathBuf> = LazyLock::new(|| build("app.c", "profiled", &["-O2"]));
static PLUGIN: LazyLock<PathBuf> = LazyLock::new(|| build("plugin.c", "profiled.so", &["-shared", "-fPIC"]));

fn main() {
    if std::env::args().nth(1).is_some_and(|argument| argument == "rust-caller") {
        return rust_caller();
    }
    if std::env::args().nth(1).is_some_and(|argument| argument == "rust-phases") {
        return phases::rust_program();
    }
    macro_rules! trials {
        ($($test:path),* $(,)?) => {
            vec![$(Trial::test(stringify!($test), || Ok($test(tempfile::tempdir()?.path())))),*]
        };
    }
    let mut trials = trials![
        the_printed_summary_names_calls_peaks_and_leaks,
        the_trace_has_a_slice_a_call_and_counts_live_bytes,
        eight_threads_lose_nothing,
        sites_are_found_in_any_kind_of_executable,
        unloaded_code_keeps_its_site_and_its_odd_names,
        a_rust_call_is_placed_in_the_callers_code,
        children_write_files_of_their_own,
        forking_and_exiting_among_busy_threads_leaves_whole_files,
        exit_from_a_signal_handler_loses_nothing,
        a_killed_program_leaves_its_calls_in_both_files,
        the_process_ends_with_its_last_thread,
        a_librarys_destructor_may_free,
        refused_calls_and_pinned_memory_are_shown,
        waste_in_routines_is_found,
        a_file_that_cannot_be_written_gives_one_message,
        a_closed_pipe_does_not_end_the_program,
        a_reused_descriptor_is_left_alone,
        the_users_tool_works_beside_it,
        settings_turn_it_off_or_are_named,
    ];
    trials.extend(
        trials![perfetto_reads_a_trace, perfetto_reads_a_trace_that_was_cut_short]
            .into_iter()
            .map(|trial| trial.with_ignored_flag(perfetto::folder().is_none())),
    );
    trials.extend(advice::trials());
    trials.extend(directives::trials());
    trials.extend(lives::trials());
    trials.extend(openacc::trials());
    trials.extend(phases::trials());
    trials.extend(trials![
        stacks::a_site_is_the_first_frame_outside_the_wrappers,
        stacks::depth_tells_callers_apart,
        stacks::separate_debug_files_are_read_if_they_match,
    ]);
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

fn build(file: &str, name: &str, flags: &[&str]) -> PathBuf {
    let arguments = [format!("tests/profiler/{file}"), "-pthread".into()].into_iter().chain(link_arguments());
    compile("cc", name, arguments.chain(flags.iter().map(|&flag| flag.into())))
}

/// A command that writes `summary.json` and `trace.json` in `folder`.
fn profiled(program: &Path, folder: &Path, arguments: &[&str]) -> Command {
    let mut command = on_host_devices(program);
    command.args(arguments).current_dir(folder);
    command.env("OMPMEM_SUMMARY_FILE", "summary.json").env("OMPMEM_TRACE", "trace.json");
    command
}

#[track_caller]
fn finished(command: &mut Command) -> Ran {
    let ran = run(command).succeeded();
    assert!(ran.stdout.contains("done\n"), "{ran:?}");
    ran
}

fn line_of(file: &str, comment: &str) -> usize {
    let text = std::fs::read_to_string(source("tests/profiler").join(file)).unwrap();
    text.lines().position(|line| line.ends_with(&format!("/* {comment} */"))).unwrap() + 1
}

fn live_bytes(trace: &Path, device: &str) -> Vec<u64> {
    let counters = events(trace, "C").into_iter().filter(|counter| counter["name"] == device);
    counters.map(|counter| counter["args"]["live bytes"].as_u64().unwrap()).collect()
}

fn the_printed_summary_names_calls_peaks_and_leaks(_: &Path) {
    let text = finished(on_host_devices(&*APP).arg("tour").env("OMPMEM_TOP", " All")).stderr;
    assert_row(&text, "By operation", "memset 3 3.00 MiB", "");
    // One of these is in an atexit handler that is older than the profiler.
    assert_row(&text, "By operation", "free 2 5.00 MiB", "");
    assert_row(&text, "By call site", "memset 0 3 3.00 MiB", &format!("clear (app.c:{})", line_of("app.c", "clear")));
    assert_row(&text, "By call site", "memcpy host->0 1 4.00 KiB", ")");
    assert_row(&text, "By call site", "memcpy_async 0->1 1 512 B", ")");
    assert_row(&text, "By call site", "memcpy_rect 1->host 1 256 B", ")");
    assert_row(&text, "By call site", "alloc 0 1 - ", "1 failed");
    assert_eq!(table(&text, "Peak memory"), ["0 5.00 MiB Host-backed device", "1 2.00 MiB Host-backed device"]);
    assert_eq!(table(&text, "Never freed"), [format!("1 2 2.00 MiB tour (app.c:{})", line_of("app.c", "leak"))]);
}

fn the_trace_has_a_slice_a_call_and_counts_live_bytes(folder: &Path) {
    let trace = folder.join("trace.json");
    std::fs::write(&trace, "an older and longer trace ".repeat(1000)).unwrap();
    finished(&mut profiled(&APP, folder, &["tour"]));
    let slices = events(&trace, "X");
    let names: Vec<_> = slices.iter().map(|slice| slice["name"].as_str().unwrap()).collect();
    let expected = "alloc alloc memset memset memset alloc alloc memcpy memcpy_async memcpy_rect associate \
                    disassociate alloc free free";
    assert_eq!(names.join(" "), expected);
    let site = format!("clear (app.c:{})", line_of("app.c", "clear"));
    assert_eq!(slices[2]["args"], json!({"site": site, "device": 0, "bytes": MIB}));
    assert_eq!([&slices[7]["args"]["from"], &slices[12]["args"]["failed"]], [&json!(-1), &json!(true)]);
    let nanoseconds = |slice: &Value, key| (slice[key].as_f64().unwrap() * 1000.0).round() as u64;
    for pair in slices.windows(2) {
        assert!(nanoseconds(&pair[0], "ts") + nanoseconds(&pair[0], "dur") <= nanoseconds(&pair[1], "ts") + 1);
    }
    let in_fills: u64 = slices[2..5].iter().map(|slice| nanoseconds(slice, "dur")).sum();
    assert!(in_fills > 0 && in_fills == total(&json(folder.join("summary.json")), "memset", "nanoseconds"));
    assert_eq!(live_bytes(&trace, "device 0"), [MIB, 5 * MIB, MIB, 0]);
    assert_eq!(live_bytes(&trace, "device 1"), [MIB, 2 * MIB]);
}

fn eight_threads_lose_nothing(folder: &Path) {
    finished(&mut profiled(&APP, folder, &["threads"]));
    let (summary, trace) = (json(folder.join("summary.json")), folder.join("trace.json"));
    assert_eq!(["alloc", "memset", "free"].map(|name| total(&summary, name, "calls")), [16001, 16000, 16001]);
    assert_eq!((total(&summary, "memset", "bytes"), &summary["leaks"]), (16000 * 256, &json!([])));
    let mut fills = BTreeMap::new();
    for slice in events(&trace, "X").iter().filter(|slice| slice["name"] == "memset") {
        *fills.entry(slice["tid"].as_u64()).or_insert(0) += 1;
    }
    assert_eq!(Vec::from_iter(fills.into_values()), [2000; 8]);
    let live = live_bytes(&trace, "device 0");
    assert!(live[..live.len() - 1].windows(2).all(|pair| pair[0].abs_diff(pair[1]) == 256));
    assert_eq!((live.last(), live.iter().max().copied()), (Some(&0), summary["devices"][0]["peak_bytes"].as_u64()));
}

fn leak_site(program: &Path, folder: &Path) -> Value {
    finished(&mut profiled(program, folder, &["tour"]));
    json(folder.join("summary.json"))["leaks"][0]["site"].take()
}

fn sites_are_found_in_any_kind_of_executable(folder: &Path) {
    for flags in [["-no-pie", "-gdwarf-4"], ["-pie", "-gz"]] {
        let site = leak_site(&build("app.c", &format!("profiled{}", flags[0]), &flags), folder);
        assert_eq!([&site["function"], &site["line"]], [&json!("tour"), &json!(line_of("app.c", "leak"))]);
        assert_eq!(site["file"], json!(source("tests/profiler/app.c")));
    }
    for (flag, function) in [("--strip-debug", json!("tour")), ("--strip-all", Value::Null)] {
        let stripped = folder.join("stripped");
        run(Command::new("strip").args([flag, "-o"]).args([&stripped, &*APP])).succeeded();
        let site = leak_site(&stripped, folder);
        assert_eq!([&site["function"], &site["line"], &site["object"]], [&function, &Value::Null, &json!(stripped)]);
        let offset = format!("{:x}", site["offset"].as_u64().unwrap());
        let place = run(Command::new("addr2line").arg("-e").arg(&*APP).arg(offset)).succeeded().stdout;
        assert!(place.contains(&format!("app.c:{}", line_of("app.c", "leak"))), "{place}");
    }
}

const ODD_SITE: &str = "größe (naïve \"計算\".c:41)";

fn with_plugin(folder: &Path) -> Command {
    std::fs::copy(&*PLUGIN, folder.join("plugin.so")).unwrap();
    profiled(&APP, folder, &["plugin", "./plugin.so"])
}

fn unloaded_code_keeps_its_site_and_its_odd_names(folder: &Path) {
    finished(&mut with_plugin(folder));
    assert_eq!(events(folder.join("trace.json"), "X")[1]["args"]["site"], ODD_SITE);
    // Without a trace, names are looked up only at the end.
    let text = finished(with_plugin(folder).env_remove("OMPMEM_TRACE").env("OMPMEM_TOP", "all")).stderr;
    assert_row(&text, "By call site", "memset 0 1 32 B", ODD_SITE);
}

#[inline(never)]
fn rust_caller() {
    let mut buffer = ompmem::Device::default_device().unwrap().alloc::<u32>(100).unwrap(); /* rust alloc */
    buffer[..10].fill(7).unwrap(); /* rust fill */
    std::mem::forget(buffer);
}

fn a_rust_call_is_placed_in_the_callers_code(folder: &Path) {
    let mut command = profiled(&std::env::current_exe().unwrap(), folder, &["rust-caller"]);
    let text = run(command.env("OMPMEM_TOP", "all")).succeeded().stderr;
    // A build without line tables has the function alone.
    let site = |comment| match cfg!(debug_assertions) {
        true => format!("rust_caller (main.rs:{})", line_of("main.rs", comment)),
        false => ")".into(),
    };
    assert_row(&text, "By call site", "memset 0 1 40 B", &site("rust fill"));
    assert_row(&text, "Never freed", "0 1 400 B", &site("rust alloc"));
}

/// The fills in each summary of a folder, checked against the trace of the same process.
fn fills_by_file(folder: &Path) -> BTreeMap<String, u64> {
    let summaries = names(folder).into_iter().filter(|name| name.starts_with("summary"));
    let counts = summaries.map(|name| {
        let summary = json(folder.join(&name));
        let slices = events(folder.join(name.replace("summary", "trace")), "X");
        assert!(slices.iter().all(|slice| slice["pid"] == summary["process"]["pid"]));
        let traced = slices.iter().filter(|slice| slice["name"] == "memset").count() as u64;
        assert!(traced <= total(&summary, "memset", "calls"));
        (name, traced)
    });
    counts.collect()
}

fn children_write_files_of_their_own(folder: &Path) {
    // The parent changes its directory, so only absolute names hold for the program it executes.
    let files = [("OMPMEM_SUMMARY_FILE", folder.join("summary.json")), ("OMPMEM_TRACE", folder.join("trace.json"))];
    finished(profiled(&APP, folder, &["family"]).envs(files));
    let mut fills = fills_by_file(folder);
    assert_eq!(fills.remove("summary.json"), Some(3));
    assert!(fills.len() == 2 && fills.keys().all(|name| name.starts_with("summary.pid")), "{fills:?}");
    assert_eq!(BTreeSet::from_iter(fills.into_values()), [5, 7].into());
}

fn forking_and_exiting_among_busy_threads_leaves_whole_files(folder: &Path) {
    finished(&mut profiled(&APP, folder, &["busy"]));
    let mut fills = fills_by_file(folder);
    assert!(fills.remove("summary.json").is_some_and(|by_the_threads| by_the_threads >= 2));
    assert_eq!(Vec::from_iter(fills.into_values()), [5; 10]);
}

fn exit_from_a_signal_handler_loses_nothing(folder: &Path) {
    let check = |arguments: &[&str]| {
        let returned: u64 = run(&mut profiled(&APP, folder, arguments)).succeeded().stdout.parse().unwrap();
        let counted = total(&json(folder.join("summary.json")), "memset", "calls");
        assert!((returned..=returned + 1).contains(&counted), "{returned} and {counted} with {arguments:?}");
        assert_eq!(fills_by_file(folder), [("summary.json".into(), counted)].into());
    };
    // The early ones land in the first fill, which has more to do.
    for microseconds in (1..200).step_by(5).chain([5000; 20]) {
        check(&["alarm", &microseconds.to_string()]);
    }
    check(&["in_malloc"]);
    let ran = run(profiled(&APP, folder, &["in_malloc"]).env("OMPMEM_CHECK", "on")).succeeded();
    assert!(ran.stderr.contains("may have interrupted malloc") && ran.stderr.contains("ompmem check of"), "{ran:?}");
}

/// Kills a program that has stalled, once both files have its calls. Its collector dies with it.
fn kill_when_written(folder: &Path) {
    let mut child = profiled(&APP, folder, &["stalls"]).stdout(Stdio::null()).spawn().unwrap();
    let count = |file, text| std::fs::read_to_string(folder.join(file)).unwrap_or_default().matches(text).count();
    let is_written = || count("trace.json", "memset") == 10000 && count("summary.json", "10000,") > 0;
    let in_time = process::thread::wait_until(std::time::Duration::from_secs(60), is_written);
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(in_time);
}

fn a_killed_program_leaves_its_calls_in_both_files(folder: &Path) {
    kill_when_written(folder);
    let summary = json(folder.join("summary.json"));
    assert_eq!(total(&summary, "memset", "calls"), 10000);
    assert!(summary["notes"][0].as_str().unwrap().contains("was killed, or still runs"));
}

fn the_process_ends_with_its_last_thread(folder: &Path) {
    run(&mut profiled(&APP, folder, &["last_thread"])).succeeded();
    let summary = json(folder.join("summary.json"));
    assert_eq!(
        (total(&summary, "memset", "calls"), &summary["leaks"], &summary["notes"]),
        (2000, &json!([]), &json!([]))
    );
}

fn a_librarys_destructor_may_free(folder: &Path) {
    // It does not need ompmem, so its destructor comes after ompmem's.
    let library = compile("cc", "profiled-holder.so", ["tests/profiler/holder.c", "-shared", "-fPIC"]);
    let program = build("app.c", "profiled-holding", &["-Wl,--no-as-needed", library.to_str().unwrap()]);
    finished(&mut profiled(&program, folder, &["fill", "1"]));
    let summary = json(folder.join("summary.json"));
    assert_eq!((total(&summary, "free", "bytes"), &summary["leaks"]), (MIB + 512, &json!([])));
}

fn refused_calls_and_pinned_memory_are_shown(_: &Path) {
    let text =
        finished(on_host_devices(&*APP).arg("misuse").envs([("OMPMEM_TOP", "all"), ("OMPMEM_LOG", "off")])).stderr;
    let refused = table(&text, "Refused calls");
    assert_eq!(refused[0], format!("omp_target_memset 50 misuse (app.c:{})", line_of("app.c", "refused")));
    assert!(refused[1].contains("1048577 bytes"), "{text}");
    assert_eq!(table(&text, "Peak memory"), ["0 1.00 MiB Host-backed device", "0 2.00 MiB pinned host memory"]);
    assert_row(&text, "Never freed", "0, pinned 1 2.00 MiB misuse", ")");
}

/// The kind, line, variable and needless calls of each finding.
fn findings(summary: &Value) -> BTreeSet<(String, usize, String, u64)> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let all = summary["findings"].as_array().unwrap();
    assert!(all.is_sorted_by_key(|it| std::cmp::Reverse(it["nanoseconds"].as_u64().unwrap())));
    let line = |it: &Value| it["site"]["line"].as_u64().unwrap() as usize;
    all.iter()
        .map(|it| (text(&it["kind"]), line(it), text(&it["variable"]), it["needless_calls"].as_u64().unwrap()))
        .collect()
}

fn waste_in_routines_is_found(folder: &Path) {
    finished(profiled(&APP, folder, &["waste"]).env("OMPMEM_DUPLICATES", "on"));
    let expected = [
        ("allocated_again", "again", 4),
        ("allocated_again", "only one could have had that block", 1),
        ("small_transfers", "small", 99),
        ("duplicate_upload", "same", 4),
    ];
    let expected =
        expected.map(|(kind, comment, calls)| (kind.into(), line_of("app.c", comment), String::new(), calls));
    assert_eq!(findings(&json(folder.join("summary.json"))), expected.into());
}

fn a_file_that_cannot_be_written_gives_one_message(folder: &Path) {
    for (setting, file, scenario, message) in [
        ("OMPMEM_TRACE", "/dev/full", "threads", "the trace to /dev/full: No space left"),
        ("OMPMEM_SUMMARY_FILE", "/dev/full", "threads", "the summary to /dev/full: No space left"),
        ("OMPMEM_TRACE", "nowhere/trace.json", "threads", "nowhere/trace.json: No such file"),
        ("OMPMEM_TRACE", "/", "threads", "Is a directory"),
        ("OMPMEM_TRACE", "trace.json", "limited", "File too large"),
    ] {
        let stderr = finished(profiled(&APP, folder, &[scenario]).env(setting, file)).stderr;
        assert!(stderr.lines().count() == 1 && stderr.contains(message), "{stderr}");
    }
}

fn a_closed_pipe_does_not_end_the_program(folder: &Path) {
    let pipe = folder.join("trace.json");
    run(Command::new("mkfifo").arg(&pipe)).succeeded();
    let reader = std::thread::spawn(|| std::fs::File::open(pipe).unwrap().read_exact(&mut [0; 100]).unwrap());
    let stderr = finished(&mut profiled(&APP, folder, &["threads"])).stderr;
    reader.join().unwrap();
    assert!(stderr.lines().count() == 1 && stderr.contains("Broken pipe"), "{stderr}");
    assert_eq!(total(&json(folder.join("summary.json")), "memset", "calls"), 16000);

    let (_, closed) = std::io::pipe().unwrap();
    let mut command = on_host_devices(&*APP);
    command.args(["fill", "1"]).env("OMPMEM_SUMMARY", "on").stdout(Stdio::null()).stderr(closed);
    assert!(command.status().unwrap().success());
}

fn a_reused_descriptor_is_left_alone(folder: &Path) {
    let stderr = finished(&mut profiled(&APP, folder, &["descriptors"])).stderr;
    assert_eq!((&*stderr, fills_by_file(folder)), ("", [("summary.json".into(), 10000)].into()));
    assert_eq!(std::fs::read_to_string(folder.join("own")).unwrap(), "mine");
}

fn the_users_tool_works_beside_it(folder: &Path) {
    let tool = compile("cc", "beside-profiler.so", ["examples/tool.c", "-shared", "-fPIC"]);
    let alone = finished(on_host_devices(&*APP).args(["fill", "6"]).env("OMP_TOOL_LIBRARIES", &tool));
    let both = finished(profiled(&APP, folder, &["fill", "6"]).env("OMP_TOOL_LIBRARIES", &tool));
    let fills = |ran: Ran| (ran.stdout + &ran.stderr).matches("memset").count();
    let (alone, both) = (fills(alone), fills(both));
    assert!(alone > 0 && alone == both, "{alone} and {both}");
    assert_eq!(fills_by_file(folder), [("summary.json".into(), 6)].into());
}

fn settings_turn_it_off_or_are_named(folder: &Path) {
    let with = |summary| {
        let settings = [("OMPMEM_SUMMARY", summary), ("OMPMEM_SUMMARY_FILE", ""), ("OMPMEM_TRACE", " \t")];
        finished(profiled(&APP, folder, &["fill", "1"]).envs(settings)).stderr
    };
    assert_eq!(with("OFF"), "");
    assert!(with("out.json").contains("OMPMEM_SUMMARY=\"out.json\" is ignored: expected one of on, off"));
    assert_eq!(names(folder), [""; 0]);
    finished(profiled(&APP, folder, &["fill", "1"]).envs([("OMPMEM_SUMMARY_FILE", " a b\r"), ("OMPMEM_TRACE", "t ")]));
    assert_eq!(names(folder), ["a b", "t"]);
}

const PROBLEMS: &str = "select ifnull(group_concat(name), 'none') from stats where severity != 'info' and value > 0";

fn perfetto_reads_a_trace(folder: &Path) {
    finished(&mut with_plugin(folder));
    let parts = [
        "select group_concat(name) from slice",
        "select extract_arg(arg_set_id, 'args.site') from slice where name = 'memset' and dur > 0",
        "select group_concat(name || '=' || cast(value as int)) from counter join track on track_id = track.id",
        "select count(*) from process where name like 'profiled (process %'",
        PROBLEMS,
    ];
    let answer = perfetto::query(&folder.join("trace.json"), &format!("select ({})", parts.join(") || '; ' || (")));
    let counters = "device 0 live bytes=1048576,device 0 live bytes=0";
    assert_eq!(answer, format!("alloc,memset,free; {ODD_SITE}; {counters}; 1; none"));
}

fn perfetto_reads_a_trace_that_was_cut_short(folder: &Path) {
    kill_when_written(folder);
    let fills = perfetto::query(&folder.join("trace.json"), "select count(*) from slice where name = 'memset'");
    assert_eq!(fills, "10000");
    // This one ends in the middle of an event.
    finished(&mut profiled(&APP, folder, &["limited"]));
    let fills = perfetto::query(&folder.join("trace.json"), "select count(*) from slice where name = 'memset'");
    assert!((40..400).contains(&fills.parse().unwrap()), "{fills}");
}
