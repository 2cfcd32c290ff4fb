//! `ompmem run`.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use support::common::{Ran, compile, library_dir, link_arguments, on_host_devices, run};
use support::files::{assert_row, events, json, names, total};

const OMPMEM: &str = env!("CARGO_BIN_EXE_ompmem");

/// It has no path to the library, so it starts only if the library is preloaded.
static APP: LazyLock<PathBuf> = LazyLock::new(|| build("preloaded", &["-lompmem"]));

fn build(name: &str, flags: &[&str]) -> PathBuf {
    let folder = format!("-L{}", library_dir().display());
    compile("cc", name, ["tests/profiler/app.c", "-pthread", &folder].iter().chain(flags))
}

static LIVES: LazyLock<PathBuf> =
    LazyLock::new(|| compile("cc", "run-lives", ["tests/profiler/lives.c".into()].into_iter().chain(link_arguments())));

fn run_by(ompmem: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    let mut command = on_host_devices(ompmem);
    command.env_remove("LD_LIBRARY_PATH").env("XDG_CACHE_HOME", support::common::scratch());
    command.env("APP", &*APP).env("LIVES", &*LIVES).arg("run").args(arguments);
    command
}

fn shell(script: &str) -> Ran {
    run(&mut run_by(OMPMEM, &["sh", "-c", script]))
}

/// Its stderr up to the end of the monitor, which may write after the program has gone.
fn whole_stderr(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stderr).unwrap()
}

/// The monitor of the one run whose command line has `word`. It has the command's arguments still.
fn monitor(word: &Path) -> i32 {
    let pids = names("/proc").into_iter().filter_map(|name| name.parse().ok());
    let is_it = |pid: &i32| {
        let line = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        line.starts_with(OMPMEM) && line.contains(word.to_str().unwrap())
    };
    let [pid] = Vec::from_iter(pids.filter(is_it))[..] else { panic!("no single monitor") };
    pid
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
        let stderr = whole_stderr(&mut run_by(OMPMEM, &["--", program]));
        assert!(stderr.starts_with(&format!("ompmem: cannot run {program}: {message}")), "{stderr}");
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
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
    assert_eq!(names(&folder), [""; 0]);
}

#[test]
fn a_signal_that_is_sent_once_arrives_once() {
    for (option, to) in
        ["--", "--summary", "--check"].into_iter().flat_map(|it| ["pid", "group", "all"].map(|to| (it, to)))
    {
        let word = tempfile::tempdir().unwrap();
        let mut command = run_by(OMPMEM, &[option, LIVES.to_str().unwrap(), "signals"]);
        command.arg(word.path()).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut child, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let pid = child.id() as i32;
        assert_eq!(line, format!("{pid}\n"));
        let targets = match to {
            "pid" => vec![pid],
            "group" => vec![-pid],
            _ => vec![monitor(word.path()), pid],
        };
        // SAFETY: these are the processes of this run, which waits for its input to end.
        targets.into_iter().for_each(|target| _ = unsafe { libc::kill(target, libc::SIGRTMIN()) });
        let output = child.wait_with_output().unwrap();
        assert_eq!((&output.stdout[..], output.stderr.is_empty()), (&b"1\n"[..], option == "--"), "{option} {to}");
    }
}

#[test]
fn the_program_finds_no_child_that_it_did_not_start() {
    for is_subreaper in [0usize, 1] {
        let mut command = on_host_devices("env");
        command.args(["--block-signal=CHLD", OMPMEM, "run", "--check"]).arg(&*LIVES).arg("childless");
        // SAFETY: prctl is safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                libc::prctl(libc::PR_SET_CHILD_SUBREAPER, is_subreaper);
                Ok(())
            })
        };
        run(&mut command).succeeded();
    }
}

