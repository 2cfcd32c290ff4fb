//! Commands that run in order.
//!
//! HSA has a queue for kernels and engines for copies, which are ordered only by signals. Each command
//! here lowers a signal of its own from 1 to 0, which the next command or the host waits for.

use super::code::{ARGUMENT_BYTES, Kernel};
use super::memory::Pools;
use super::packets::{Packet, PacketQueue};
use crate::plugin::dynamic::call;
use crate::plugin::gpu::Handle;
use crate::plugin::rocr::Agent;
use crate::plugin::rocr::api::{self, Api, Pitched, get};
use crate::plugin::{Direction, Result, Transfer};
use crate::shape::region::Layout;
use std::ptr::null;

/// The commands between two waits. A signal can be used again only when no command waits for it.
const SLOTS: usize = 32;
/// What passes of pageable memory between two waits.
pub const BUFFER_BYTES: usize = 64 << 10;
/// How often in a second a wait checks for commands that have failed.
const CHECKS_PER_SECOND: u64 = 4;

#[derive(Clone, Copy, Default)]
struct Command {
    signal: Handle,
    /// Where it is, unless it is a copy.
    queue: Option<&'static PacketQueue>,
    /// Whether it is a kernel: ours, or the runtime's for a copy within a GPU.
    is_kernel: bool,
}

pub struct Stream {
    api: &'static Api,
    gpu: Handle,
    cpu: Handle,
    /// The clock's ticks between two such checks.
    patience: u64,
    /// Pinned memory: each slot's arguments, and then the buffer.
    memory: usize,
    /// Each slot's signal, or 0 until it is needed.
    signals: [Handle; SLOTS],
    commands: [Command; SLOTS],
    count: usize,
    /// How much of the buffer the commands use.
    buffered: usize,
}

pub fn new_signal(api: &Api) -> Result<Handle> {
    // SAFETY: it takes only room for its result.
    unsafe { get!(api.hsa_signal_create(0, 0, null())) }
}

pub fn ticks_per_second(api: &Api) -> Result<u64> {
    // SAFETY: the attribute has 64 bits.
    unsafe { get!(api.hsa_system_get_info(api::SYSTEM_TIMESTAMP_FREQUENCY)) }
}

impl Stream {
    pub fn new(gpu: Agent, pools: &Pools) -> Result<Self> {
        Ok(Self {
            api: gpu.api(),
            gpu: gpu.handle,
            cpu: pools.cpu.handle,
            patience: ticks_per_second(gpu.api())? / CHECKS_PER_SECOND,
            memory: pools.alloc(&pools.arguments, SLOTS * ARGUMENT_BYTES + BUFFER_BYTES)?,
            signals: [0; SLOTS],
            commands: [Command::default(); SLOTS],
            count: 0,
            buffered: 0,
        })
    }

    fn pending(&self) -> &[Command] {
        &self.commands[..self.count]
    }

    /// The signal's value, once it has fallen or our patience has ended. A copy that fails makes it negative.
    fn await_fall(&self, signal: Handle) -> i64 {
        // SAFETY: our signals are never destroyed.
        unsafe { (self.api.hsa_signal_wait_scacquire)(signal, api::CONDITION_LT, 1, self.patience, api::WAIT_BLOCKED) }
    }

    pub fn synchronize(&mut self) -> Result<()> {
        let mut result = Ok(());
        while let Some(last) = self.pending().last()
            && self.await_fall(last.signal) != 0
        {
            result = result.and(self.clear_failed_commands());
        }
        (self.count, self.buffered) = (0, 0);
        result
    }

    /// Lowers the signals of commands that have failed, so that nothing waits for them for ever.
    #[cold]
    fn clear_failed_commands(&self) -> Result<()> {
        let mut result = Ok(());
        for &Command { signal, queue, .. } in self.pending() {
            // SAFETY: our signals are never destroyed.
            let value = unsafe { (self.api.hsa_signal_load_scacquire)(signal) };
            let state = match queue {
                _ if value < 0 => Err(self.api.error("a copy", api::ERROR)),
                Some(queue) if value > 0 => queue.is_running(),
                _ => Ok(()),
            };
            if state.is_err() {
                // SAFETY: as above.
                unsafe { (self.api.hsa_signal_store_screlease)(signal, 0) };
            }
            result = result.and(state);
        }
        result
    }

    /// Sees that there is a slot, and waits here for a command that the next one `cannot_follow`. A queue or an
    /// engine that waits holds up all other streams, and the program's own work.
    fn make_room(&mut self, cannot_follow: impl FnOnce(&Command) -> bool) -> Result<()> {
        let must_wait = self.count == SLOTS || self.pending().last().is_some_and(cannot_follow);
        if must_wait { self.synchronize() } else { Ok(()) }
    }

    /// The signal of the next slot, which is free.
    fn next_signal(&mut self) -> Result<Handle> {
        if self.signals[self.count] == 0 {
            self.signals[self.count] = new_signal(self.api)?;
        }
        Ok(self.signals[self.count])
    }

    /// Takes the next slot, which is free. `submit` gets the command before.
    fn add(&mut self, command: Command, submit: impl FnOnce(Option<&Command>) -> Result<()>) -> Result<()> {
        // SAFETY: our signals are never destroyed.
        unsafe { (self.api.hsa_signal_silent_store_relaxed)(command.signal, 1) };
        submit(self.pending().last())?;
        self.commands[self.count] = command;
        self.count += 1;
        Ok(())
    }

