//! One process's ring buffer and collector, from its first operation to its end.
//!
//! The child of a `fork` starts a session of its own and never touches its parent's.

use super::gate::Outcome;
use super::settings::SETTINGS;
use super::stacks::Stacks;
use super::{course, gate, monitor};
use crate::config::{self, Profiling};
use crate::log;
use collector::life;
use collector::link::Request;
use collector::record::Fact;
use collector::ring::Ring;
use collector::summary::{Process, this_host};
use collector::{Files, Setup};
use once_cell::race::OnceBox;
use process::rank;
use process::stderr;
use process::thread::{self, uncancelled, without_signals};
use process::{Durable, Once};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use twox_hash::XxHash3_64;

pub struct Session {
    pub ring: Arc<Ring>,
    pub stacks: Stacks,
    pub finds_duplicates: bool,
    pub outcome: Outcome,
    process: u32,
}

impl Session {
    /// See [`Stacks::identify`].
    #[inline]
    pub fn stack_id(&self, caller: usize, directive: usize) -> u64 {
        self.stacks.identify(&self.ring, caller, directive)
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
/// The facts that hold for a forked child too, which is why it must be able to read them.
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

/// The same, but never its parent's, which is what the child of a `vfork` sees.
pub fn own() -> Option<&'static Session> {
    opened().filter(|session| session.process == std::process::id())
}

/// This process's, opened now if the profiler is on.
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
        lineage.opening.run(|| match connect(settings, is_first) {
            Ok(ring) => {
                without_signals(|| course::opening_facts().iter().for_each(|fact| ring.send(fact)));
                let (stacks, outcome) = Default::default();
                let (finds_duplicates, process) = (settings.finds_duplicates, std::process::id());
                let session = Session { ring, stacks, finds_duplicates, outcome, process };
                let session = lineage.session.get_or_init(|| Box::new(session));
                without_signals(|| shared().read(Vec::clone).iter().for_each(|fact| session.ring.send(fact)));
            }
            Err(error) => log::say(format_args!("ompmem: the profiler cannot start: {error}")),
        });
        static IS_NOTED: AtomicBool = AtomicBool::new(false);
        if lineage.opening.get().is_none() && !IS_NOTED.swap(true, SeqCst) {
            share(Fact::BlindSpot(
                "The calls of threads that did not wait for the profiler, whose start was slow.".into(),
            ));
        }
        lineage.session.get()
    })
}

fn shared() -> &'static Durable<Vec<Fact>> {
    SHARED.get_or_init(Box::default)
}

/// Sends a fact to this process's collector, now or when it has one, and to those of its children.
pub fn share(fact: Fact) {
    without_signals(|| {
        shared().change(|facts| facts.push(fact.clone()));
        if let Some(session) = opened() {
            session.ring.send(&fact);
        }
    });
}

fn describe_process() -> Process {
    let (job, program, pid) = (rank::job(), std::env::current_exe().unwrap_or_default(), std::process::id());
    let host = this_host();
    let id = life::start_ticks().map(|ticks| XxHash3_64::oneshot(format!("{host} {pid} {ticks}").as_bytes()));
    let [id, job_id] = [id, job.id].map(|hash| hash.map(|hash| format!("{hash:016x}")));
    Process {
        program: program.file_name().unwrap_or_default().to_string_lossy().into(),
        host,
        pid,
        rank: job.rank,
        ranks: job.ranks,
        id,
        job: job_id,
        start_nanoseconds: std::time::UNIX_EPOCH.elapsed().ok().map(|time| time.as_nanos() as u64),
    }
}

/// A number that changes with `exec`, and is the same for all copies of the library in one program.
fn image() -> u64 {
    // SAFETY: the kernel gives every program 16 random bytes at this address.
    XxHash3_64::oneshot(unsafe { &*(libc::getauxval(libc::AT_RANDOM) as *const [u8; 16]) })
}

/// A ring that the monitor of `ompmem run` reads, or else a thread of this process. A forked child is never the first.
fn connect(settings: &Profiling, is_first: bool) -> io::Result<Arc<Ring>> {
    let (process, paths) = (describe_process(), [&settings.trace_file, &settings.summary_file].map(Option::as_deref));
    let gate = settings.checking.as_ref().and_then(|checking| checking.gate.as_ref());
    gate.inspect(|gate| gate::at_first_call(gate));
    let has_plain_names = is_first && monitor::claim_names(process.rank);
    let (files, targets) = Files::create(paths, &process, has_plain_names);
    let own_gate = |is_plain: bool| {
        let mut gate = gate?.of_rank(process.rank);
        let tag = format!("pid{}", std::process::id());
        gate.sarif = gate.sarif.map(|path| if is_plain { path } else { collector::tagged(path.as_ref(), &tag).into() });
        Some(gate)
    };
    let mut setup = Setup {
        process: process.clone(),
        prints_summary: settings.prints_summary,
        advises: settings.advises,
        summary_length: settings.summary_length,
        gate: own_gate(has_plain_names),
        // A forked child may only use its parent's blocks.
        requires_blocks: is_first,
        is_quiet: config::get().quiet,
        naming: settings.naming.clone(),
        targets,
    };
    if let Some(Ok(ring)) = monitor::current().map(|run| without_signals(|| run.collect(image(), &setup, &files))) {
        return Ok(Arc::new(ring));
    }
    if gate.and(monitor::current()).and_then(|run| run.ask(Request::Apart)) == Some(true) {
        setup.gate = own_gate(false);
    }
    stderr::keep_copy();
    let ring = Arc::new(Ring::private()?);
    let for_thread = ring.clone();
    let started = thread::detach(Box::new(move || collector::run(&for_thread, &setup, files, None, |_, _| ())));
    started.map(|()| ring).map_err(|_| io::Error::other("the process may have no other thread"))
}
