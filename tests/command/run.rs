//! `ompmem run`.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use support::common::{Ran, compile, library_dir, on_host_devices, run};
use support::files::{assert_row, events, json, names, total};

const OMPMEM: &str = env!("CARGO_BIN_EXE_ompmem");

/// It has no path to the library, so it starts only if the library is preloaded.
static APP: LazyLock<PathBuf> = LazyLock::new(|| build("preloaded", &["-lompmem"]));

fn build(name: &str, flags: &[&str]) -> PathBuf {
    let folder = format!("-L{}", library_dir().display());
    compile("cc", name, ["tests/profiler/app.c", "-pthread", &folder].iter().chain(flags))
}

fn run_by(ompmem: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    let mut command = on_host_devices(ompmem);
    command.env_remove("LD_LIBRARY_PATH").env("XDG_CACHE_HOME", support::common::scratch());
    command.env("APP", &*APP).arg("run").args(arguments);
    command
}

fn shell(script: &str) -> Ran {
    run(&mut run_by(OMPMEM, &["sh", "-c", script]))
}

#[test]
fn arguments_arrive_unchanged() {
    let mut command = run_by(OMPMEM, &["printf", "[%s]", "--summary", "--", "", "a b", "$HOME"]);
    let output = command.arg(OsStr::from_bytes(b"\xff")).output().unwrap();
    assert_eq!(output.stdout, b"[--summary][--][][a b][$HOME][\xff]");
}

#[test]
fn the_status_is_the_programs() {
    assert_eq!(shell("exit 0").status.code(), Some(0));
    assert_eq!(shell("exit 42").status.code(), Some(42));
    for signal in [libc::SIGSEGV, libc::SIGTERM, libc::SIGPIPE, libc::SIGKILL] {
        let status = shell(&format!("ulimit -c 0; kill -{signal} $$")).status;
        assert_eq!((status.signal(), status.core_dumped()), (Some(signal), false));
    }
}

#[test]
fn a_program_that_cannot_start_gives_a_shells_status() {
    for (program, code, message) in [("no-such-program", 127, "No such file"), ("/dev/null", 126, "Permission denied")]
    {
        let ran = run(&mut run_by(OMPMEM, &["--", program]));
        assert_eq!(ran.status.code(), Some(code));
        assert!(ran.stderr.starts_with(&format!("ompmem: cannot run {program}: {message}")), "{ran:?}");
    }
}

/// Starts a script that loops after `setup`, and waits until it does.
fn looping(setup: &str, folder: &Path) -> (Child, BufReader<ChildStdout>) {
    let script = format!("{setup}; echo ready; for i in $(seq 600); do sleep 0.1; done; echo timeout");
    let mut command = run_by(OMPMEM, &["sh", "-c", &script]);
    let mut child = command.env("TMPDIR", folder).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    stdout.read_line(&mut String::new()).unwrap();
    (child, stdout)
}

#[test]
fn signals_reach_the_program() {
    let folder = tempfile::tempdir().unwrap();
    for signal in [libc::SIGTERM, libc::SIGUSR1, libc::SIGALRM] {
        let (mut child, _stdout) = looping(&format!("trap 'exit {signal}' {signal}"), folder.path());
        // SAFETY: the child has not been reaped.
        unsafe { libc::kill(child.id() as i32, signal) };
        assert_eq!(child.wait().unwrap().code(), Some(signal));
    }
    assert_eq!(names(&folder), [""; 0]);
}

#[test]
fn killing_the_command_kills_the_program() {
    let folder = tempfile::tempdir().unwrap();
    let (mut child, mut stdout) = looping(":", folder.path());
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(stdout.read_to_end(&mut Vec::new()).unwrap(), 0);
}

#[test]
fn the_program_inherits_blocked_and_ignored_signals() {
    let masks = |ignored: &str, through: &[&str]| {
        let mut command = on_host_devices("env");
        command.args([ignored, "--block-signal=USR2"]).args(through);
        run(command.args(["grep", "^Sig[BI]", "/proc/self/status"])).succeeded().stdout
    };
    for ignored in ["--ignore-signal=HUP,CHLD", "--ignore-signal=PIPE"] {
        assert_eq!(masks(ignored, &[OMPMEM, "run"]), masks(ignored, &[]));
    }
}

