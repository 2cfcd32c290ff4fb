//! Writing full buffers on another thread, because the kernel's copy costs more than making the text.
//!
//! A thread lives for one buffer. None stays to keep a process alive whose own threads have ended.

use super::lock;
use super::output::Output;
use crate::plugin::cpu::threads::without_signals;
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Mutex;

pub struct Writer {
    /// The last thread, until it is joined. It is not std's, whose start takes locks that a fork can inherit.
    thread: Mutex<Option<libc::pthread_t>>,
    pending: Mutex<(Output, Vec<u8>)>,
}

impl Writer {
    pub fn new(output: Output) -> Self {
        Self { thread: Mutex::new(None), pending: Mutex::new((output, Vec::new())) }
    }

    /// Writes `bytes` and leaves it empty. It first waits for the buffer before, which bounds memory.
    pub fn write(&'static self, bytes: &mut Vec<u8>, in_background: bool) {
        let mut thread = lock(&self.thread);
        join(thread.take());
        std::mem::swap(bytes, &mut lock(&self.pending).1);
        *thread = if in_background { self.spawn() } else { None };
        if thread.is_none() {
            self.write_pending();
        }
    }

    pub fn finish(&self, bytes: &[u8]) {
        let mut thread = lock(&self.thread);
        join(thread.take());
        lock(&self.pending).0.finish(bytes);
    }

    fn write_pending(&self) {
        let (output, bytes) = &mut *lock(&self.pending);
        output.write(bytes);
        bytes.clear();
    }

    fn spawn(&'static self) -> Option<libc::pthread_t> {
        extern "C" fn work(writer: *mut c_void) -> *mut c_void {
            // SAFETY: the argument is the `&'static Writer` below.
            unsafe { &*writer.cast::<Writer>() }.write_pending();
            null_mut()
        }
        let (mut thread, mut status, this) = (0, 0, std::ptr::from_ref(self).cast_mut().cast());
        // SAFETY: `work` takes a `Writer`, which is `Sync`, and the other pointers are null or to a local.
        without_signals(|| status = unsafe { libc::pthread_create(&mut thread, null(), work, this) });
        (status == 0).then_some(thread)
    }
}

fn join(thread: Option<libc::pthread_t>) {
    if let Some(thread) = thread {
        // SAFETY: the thread was started by this process, and its handle is given up here.
        unsafe { libc::pthread_join(thread, null_mut()) };
    }
}
