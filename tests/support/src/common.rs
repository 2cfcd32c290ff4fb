//! Building C, C++ and Fortran programs against the library, and running them under limits.

use crate::drivers::gpu;
use libtest_mimic::Trial;
use std::env::consts::ARCH;
use std::ffi::OsStr;
use std::fmt::Debug;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// A program that takes longer has hung.
const TIME_LIMIT: Duration = Duration::from_secs(120);
const MEMORY_CAP: u64 = 6 << 30;

/// A file of the repository.
pub fn source(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

/// The folder with the `libompmem.so` and `libompmem.a` that Cargo built for this test.
pub fn library_dir() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().into()
}

/// Where the programs that tests build are kept.
pub fn scratch() -> PathBuf {
    let folder = library_dir().with_file_name("test-programs");
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// What `readelf` says that the shared library needs.
pub(crate) fn needed_libraries() -> &'static str {
    static NEEDED: LazyLock<String> =
        LazyLock::new(|| run(Command::new("readelf").arg("-d").arg(library_dir().join("libompmem.so"))).stdout);
    &NEEDED
}

/// Whether the library was built with the `hip` feature.
pub fn has_hip() -> bool {
    needed_libraries().contains("libamdhip64")
}

/// Every question whether something is installed ends here. Under `OMPMEM_TEST_COMPLETE`, no is a failure.
pub(crate) fn is_there(what: impl Debug, is_there: bool) -> bool {
    let is_demanded = std::env::var_os("OMPMEM_TEST_COMPLETE").is_some_and(|value| !value.is_empty());
    assert!(is_there || !is_demanded, "{what:?} is not installed, and OMPMEM_TEST_COMPLETE is set");
    is_there
}

/// Whether a package has installed this file.
pub fn exists(path: impl AsRef<Path>) -> bool {
    is_there(path.as_ref(), path.as_ref().exists())
}

/// Something that `scripts/test.sh` installs outside the system's folders, if it is there.
pub fn dependency(path: &str) -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let root = variable("OMPMEM_TEST_DEPS").or_else(|| Some(cache?.join("ompmem-test-deps")))?;
    Some(root.join(path)).filter(|path| exists(path))
}

/// Whether `program` is on the PATH.
pub fn installed(program: &str) -> bool {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    is_there(program, std::env::split_paths(&folders).any(|folder| folder.join(program).is_file()))
}

/// The arguments that link a program against the shared library.
pub fn link_arguments() -> [String; 3] {
    let folder = library_dir().display().to_string();
    [format!("-L{folder}"), format!("-Wl,-rpath,{folder}"), "-lompmem".into()]
}

/// The `LINKER` or `RUNNER` that Cargo was given, if these tests are run by an emulator.
fn cross(tool: &str) -> Option<String> {
    let given = |tool| std::env::var(format!("CARGO_TARGET_{}_UNKNOWN_LINUX_GNU_{tool}", ARCH.to_uppercase())).ok();
    given("RUNNER").and(given(tool))
}

/// Under an emulator, programs that were built here need it too.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    match cross("RUNNER").filter(|_| Path::new(&program).starts_with(library_dir().parent().unwrap())) {
        Some(runner) => {
            let mut command = Command::new(runner);
            command.arg(program);
            command
        }
        None => Command::new(program),
    }
}

/// Whether an earlier round of `scripts/repeat.sh` has built this file. Its tests give each program a name of its own.
fn is_kept(output: &Path) -> bool {
    let changed = |path: &Path| path.metadata().and_then(|it| it.modified()).ok();
    let start = std::env::var_os("OMPMEM_TEST_KEEP_SINCE").and_then(|file| changed(file.as_ref()));
    start.is_some() && changed(output) > start
}

/// Runs a compiler in the repository's root, with warnings as errors and our headers at hand.
/// The output is `name` in [`scratch`], and is replaced whole, so tests may race.
pub fn compile(compiler: &str, name: &str, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> PathBuf {
    let folder = scratch();
    if is_kept(&folder.join(name)) {
        return folder.join(name);
    }
    let draft = tempfile::tempdir_in(&folder).unwrap();
    let mut command =
        Command::new(cross("LINKER").filter(|_| ["cc", "gcc"].contains(&compiler)).unwrap_or(compiler.into()));
    command.current_dir(source("")).args(["-g", "-Werror", "-Iinclude"]);
    if !compiler.contains("flang") {
        command.args(["-Wall", "-Wextra"]);
    }
    let arguments = Vec::from_iter(arguments.into_iter().map(|it| it.as_ref().to_owned()));
    let offload_flags = ["-fopenmp-targets", "--offload-arch", "-lomptarget"];
    if arguments.iter().any(|it| offload_flags.iter().any(|flag| it.to_string_lossy().starts_with(flag))) {
        // Otherwise the linker reads all of LLVM, which libomptarget needs, and that takes longer than compiling.
        command.arg("-Wl,--allow-shlib-undefined");
    }
    run(command.args(arguments).arg("-o").arg(draft.path().join("output"))).succeeded();
    std::fs::rename(draft.path().join("output"), folder.join(name)).unwrap();
    folder.join(name)
}

/// Builds one C file with `cc` and links it against the shared library.
pub fn c_program(file: &str) -> PathBuf {
    let name = file.trim_end_matches(".c").replace('/', "-");
    compile("cc", &name, [file, "-pthread"].map(String::from).into_iter().chain(link_arguments()))
}

/// A command that inherits none of our settings and sees two host-backed devices and no other.
pub fn on_host_devices(program: impl AsRef<OsStr>) -> Command {
    let mut command = without_settings(program);
    command.env("OMPMEM_PLUGINS", "host").env("OMPMEM_HOST_DEVICES", "2");
    command
}

/// A command that inherits no `OMP*` variable but the place of the tests' dependencies.
pub fn without_settings(program: impl AsRef<OsStr>) -> Command {
    let mut command = command(program);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"OMP") && name != "OMPMEM_TEST_DEPS" {
            command.env_remove(name);
        }
    }
    // Cargo's own value could lead to a library from another build.
    command.env("LD_LIBRARY_PATH", library_dir());
    // What a cache holds, and a driver's count of calls, are not to depend on the time or on other tests' requests.
    command.env("OMPMEM_CACHE_EXPIRY", "off");
    // A program that is killed leaves libomp's mark in /dev/shm, which would stop a later one with its process number.
    command.env("KMP_DUPLICATE_LIB_OK", "true");
    command
}