#[test]
fn the_monitor_keeps_none_of_the_programs_pipes_open() {
    let script = r#"exec "$0" run sh -c 'exec >&- 7>&-; read line' 7>&1"#;
    let mut command = on_host_devices("sh");
    command.args(["-c", script, OMPMEM]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    assert_eq!(child.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap(), 0);
    child.wait().unwrap();
}

#[test]
fn a_limit_on_file_size_does_not_stop_the_program() {
    let folder = tempfile::tempdir().unwrap();
    run(Command::new("cp").arg(OMPMEM).arg(folder.path())).succeeded();
    let limited = |option| {
        let mut command = on_host_devices("sh");
        command.args(["-c", "ulimit -f 100; ./ompmem run $0 echo ran", option]).current_dir(&folder);
        run(command.env("XDG_CACHE_HOME", folder.path()).env("TMPDIR", folder.path()))
    };
    let ran = limited("--").succeeded();
    assert!(ran.stdout == "ran\n" && ran.stderr.contains("File too large") && ran.stderr.contains("without ompmem"));
    let ran = limited("--check");
    assert!(ran.status.code() == Some(1) && ran.stdout.is_empty() && ran.stderr.contains("File too large"), "{ran:?}");
    assert_eq!(run(Command::new("find").args([".", "-type", "f"]).current_dir(&folder)).stdout, "./ompmem\n");
}

#[test]
fn a_blank_path_is_refused() {
    let ran = run(&mut run_by(OMPMEM, &["--trace", " ", "echo", "ran"]));
    assert!(ran.status.code() == Some(2) && ran.stderr.contains("--trace") && ran.stdout.is_empty(), "{ran:?}");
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
        let ran = run(&mut run_by(folder.join("ompmem"), &["--all", "sh", "-c", r#"cd / && "$APP" fill 4; true"#]));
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
    for words in [&[program.to_str().unwrap()][..], &["env", "-u", "LD_PRELOAD", "true"], &["bash", "-c", ":"]] {
        let stderr = whole_stderr(run_by(OMPMEM, &["--summary"]).args(words));
        assert!(stderr.matches("never called ompmem").count() == 1 && stderr.contains("statically"), "{stderr}");
    }
    assert_eq!(whole_stderr(&mut run_by(OMPMEM, &["sh", "-c", "kill $$"])), "");
}

#[test]
fn a_killed_program_loses_no_call() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = run_by(OMPMEM, &["--summary", "--trace", "t", APP.to_str().unwrap(), "killed"]);
    let stderr = whole_stderr(command.current_dir(&folder));
    assert_row(&stderr, "By operation", "memset 10000 625.00 KiB", "");
    assert!(stderr.contains("the process was killed"), "{stderr}");
    assert_eq!(events(folder.path().join("t"), "X").len(), 1 + 10000);

    // A script's end waits for the profile, and so does a report.
    let ran = run(&mut run_by(OMPMEM, &["--summary", "sh", "-c", r#""$APP" killed; :"#])).succeeded();
    assert_row(&ran.stderr, "By operation", "memset 10000 625.00 KiB", "");
    let ran = run(run_by(OMPMEM, &["--summary-file", "s", APP.to_str().unwrap(), "killed"]).current_dir(&folder));
    assert_eq!(ran.status.signal(), Some(libc::SIGKILL));
    let ran = run(on_host_devices(OMPMEM).args(["report", "s"]).current_dir(&folder)).succeeded();
    assert_row(&ran.stdout, "By operation", "memset 10000 625.00 KiB", "");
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
    let word = tempfile::tempdir().unwrap();
    let mut command = run_by(OMPMEM, &["--summary", "sh", "-c", r#"echo; read pid; "$APP" orphaned $pid"#]);
    let mut child = command.arg(word.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    writeln!(child.stdin.as_mut().unwrap(), "{}", monitor(word.path())).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"done\n"[..]));
}

#[test]
fn a_summary_is_whole_and_in_its_place_when_its_program_has_ended() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(r#""$APP" family 2>log && {OMPMEM} report s --all && grep -c '^ompmem summary' log"#);
    let mut command = run_by(OMPMEM, &["--all", "--summary-file", "s", "sh", "-c", &script]);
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
