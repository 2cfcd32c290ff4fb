//! Asks this user's other processes for the GPU memory in their caches, as ranks that share a GPU must.
//!
//! They share one file, which holds a counter of requests.
//!
//! - A process with cached blocks is a [`Holder`]. It has a read lock on the byte whose offset is the count that it
//!   saw, and sleeps on the counter as a futex.
//! - A process that needs memory adds one to the counter, and waits until no byte up to the old count is locked.
//! - The kernel drops the lock of a process that dies.
//! - A lock belongs to the open file, which its mapping keeps open. So no descriptor stays for the program to close,
//!   and a child inherits neither.
//!
//! Without the file, as in a container with no `/dev/shm`, blocks still [expire](super::expiry).

use process::thread::{uncancelled, wait_until, without_signals};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// How long a request waits for a holder, which may be stopped in a debugger. The allocation then fails as it would have.
const PATIENCE: Duration = Duration::from_secs(5);
const BYTES: usize = size_of::<AtomicU32>();

/// The counter of requests, as the address of its mapping.
struct Counter(usize);

impl Counter {
    /// With the file, which is for locks. Only a holder `creates` it.
    fn open(creates: bool) -> Option<(Self, File)> {
        // SAFETY: it has no preconditions.
        let user = unsafe { libc::geteuid() };
        let mut options = File::options();
        options.read(true).write(true).create(creates).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let file = options.open(format!("/dev/shm/ompmem-{user}-caches")).ok()?;
        let metadata = file.metadata().ok().filter(|it| it.is_file() && it.uid() == user && it.mode() & 0o077 == 0)?;
        if metadata.len() < BYTES as u64 && !reserve(&file) {
            return None;
        }
        let (access, descriptor) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: the kernel chooses the address, and the advice is for that mapping alone.
        unsafe {
            let address = libc::mmap(std::ptr::null_mut(), BYTES, access, libc::MAP_SHARED, descriptor, 0);
            (address != libc::MAP_FAILED).then(|| {
                libc::madvise(address, BYTES, libc::MADV_DONTFORK);
                (Self(address as usize), file)
            })
        }
    }

    fn get(&self) -> &AtomicU32 {
        // SAFETY: the mapping starts at a page and lives as long as `self`, and the file has the counter's bytes.
        unsafe { &*(self.0 as *const AtomicU32) }
    }

    fn futex(&self, operation: i32, value: u32, patience: Duration) {
        let timeout = libc::timespec { tv_sec: patience.as_secs() as _, tv_nsec: patience.subsec_nanos().into() };
        // SAFETY: the word is mapped, and the timeout is a local.
        unsafe { libc::syscall(libc::SYS_futex, self.0, operation, value, &timeout) };
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        // SAFETY: the mapping is this counter's, and nothing borrows it any more.
        unsafe { libc::munmap(self.0 as *mut _, BYTES) };
    }
}

/// Gives a new file its bytes, so that touching them cannot raise SIGBUS. Past `ulimit -f`, trying would raise SIGXFSZ.
fn reserve(file: &File) -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a local, and the descriptor is open.
    unsafe {
        libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit);
        limit.rlim_cur >= BYTES as u64 && without_signals(|| libc::fallocate(file.as_raw_fd(), 0, 0, BYTES as i64)) == 0
    }
}

/// Sets or tests a lock on the bytes `first..=last`. Returns the type that the kernel leaves in the request.
fn lock(file: &File, command: i32, kind: i32, first: u32, last: u32) -> Option<i32> {
    let (l_start, l_len) = (first.into(), i64::from(last) - i64::from(first) + 1);
    let mut request = libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start, l_len, l_pid: 0 };
    // SAFETY: the descriptor is open, and both commands take such a request.
    (unsafe { libc::fcntl(file.as_raw_fd(), command, &mut request) } == 0).then_some(request.l_type.into())
}

/// While it lives, other processes know that this one has cached blocks. It has the counter and the count that it saw.
pub(super) struct Holder(Option<(Counter, u32)>);

impl Holder {
    pub(super) fn announce() -> Self {
        Self(Counter::open(true).and_then(|(counter, file)| {
            let seen = counter.get().load(SeqCst);
            lock(&file, libc::F_OFD_SETLK, libc::F_RDLCK, seen, seen).map(|_| (counter, seen))
        }))
    }

    /// Sleeps for `period`, unless a process asks for memory. Returns whether one has.
    pub(super) fn wait_for_request(&self, period: Duration) -> bool {
        let Some((counter, seen)) = &self.0 else {
            std::thread::sleep(period);
            return false;
        };
        counter.futex(libc::FUTEX_WAIT, *seen, period);
        counter.get().load(SeqCst) != *seen
    }
}

/// Has every holder empty its cache, and waits for that.
///
/// Try a failed allocation again afterwards even if there was none: one may have emptied its cache a moment before.
#[cold]
pub(super) fn ask_for_memory() {
    /// Holders that saw a lower count have let a request run out, and are not waited for again.
    static FIRST_AWAITED: AtomicU32 = AtomicU32::new(0);
    uncancelled(|| {
        let Some((counter, file)) = Counter::open(false) else { return };
        let last = counter.get().fetch_add(1, SeqCst);
        let first = FIRST_AWAITED.load(SeqCst).min(last);
        let is_held = || lock(&file, libc::F_OFD_GETLK, libc::F_WRLCK, first, last) == Some(libc::F_RDLCK);
        counter.futex(libc::FUTEX_WAKE, i32::MAX as u32, Duration::ZERO);
        if !wait_until(PATIENCE, || !is_held()) {
            FIRST_AWAITED.store(last.wrapping_add(1), SeqCst);
        }
    });
}
