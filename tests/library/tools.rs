//! Real C tools against the library. They are in `tests/tools/`, and most check themselves.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use support::common::{Ran, c_program, compile, library_dir, link_arguments, on_host_devices, run};

/// What `life.c` prints for `program.c`.
const LIFE: &str = "initialize 2\ndevice_initialize 0\nop 1\nop 8\nop 8\nop 4\ndevice_finalize 0\nfinalize\n";

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| c_program("tests/tools/program.c"));
static WITH_TOOL: LazyLock<PathBuf> =
    LazyLock::new(|| linked("cc", "tools-with-life", &["tests/tools/program.c", "tests/tools/life.c"]));
static TOOL: LazyLock<PathBuf> = LazyLock::new(|| tool_library("cc", "liblife.so", &["tests/tools/life.c"]));
static EVENTS: LazyLock<PathBuf> = LazyLock::new(|| c_program("tests/tools/events.c"));
static STALLS: LazyLock<PathBuf> = LazyLock::new(|| c_program("tests/tools/stalls.c"));
static THREADS: LazyLock<PathBuf> = LazyLock::new(|| c_program("tests/tools/threads.c"));

fn linked(compiler: &str, name: &str, arguments: &[&str]) -> PathBuf {
    compile(compiler, name, arguments.iter().map(|&word| word.to_owned()).chain(link_arguments()))
}

fn tool_library(compiler: &str, name: &str, arguments: &[&str]) -> PathBuf {
    compile(compiler, name, ["-shared", "-fPIC"].iter().chain(arguments))
}

fn run_with(program: &Path, settings: &[(&str, &dyn AsRef<OsStr>)]) -> Ran {
    run(on_host_devices(program).envs(settings.iter().copied()))
}

fn scenario(program: &Path, name: &str) -> Ran {
    run_with(program, &[("SCENARIO", &name)])
}

/// Runs a program that has an OpenMP runtime on our devices.
fn beside_a_runtime(program: &Path, name: &str) -> Ran {
    run_with(program, &[("SCENARIO", &name), ("OMPMEM_OMPT", &"6.0"), ("OMPMEM_MODE", &"standalone")]).succeeded()
}

#[test]
fn a_tool_in_the_program_is_found_and_lives_once() {
    assert_eq!(run_with(&WITH_TOOL, &[]).succeeded().stdout, LIFE);
    assert_eq!(run_with(&WITH_TOOL, &[("OMP_TOOL_LIBRARIES", &*TOOL)]).succeeded().stdout, LIFE);
}

#[test]
fn a_tool_is_found_and_finalized_in_a_static_link() {
    let archive = library_dir().join("libompmem.a").display().to_string();
    let hip = if cfg!(feature = "hip") { "-lamdhip64" } else { "-lm" };
    let sources = ["tests/tools/program.c", "tests/tools/life.c"];
    let program = compile("cc", "tools-static", sources.iter().chain(&[&archive, hip, "-lm", "-pthread", "-ldl"]));
    assert_eq!(run_with(&program, &[]).succeeded().stdout, LIFE);
}

#[test]
fn a_preloaded_tool_is_found() {
    assert_eq!(run_with(&PROGRAM, &[("LD_PRELOAD", &*TOOL)]).succeeded().stdout, LIFE);
}

#[test]
fn the_first_willing_library_of_the_list_is_the_tool() {
    let unwilling = tool_library("cc", "libunwilling.so", &["tests/tools/life.c", "-DDECLINE"]);
    let list = format!("/no/such.so:libm.so.6: {} ::{1}:{1}", unwilling.display(), TOOL.display());
    let ran = run_with(&PROGRAM, &[("OMP_TOOL_LIBRARIES", &list)]).succeeded();
    assert_eq!((ran.stdout, ran.stderr), (format!("declined\n{LIFE}"), String::new()));
}

#[test]
fn a_list_without_a_tool_says_why() {
    let ran = run_with(&PROGRAM, &[("OMP_TOOL_LIBRARIES", &"/no/such.so:libm.so.6")]).succeeded();
    assert!(ran.stderr.contains("/no/such.so") && ran.stderr.contains("libm.so.6 has no ompt_start_tool"), "{ran:?}");
    let ran = run_with(&PROGRAM, &[("OMP_TOOL_VERBOSE_INIT", &"STDOUT")]).succeeded();
    assert!(ran.stdout.contains("no tool is started"), "{ran:?}");
}

