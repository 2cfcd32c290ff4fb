//! Writing full buffers on another thread, because the kernel's copy costs more than making the text.
//!
//! A thread lives for one buffer. None stays to keep a process alive whose own threads have ended.

use super::lock;
use super::output::Output;
use process::thread::Thread;
use std::sync::{Mutex, MutexGuard};

pub struct Writer {
    /// The last thread, until it is joined.
    thread: Mutex<Option<Thread>>,
    pending: &'static Pending,
    write_pending: &'static (dyn Fn() + Sync),
}

type Pending = Mutex<(Output, Vec<u8>)>;

impl Writer {
    pub fn new(output: Output) -> Self {
        let pending: &Pending = Box::leak(Box::new(Mutex::new((output, Vec::new()))));
        let write_pending = Box::leak(Box::new(|| {
            let (output, bytes) = &mut *lock(pending);
            output.write(bytes);
            bytes.clear();
        }));
        Self { thread: Mutex::new(None), pending, write_pending }
    }

    /// Writes `bytes` and leaves it empty. It first waits for the buffer before, which bounds memory.
    pub fn write(&'static self, bytes: &mut Vec<u8>, in_background: bool) {
        let mut thread = self.idle();
        std::mem::swap(bytes, &mut lock(self.pending).1);
        // SAFETY: the work lives for ever.
        *thread = if in_background { unsafe { Thread::start(&self.write_pending) } } else { None };
        if thread.is_none() {
            (self.write_pending)();
        }
    }

    pub fn finish(&self, bytes: &[u8]) {
        let _idle = self.idle();
        lock(self.pending).0.finish(bytes);
    }

    fn idle(&self) -> MutexGuard<'_, Option<Thread>> {
        let mut thread = lock(&self.thread);
        if let Some(last) = thread.take() {
            last.join();
        }
        thread
    }
}
