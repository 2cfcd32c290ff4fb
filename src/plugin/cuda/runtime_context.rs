//! The copies and waits that are intercepted from an OpenMP runtime on a CUDA device.

use super::driver::Cuda;
use super::zero;
use crate::config;
use crate::plugin::gpu::{Driver, Gpu, Handle};
use crate::plugin::pageable::{self, Way};
use crate::plugin::{
    CommandQueue, Direction, Plugin, Result, RuntimeContext, RuntimeStream, STAGING_BYTES, Transfer, bounce, poll,
    staged,
};
use std::ops::Range;
use std::time::Duration;

/// Up to this size one thread downloads faster than the driver. If that would sleep, so it does at any size that fits.
const SMALL_DOWNLOAD: usize = 64 << 10;
/// The same where other ranks keep the bus and the host's memory busy.
const SMALL_DOWNLOAD_AMONG_RANKS: usize = 16 << 10;

/// Time enough for the small uploads that a construct has queued before a larger one.
const STREAM_PATIENCE: Duration = Duration::from_micros(30);

impl RuntimeContext for Gpu<Cuda> {
    unsafe fn copy_after(&self, RuntimeStream(stream): RuntimeStream, transfer: &Transfer) -> Result<bool> {
        if self.reaches_pageable_memory() {
            return Ok(false);
        }
        let (bytes, is_upload) = (transfer.extent.bytes(), transfer.direction == Direction::Upload);
        let (host, device) = if is_upload { (transfer.from, transfer.to) } else { (transfer.to, transfer.from) };
        let (driver, way) = (self.driver(), pageable::way(transfer));
        let solo_up_to = match () {
            () if config::get().is_packed_with_ranks => SMALL_DOWNLOAD_AMONG_RANKS,
            () if driver.sleeps() => STAGING_BYTES,
            () => SMALL_DOWNLOAD,
        };
        let is_solo_download = || !is_upload && bytes <= solo_up_to && poll::is_allowed();
        let are_we_faster = way != Way::Driver || is_solo_download();
        // SAFETY: the caller's contract.
        unsafe {
            // The driver may stage such an upload without waiting for the kernels before it.
            let must_not_block = is_upload && bytes < pageable::LARGE_UPLOAD;
            let is_pageable = || !driver.knows(host.address);
            if !are_we_faster || !is_pageable() || (must_not_block && !driver.poll(stream, STREAM_PATIENCE)?) {
                return Ok(false);
            }
            // The driver refuses a copy that leaves its allocation, but might take each of our pieces.
            let stays_inside =
                || driver.address_range(device.address).is_ok_and(|all| bytes <= all.end - device.address);
            let overruns = way != Way::Driver && !stays_inside();
            if overruns || (way == Way::Lanes && driver.is_independent_of_ours(stream)?) {
                return Ok(false);
            }
            if way == Way::Lanes {
                if !pageable::lanes_have_paid_off(bytes) {
                    return Ok(false);
                }
                return driver.synchronize(stream).and_then(|()| staged::copy(self, transfer));
            }
            let mut is_done = false;
            self.with_queue(&mut |ours| {
                let mut queue = RuntimeQueue { driver, stream, staging: ours.staging(), is_busy: false };
                let submitted = bounce::copy(&mut queue, transfer, way == Way::Bounce).map(|done| is_done = done);
                submitted.and(queue.synchronize())
            })?;
            Ok(is_done)
        }
    }

    unsafe fn wait(&self, RuntimeStream(stream): RuntimeStream) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.driver().synchronize(stream) }
    }

    fn wait_for_context(&self) -> Result<()> {
        self.current(Cuda::wait_for_context)
    }

    unsafe fn queue_zeroes(
        &self,
        RuntimeStream(stream): RuntimeStream,
        ranges: &[Range<usize>],
        follows_earlier: bool,
    ) -> Result<()> {
        // Among ranks, the small uploads on one of LLVM's streams wait for a time slice, and so would every thread that
        // waits for zeroes behind them. libgomp runs one kernel at a time, on the default stream.
        let (now, queued) =
            if stream != 0 && zero::is_uploaded(ranges) { (ranges, &[][..]) } else { (&[][..], ranges) };
        // SAFETY: the same contract.
        self.current(|driver| unsafe {
            if !now.is_empty() {
                driver.zero(now)?;
            }
            driver.zeroing.queue(stream, queued, follows_earlier)
        })
    }

    fn wait_for_zeroes(&self) -> Result<()> {
        self.current(|driver| driver.zeroing.wait_for_queued())
    }

    unsafe fn poll(&self, RuntimeStream(stream): RuntimeStream) -> Result<()> {
        // Among many ranks a wait is mostly for a time slice, and their copies need the CPUs.
        if config::get().is_packed_with_ranks {
            return Ok(());
        }
        // SAFETY: the same contract.
        unsafe { self.driver().poll_instead_of_sleeping(stream) }.map(drop)
    }
}

/// The runtime's stream with a buffer of ours, so that one wait serves a download and the kernel before it.
struct RuntimeQueue<'a> {
    driver: &'a Cuda,
    stream: Handle,
    staging: Option<usize>,
    is_busy: bool,
}

impl CommandQueue for RuntimeQueue<'_> {
    unsafe fn copy(&mut self, to: usize, from: usize, bytes: usize, direction: Direction) -> Result<()> {
        self.is_busy = true;
        // SAFETY: the same contract, and the stream is of the current context.
        unsafe { self.driver.copy(self.stream, to, from, bytes, direction) }
    }

    fn synchronize(&mut self) -> Result<()> {
        // SAFETY: the stream is of the current context.
        if std::mem::take(&mut self.is_busy) { unsafe { self.driver.synchronize(self.stream) } } else { Ok(()) }
    }

    fn staging(&mut self) -> Option<usize> {
        self.staging
    }
}
