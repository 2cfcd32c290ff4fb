//! The built-in profiler: a subscriber that keeps a summary and streams a trace.
//!
//! Each process has a [`Session`] of its own. The child of a `fork` starts a new one and never
//! touches its parent's, so no lock or buffer in a session needs to survive a fork.

mod ledger;
mod output;
mod rank;
mod session;
mod sites;
mod summary;
mod trace;
mod writer;

use crate::config;
use ompt::{Event, Op};
use process::{Durable, Once};
use session::Session;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// What a forked child inherits.
struct Settings {
    print_summary: bool,
    summary_file: Option<PathBuf>,
    trace_file: Option<PathBuf>,
    /// The host's number, which grows when a library brings an OpenMP runtime its first device code.
    host_device: fn() -> i32,
    device_names: Durable<BTreeMap<i32, String>>,
}

/// The session of one process, and in its descendants the next one.
struct Lineage {
    generation: u32,
    session: Session,
    child: Once<Lineage>,
}

impl Lineage {
    fn new(settings: &'static Settings, is_first: bool) -> Self {
        Self { generation: process::generation(), session: Session::new(settings, is_first), child: Once::new() }
    }

    /// This process's session, started now if `settings` are given.
    #[inline]
    fn session(mut self: &Self, settings: Option<&'static Settings>) -> Option<&Session> {
        while self.generation != process::generation() {
            self = match settings {
                Some(settings) => self.child.get_or_make(|| Self::new(settings, false)),
                None => self.child.get(),
            }?;
        }
        Some(&self.session)
    }
}

/// Starts the profiler if a setting asks for it, and tells `ompmem run` that the program has called.
pub fn start(host_device: fn() -> i32) {
    // A set-user-ID program must not write where its caller says.
    // SAFETY: getauxval takes any number.
    if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        return;
    }
    let is_first = output::check_in();
    // The program may change its directory before a child opens its files.
    let path = |name| std::path::absolute(std::env::var_os(name)?).ok();
    let (summary_file, trace_file) = (path("OMPMEM_SUMMARY_FILE"), path("OMPMEM_TRACE"));
    let print_summary = config::get().summary;
    if !print_summary && summary_file.is_none() && trace_file.is_none() {
        return;
    }
    let settings = Settings { print_summary, summary_file, trace_file, host_device, device_names: Durable::default() };
    let settings = &*Box::leak(Box::new(settings));
    // Leaked, because other threads can still be ending operations while the process exits.
    let lineage = &*Box::leak(Box::new(Lineage::new(settings, is_first)));
    std::mem::forget(ompt::subscribe(move |event| {
        thread_local! {
            static BUSY: Cell<bool> = const { Cell::new(false) };
        }
        // A signal handler that calls `exit` can arrive here while its thread holds our locks.
        if !BUSY.replace(true) {
            handle(event, settings, lineage);
            BUSY.set(false);
        }
    }));
}

/// The device that `OMPMEM_DEVICE_BY_RANK` makes the default among `count`, if it applies.
pub fn device_by_rank(count: usize) -> Option<i32> {
    let config = config::get();
    (config.device_by_rank && config.default_device.is_empty()).then(|| rank::job().device(count))?
}

#[inline]
fn handle(event: &Event, settings: &'static Settings, lineage: &Lineage) -> Option<()> {
    let session = || lineage.session(Some(settings));
    match *event {
        Event::DeviceInitialize { device, description, .. } => {
            let name = description.split_once(';').map_or(description, |(_vendor, name)| name);
            settings.device_names.change(|names| names.insert(device, name.into()));
        }
        // By the end of a free, another thread may have been given the same address.
        Event::Begin { op, .. } if op.op == Op::Delete => session()?.release(op.destination),
        Event::End { op, succeeded, started, .. } => {
            let took = started.elapsed();
            session()?.record(op, succeeded, started, took);
        }
        Event::Instant { op, .. } => session()?.record(op, true, std::time::Instant::now(), Default::default()),
        Event::Exit => process::thread::uncancelled(|| lineage.session(None).map(Session::finish))?,
        _ => {}
    }
    Some(())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
