//! The Rust closures that listen to events, and the devices that they have been told about.

use crate::device::Device;
use crate::published::{Published, Reading};
use crate::{Event, exit, ids, listeners};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

type Closure = Box<dyn Fn(&Event) + Send + Sync>;

struct Subscriber {
    id: u64,
    closure: Closure,
}

impl Subscriber {
    #[inline]
    fn tell(&self, event: &Event) {
        contain_panic(|| (self.closure)(event));
    }
}

impl Drop for Subscriber {
    // What the closure captured may be dropped in the middle of some other thread's memory routine.
    fn drop(&mut self) {
        let closure = std::mem::replace(&mut self.closure, Box::new(|_| {}));
        contain_panic(|| drop(closure));
    }
}

/// The panic hook has already reported the panic, so there is nothing to add.
#[inline]
fn contain_panic(run: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(run)) {
        // Dropping a payload can panic in turn.
        catch_unwind(AssertUnwindSafe(|| drop(payload))).unwrap_or_else(std::mem::forget);
    }
}

/// Subscribers and devices change together, so that each subscriber learns of each device once.
#[derive(Clone, Default)]
pub(crate) struct Roster {
    subscribers: Vec<Arc<Subscriber>>,
    devices: Vec<&'static Device>,
}

impl Roster {
    #[inline]
    pub(crate) fn tell(&self, event: &Event) {
        for subscriber in &self.subscribers {
            subscriber.tell(event);
        }
    }
}

static ROSTER: Published<Roster> = Published::new();

/// Changes the roster and returns the one before.
fn edit(mut change: impl FnMut(&mut Roster)) -> Option<Reading<Roster>> {
    ROSTER.update(|old| {
        let mut roster = old.cloned().unwrap_or_default();
        change(&mut roster);
        roster
    })
}

/// The subscribers of this moment, if there are any.
#[inline]
pub(crate) fn current() -> Option<Reading<Roster>> {
    if listeners::any_subscriber() { ROSTER.read() } else { None }
}

/// The devices announced so far, in that order.
pub(crate) fn devices() -> Vec<&'static Device> {
    ROSTER.read().map(|roster| roster.devices.clone()).unwrap_or_default()
}

fn introduction(device: &Device) -> Event<'_> {
    Event::DeviceInitialize { device: device.number, description: device.model() }
}

pub(crate) fn add_device(device: &'static Device) {
    if let Some(before) = edit(|roster| roster.devices.push(device)) {
        before.tell(&introduction(device));
    }
}

/// Gives every subscriber its last events and drops it.
pub(crate) fn dismiss_all() {
    if !listeners::any_subscriber() {
        return;
    }
    if let Some(before) = edit(|roster| roster.subscribers.clear()) {
        for device in &before.devices {
            before.tell(&Event::DeviceFinalize { device: device.number });
        }
        before.tell(&Event::Exit);
    }
}

/// Calls `f` with every [`Event`] until the [`Subscription`] is dropped.
///
/// `f` runs on the thread that does the operation, so on several threads at once, with no lock held.
/// It may call memory routines (whose events it then gets too), subscribe and unsubscribe. If it
/// panics, the operation and the other subscribers go on, and it stays subscribed.
///
/// Begins and ends come in pairs: `f` hears nothing of an operation that began before it
/// subscribed, and gets the end of each one whose begin it saw, even after unsubscribing.
pub fn subscribe(f: impl Fn(&Event) + Send + Sync + 'static) -> Subscription {
    exit::arrange();
    let subscriber = Arc::new(Subscriber { id: ids::unique(), closure: Box::new(f) });
    listeners::add_subscriber();
    let mut introduced = 0;
    edit(|roster| {
        for device in &roster.devices[introduced..] {
            subscriber.tell(&introduction(device));
        }
        introduced = roster.devices.len();
        roster.subscribers.push(subscriber.clone());
    });
    Subscription { id: subscriber.id }
}

/// Keeps a closure subscribed. Dropping it unsubscribes, without waiting for other threads; the
/// closure is dropped when the operations under way have ended.
#[derive(Debug)]
#[must_use = "dropping a Subscription unsubscribes; `std::mem::forget` keeps it for good"]
pub struct Subscription {
    id: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        edit(|roster| roster.subscribers.retain(|subscriber| subscriber.id != self.id));
        listeners::remove_subscriber();
    }
}