    /// `submit` gets the number of signals to wait for, their address, and the signal to lower.
    fn add_copy(
        &mut self,
        is_kernel: bool,
        submit: impl FnOnce(u32, *const Handle, Handle) -> Result<()>,
    ) -> Result<()> {
        self.make_room(|last| last.is_kernel)?;
        let signal = self.next_signal()?;
        self.add(Command { signal, queue: None, is_kernel }, |after| match after {
            Some(after) => submit(1, &after.signal, signal),
            None => submit(0, null(), signal),
        })
    }

    /// # Safety
    /// `argument` is what the kernel takes, and names memory that is valid until the next wait.
    pub unsafe fn launch<A>(
        &mut self,
        queue: &'static PacketQueue,
        kernel: &Kernel,
        blocks: u32,
        argument: &A,
    ) -> Result<()> {
        const { assert!(size_of::<A>() <= ARGUMENT_BYTES) };
        self.make_room(|last| last.queue.is_none())?;
        let (signal, arguments) = (self.next_signal()?, self.memory + self.count * ARGUMENT_BYTES);
        // SAFETY: the caller's contract, and no command is using this slot's arguments.
        self.add(Command { signal, queue: Some(queue), is_kernel: true }, |after| unsafe {
            (arguments as *mut A).copy_from_nonoverlapping(argument, 1);
            queue.submit(Packet::launch(kernel, blocks, arguments, after.is_some()), signal)
        })
    }

    /// Has the GPU write the time into `event`, a signal that no command is using.
    pub fn record(&mut self, queue: &'static PacketQueue, event: Handle) -> Result<()> {
        self.make_room(|last| last.queue.is_none() && last.is_kernel)?;
        // SAFETY: the packet names only our signals.
        self.add(Command { signal: event, queue: Some(queue), is_kernel: false }, |after| unsafe {
            queue.submit(Packet::mark(after.filter(|last| last.queue.is_none()).map(|copy| copy.signal)), event)
        })
    }

    /// # Safety
    /// The GPU has access to both sides, which are valid until the next wait.
    pub unsafe fn copy(&mut self, to: usize, from: usize, bytes: usize, direction: Direction) -> Result<()> {
        // The agents choose the engine. With this GPU on both sides it is a kernel, which reads a peer's memory too.
        let agent = |on_host| if direction == on_host { self.cpu } else { self.gpu };
        let (api, writer, reader) = (self.api, agent(Direction::Download), agent(Direction::Upload));
        // SAFETY: the caller's contract.
        self.add_copy(direction == Direction::OnDevice, |count, after, signal| unsafe {
            call!(api.hsa_amd_memory_async_copy(to, writer, from, reader, bytes, count, after, signal))
        })
    }

    /// An upload or a download through the buffer. Locking the program's pages instead fails if they are read-only.
    ///
    /// # Safety
    /// Both sides are valid until the next wait, and the GPU has access to the one on the device.
    pub unsafe fn copy_pageable(&mut self, to: usize, from: usize, bytes: usize, direction: Direction) -> Result<()> {
        for at in (0..bytes).step_by(BUFFER_BYTES) {
            let (to, from, bytes) = (to + at, from + at, BUFFER_BYTES.min(bytes - at));
            // The copy below must not wait, which would give the buffer out again.
            let is_full = self.buffered + bytes > BUFFER_BYTES;
            self.make_room(|last| is_full || last.is_kernel)?;
            let buffer = self.memory + SLOTS * ARGUMENT_BYTES + self.buffered;
            // SAFETY: the caller's contract, and no other command is using this part of the buffer.
            unsafe {
                if direction == Direction::Upload {
                    std::ptr::copy_nonoverlapping(from as *const u8, buffer as *mut u8, bytes);
                    self.copy(to, buffer, bytes, direction)?;
                    self.buffered += bytes.next_multiple_of(64);
                } else {
                    self.copy(buffer, from, bytes, direction).and_then(|()| self.synchronize())?;
                    std::ptr::copy_nonoverlapping(buffer as *const u8, to as *mut u8, bytes);
                }
            }
        }
        Ok(())
    }

    /// Returns `false` for a box that the copy engine does not take, and if the GPU has none in use.
    ///
    /// # Safety
    /// As for [`Self::copy`], and the sizes are as [`Driver::copy_box`](crate::plugin::gpu::Driver::copy_box) says.
    pub unsafe fn copy_box(&mut self, transfer: &Transfer) -> Result<bool> {
        let (Transfer { extent, direction, .. }, api, gpu) = (*transfer, self.api, self.gpu);
        // It wants bases and pitches in multiples of 4, and no row that reaches past its pitch.
        let side = |at: Layout| {
            let (skew, slice) = (at.address % 4, if extent.slices > 1 { at.slice_pitch } else { 0 });
            let fits = at.row_pitch.is_multiple_of(4) && skew + extent.width <= at.row_pitch;
            fits.then_some((Pitched { base: at.address - skew, pitch: at.row_pitch, slice }, [skew as u32, 0, 0]))
        };
        let (Some(to), Some(from), Ok(slices)) = (side(transfer.to), side(transfer.from), extent.slices.try_into())
        else {
            return Ok(false);
        };
        let range = [extent.width as u32, extent.rows as u32, slices];
        let way = match direction {
            Direction::Upload => api::COPY_TO_DEVICE,
            Direction::Download => api::COPY_TO_HOST,
            Direction::OnDevice => api::COPY_ON_DEVICE,
        };
        let mut status = 0;
        // SAFETY: the caller's contract.
        let submitted = self.add_copy(false, |count, after, signal| unsafe {
            let copy = api.hsa_amd_memory_async_copy_rect;
            status = copy(&to.0, &to.1, &from.0, &from.1, &range, gpu, way, count, after, signal);
            api.check("hsa_amd_memory_async_copy_rect", status)
        });
        if api::RECTANGLE_DECLINED.contains(&status) { Ok(false) } else { submitted.map(|()| true) }
    }
}
