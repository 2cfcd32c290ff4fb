//! When the program started, and where its commands have left the profile. A forked child goes on from there.

use super::clock::now;
use collector::record::{Control, Fact};
use once_cell::race::OnceBox;
use process::Durable;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The commands that are still in effect.
#[derive(Clone, Default)]
struct Standing {
    /// A pause or the end.
    stop: Option<Control>,
    phase: Option<String>,
}

/// It is 0 while the constructors of other libraries run before ours.
static LOADED_AT: AtomicU64 = AtomicU64::new(0);
static STANDING: OnceBox<Durable<Standing>> = OnceBox::new();

/// For the library's constructor.
pub fn note_load() {
    LOADED_AT.store(now(), Relaxed);
}

/// Takes a command, unless the profile has ended. Signals are to be blocked.
pub(super) fn follow(command: &Control) -> bool {
    STANDING.get_or_init(Box::default).change(|standing| {
        let has_ended = standing.stop == Some(Control::End);
        match command {
            _ if has_ended => {}
            Control::Start => standing.stop = None,
            Control::Pause | Control::End => standing.stop = Some(command.clone()),
            Control::Phase(name) => standing.phase.clone_from(name),
        }
        !has_ended
    })
}

/// The first facts for this process's collector. Signals are to be blocked.
pub(super) fn opening_facts() -> Vec<Fact> {
    let is_forked = process::generation() != 0;
    let moment = Some(LOADED_AT.load(Relaxed)).filter(|&moment| moment != 0 && !is_forked).unwrap_or_else(now);
    let Standing { stop, phase } = STANDING.get().map(|standing| standing.read(Standing::clone)).unwrap_or_default();
    let commands = phase.map(|name| Control::Phase(Some(name))).into_iter().chain(stop);
    [Fact::Began { moment }].into_iter().chain(commands.map(|command| Fact::Control { command, moment })).collect()
}
