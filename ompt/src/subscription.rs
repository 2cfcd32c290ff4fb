//! Subscribing a closure to events.

use crate::subscribers::{Subscriber, edit, initialize_event};
use crate::{Event, exit, ids, listeners};
use std::sync::Arc;

/// Calls `f` with every [`Event`] until the [`Subscription`] is dropped.
///
/// `f` runs on the thread that does the operation, so on several threads at once, with no lock held.
/// It may call memory routines (whose events it then gets too), subscribe and unsubscribe. If it
/// panics, the operation and the other subscribers go on, and it stays subscribed.
///
/// Begins and ends come in pairs: `f` gets no event of an operation that began before it
/// subscribed, and gets the end of each one whose begin it saw, even after unsubscribing.
pub fn subscribe(f: impl Fn(&Event) + Send + Sync + 'static) -> Subscription {
    exit::keep_destructor();
    let subscriber = Arc::new(Subscriber { id: ids::unique(), closure: Box::new(f) });
    listeners::add_subscriber();
    // The closure runs again if the registry changes meanwhile, and must not announce a device twice.
    let mut announced = 0;
    edit(|registry| {
        for device in &registry.devices[announced..] {
            subscriber.notify(&initialize_event(device));
        }
        announced = registry.devices.len();
        registry.subscribers.push(subscriber.clone());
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
        edit(|registry| registry.subscribers.retain(|subscriber| subscriber.id != self.id));
        listeners::remove_subscriber();
    }
}