/// Caps the program's address space, so that a runaway cannot take the machine's memory.
pub fn with_memory_cap(command: &mut Command) -> &mut Command {
    let cap = libc::rlimit { rlim_cur: MEMORY_CAP, rlim_max: MEMORY_CAP };
    // SAFETY: setrlimit is safe between fork and exec.
    unsafe {
        command.pre_exec(move || match libc::setrlimit(libc::RLIMIT_AS, &cap) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        })
    }
}

/// Runs a scenario of a program written with `tests/programs/scenarios.h`, under both limits.
pub fn scenario(program: &Path, name: &str, settings: &[(&str, &str)]) -> Ran {
    run(with_memory_cap(on_host_devices(program).arg(name).envs(settings.iter().copied())))
}

/// With these, a bad access or a lost block makes a program's status 97.
pub fn memcheck_arguments() -> Vec<String> {
    let checks = [
        "-q",
        "--read-inline-info=no",
        "--error-exitcode=97",
        "--leak-check=full",
        "--show-leak-kinds=definite,indirect",
        "--errors-for-leak-kinds=definite,indirect",
    ];
    let known = format!("--suppressions={}", source("tests/common/valgrind.supp").display());
    checks.into_iter().map(String::from).chain([known]).collect()
}

/// Runs a program with one argument under memcheck. ompmem works as it does without a checker, so that its own
/// cache and stores are checked.
pub fn under_valgrind(program: &Path, argument: impl AsRef<OsStr>) -> Ran {
    let mut command = on_host_devices("valgrind");
    run(gpu::with_light_hip(&mut command)
        .env("OMPMEM_CACHE_LIMIT", "512M")
        .args(memcheck_arguments())
        .arg(program)
        .arg(argument))
}

/// The names of the scenarios in such a program's source.
pub fn scenarios_in(file: &str) -> Vec<String> {
    let text = std::fs::read_to_string(source(file)).unwrap();
    text.lines().filter_map(|line| Some(line.strip_prefix("SCENARIO(")?.split_once(')')?.0.into())).collect()
}

/// A libtest-mimic test that fails by panicking, and is ignored unless the programs are installed.
pub fn trial(name: impl Into<String>, needs: &[&str], test: impl FnOnce() + Send + 'static) -> Trial {
    let trial = Trial::test(name, || {
        test();
        Ok(())
    });
    trial.with_ignored_flag(!needs.iter().all(|program| installed(program)))
}

/// The `main` of a test program. Each group's name goes in front of those of its tests.
pub fn run_groups<const N: usize>(groups: [(&str, Vec<Trial>); N]) -> ! {
    let named = groups.into_iter().flat_map(|(group, trials)| trials.into_iter().map(move |it| it.with_kind(group)));
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), named.collect()).exit()
}

/// How a program ended, and what it printed.
#[derive(Debug)]
pub struct Ran {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.status.success(), "{}: {}\n{}{}", self.command, self.status, self.stdout, self.stderr);
        self
    }
}

/// Runs a command to its end. One that hangs is killed with its children, and fails the test.
pub fn run(command: &mut Command) -> Ran {
    run_within(command, TIME_LIMIT)
}

pub fn run_within(command: &mut Command, limit: Duration) -> Ran {
    let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap()).process_group(0);
    // SAFETY: prctl is safe between fork and exec. With it, an interrupted test leaves no child behind.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        })
    };
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let has_hung = kill_after(child.id(), limit);
    let status = child.wait().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    assert!(!has_hung, "{command:?} was still running after {limit:?}\n{stdout}{stderr}");
    Ran { command: format!("{command:?}"), status, stdout, stderr }
}

/// Waits for the end of a child that leads a process group, without reaping it. Returns whether it had to be killed.
fn kill_after(child: u32, limit: Duration) -> bool {
    let (running, ended) = mpsc::channel::<()>();
    let watchdog = std::thread::spawn(move || {
        let has_hung = ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout);
        if has_hung {
            // SAFETY: the group is the child's own, and the child is not reaped before this thread has ended.
            unsafe { libc::kill(-(child as i32), libc::SIGKILL) };
        }
        has_hung
    });
    // SAFETY: the result goes to a local of the right type, for which zeros are valid.
    while unsafe { libc::waitid(libc::P_PID, child, &mut std::mem::zeroed(), libc::WEXITED | libc::WNOWAIT) } != 0 {
        assert_eq!(std::io::Error::last_os_error().kind(), std::io::ErrorKind::Interrupted);
    }
    drop(running);
    watchdog.join().unwrap()
}
