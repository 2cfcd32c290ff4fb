//! One process's ring, from its first operation to its end.
//!
//! The child of a `fork` starts a session of its own and never touches its parent's.

use super::settings::SETTINGS;
use super::stacks::Stacks;
use crate::config::{self, Profiling};
use crate::log;
use once_cell::race::OnceBox;
use process::thread::{self, uncancelled, undisturbed};
use process::{Durable, Once};
use profile::collector::{self, Files, Setup};
use profile::record::Fact;
use profile::ring::Ring;
use profile::summary::Process;
use profile::{link, rank};
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

pub struct Session {
    pub ring: Arc<Ring>,
    pub stacks: Stacks,
    pub finds_duplicates: bool,
    pub checks: bool,
    /// The errors that the checker has found in this process.
    pub errors: AtomicU64,
    /// Whether it has to show that by its own status.
    fails: AtomicBool,
}

impl Session {
    /// Makes `ompmem run` fail, or else this process.
    pub fn fail(&self) {
        let is_marked = run_folder().is_some_and(|folder| File::create(folder.join(link::ERROR_MARK)).is_ok());
        self.fails.store(!is_marked, SeqCst);
    }
}

/// The session of one process, and in its descendants the next one.
#[derive(Default)]
struct Lineage {
    generation: u32,
    opening: Once<()>,
    session: OnceBox<Session>,
    child: OnceBox<Lineage>,
}

static FIRST: OnceBox<Lineage> = OnceBox::new();
/// What holds for a child too.
static SHARED: OnceBox<Durable<Vec<Fact>>> = OnceBox::new();

/// This process's, if it has one.
#[inline]
fn opened() -> Option<&'static Session> {
    let mut lineage = FIRST.get()?;
    while lineage.generation != process::generation() {
        lineage = lineage.child.get()?;
    }
    lineage.session.get()
}

/// The same, opened now if the profiler is on.
#[inline]
pub fn current() -> Option<&'static Session> {
    opened().or_else(|| open(SETTINGS.get()?))
}

#[cold]
fn open(settings: &'static Profiling) -> Option<&'static Session> {
    uncancelled(|| {
        let make = || Box::new(Lineage { generation: process::generation(), ..Lineage::default() });
        let (mut lineage, mut is_first) = (FIRST.get_or_init(make), true);
        while lineage.generation != process::generation() {
            (lineage, is_first) = (lineage.child.get_or_init(make), false);
        }
        lineage.opening.run(|| match connect(settings, is_first && check_in()) {
            Ok(ring) => {
                std::hint::black_box(&DESTRUCTOR);
                let (finds_duplicates, checks) = (settings.finds_duplicates, settings.checking.is_some());
                let (stacks, errors, fails) = Default::default();
                let session = Session { ring, stacks, finds_duplicates, checks, errors, fails };
                let session = lineage.session.get_or_init(|| Box::new(session));
                undisturbed(|| shared().read(Vec::clone).iter().for_each(|fact| session.ring.tell(fact)));
            }
            Err(error) => log::say(format_args!("ompmem: the profiler cannot start: {error}")),
        });
        lineage.session.get()
    })
}

fn shared() -> &'static Durable<Vec<Fact>> {
    SHARED.get_or_init(Box::default)
}

/// Tells this process's collector, now or when it has one, and those of its children.
pub fn share(fact: Fact) {
    undisturbed(|| {
        shared().change(|facts| facts.push(fact.clone()));
        opened().inspect(|session| session.ring.tell(&fact));
    });
}

fn run_folder() -> Option<PathBuf> {
    std::env::var_os("OMPMEM_RUN_FOLDER").filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// Leaves a mark in the folder that `ompmem run` names. Returns false if an earlier process of the
/// same run and rank has left one.
pub fn check_in() -> bool {
    let Some(folder) = run_folder() else { return true };
    let mark = folder.join(rank::job().rank.map_or("called".into(), |rank| rank.to_string()));
    !File::create_new(mark).is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
}

/// A ring that the collector of `ompmem run` reads, or else a thread of this process.
fn connect(settings: &Profiling, is_first: bool) -> io::Result<Arc<Ring>> {
    let (job, program) = (rank::job(), std::env::current_exe().unwrap_or_default());
    let process = Process {
        program: program.file_name().unwrap_or_default().to_string_lossy().into(),
        host: std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into(),
        pid: std::process::id(),
        rank: job.rank,
        ranks: job.ranks,
    };
    let (files, targets) =
        Files::create([&settings.trace_file, &settings.summary_file].map(Option::as_deref), job.rank, is_first);
    let (prints_summary, checks, naming) =
        (settings.prints_summary, settings.checking.is_some(), settings.naming.clone());
    let setup = Setup { process, prints_summary, checks, is_quiet: config::get().quiet, naming, targets };
    if let Some(Ok(ring)) = run_folder().map(|folder| undisturbed(|| link::connect(&folder, &setup, &files))) {
        return Ok(Arc::new(ring));
    }
    let ring = Arc::new(Ring::private()?);
    let theirs = ring.clone();
    let started = thread::detach(Box::new(move || collector::run(&theirs, &setup, files, None)));
    started.map(|()| ring).map_err(|_| io::Error::other("the process may have no other thread"))
}

/// The priority puts it after the program's own destructors in a static link.
#[used]
#[unsafe(link_section = ".fini_array.00100")]
static DESTRUCTOR: extern "C" fn() = end_after_all_destructors;

/// The destructors of other libraries may still free memory, and a handler that is added now runs after them all.
extern "C" fn end_after_all_destructors() {
    unsafe extern "C" {
        safe fn __cxa_atexit(handler: extern "C" fn(*mut c_void), argument: usize, object: usize) -> c_int;
        safe fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
        fn fcloseall() -> c_int;
    }
    extern "C" fn change_status(status: c_int, _: usize) {
        if status as u8 == 0 && opened().is_some_and(|session| session.fails.load(SeqCst)) {
            // SAFETY: this is the last handler, and these two are what `exit` has left to do.
            unsafe {
                fcloseall();
                libc::_exit(link::ERROR_STATUS.into());
            }
        }
    }
    extern "C" fn end(_: *mut c_void) {
        opened().inspect(|session| session.ring.end());
    }
    if opened().is_some_and(|session| session.checks) {
        on_exit(change_status, 0);
    }
    if opened().is_some() && __cxa_atexit(end, 0, 0) != 0 {
        end(std::ptr::null_mut());
    }
}
