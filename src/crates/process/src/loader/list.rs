//! Searching the objects that are in the process.

use super::object::Object;
use crate::link_map;

/// Every object, in the order of their loading.
pub fn objects() -> Vec<Object> {
    let mut objects = Vec::new();
    find(|object| {
        objects.push(object.clone());
        false
    });
    objects
}

/// Whether `library` is loaded, and needed by the code at one of these addresses, directly or through other libraries.
pub(super) fn is_needed_by(addresses: &[usize], library: &Object) -> bool {
    let mut is_needed = false;
    // The outer visit keeps the list as it is.
    find(|_| {
        let mut others = objects();
        // What came with the program needs nothing that `dlopen` brought.
        others.retain(|object| !object.is_permanent());
        let mut needed: Vec<_> = others.extract_if(.., |it| addresses.iter().any(|&at| it.holds(at))).collect();
        while let Some(object) = needed.pop().filter(|_| !is_needed) {
            is_needed = object.is_same_as(library);
            // SAFETY: an object stays while the list is being read.
            needed.extend(others.extract_if(.., |other| unsafe { object.needs(other) }));
        }
        true
    });
    is_needed
}

/// A number that changes when an object is loaded.
pub fn loads() -> u64 {
    let mut loads = 0;
    link_map::visit(&mut |info| {
        loads = info.dlpi_adds;
        true
    });
    loads
}

/// The first object that `wanted` accepts. None is unloaded meanwhile.
pub(super) fn find(mut wanted: impl FnMut(&Object) -> bool) -> Option<Object> {
    // The loader has its place among the libraries that came with the program, before all that `dlopen` brought.
    let (mut found, mut is_permanent) = (None, true);
    link_map::visit(&mut |info| {
        // SAFETY: the description is the loader's.
        let object = unsafe { Object::new(info, is_permanent) };
        is_permanent &= !object.is_the_loader();
        found = Some(object).filter(&mut wanted);
        found.is_some()
    });
    found
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::link_map::{is_lock_stuck, visit_with_lock};
    use crate::thread;
    use parking_lot::Mutex;
    use std::sync::Barrier;
    use std::time::Duration;

    /// Takes the list's lock, and holds it from one meeting at the barrier to the next.
    fn hold_list(turn: &Barrier) {
        visit_with_lock(&mut |_| {
            turn.wait();
            turn.wait();
            true
        });
    }

    /// One test's child must not inherit the lock that the other test holds.
    static HOLDING: Mutex<()> = Mutex::new(());

    #[test]
    fn a_child_lists_the_objects_though_a_thread_had_the_list() {
        let _alone = HOLDING.lock();
        let listed = || objects().into_iter().map(|object| (object.path().to_owned(), object.span)).collect::<Vec<_>>();
        let (expected, turn) = (listed(), Barrier::new(2));
        let becomes_free = || thread::wait_until(Duration::from_secs(20), || !is_lock_stuck());
        assert!(expected.len() > 2 && crate::holds_in_child(|| becomes_free() && listed() == expected));
        std::thread::scope(|scope| {
            scope.spawn(|| hold_list(&turn));
            turn.wait();
            let lists = crate::holds_in_child(|| is_lock_stuck() && listed() == expected);
            turn.wait();
            assert!(lists);
        });
    }

    #[test]
    fn a_child_with_threads_reads_only_permanent_objects_without_the_lock() {
        let lists = || {
            // SAFETY: it is a part of the C library.
            let is_loaded = !unsafe { libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_LAZY) }.is_null();
            let turn = Barrier::new(2);
            let while_held = std::thread::scope(|scope| {
                scope.spawn(|| hold_list(&turn));
                turn.wait();
                let listed = objects();
                turn.wait();
                listed
            });
            let is_free = thread::wait_until(Duration::from_secs(20), || !is_lock_stuck());
            let has_it = |objects: &[Object]| objects.iter().any(|object| object.file_starts_with("libresolv"));
            is_loaded && is_free && while_held.len() > 2 && !has_it(&while_held) && has_it(&objects())
        };
        let _alone = HOLDING.lock();
        assert!(crate::holds_in_child(lists));
    }
}