#[test]
fn omp_tool_turns_tools_off() {
    let with = |value: &str| run_with(&WITH_TOOL, &[("OMP_TOOL", &value), ("OMP_TOOL_LIBRARIES", &*TOOL)]).succeeded();
    assert_eq!(with("Enabled").stdout, LIFE);
    let (off, mistyped) = (with(" DISABLED "), with("off"));
    assert_eq!([off.stdout, off.stderr, mistyped.stdout], ["", "", ""]);
    assert!(mistyped.stderr.contains("neither enabled nor disabled"), "{}", mistyped.stderr);
}

#[test]
fn a_tool_whose_initializer_fails_hears_no_more() {
    assert_eq!(scenario(&WITH_TOOL, "initializer_fails").succeeded().stdout, "initialize 2\n");
}

#[test]
fn a_tool_that_finalizes_itself_hears_no_more() {
    assert_eq!(scenario(&WITH_TOOL, "finalize_early").succeeded().stdout, LIFE.replace("op 8\nop 4\n", ""));
}

#[test]
fn the_host_entry_points_answer_for_a_runtime_without_threads_or_tasks() {
    run_with(&c_program("tests/tools/inquiries.c"), &[]).succeeded();
}

#[test]
fn each_routine_gives_its_events_and_no_other_in_the_compatible_form() {
    scenario(&EVENTS, "emi").succeeded();
    scenario(&EVENTS, "older").succeeded();
}

#[test]
fn each_routine_gives_its_events_and_no_other_in_the_strict_form() {
    run_with(&EVENTS, &[("SCENARIO", &"emi"), ("OMPMEM_OMPT", &"6.0")]).succeeded();
    run_with(&EVENTS, &[("SCENARIO", &"older"), ("OMPMEM_OMPT", &"6.0")]).succeeded();
}

/// What `older.c` prints for `every_kind.c` if it is built with these flags.
fn told_to_older_tool(name: &str, flags: &[&str], settings: &[(&str, &dyn AsRef<OsStr>)]) -> Ran {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| c_program("tests/tools/every_kind.c"));
    let tool = tool_library("cc", &format!("libolder-{name}.so"), &[&["tests/tools/older.c"], flags].concat());
    run_with(&PROGRAM, &[settings, &[("OMP_TOOL_LIBRARIES", &tool)]].concat())
}

#[test]
fn a_tool_that_aborts_on_other_operations_gets_only_those_of_every_runtime() {
    for kind in ["AS_SCORE_P", "AS_OMPT_PRINTF", "WITH_NAMES"] {
        let run = |form: &str| told_to_older_tool(kind, &[&format!("-D{kind}")], &[("OMPMEM_OMPT", &form)]);
        assert_eq!(run("compatible").succeeded().stdout, " 1 3 4", "{kind}");
        assert_eq!(run("6.0").status.code(), None, "{kind} is to abort if it is told");
    }
    let sources = ["tests/tools/every_kind.c", "tests/tools/older.c", "-DAS_SCORE_P", "-DIN_A_PROGRAM"];
    assert_eq!(run_with(&linked("cc", "tools-older", &sources), &[]).succeeded().stdout, " 1 3 4");
}

#[test]
fn such_a_tool_has_no_other_records_and_finds_a_copy_between_devices_at_its_source() {
    let sources = ["tests/tools/every_kind.c", "tests/tools/older.c", "-DBETWEEN_DEVICES", "-DTRACES"];
    let records = |name, flags: &[&str]| {
        let told = run_with(&linked("cc", name, &[&sources, flags].concat()), &[]).succeeded().stdout;
        told.split(", ").skip(1).map(String::from).collect::<std::collections::BTreeSet<_>>()
    };
    let of_devices = |counts: [u32; 2]| [0, 1].map(|it| format!("{} records of device {it}", counts[it])).into();
    assert_eq!(records("tools-older-records", &["-DAS_SCORE_P"]), of_devices([4, 1]));
    assert_eq!(records("tools-tolerant-records", &[]), of_devices([6, 2]));
}

