//! What the first call does: it reads the settings, finds the devices, and starts the profiler and the tool.

use super::roster::{self, Roster};
use crate::error::Result;
use crate::host_runtime::{self, tool};
use crate::plugin::cpu::threads;
use crate::{config, log, profiler};
use process::Once;

static FIRST: Once<Roster> = Once::new();
static LISTENERS: Once<()> = Once::new();

/// The devices, if nothing is left to start.
#[inline(always)]
pub(super) fn started() -> Option<&'static Roster> {
    LISTENERS.get()?;
    FIRST.get()?.latest_so_far()
}

/// The devices. The first call finds them and starts the tool, and other threads wait for both.
#[inline]
pub fn roster() -> Result<&'static Roster> {
    let roster = without_listeners()?;
    // A tool's initializer may call routines, so it runs only now that they work.
    LISTENERS.run(|| start_listeners(roster));
    Ok(roster)
}

#[inline(always)]
pub(super) fn without_listeners() -> Result<&'static Roster> {
    FIRST.get_or_make(first).ok_or_else(roster::reentered)?.latest()
}

fn first() -> Roster {
    log::start();
    log::tell_problems();
    host_runtime::search_before_loading_drivers();
    threads::learn_places_from(host_runtime::cpus_of_places);
    Roster::new()
}

fn start_listeners(roster: &Roster) {
    profiler::start();
    if roster.dialect.is_some() && config::get().device_by_rank {
        log::say(format_args!(
            "ompmem: OMPMEM_DEVICE_BY_RANK is ignored, because the program's OpenMP runtime keeps the default \
             device; use `ompmem run --devices-per-node N`"
        ));
    }
    if tool::belongs_to_runtime() {
        tool::connect();
        ompt::runtime::set_host_device(roster.count());
    } else {
        ompt::runtime::start(ompt::runtime::Options { host_device: roster.count(), strict: config::get().strict_ompt });
    }
}
