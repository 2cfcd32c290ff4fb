//! Starts the program so that the library describes it, and sees to it that the program does no work.

use super::file::Code;
use crate::outcome::Result;
use crate::run::{library::Library, preload};
use collector::diagnosis::{self, Diagnosis, Question};
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

/// The settings that would make the library write a file of the user's.
const OUTPUTS: [&str; 4] = ["OMPMEM_SUMMARY_FILE", "OMPMEM_TRACE", "OMPMEM_SARIF", "OMPMEM_WRITE_SUPPRESSIONS"];
/// How long the libraries and the devices may take to start.
const PATIENCE: Duration = Duration::from_secs(120);
/// So many of a program's last lines are shown if it ends without an answer.
const LAST_LINES: usize = 5;

pub fn diagnose(words: &[OsString], runs_to_first_directive: bool) -> Result<Diagnosis> {
    let program = words[0].display();
    let path = find(words[0].as_ref()).ok_or(format!("cannot find the program {program}"))?;
    if let Some(why) = obstacle(&path, runs_to_first_directive) {
        return Err(format!("{program} {why}").into());
    }
    let folder = tempfile::tempdir()?;
    let (file, output) = (folder.path().join("diagnosis"), folder.path().join("output"));
    // SAFETY: it has no preconditions.
    let question = Question { file, runs_to_first_directive, commands_group: unsafe { libc::getpgrp() } };
    let library = Library::find()?;
    let mut command = Command::new(&words[0]);
    preload(&mut command, &library.path_while_we_live());
    OUTPUTS.iter().for_each(|name| _ = command.env_remove(name));
    command.args(&words[1..]).env("OMPMEM_CHECK", "on").env(diagnosis::VARIABLE, serde_json::to_string(&question)?);
    let log = File::create(&output)?;
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    let status = wait(command, (!runs_to_first_directive).then_some(PATIENCE))
        .map_err(|error| format!("cannot run {program}: {error}"))?;
    match std::fs::read(&question.file) {
        Ok(answer) => Ok(serde_json::from_slice(&answer)?),
        Err(_) if status.success() && runs_to_first_directive => {
            Ok(Diagnosis { is_supported: true, ..Diagnosis::default() })
        }
        Err(_) => {
            let output = String::from_utf8_lossy(&std::fs::read(output)?).into_owned();
            let last = Vec::from_iter(output.lines().skip(output.lines().count().saturating_sub(LAST_LINES)));
            Err(format!("{program} ended ({status}) before it could be examined. It printed: {}", last.join(" | "))
                .into())
        }
    }
}

/// The file that `exec` would start.
fn find(program: &Path) -> Option<PathBuf> {
    if program.components().count() > 1 {
        return program.is_file().then(|| program.into());
    }
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// Why the library would not get into it, or would stop the wrong program.
fn obstacle(path: &Path, may_run: bool) -> Option<&'static str> {
    let is_privileged = path.metadata().is_ok_and(|it| it.permissions().mode() & (libc::S_ISUID | libc::S_ISGID) != 0);
    match Code::read(path) {
        _ if is_privileged => {
            Some("is set-user-ID or set-group-ID, so nothing can be preloaded into it. Link it with -lompmem")
        }
        Ok(code) if !code.has_loader => Some(
            "is linked statically or is a library, so nothing can be preloaded into it. Link a program dynamically; for \
             a library, name the program that loads it, after --run",
        ),
        Err(_) if !may_run => {
            Some("is a script. Name the program that it starts, or add --run to run it up to its first directive")
        }
        _ => None,
    }
}

/// Runs it in a process group of its own, and leaves nothing of that group behind.
fn wait(mut command: Command, patience: Option<Duration>) -> std::io::Result<ExitStatus> {
    // SAFETY: the closure makes only a system call. The terminal's interrupt reaches this process alone.
    let command = unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))) };
    let mut child = command.process_group(0).spawn()?;
    let group = child.id() as libc::pid_t;
    // SAFETY: it takes no pointer.
    let kill = move || _ = unsafe { libc::killpg(group, libc::SIGKILL) };
    if let Some(patience) = patience {
        std::thread::spawn(move || {
            std::thread::sleep(patience);
            kill();
        });
    }
    child.wait().inspect(|_| kill())
}