#[test]
fn a_tool_that_knows_a_memset_or_ignores_the_unknown_gets_every_operation() {
    for (name, flags) in [
        ("tolerant", &[][..]),
        ("without-assertions", &["-DWITH_NAMES", "-DNDEBUG"]),
        ("new-printf", &["-DAS_OMPT_PRINTF", r#"-DKNOWN="memset""#]),
        ("new-score-p", &["-DAS_SCORE_P", r#"-DKNOWN="!$omp target memset""#]),
    ] {
        assert_eq!(told_to_older_tool(name, flags, &[]).succeeded().stdout, " 1 8 3 5 6 4 1 2 4", "{name}");
    }
    // It has no string for a memset but the header's.
    let with_header = tool_library("cc", "libcomplaining.so", &["tests/tools/life.c", "-O2", "-DCOMPLAINS"]);
    assert_eq!(run_with(&PROGRAM, &[("OMP_TOOL_LIBRARIES", &with_header)]).succeeded().stdout, LIFE);
}

#[test]
fn every_callback_may_call_memory_routines() {
    assert_eq!(run_with(&c_program("tests/tools/reentry.c"), &[]).succeeded().stdout, "finalize\n");
}

#[test]
fn a_trace_holds_each_operation_once_and_obeys_its_controls() {
    let program = linked("gcc", "tools-records", &["tests/tools/records.c", "-fopenmp"]);
    for name in ["contents", "control", "buffers"] {
        beside_a_runtime(&program, name);
    }
}

/// libomp starts and finalises the tool, and has no devices to tell it of.
#[test]
fn the_tool_of_libomp_is_told_of_our_devices_and_traces_them() {
    let with_libomp =
        |name, sources: &[&str]| linked("clang-22", name, &[sources, &["-fopenmp", "-DUNDER_LIBOMP"]].concat());
    let life = with_libomp("tools-libomp-life", &["tests/tools/program.c", "tests/tools/life.c"]);
    assert_eq!(beside_a_runtime(&life, "").stdout, LIFE);
    let records = with_libomp("tools-libomp-records", &["tests/tools/records.c"]);
    beside_a_runtime(&records, "contents");
}

#[test]
fn no_record_is_lost_from_eight_threads() {
    for name in ["plain", "flush", "slow_tool", "reentry"] {
        assert_eq!(scenario(&THREADS, name).succeeded().stdout, "160000 records\n", "{name}");
    }
}

#[test]
fn a_forked_child_traces_its_own_operations_only() {
    assert_eq!(scenario(&THREADS, "fork").succeeded().stdout, "3000 records\n".repeat(20));
}

#[test]
fn at_exit_the_finalizer_runs_after_the_callbacks_of_other_threads() {
    let ran = scenario(&THREADS, "exit");
    assert!(ran.status.code() == Some(3) && ran.stdout.ends_with(" records\n"), "{ran:?}");
}

#[test]
fn a_tool_is_finalized_only_once_its_callbacks_have_returned() {
    let ran = scenario(&STALLS, "finalizer").succeeded();
    assert!(ran.stdout == "joined\nfinalize after 1\n" && ran.stderr.contains("still in a callback"), "{ran:?}");
}

#[test]
fn no_operation_overtakes_the_introduction_of_its_device() {
    assert_eq!(scenario(&STALLS, "introduction").succeeded().stdout, "joined\nfinalize after 2\n");
}

#[test]
fn the_last_records_arrive_before_the_tool_is_destroyed() {
    let program = c_program("tests/tools/exits.c");
    assert_eq!(scenario(&program, "return").succeeded().stdout, "10 records\n");
    let ran = scenario(&program, "exit_in_callback");
    assert_eq!((ran.status.code(), ran.stdout.as_str()), (Some(3), "10 records\n"), "{ran:?}");
}

/// clang has an `omp-tools.h` and gcc has none.
#[test]
fn the_example_tool_prints_operations_and_totals() {
    for compiler in ["gcc", "clang-22"] {
        let tool = tool_library(compiler, &format!("libexample-{compiler}.so"), &["examples/tool.c"]);
        let output = run_with(&PROGRAM, &[("OMP_TOOL_LIBRARIES", &tool)]).succeeded().stdout;
        let lines: Vec<_> = output.lines().collect();
        let starts = ["device 0: ", "alloc: 100 ", "memset: 100 ", "memset: 50 ", "delete: 100 ", "device 0: 3 oper"];
        assert!(lines.len() == 6 && lines.iter().zip(starts).all(|(line, start)| line.starts_with(start)), "{output}");
    }
}

#[test]
fn a_rust_closure_sees_the_operations_of_the_rust_interface() -> ompmem::Result<()> {
    use ompmem::{Event, Op};
    let seen = Arc::new(Mutex::new(Vec::new()));
    let writer = seen.clone();
    let subscription = ompmem::subscribe(move |event| {
        if let Event::End { op, succeeded: true, .. } = event {
            writer.lock().unwrap().push((op.op, op.bytes));
        }
    });
    let device = ompmem::Device::default_device()?;
    let mut buffer = device.upload(&[1_u32; 8])?;
    buffer[2..].fill(7)?;
    drop((buffer, subscription));
    device.upload(&[1_u8])?;
    assert_eq!(*seen.lock().unwrap(), [(Op::Alloc, 32), (Op::Transfer, 32), (Op::Memset, 24), (Op::Delete, 32)]);
    Ok(())
}
