//! The monitor of an `ompmem run`: it answers the run's processes, and has a collector's thread for each profiled one.

use super::protocol::{REQUEST_BYTES, Request, Run, peer, receive, send};
use super::verdict::Verdict;
use crate::gate::{Gate, NO_BLOCKS};
use crate::life::{self, Watched};
use crate::output::open::Files;
use crate::ring::{Ring, State};
use crate::setup::Setup;
use crate::text::Plain;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::JoinHandle;

struct Profiled {
    process: Watched,
    image: u64,
    ring: Arc<Ring>,
    collector: JoinHandle<io::Result<()>>,
}

/// What the run's first process has said last.
#[derive(Clone, Copy, Default, PartialEq)]
enum FirstProcess {
    /// Its program is without the library.
    #[default]
    WithoutLibrary,
    /// It will ask for the run's result.
    Loaded,
    /// It has asked, or will not.
    Done,
}

struct Monitor<'a> {
    first: FirstProcess,
    was_called: bool,
    /// What it says of a run in which that is false.
    never_called: &'a str,
    verdict: Verdict,
    /// The ranks whose plain file names are taken.
    claimed: BTreeSet<Option<u32>>,
    running: Vec<Profiled>,
    /// The collectors of programs that have ended.
    finishing: Vec<Profiled>,
}

/// Takes requests until the run's first process has ended, and returns when the last profile is written.
///
/// Processes can connect from the call of `ready` on. The run is checked if it has a `gate`. `never_called` is said at
/// the end of a run in which no process has called ompmem, unless the first was killed.
pub fn serve(run: &Run, gate: Option<Gate>, ready: impl FnOnce(), never_called: &str) -> io::Result<()> {
    let (first, listener) = (Watched::new(run.first_process), run.listen()?);
    ready();
    let ((first_state, was_called, claimed, running, finishing), verdict) = (Default::default(), Verdict::new(gate));
    let mut monitor = Monitor { first: first_state, was_called, never_called, verdict, claimed, running, finishing };
    let (mut is_over, mut unread) = (false, Vec::<OwnedFd>::new());
    while !is_over {
        let processes = Vec::from_iter(monitor.running.iter().map(|it| &it.process).chain([&first]));
        life::wait(&processes, unread.iter().chain([&listener]).map(AsFd::as_fd));
        is_over = first.has_ended();
        loop {
            match net::accept(&listener) {
                Ok(socket) => unread.push(socket),
                Err(error) => {
                    // Anything but an empty queue means that no more requests can be taken.
                    is_over |= error != Errno::AGAIN;
                    break;
                }
            }
        }
        monitor.notice_ends();
        // In the order of their connections, so that the end of the run comes after all that has led to it.
        for socket in std::mem::take(&mut unread) {
            let mut text = [0; REQUEST_BYTES];
            if net::recv(&socket, &mut text[..], RecvFlags::DONTWAIT) == Err(Errno::AGAIN) {
                unread.push(socket);
            } else if let (Ok(request), Ok(pid)) = (serde_json::from_slice(&text), peer(socket.as_fd())) {
                monitor.handle(request, socket.into(), pid, pid == first.pid);
            }
        }
    }
    // A process that comes later collects for itself.
    drop((listener, unread));
    let is_unjudged = monitor.first == FirstProcess::WithoutLibrary;
    while !monitor.running.is_empty() {
        life::wait(&Vec::from_iter(monitor.running.iter().map(|it| &it.process)), std::iter::empty());
        monitor.notice_ends();
    }
    monitor.await_collectors();
    if is_unjudged {
        monitor.judge();
    }
    monitor.verdict.write_sarif();
    Ok(())
}

impl Monitor<'_> {
    fn handle(&mut self, request: Request, socket: UnixStream, pid: u32, is_first: bool) {
        let answer = |yes: bool| _ = net::send(&socket, &[yes.into()], SendFlags::NOSIGNAL);
        match request {
            Request::Loaded if is_first => self.first = FirstProcess::Loaded,
            Request::Leaving if is_first => self.first = FirstProcess::WithoutLibrary,
            Request::Finish if is_first => {
                self.notice_ends();
                self.await_collectors();
                self.running.iter().for_each(|profiled| self.verdict.read_marks(&profiled.ring));
                if std::mem::replace(&mut self.first, FirstProcess::Done) != FirstProcess::Done {
                    self.judge();
                }
                self.verdict.write_sarif();
                answer(self.verdict.has_failed);
            }
            // It has the first process's number in another PID namespace.
            Request::Loaded | Request::Leaving | Request::Finish => {}
            Request::Called => {
                self.was_called = true;
                self.first = if is_first { FirstProcess::Done } else { self.first };
            }
            Request::Claim { rank } => {
                self.was_called = true;
                answer(self.claimed.insert(rank));
            }
            Request::Apart => {
                self.verdict.has_blocks = true;
                answer(self.verdict.writes_sarif());
            }
            Request::Fail => {
                self.verdict.has_failed = true;
                answer(self.first == FirstProcess::Loaded);
            }
            Request::Collect { image } => {
                self.was_called = true;
                self.stop(|earlier| earlier.process.pid == pid && earlier.image != image);
                // A process that is turned away collects for itself.
                self.running.extend(start_collector(socket, pid, image, &mut self.verdict));
            }
        }
    }

    /// Says so if the run has given ompmem nothing to do.
    fn judge(&mut self) {
        let is_checked = self.verdict.require_blocks(if self.was_called { NO_BLOCKS } else { self.never_called });
        if !is_checked && !self.was_called {
            process::stderr::write(format!("ompmem: {}\n", Plain(self.never_called)).as_bytes());
        }
    }

    fn notice_ends(&mut self) {
        self.stop(|profiled| profiled.process.has_ended());
    }

    fn stop(&mut self, mut is_gone: impl FnMut(&Profiled) -> bool) {
        for finished in self.finishing.extract_if(.., |profiled| profiled.collector.is_finished()) {
            self.verdict.read_marks(&finished.ring);
        }
        for profiled in self.running.extract_if(.., |profiled| is_gone(profiled)) {
            profiled.ring.stop(State::Killed);
            self.finishing.push(profiled);
        }
    }

    fn await_collectors(&mut self) {
        for Profiled { ring, collector, .. } in self.finishing.drain(..) {
            let _ = collector.join();
            self.verdict.read_marks(&ring);
        }
    }
}

fn start_collector(socket: UnixStream, pid: u32, image: u64, verdict: &mut Verdict) -> Option<Profiled> {
    let process = Some(Watched::new(pid)).filter(|process| !process.has_ended())?;
    let file = Ring::file().ok()?;
    let ring = Arc::new(Ring::shared(&file, std::process::id()).ok()?);
    let (theirs, publish, writes_sarif) = (ring.clone(), verdict.publisher(), verdict.writes_sarif());
    let collect = move || {
        let (message, files) = receive(&socket)?;
        let (mut setup, is_sent): (Setup, [bool; 3]) = serde_json::from_slice(&message)?;
        setup.requires_blocks = false;
        setup.gate.iter_mut().filter(|_| writes_sarif).for_each(|gate| gate.sarif = None);
        let mut files = files.into_iter();
        let files = Files::received(is_sent.map(|is_sent| is_sent.then(|| files.next()).flatten()));
        send(&socket, b"!", &[file.as_fd()])?;
        drop((socket, file));
        crate::run::run(&theirs, &setup, files, Some(pid), publish);
        Ok(())
    };
    Some(Profiled { process, image, ring, collector: std::thread::Builder::new().spawn(collect).ok()? })
}
