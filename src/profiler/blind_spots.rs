//! Notes for the summary on what the profiler cannot see.

use super::session;
use collector::record::Fact;
use once_cell::race::OnceBox;
use process::AppendList;

/// The names of the runtimes whose allocations and transfers `intercept` records.
static WATCHED: AppendList<&str> = AppendList::new();
static WATCHED_AT_DRIVER: AppendList<&str> = AppendList::new();
static NOTED: AppendList<&str> = AppendList::new();
static ON_MISSED_DIRECTIVE: OnceBox<fn()> = OnceBox::new();

/// Adds `text` to a list, and shares the `fact` about it if it is new there.
fn share_once(list: &AppendList<&'static str>, text: &'static str, fact: fn(String) -> Fact) {
    if !list.iter().any(|&listed| listed == text) {
        process::thread::without_signals(|| {
            list.insert(text, PartialEq::eq);
            session::share(fact(text.into()));
        });
    }
}

pub fn note(text: &'static str) {
    share_once(&NOTED, text, Fact::BlindSpot);
}

/// Notes that the allocations and transfers of the runtime with this name are recorded from now on.
pub fn note_watched(runtime: &'static str) {
    share_once(&WATCHED, runtime, Fact::Watched);
}

/// The same for a runtime that reports nothing, and whose calls of its drivers are recorded instead.
pub fn note_watched_at_driver(runtime: &'static str) {
    share_once(&WATCHED_AT_DRIVER, runtime, Fact::Watched);
}

/// Whether either is so.
pub fn is_recorded(runtime: &str) -> bool {
    WATCHED.iter().chain(WATCHED_AT_DRIVER.iter()).any(|&watched| watched == runtime)
}

pub(super) fn is_watched(runtime: &str) -> bool {
    WATCHED.iter().any(|&watched| watched == runtime)
}

/// Sets the function that intercepts the directives of code that has been loaded since it last ran.
pub fn on_missed_directive(intercept_again: fn()) {
    ON_MISSED_DIRECTIVE.get_or_init(|| Box::new(intercept_again));
}

/// A runtime maps something outside any directive that we saw.
pub(super) fn note_missed_directive() {
    if let Some(intercept_again) = ON_MISSED_DIRECTIVE.get() {
        intercept_again();
    }
    note(
        "Some regions and the places of their directives: the deferred ones of GCC, or the first of a library that was \
         loaded later. Their allocations and transfers are counted.",
    );
}
