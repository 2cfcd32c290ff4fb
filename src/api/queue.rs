//! Work that runs while its caller goes on.

use super::span::Span;
use super::{Memory, Window, here};
use crate::error::{Error, Result};
use crate::manager::{Call, Mode};
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::mpsc::{Receiver, Sender, channel};

enum Job {
    Work(Box<dyn FnOnce() -> Result<()> + Send>),
    /// Asks for the first error since the last such job.
    Report(Sender<Result<()>>),
}

/// Operations that run in order on a thread of their own; see [`queue`].
///
/// Each method checks and copies its arguments, and returns. Once an operation has failed, those
/// after it are skipped until [`wait`](Self::wait) has returned the error.
#[derive(Debug)]
pub struct Queue<'queue, 'env: 'queue> {
    jobs: Sender<Job>,
    // Invariant, so that a loan to one queue cannot be used by another.
    lifetimes: PhantomData<(&'queue mut &'queue (), &'env mut &'env ())>,
}

/// Memory that a [`Queue`] has borrowed until it ends. Any number of its operations can name it.
#[derive(Debug, Clone, Copy)]
pub struct Lent<'queue, T, const WRITABLE: bool> {
    span: Span<T>,
    queue: PhantomData<&'queue mut &'queue ()>,
}

/// Gives `body` a queue, and returns when that queue's work is done, so its borrows outlive the work.
///
/// ```
/// # fn main() -> ompmem::Result<()> {
/// let mut buffer = ompmem::Device::default_device()?.alloc::<f32>(1024)?;
/// let mut result = vec![0.0; 1024];
/// ompmem::queue(|queue| {
///     let (buffer, result) = (queue.lend_mut(&mut buffer), queue.lend_mut(&mut result));
///     queue.fill(buffer, 2.5)?;
///     queue.copy(result, buffer)
///     // Other work can go here, while those two run.
/// })?;
/// assert_eq!(result, [2.5; 1024]);
/// # Ok(()) }
/// ```
///
/// Memory that ends before the queue does cannot be lent:
///
/// ```compile_fail,E0597
/// ompmem::queue(|queue| {
///     let mut local = vec![0u8; 8];
///     queue.memset(queue.lend_mut(&mut local), 1)
/// });
/// ```
///
/// Nor can two queues share a loan:
///
/// ```compile_fail,E0521
/// let mut bytes = vec![0u8; 8];
/// ompmem::queue(|outer| {
///     let lent = outer.lend_mut(&mut bytes);
///     ompmem::queue(|inner| inner.memset(lent, 1))
/// });
/// ```
pub fn queue<'env, R>(body: impl for<'queue> FnOnce(&Queue<'queue, 'env>) -> Result<R>) -> Result<R> {
    crate::intercept::connect();
    std::thread::scope(|scope| {
        let (jobs, pending) = channel();
        let worker = std::thread::Builder::new().name("ompmem queue".into()).spawn_scoped(scope, || run_jobs(pending));
        worker.map_err(|error| Error::Internal(format!("cannot start the queue's thread: {error}")))?;
        let queue = Queue { jobs, lifetimes: PhantomData };
        let result = body(&queue);
        let finished = queue.wait();
        result.and_then(|value| finished.map(|()| value))
    })
}

fn run_jobs(jobs: Receiver<Job>) {
    let mut outcome = Ok(());
    for job in jobs {
        match job {
            Job::Work(work) => outcome = outcome.and_then(|()| work()),
            Job::Report(to) => drop(to.send(std::mem::replace(&mut outcome, Ok(())))),
        }
    }
}

fn stopped<E>(_: E) -> Error {
    Error::Internal("the queue's thread has stopped".into())
}

