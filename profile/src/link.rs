//! Handing a program's profile to the collector of `ompmem run`, over a socket that only this machine has.
//!
//! The program sends its [`Setup`] with its stderr and its open files, and gets the ring back.

use crate::collector::{self, Files, Setup};
use crate::life;
use crate::ring::Ring;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

/// Raised with every change to the records, because a program may be linked with another release than the command's.
const PROTOCOL: u32 = 2;
const PATIENCE: Duration = Duration::from_secs(10);
const ROOM_FOR_FILES: usize = rustix::cmsg_space!(ScmRights(3));

/// The file that a process leaves in the run's folder when the checker has found an error,
pub const ERROR_MARK: &str = "error";
/// and the status with which the run then ends, in place of 0.
pub const ERROR_STATUS: u8 = 70;

fn address(run_folder: &Path) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{}-{PROTOCOL}", run_folder.file_name().unwrap_or_default().display()))
}

/// The process at the other end, if it is this user's and its end can be noticed.
fn peer(socket: &UnixStream) -> io::Result<u32> {
    socket.set_read_timeout(Some(PATIENCE))?;
    let (pid, user) = process::socket_peer(socket.as_fd())?;
    let is_fit = user == rustix::process::geteuid().as_raw() && !life::has_ended(pid);
    if is_fit { Ok(pid) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

fn send(socket: &UnixStream, bytes: &[u8], files: &[BorrowedFd]) -> io::Result<()> {
    let mut room = [MaybeUninit::uninit(); ROOM_FOR_FILES];
    let mut control = SendAncillaryBuffer::new(&mut room);
    control.push(SendAncillaryMessage::ScmRights(files));
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, net::SendFlags::NOSIGNAL)?;
    socket.shutdown(std::net::Shutdown::Write)
}

fn receive(mut socket: &UnixStream) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let (mut room, mut bytes) = ([MaybeUninit::uninit(); ROOM_FOR_FILES], vec![0]);
    let mut control = RecvAncillaryBuffer::new(&mut room);
    net::recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, net::RecvFlags::CMSG_CLOEXEC)?;
    let files = control.drain().flat_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => files.collect(),
        _ => Vec::new(),
    });
    let files = files.collect();
    io::Read::read_to_end(&mut socket, &mut bytes)?;
    Ok((bytes, files))
}

/// The program's side. The collector has its own copies of the files afterwards.
pub fn connect(run_folder: &Path, setup: &Setup, files: &Files) -> io::Result<Ring> {
    let socket = UnixStream::connect_addr(&address(run_folder)?)?;
    let collector = peer(&socket)?;
    let files = files.descriptors();
    let message = serde_json::to_vec(&(setup, files.map(|file| file.is_some())))?;
    send(&socket, &message, &Vec::from_iter(files.into_iter().flatten()))?;
    Ring::shared(&receive(&socket)?.1.pop().ok_or(io::ErrorKind::ConnectionRefused)?, collector)
}

fn collect(socket: UnixStream, pid: u32) -> io::Result<()> {
    let (message, files) = receive(&socket)?;
    let (setup, is_sent): (Setup, [bool; 3]) = serde_json::from_slice(&message)?;
    let mut files = files.into_iter();
    let files = Files::received(is_sent.map(|is_sent| is_sent.then(|| files.next()).flatten()));
    let file = Ring::file()?;
    let ring = Ring::shared(&file, std::process::id())?;
    send(&socket, b"!", &[file.as_fd()])?;
    drop((socket, file));
    collector::run(&ring, &setup, files, Some(pid));
    Ok(())
}

/// Collects for every process that connects before `command` is closed at its other end.
///
/// `command` gets a byte once processes can connect. It is closed when the work is done for those that have ended by
/// then, and the function returns when the last one has ended.
pub fn serve(run_folder: &Path, mut command: UnixStream) -> io::Result<()> {
    // A program takes the process that listens for its collector.
    let listener = UnixListener::bind_addr(&address(run_folder)?)?;
    io::Write::write_all(&mut command, b"!")?;
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        loop {
            let mut waiting = [PollFd::new(&listener, PollFlags::IN), PollFd::new(&command, PollFlags::IN)];
            if rustix::io::retry_on_intr(|| poll(&mut waiting, None)).is_err() || waiting[0].revents().is_empty() {
                break;
            }
            // A process that is turned away collects for itself.
            let Ok((socket, _)) = listener.accept() else { break };
            let Ok(pid) = peer(&socket) else { continue };
            let thread = std::thread::Builder::new().spawn_scoped(scope, move || collect(socket, pid));
            threads.extend(thread.map(|thread| (pid, thread)));
            threads.retain(|(_, thread)| !thread.is_finished());
        }
        drop(listener);
        for (_, thread) in threads.into_iter().filter(|&(pid, _)| life::has_ended(pid)) {
            let _ = thread.join();
        }
        drop(command);
    });
    Ok(())
}
