//! The requests to a run's monitor, their transport, and the side of the processes that send them.

use crate::life;
use crate::output::open::Files;
use crate::ring::Ring;
use crate::setup::Setup;
use rustix::io::retry_on_intr;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

/// Raised with every change to the records, because a program may be linked with another release than the command's.
const PROTOCOL: u32 = 8;
const ROOM_FOR_FILES: usize = rustix::cmsg_space!(ScmRights(3));
/// A request is JSON, and padded with spaces to this length.
pub const REQUEST_BYTES: usize = 64;

/// The variable that names the run to its processes.
pub const VARIABLE: &str = "OMPMEM_RUN";
/// The status with which a run ends, in place of 0, when a finding of the checker's fails it.
pub const ERROR_STATUS: u8 = 70;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Request {
    /// The run's first process has loaded the library, and will send [`Self::Finish`] when it ends by itself.
    Loaded,
    /// That process calls `exec`, and its next program may not load the library.
    Leaving,
    /// That process ends. It is answered when the profiles of all that have ended are written: has the run failed?
    Finish,
    /// A process without a profile has called ompmem.
    Called,
    /// Is this the first process of its rank that wants the files' plain names?
    Claim { rank: Option<u32> },
    /// A checked process collects for itself, so the monitor cannot tell whether any block was checked. Does the
    /// monitor write SARIF?
    Apart,
    /// A finding fails the run. Will the first process show that by its status?
    Fail,
    /// A [`Setup`] with the process's files follows, and is answered with a ring. `image` changes with `exec`.
    Collect { image: u64 },
}

/// One `ompmem run`.
pub struct Run {
    /// The process that was the command.
    pub first_process: u32,
    /// Its value of [`VARIABLE`].
    pub name: String,
}

impl Run {
    /// One whose first process is this one.
    pub fn create() -> Self {
        let first_process = std::process::id();
        Self { first_process, name: format!("{first_process}-{:016x}", RandomState::new().hash_one(first_process)) }
    }

    /// The one that this process is part of.
    pub fn from_environment() -> Option<Self> {
        let name = std::env::var(VARIABLE).ok()?;
        Some(Self { first_process: name.split_once('-')?.0.parse().ok()?, name })
    }

    fn address(&self) -> io::Result<SocketAddrUnix> {
        let mut name = io::Cursor::new([0; 64]);
        io::Write::write_fmt(&mut name, format_args!("ompmem-{PROTOCOL}-{}", self.name))?;
        Ok(SocketAddrUnix::new_abstract_name(&name.get_ref()[..name.position() as usize])?)
    }

    /// The socket that its processes connect to. Accepting does not block.
    pub(super) fn listen(&self) -> io::Result<OwnedFd> {
        let listener = new_socket(SocketFlags::NONBLOCK)?;
        net::bind(&listener, &self.address()?)?;
        net::listen(&listener, i32::MAX)?;
        Ok(listener)
    }

    /// Sends a request, and returns the monitor's process too. It uses no heap.
    fn open(&self, request: Request) -> io::Result<(UnixStream, u32)> {
        let (socket, address) = (new_socket(SocketFlags::empty())?, self.address()?);
        retry_on_intr(|| net::connect(&socket, &address))?;
        let monitor = peer(socket.as_fd())?;
        let mut text = [b' '; REQUEST_BYTES];
        serde_json::to_writer(&mut text[..], &request)?;
        retry_on_intr(|| net::send(&socket, &text, SendFlags::NOSIGNAL))?;
        Ok((socket.into(), monitor))
    }

    /// Sends a request that has no answer.
    pub fn send(&self, request: Request) {
        process::thread::uncancelled(|| drop(self.open(request)));
    }

    /// `None` if the monitor is gone, or is on another machine.
    pub fn ask(&self, request: Request) -> Option<bool> {
        process::thread::uncancelled(|| {
            let (socket, mut answer) = (self.open(request).ok()?.0, [0]);
            let (length, _) = retry_on_intr(|| net::recv(&socket, &mut answer[..], RecvFlags::empty())).ok()?;
            (length == 1).then_some(answer[0] != 0)
        })
    }

    /// A ring that the monitor reads. It has its own copies of the files afterwards.
    ///
    /// There is no time limit: a process that gave up would write the same files as a monitor that was only slow.
    pub fn collect(&self, image: u64, setup: &Setup, files: &Files) -> io::Result<Ring> {
        let (socket, monitor) = self.open(Request::Collect { image })?;
        if life::has_ended(monitor) {
            return Err(io::Error::other("the monitor's end could not be noticed"));
        }
        let files = files.descriptors();
        let message = serde_json::to_vec(&(setup, files.map(|file| file.is_some())))?;
        send(&socket, &message, &Vec::from_iter(files.into_iter().flatten()))?;
        Ring::shared(&receive(&socket)?.1.pop().ok_or(io::ErrorKind::ConnectionRefused)?, monitor)
    }
}

fn new_socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC | flags, None)?;
    process::descriptor::duplicate(socket)
}

/// The process at the other end, if it is this user's.
pub fn peer(socket: BorrowedFd) -> io::Result<u32> {
    let (pid, user) = process::descriptor::socket_peer(socket)?;
    if user == rustix::process::geteuid().as_raw() { Ok(pid) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

pub fn send(socket: &UnixStream, bytes: &[u8], files: &[BorrowedFd]) -> io::Result<()> {
    let mut room = [MaybeUninit::uninit(); ROOM_FOR_FILES];
    let mut control = SendAncillaryBuffer::new(&mut room);
    control.push(SendAncillaryMessage::ScmRights(files));
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?;
    socket.shutdown(std::net::Shutdown::Write)
}

pub fn receive(mut socket: &UnixStream) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let (mut room, mut bytes) = ([MaybeUninit::uninit(); ROOM_FOR_FILES], vec![0]);
    let mut control = RecvAncillaryBuffer::new(&mut room);
    net::recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let files = control.drain().flat_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => files.collect(),
        _ => Vec::new(),
    });
    let files = files.collect();
    io::Read::read_to_end(&mut socket, &mut bytes)?;
    Ok((bytes, files))
}
