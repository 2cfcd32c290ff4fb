//! The checker in a program that is linked with ompmem and has no OpenMP runtime.

use crate::{ERROR_STATUS, OMPMEM, assert_said, place};
use libtest_mimic::Trial;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use support::common::{self, Ran, on_host_devices, run, trial, with_memory_cap, without_settings};
use support::drivers::SETUPS;
use support::files::table;

const SCENARIOS: &str = "tests/check/scenarios.c";

pub fn program() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| common::c_program(SCENARIOS))
}

/// For scenarios that limit their address space. The collector's thread would reserve 64 MiB of it whenever it starts.
const ONE_ARENA: (&str, &str) = ("MALLOC_ARENA_MAX", "1");

fn checked(name: &str, settings: &[(&str, &str)]) -> Ran {
    common::scenario(program(), name, &[&[("OMPMEM_CHECK", "on")], settings].concat())
}

fn under_command(script: &str) -> Ran {
    run(with_memory_cap(on_host_devices(OMPMEM).args(["run", "--check", "sh", "-c", script]).arg(program())))
}

/// `prepare` chooses the device. Each block of pinned or shared memory that it lacks is a failed call.
fn on_any_device(prepare: impl Fn(&mut Command), has_every_kind: bool) {
    let mut command = without_settings(program());
    prepare(&mut command);
    let ran = run(command.arg("on_any_device").env("OMPMEM_CHECK", "on"));
    let counts = if has_every_kind { "1 warning, 5016" } else { "3 warnings, 5006" };
    assert_said(
        &ran,
        0,
        &["never written: 16 bytes at offset 1048560", &format!(": 0 errors, {counts} blocks checked")],
    );
    assert!(!ran.stderr.contains("Not checked"), "{}", ran.stderr);
}

