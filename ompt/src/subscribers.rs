//! The Rust closures that listen to events, and the devices that they have been told about.

use crate::device::Announced;
use crate::published::{Published, Reading};
use crate::{Event, listeners};
use process::contain_panic;
use std::sync::Arc;

type Closure = Box<dyn Fn(&Event) + Send + Sync>;

pub(crate) struct Subscriber {
    pub(crate) id: u64,
    pub(crate) closure: Closure,
}

impl Subscriber {
    #[inline]
    pub(crate) fn tell(&self, event: &Event) {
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

/// Subscribers and devices change together, so that each subscriber learns of each device once.
#[derive(Clone, Default)]
pub(crate) struct Roster {
    pub(crate) subscribers: Vec<Arc<Subscriber>>,
    pub(crate) devices: Vec<&'static Announced>,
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
pub(crate) fn edit(mut change: impl FnMut(&mut Roster)) -> Option<Reading<Roster>> {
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
pub(crate) fn devices() -> Vec<&'static Announced> {
    ROSTER.read().map(|roster| roster.devices.clone()).unwrap_or_default()
}

pub(crate) fn introduction(device: &Announced) -> Event<'_> {
    Event::DeviceInitialize { device: device.number, description: device.model() }
}

pub(crate) fn add_device(device: &'static Announced) {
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
