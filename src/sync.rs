//! A lock and a once-cell that stay usable in the child of a `fork`, whatever other threads were doing.

use once_cell::race::OnceBox;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};
use std::time::Duration;

/// Shared by every critical section and taken whole by `fork`, so a child finds each [`Lock`] free
/// and without waiters. It is std's because a futex keeps no queue of dead threads in user space.
static GATE: RwLock<()> = RwLock::new(());
static GENERATION: AtomicU32 = AtomicU32::new(0);

thread_local! {
    // Without a destructor, so that a thread can fork while it exits.
    static FORKING: Cell<Option<ManuallyDrop<RwLockWriteGuard<'static, ()>>>> = const { Cell::new(None) };
}

/// The number of forks between the process that first used ompmem and this one.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Ordering::Relaxed)
}

fn watch_forks() {
    extern "C" fn before() {
        // Racing threads can each have registered the handlers.
        let guard =
            FORKING.take().unwrap_or_else(|| ManuallyDrop::new(GATE.write().unwrap_or_else(PoisonError::into_inner)));
        FORKING.set(Some(guard));
    }
    extern "C" fn in_parent() {
        drop(FORKING.take().map(ManuallyDrop::into_inner));
    }
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
        in_parent();
    }
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.load(Ordering::Acquire) {
        // SAFETY: the handlers touch only statics, and libc forgets them if this library is unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        WATCHING.store(true, Ordering::Release);
    }
}

/// A mutex for short critical sections.
#[derive(Debug, Default)]
pub struct Lock<T>(parking_lot::Mutex<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    /// Runs `work` on the value. It must not take another `Lock`, nor call a driver or a tool.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        watch_forks();
        let _gate = GATE.read().unwrap_or_else(PoisonError::into_inner);
        work(&mut self.0.lock())
    }
}

/// A value made on first use by code that may call drivers and tools, and so come back here.
#[derive(Debug)]
pub struct Once<T> {
    value: OnceBox<T>,
    /// The generation and thread that are making the value, or 0.
    maker: AtomicU64,
}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Once<T> {
    pub const fn new() -> Self {
        Self { value: OnceBox::new(), maker: AtomicU64::new(0) }
    }

    /// One that is made already.
    pub fn with(value: T) -> Self {
        Self { value: OnceBox::with_value(Box::new(value)), maker: AtomicU64::new(0) }
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// The value, made now if no one has; other threads wait for it. Returns `None` to a call from
    /// within `make`. If a fork left the maker behind, the child makes the value again.
    #[inline]
    pub fn get_or_make(&self, make: impl FnOnce() -> T) -> Option<&T> {
        self.get().or_else(|| self.make(make))
    }

    #[cold]
    fn make(&self, make: impl FnOnce() -> T) -> Option<&T> {
        struct Leave<'a>(&'a AtomicU64);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.store(0, Ordering::Release);
            }
        }
        watch_forks();
        // SAFETY: gettid takes no arguments and cannot fail.
        let me = u64::from(generation()) << 32 | unsafe { libc::syscall(libc::SYS_gettid) } as u64;
        loop {
            let maker = self.maker.load(Ordering::Acquire);
            if self.get().is_some() || maker == me {
                return self.get();
            }
            let vacant = maker == 0 || maker >> 32 != me >> 32;
            if vacant && self.maker.compare_exchange(maker, me, Ordering::AcqRel, Ordering::Acquire).is_ok() {
                let _leave = Leave(&self.maker);
                return Some(self.value.get_or_init(|| Box::new(make())));
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn once_is_made_once_and_tells_its_maker_apart() {
        let (once, runs) = (Once::new(), AtomicU32::new(0));
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let value = once.get_or_make(|| {
                        assert_eq!(once.get_or_make(|| 1), None);
                        std::thread::sleep(Duration::from_millis(5));
                        7 + runs.fetch_add(1, Ordering::Relaxed)
                    });
                    assert_eq!(value, Some(&7));
                });
            }
        });
        assert_eq!(runs.into_inner(), 1);
    }
}