fn damage_on_a_driver(prepare: impl Fn(&mut Command)) {
    let mut command = without_settings(program());
    prepare(&mut command);
    let ran = run(command.arg("damage_on_any_device").env("OMPMEM_CHECK", "on"));
    let written = |kind, block| format!("{kind}: 2 bytes were written at offset -3 of a {block} bytes");
    let after = "overrun: 2 bytes were written at offset 5242880 ";
    let small = written("underrun", "block of 100");
    let [large, stale] =
        [written("underrun", "block of 5242880"), written("write after free", "freed block of 5242880")];
    assert_said(&ran, ERROR_STATUS, &[&small, &large, after, &stale, ": 5 errors, 0 warnings"]);
    // Another thread may verify it, while the program goes on to any later call.
    let found = "found: when it left the quarantine, with the program in ";
    assert_said(&ran, ERROR_STATUS, &[&written("write after free", "freed block of 70000"), found]);
    assert!(!ran.stderr.contains("unknown"), "{}", ran.stderr);
}

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    for &(name, prepare) in SETUPS {
        let is_missing = prepare(&mut Command::new("true")).is_err();
        let test = move || {
            on_any_device(|command| prepare(command).unwrap(), name != "opencl_coarse_svm");
            // Nothing vouches for a guard on the heap.
            if name != "two_host_devices" {
                damage_on_a_driver(|command| prepare(command).unwrap());
            }
        };
        tests.push(trial(format!("{name}::blocks_of_every_kind"), &[], test).with_ignored_flag(is_missing));
    }
    let named = std::env::var("OMPMEM_PLUGINS").ok().filter(|plugins| plugins != "host");
    let is_missing = named.is_none();
    let test = move || {
        let prepare = |command: &mut Command| {
            command
                .env("OMPMEM_PLUGINS", named.as_ref().unwrap())
                .envs(std::env::var_os("LD_LIBRARY_PATH").map(|it| ("LD_LIBRARY_PATH", it)));
        };
        // Only OpenCL may lack a kind. The checker must not change which, so that is asked without it.
        let mut unchecked = without_settings(program());
        prepare(&mut unchecked);
        let has_every_kind = run(unchecked.arg("has_every_kind")).succeeded().stdout == "yes";
        assert!(has_every_kind || named.as_ref().unwrap().contains("opencl"));
        on_any_device(prepare, has_every_kind);
        damage_on_a_driver(prepare);
    };
    tests.push(trial("named_plugin::blocks_of_every_kind", &[], test).with_ignored_flag(is_missing));
    tests.push(trial("one_rank_fails_the_job", &["mpirun"], ranks));

    let mut add = |name: &str, test: fn()| tests.push(trial(name, &[], test));
    add("guards_start_at_the_exact_byte_and_equal_findings_are_counted", || {
        let ran = checked("every_size_and_edge", &[]);
        let edges = ["1 byte was written at offset -256 of a block of 10 ", "1 byte was written at offset 265 of a"];
        assert_said(
            &ran,
            ERROR_STATUS,
            &["offset 1 of a block of 1 bytes", edges[0], edges[1], ": 3 errors, 0 warnings"],
        );
        assert!(table(&ran.stderr, "Findings")[0].starts_with("error overrun 11 overrun (scenarios.c:"), "{ran:?}");
        assert_eq!(ran.stderr.matches("error: ").count(), 3);
    });
    add("a_copy_from_one_guard_to_another_shows", || {
        assert_said(
            &checked("guard_copied_to_guard", &[]),
            ERROR_STATUS,
            &["8 bytes were written at offset 80 ", "1 error"],
        );
    });
    add("a_live_block_is_verified_at_exit_and_output_is_not_lost", || {
        let ran = checked("live_at_exit", &[]);
        assert_said(&ran, ERROR_STATUS, &["overrun", "found: at exit", "1 error, 1 warning", "Leaks:"]);
        assert_eq!(ran.stdout, "buffered");
        assert_said(&checked("in_an_exit_handler", &[]), ERROR_STATUS, &["overrun", "1 error"]);
    });
    add("the_status_is_the_programs_own_unless_that_is_0", || {
        assert_said(&checked("own_status", &[]), 3, &["1 error"]);
        assert_said(&under_command("$0 own_status"), 3, &["1 error"]);
        // A script sees what it would without the checker.
        let ran = under_command("$0 guard_copied_to_guard && echo went on");
        assert_said(&ran, ERROR_STATUS, &["1 error"]);
        assert_eq!(ran.stdout, "went on\n");
        let ran = checked("guard_copied_to_guard", &[("OMPMEM_CHECK", "off")]).succeeded();
        assert_eq!(ran.stderr, "");
    });
    add("the_status_is_70_however_the_first_process_ends", || {
        let error = "$0 guard_copied_to_guard";
        for script in [format!("exec {error}"), format!("exec bash -c '{error}; :' $0"), format!("{error}; exec true")]
        {
            assert_said(&under_command(&script), ERROR_STATUS, &["1 error"]);
        }
        // This shell is without the library, so the program has to show the error itself.
        let ran = under_command(&format!("exec env -u LD_PRELOAD sh -c '{error}; echo $?' $0"));
        assert_eq!(ran.succeeded().stdout, "70\n");
        assert_said(&checked("without_exit_handlers", &[]), ERROR_STATUS, &["1 error"]);
        assert_said(&under_command("$0 on_any_device; :"), 0, &["0 errors"]);
    });
    add("an_error_is_printed_before_a_crash", || {
        for ran in [checked("crash", &[]), under_command("exec $0 crash")] {
            assert!(ran.status.signal() == Some(libc::SIGKILL) && ran.stderr.contains("error: overrun"), "{ran:?}");
        }
    });
    add("the_quarantine_is_bounded", || {
        let found = ["8 bytes were written at offset 8 of a freed block", "found: when it left the quarantine"];
        assert_said(&checked("evicted_by_count", &[]), ERROR_STATUS, &[found[0], found[1], "1 error, 0 warnings"]);
        let later = ["1 byte was written at offset 100 ", "of a freed block of 200 bytes", "3 errors, 0 warnings"];
        assert_said(&checked("evicted_by_its_like", &[]), ERROR_STATUS, &[&found[..], &later].concat());
        let ran = checked("evicted_by_size", &[("OMPMEM_QUARANTINE", "4 m"), ("OMPMEM_CACHE_LIMIT", "0"), ONE_ARENA]);
        let note = "Not checked: - Writes to freed blocks that do not fit OMPMEM_QUARANTINE, which is 4.00 MiB";
        assert_said(&ran, ERROR_STATUS, &[found[0], found[1], "1 error, 0 warnings, 202 blocks checked", note]);
    });
    add("the_quarantine_makes_room_and_a_full_device_is_no_error", || {
        let parts =
            ["found: when the quarantine was emptied", "warning: failed call: omp_target_alloc", "1 error, 1 warning"];
        assert_said(&checked("memory_is_short", &[ONE_ARENA]), ERROR_STATUS, &parts);
    });
    add("padding_and_partly_used_arrays_take_one_row", || {
        let ran = checked("padding_and_parts", &[]);
        assert_said(&ran, 0, &["0 errors, 1 warning", "only in part:", "100 7992 of 8000 bytes from offset 8 "]);
        assert_eq!(ran.stderr.lines().count(), 5, "{}", ran.stderr);
    });
    add("threads_lose_no_finding", || {
        let ran = checked("threads", &[]);
        assert_said(&ran, ERROR_STATUS, &["1 error, 0 warnings, 12000 blocks checked", "error overrun 24 "]);
    });
    add("a_child_reports_only_its_own", || {
        assert_said(
            &checked("forked", &[]),
            ERROR_STATUS,
            &["0 errors, 0 warnings, 1 block", "overrun", "1 error, 0 warn"],
        );
    });
    add("a_refused_call_may_end_the_program", || {
        let [call, caller] = ["refused", "caller"].map(|word| place(SCENARIOS, word).unwrap());
        let stack = format!("is abort\n    in ignores_the_result ({call})\n    in refused ({caller})\n    in main (");
        for check in ["on", "off"] {
            let ran = checked("refused", &[("OMPMEM_ERRORS", "Abort"), ("OMPMEM_CHECK", check)]);
            assert!(ran.status.signal() == Some(libc::SIGABRT) && ran.stdout.is_empty(), "{ran:?}");
            assert!(
                ran.stderr.contains("omp_target_memset: 101 bytes") && ran.stderr.contains(&stack),
                "{}",
                ran.stderr
            );
        }
        let ran = checked("refused", &[("OMPMEM_ERRORS", "return")]);
        assert_said(&ran, ERROR_STATUS, &["warning: failed call", "error: refused call", &call, "1 error, 1 warning"]);
        assert_eq!((ran.stderr.matches("101 bytes").count(), &ran.stdout[..]), (1, "went on\n"));
    });
    tests
}

fn ranks() {
    for is_outside in [false, true] {
        let launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", "2"];
        let checker = [OMPMEM, "run", "--check", "--"];
        let words = if is_outside { [&checker[..], &launcher].concat() } else { [&launcher[..], &checker].concat() };
        let mut job = on_host_devices(words[0]);
        job.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
        let ran = run(job.args(&words[1..]).arg(program()).arg("odd_ranks"));
        assert_said(&ran, ERROR_STATUS, &["ompmem: rank 1: error: overrun", ", rank 1 (process ", "1 error"]);
        assert!(!ran.stderr.contains("rank 0: error"), "{}", ran.stderr);
    }
}
