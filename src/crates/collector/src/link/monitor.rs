//! The monitor of an `ompmem run`: it answers the run's processes, and has a collector's thread for each profiled one.

use super::protocol::{REQUEST_BYTES, Request, Run, peer, receive, send};
use crate::life::{self, Watched};
use crate::output::open::Files;
use crate::ring::{Ring, State};
use crate::setup::Setup;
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

#[derive(Default)]
struct Monitor {
    first: FirstProcess,
    was_called: bool,
    has_failed: bool,
    /// The ranks whose plain file names are taken.
    claimed: BTreeSet<Option<u32>>,
    running: Vec<Profiled>,
    /// The collectors of programs that have ended.
    finishing: Vec<JoinHandle<io::Result<()>>>,
}

/// Takes requests until the run's first process has ended, and returns when the last profile is written.
///
/// Processes can connect from the call of `ready` on. `never_called` is called at the end of a run in which none has
/// called ompmem, unless the first was killed.
pub fn serve(run: &Run, ready: impl FnOnce(), never_called: impl Fn()) -> io::Result<()> {
    let (first, listener) = (Watched::new(run.first_process), run.listen()?);
    ready();
    let (mut monitor, mut unread) = (Monitor::default(), Vec::<OwnedFd>::new());
    let mut is_over = false;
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
                monitor.handle(request, socket.into(), pid, pid == first.pid, &never_called);
            }
        }
    }
    // A process that comes later collects for itself.
    drop((listener, unread));
    if !monitor.was_called && monitor.first == FirstProcess::WithoutLibrary {
        never_called();
    }
    while !monitor.running.is_empty() {
        life::wait(&Vec::from_iter(monitor.running.iter().map(|it| &it.process)), std::iter::empty());
        monitor.notice_ends();
    }
    monitor.await_collectors();
    Ok(())
}

impl Monitor {
    fn handle(&mut self, request: Request, socket: UnixStream, pid: u32, is_first: bool, never_called: impl Fn()) {
        let answer = |yes: bool| _ = net::send(&socket, &[yes.into()], SendFlags::NOSIGNAL);
        match request {
            Request::Loaded if is_first => self.first = FirstProcess::Loaded,
            Request::Leaving if is_first => self.first = FirstProcess::WithoutLibrary,
            Request::Finish if is_first => {
                self.notice_ends();
                self.await_collectors();
                if !self.was_called && self.first != FirstProcess::Done {
                    never_called();
                }
                self.first = FirstProcess::Done;
                answer(self.has_failed);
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
            Request::Fail => {
                self.has_failed = true;
                answer(self.first == FirstProcess::Loaded);
            }
            Request::Collect { image } => {
                self.was_called = true;
                self.stop(|earlier| earlier.process.pid == pid && earlier.image != image);
                // A process that is turned away collects for itself.
                self.running.extend(start_collector(socket, pid, image));
            }
        }
    }

    fn notice_ends(&mut self) {
        self.stop(|profiled| profiled.process.has_ended());
    }

    fn stop(&mut self, mut is_gone: impl FnMut(&Profiled) -> bool) {
        self.finishing.retain(|collector| !collector.is_finished());
        for Profiled { ring, collector, .. } in self.running.extract_if(.., |profiled| is_gone(profiled)) {
            ring.stop(State::Killed);
            self.finishing.push(collector);
        }
    }

    fn await_collectors(&mut self) {
        self.finishing.drain(..).for_each(|collector| _ = collector.join());
    }
}

fn start_collector(socket: UnixStream, pid: u32, image: u64) -> Option<Profiled> {
    let process = Some(Watched::new(pid)).filter(|process| !process.has_ended())?;
    let file = Ring::file().ok()?;
    let ring = Arc::new(Ring::shared(&file, std::process::id()).ok()?);
    let theirs = ring.clone();
    let collect = move || {
        let (message, files) = receive(&socket)?;
        let (setup, is_sent): (Setup, [bool; 3]) = serde_json::from_slice(&message)?;
        let mut files = files.into_iter();
        let files = Files::received(is_sent.map(|is_sent| is_sent.then(|| files.next()).flatten()));
        send(&socket, b"!", &[file.as_fd()])?;
        drop((socket, file));
        crate::run::run(&theirs, &setup, files, Some(pid));
        Ok(())
    };
    Some(Profiled { process, image, ring, collector: std::thread::Builder::new().spawn(collect).ok()? })
}
