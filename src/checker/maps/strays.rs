//! Finds out whether a region follows its stray pointers. On a GPU that is a fault. On a CPU it would pass unnoticed, so
//! there the memory that they point to is guarded while the region runs.

use super::crash;
use super::guards::{self, Guard};
use super::reach::Stray;
use super::table::report;
use collector::map_record::{MapFinding, Mistake};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Whether a region is being watched, so that every fault on a guard is its own; and the address of the first.
static IS_WATCHING: AtomicBool = AtomicBool::new(false);
static TOUCHED: AtomicUsize = AtomicUsize::new(0);

/// For the signal handler. Returns whether a fault at `address` is a region's.
pub fn note_fault(address: usize) -> bool {
    let is_watching = IS_WATCHING.load(SeqCst);
    if is_watching {
        let _ = TOUCHED.compare_exchange(0, address, SeqCst, SeqCst);
    }
    is_watching
}

/// Lives while a region runs.
pub struct Watch {
    strays: Vec<Stray>,
    /// `None` unless this is the region that is being watched.
    guards: Option<Vec<Guard>>,
}

impl Watch {
    /// `is_alone_on_cpu` says that the region runs on the host's processor, and no other thread uses the device.
    pub fn start(strays: Vec<Stray>, is_alone_on_cpu: bool) -> Self {
        // A struct often has pointers that are only for the host. An argument is one that the region's code names.
        let arguments = strays.iter().filter(|stray| stray.finding.mistake == Mistake::UnmappedPointer);
        arguments.for_each(|stray| report(stray.finding.clone()));
        crash::set_suspects(strays.iter().map(|stray| stray.finding.clone()));
        let is_watched = is_alone_on_cpu && !strays.is_empty() && !IS_WATCHING.swap(true, SeqCst);
        let unguarded = strays.iter().filter(|stray| !stray.pages.is_empty() && guards::find(&stray.pages).is_none());
        let guards = is_watched
            .then(|| unguarded.filter_map(|stray| Guard::new(std::slice::from_ref(&stray.pages), false)).collect());
        Self { strays, guards }
    }

    pub fn has_strayed(&self) -> bool {
        self.guards.is_some() && TOUCHED.load(SeqCst) != 0
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        crash::set_suspects(std::iter::empty());
        if let Some(guards) = self.guards.take() {
            drop(guards);
            let touched = TOUCHED.swap(0, SeqCst);
            IS_WATCHING.store(false, SeqCst);
            if let Some(stray) = self.strays.iter().find(|stray| stray.pages.contains(&touched)) {
                report(MapFinding { is_error: true, ..stray.finding.clone() });
            }
        }
    }
}