#[test]
fn a_closed_standard_stream_stays_closed() {
    let script = r#""$0" run sh -c 'test -e /proc/self/fd/0 || echo closed' <&-"#;
    assert_eq!(run(on_host_devices("sh").args(["-c", script, OMPMEM])).stdout, "closed\n");
}

/// The command alone, as `cargo install` leaves it.
#[test]
fn a_child_that_outlives_the_command_keeps_the_library() {
    let folder = tempfile::tempdir().unwrap();
    run(Command::new("cp").arg(OMPMEM).arg(folder.path())).succeeded();
    let [cache, temporary, foreign] = ["cache", "tmp", "foreign"].map(|name| folder.path().join(name));
    // Anyone may write there, so what it holds is not to be trusted.
    run(Command::new("mkdir").args(["-p", "-m", "777"]).args([&temporary, &foreign.join("ompmem")])).succeeded();
    let preloaded = |cache: &Path, temporary: &Path| {
        let mut command =
            run_by(folder.path().join("ompmem"), &["sh", "-c", r#""$APP" fill 1 >&2 && echo "$LD_PRELOAD""#]);
        PathBuf::from(run(command.env("XDG_CACHE_HOME", cache).env("TMPDIR", temporary)).succeeded().stdout.trim_end())
    };
    for (cache, expected) in [(&cache, &cache), (&foreign, &temporary), (&"/dev/null".into(), &temporary)] {
        let library = preloaded(cache, &temporary);
        assert!(library.starts_with(expected), "{library:?}");
        let mut later = on_host_devices(&*APP);
        later.env_remove("LD_LIBRARY_PATH").env("LD_PRELOAD", &library).args(["fill", "1"]);
        assert_eq!(run(&mut later).succeeded().stdout, "done\n");
        std::fs::write(&library, "damaged").unwrap();
        assert_eq!(preloaded(cache, &temporary), library);
    }
    assert!(preloaded("/dev/null".as_ref(), "/dev/null".as_ref()).starts_with("/proc"));
}

#[test]
fn an_existing_preload_is_kept() {
    let ran = run(run_by(OMPMEM, &["printenv", "LD_PRELOAD"]).env("LD_PRELOAD", "libm.so.6 libdl.so.2")).succeeded();
    let (ours, rest) = ran.stdout.split_once(':').unwrap();
    assert!(ours.ends_with("/libompmem.so") && rest == "libm.so.6 libdl.so.2\n", "{ran:?}");
}

#[test]
fn the_command_works_alone_and_from_any_folder() {
    let root = tempfile::tempdir().unwrap();
    let ours = library_dir().join("libompmem.so");
    for (name, library) in [("alone", None), ("a b:c", Some(&*ours)), ("$ORIGIN", Some(&ours)), ("stale", Some(&APP))] {
        let folder = root.path().join(name);
        std::fs::create_dir(&folder).unwrap();
        // A copy made by this process could be open for writing in another test's child when it is run.
        run(Command::new("cp").arg(OMPMEM).arg(&folder)).succeeded();
        if let Some(library) = library {
            std::fs::copy(library, folder.join("libompmem.so")).unwrap();
        }
        let ran = run(&mut run_by(folder.join("ompmem"), &["--summary", "sh", "-c", r#"cd / && "$APP" fill 4; true"#]));
        assert!(ran.stderr.starts_with("ompmem summary of preloaded"), "{ran:?}");
        assert_row(&ran.stderr, "By operation", "memset 4 256 B", "");
    }
}

#[test]
fn a_program_with_address_sanitizer_runs() {
    let program = build("preloaded-asan", &["-fsanitize=address", "-lompmem"]);
    let mut command = run_by(OMPMEM, &[program.to_str().unwrap(), "fill", "1"]);
    assert_eq!(run(command.env("ASAN_OPTIONS", "detect_leaks=0")).succeeded().stdout, "done\n");
}

#[test]
fn it_says_when_the_program_never_called() {
    assert_eq!(shell(r#""$APP" fill 1"#).succeeded().stderr, "");
    assert!(shell("true").stderr.starts_with("ompmem: sh never called ompmem"));

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("own.c");
    std::fs::write(&file, "int omp_get_num_devices(void);\nint main(void) { return omp_get_num_devices(); }").unwrap();
    let program = compile("cc", "static-openmp", [file.to_str().unwrap(), "-fopenmp", "-static"]);
    let ran = run(&mut run_by(OMPMEM, &["--summary", program.to_str().unwrap()])).succeeded();
    assert!(ran.stderr.contains("never called ompmem") && ran.stderr.contains("statically"), "{ran:?}");
}

#[test]
fn a_killed_program_loses_no_call() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = run_by(OMPMEM, &["--summary", "--trace", "t", APP.to_str().unwrap(), "killed"]);
    let ran = run(command.current_dir(&folder));
    assert_eq!(ran.status.signal(), Some(libc::SIGKILL));
    assert_row(&ran.stderr, "By operation", "memset 10000 625.00 KiB", "");
    assert!(ran.stderr.contains("the process was killed"), "{ran:?}");
    assert_eq!(events(folder.path().join("t"), "X").len(), 1 + 10000);

    // Without a folder for the run, the program collects for itself.
    let ran = run(command.env("TMPDIR", "/nowhere"));
    assert!(ran.stderr.contains("was ended by signal 9, before it could finish its summary"), "{ran:?}");
}

#[test]
fn the_summary_outlives_the_command_and_its_process_group() {
    let mut command = run_by(OMPMEM, &["--summary", APP.to_str().unwrap(), "stalls"]);
    let folder = tempfile::tempdir().unwrap();
    command.env("TMPDIR", folder.path()).process_group(0);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    // SAFETY: the group is the child's own, and the child has not been reaped.
    unsafe { libc::kill(-(child.id() as i32), libc::SIGKILL) };
    let stderr = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert_row(&stderr, "By operation", "memset 10000 625.00 KiB", "");
}

#[test]
fn a_program_goes_on_when_its_collector_is_killed() {
    // The collector is the command's other child.
    let script = r#""$APP" orphaned $(grep -slx "PPid:.$PPID" /proc/[0-9]*/status | cut -d/ -f3 | grep -vx $$)"#;
    assert_eq!(run(&mut run_by(OMPMEM, &["--summary", "sh", "-c", script])).succeeded().stdout, "done\n");
}

#[test]
fn a_summary_is_whole_and_in_its_place_when_its_program_has_ended() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(r#""$APP" family 2>log && {OMPMEM} report s && grep -c '^ompmem summary' log"#);
    let mut command = run_by(OMPMEM, &["--summary", "--summary-file", "s", "sh", "-c", &script]);
    let ran = run(command.current_dir(&folder)).succeeded();
    assert_row(&ran.stdout, "By operation", "memset 3 192 B", "");
    assert!(ran.stdout.ends_with("Every allocation was freed.\n3\n") && ran.stderr.is_empty(), "{ran:?}");
}

#[test]
fn programs_that_run_in_turn_keep_their_files() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"cd / && "$APP" fill 2 && "$APP" fill 3"#;
    let mut command = run_by(OMPMEM, &["--summary-file", "s.json", "--trace", "t \"é\"", "--", "sh", "-c", script]);
    run(command.current_dir(&folder)).succeeded();
    let names = names(&folder);
    let [first, second, trace, second_trace] = &names[..] else { panic!("{names:?}") };
    assert_eq!([first, trace], ["s.json", "t \"é\""]);
    let [first, second, second_trace] = [first, second, second_trace].map(|name| json(folder.path().join(name)));
    assert_eq!([&first, &second].map(|summary| total(summary, "memset", "calls")), [2, 3]);
    assert_eq!(second_trace[0]["pid"], second["process"]["pid"]);
}
