//! The registry of the Rust closures that listen to events, and of the devices that have been announced.

use crate::device::Device;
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
    pub(crate) fn notify(&self, event: &Event) {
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
pub(crate) struct Registry {
    pub(crate) subscribers: Vec<Arc<Subscriber>>,
    pub(crate) devices: Vec<&'static Device>,
}

impl Registry {
    #[inline]
    pub(crate) fn notify(&self, event: &Event) {
        for subscriber in &self.subscribers {
            subscriber.notify(event);
        }
    }
}

static REGISTRY: Published<Registry> = Published::new();

/// Changes the registry and returns the one before.
pub(crate) fn edit(mut change: impl FnMut(&mut Registry)) -> Option<Reading<Registry>> {
    REGISTRY.update(|old| {
        let mut registry = old.cloned().unwrap_or_default();
        change(&mut registry);
        registry
    })
}

/// The subscribers of this moment, if there are any.
#[inline]
pub(crate) fn current() -> Option<Reading<Registry>> {
    if listeners::any_subscriber() { REGISTRY.read() } else { None }
}

/// The devices announced so far, in that order.
pub(crate) fn devices() -> Vec<&'static Device> {
    REGISTRY.read().map(|registry| registry.devices.clone()).unwrap_or_default()
}

pub(crate) fn initialize_event(device: &Device) -> Event<'_> {
    Event::DeviceInitialize { device: device.number, description: device.model() }
}

pub(crate) fn add_device(device: &'static Device) {
    if let Some(before) = edit(|registry| registry.devices.push(device)) {
        before.notify(&initialize_event(device));
    }
}

/// Gives every subscriber its last events and drops it.
pub(crate) fn finish_all() {
    if !listeners::any_subscriber() {
        return;
    }
    if let Some(before) = edit(|registry| registry.subscribers.clear()) {
        for device in &before.devices {
            before.notify(&Event::DeviceFinalize { device: device.number });
        }
        before.notify(&Event::Exit);
    }
}