// The safety of every operation: what is lent is borrowed for `'env`, beyond the queue's end, and
// one thread runs the operations one after the other.
impl<'queue, 'env> Queue<'queue, 'env> {
    /// Lends memory to be read.
    pub fn lend<T: Pod>(&self, memory: &'env (impl Memory<T> + ?Sized)) -> Lent<'queue, T, false> {
        Lent { span: memory.span(), queue: PhantomData }
    }

    /// Lends memory to be read and written.
    pub fn lend_mut<T: Pod>(&self, memory: &'env mut (impl Memory<T> + ?Sized)) -> Lent<'queue, T, true> {
        Lent { span: memory.span_mut(), queue: PhantomData }
    }

    /// Sets every byte to `value`: `omp_target_memset_async`.
    #[inline(always)]
    pub fn memset<T: Pod>(&self, to: Lent<'queue, T, true>, value: u8) -> Result<()> {
        // SAFETY: see above.
        self.submit(here(), move |call| unsafe { to.span.memset(call, value) })
    }

    /// Sets every element to `value`.
    #[inline(always)]
    pub fn fill<T: Pod + Send>(&self, to: Lent<'queue, T, true>, value: T) -> Result<()> {
        // SAFETY: see above.
        self.submit(here(), move |call| unsafe { to.span.fill(call, &[value]) })
    }

    /// Sets the elements of a sub-volume to `value`.
    #[inline(always)]
    pub fn fill_rect<T: Pod + Send>(
        &self,
        to: Lent<'queue, T, true>,
        value: T,
        volume: &[usize],
        window: Window,
    ) -> Result<()> {
        let (volume, window) = (volume.to_vec(), OwnedWindow::from(window));
        // SAFETY: see above.
        self.submit(here(), move |call| unsafe { to.span.fill_rect(call, &value, &volume, window.borrow()) })
    }

    /// Copies between memory of the same length: `omp_target_memcpy_async`.
    #[inline(always)]
    pub fn copy<T: Pod, const ANY: bool>(&self, to: Lent<'queue, T, true>, from: Lent<'queue, T, ANY>) -> Result<()> {
        // SAFETY: see above.
        self.submit(here(), move |call| unsafe { to.span.copy(call, from.span) })
    }

    /// Copies a sub-volume: `omp_target_memcpy_rect_async`.
    #[inline(always)]
    pub fn copy_rect<T: Pod, const ANY: bool>(
        &self,
        (to, to_window): (Lent<'queue, T, true>, Window),
        (from, from_window): (Lent<'queue, T, ANY>, Window),
        volume: &[usize],
    ) -> Result<()> {
        let (volume, windows) = (volume.to_vec(), [to_window, from_window].map(OwnedWindow::from));
        // SAFETY: see above.
        self.submit(here(), move |call| unsafe {
            to.span.copy_rect(call, windows[0].borrow(), from.span, windows[1].borrow(), &volume)
        })
    }

    /// Waits for the operations so far, and returns the first error among them.
    pub fn wait(&self) -> Result<()> {
        let (report, outcome) = channel();
        self.jobs.send(Job::Report(report)).map_err(stopped)?;
        outcome.recv().map_err(stopped)?
    }

    fn submit(&self, call: Call, work: impl Fn(Call) -> Result<()> + Send + 'static) -> Result<()> {
        work(call.with(Mode::CheckOnly))?;
        self.jobs.send(Job::Work(Box::new(move || work(call.with(Mode::Deferred))))).map_err(stopped)
    }
}

impl<T: Pod, const WRITABLE: bool> Lent<'_, T, WRITABLE> {
    /// The elements in `range`, if it fits.
    pub fn get(self, range: impl RangeBounds<usize>) -> Option<Self> {
        Some(Self { span: self.span.part(range)?, ..self })
    }
}

struct OwnedWindow([Vec<usize>; 2]);

impl From<Window<'_>> for OwnedWindow {
    fn from(window: Window) -> Self {
        Self([window.offsets.to_vec(), window.dimensions.to_vec()])
    }
}

impl OwnedWindow {
    fn borrow(&self) -> Window<'_> {
        Window { offsets: &self.0[0], dimensions: &self.0[1] }
    }
}
