//! Calls that fail our checks but touch only the caller's memory: they name the wrong device, or have a rectangle that
//! our plugins cannot describe.
//!
//! What such a call does depends on the runtime and its driver. So the bytes are checked where they really are, and then
//! the runtime's own routine gets the call unchanged. Its result and its failures are then those of the program alone.

use crate::error::{DriverError, Error, Result};
use crate::manager::validate::range::locate_anywhere;
use crate::manager::validate::tolerated_misuse::Misuse;
use crate::manager::{Array, Call, ManagedDevice, Mode, Origin, device_list, events, listener};
use crate::memory::table;
use crate::plugin::{Access, Direction, Transfer};
use crate::runtime;
use crate::shape::rows::Rows;
use ompt::{DataOp, Op, Place};

/// One pointer argument of a call.
#[derive(Clone, Copy)]
struct Side {
    argument: &'static str,
    access: Access,
    pointer: usize,
    named: &'static ManagedDevice,
    /// Whether the call names only the host, so that the runtime uses the pointer itself.
    is_dereferenced: bool,
}

impl Side {
    fn of_copy(to: Place, from: Place) -> Result<[Self; 2]> {
        let (destination, source) = (ManagedDevice::open(to.device)?, ManagedDevice::open(from.device)?);
        let is_dereferenced = destination.is_host() && source.is_host();
        let side = |argument, access, pointer, named| Self { argument, access, pointer, named, is_dereferenced };
        Ok([side("dst", Access::Write, to.address, destination), side("src", Access::Read, from.address, source)])
    }

    /// The number by which the runtime knows the device that is named.
    fn number(self) -> i32 {
        if self.named.is_host() { runtime::device_count() } else { self.named.number }
    }

    fn place(self, offset: usize) -> Place {
        self.named.place(self.pointer.wrapping_add(offset))
    }

    /// Checks a range. If it is good on another device than the one named, this gives the reason for a warning.
    fn check(self, offset: usize, bytes: usize) -> Result<Option<Error>> {
        let check_on =
            |device: &'static ManagedDevice| device.check(self.argument, self.access, self.pointer, offset, bytes);
        let refusal = match check_on(self.named) {
            Err(refusal @ (Error::WrongDevice { .. } | Error::UnknownPointer { .. })) => refusal,
            checked => return checked.map(|_| None),
        };
        let first = self.pointer.wrapping_add(offset);
        match owner(first)?.filter(|_| !self.is_dereferenced || host_can_read(first)) {
            Some(owner) => check_on(owner).map(|_| Some(refusal)),
            None => Err(refusal),
        }
    }

    /// The same for a rectangle. In a reserved range, what lies between its rows need not be mapped.
    fn check_rows(self, rows: &Rows) -> Result<Option<Error>> {
        let is_in_reserved_range = || self.named.plugin.piece(self.place(rows.lowest).address).is_some();
        match self.check(rows.lowest, rows.span) {
            Err(Error::OutOfRange { .. }) if is_in_reserved_range() => rows
                .offsets()
                .try_fold(None, |wrong_device, offset| Ok(self.check(offset, rows.width)?.or(wrong_device))),
            checked => checked,
        }
    }
}

/// The device whose memory holds `address`, if any does.
fn owner(address: usize) -> Result<Option<&'static ManagedDevice>> {
    if let Some(block) = table::find(address) {
        return ManagedDevice::open(block.owner()).map(Some);
    }
    let host = device_list()?.host();
    Ok(locate_anywhere(address)?.map(|(owner, _)| owner).or_else(|| host_can_read(address).then_some(host)))
}

/// A GPU's memory has addresses in the process, but mostly no access.
fn host_can_read(address: usize) -> bool {
    let (word, no_time) = (address & !3, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the kernel reads the word as this thread would, gives EFAULT where that would crash, and does not wait.
    unsafe {
        libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, 0, &no_time) == 0
            || *libc::__errno_location() != libc::EFAULT
    }
}

impl Call {
    /// Warns if a side names the wrong device, and has the runtime do `work`, which `op` describes.
    fn delegate<const N: usize>(
        self,
        sides: [Side; N],
        wrong_device: Option<Error>,
        mut op: DataOp,
        work: &dyn Fn() -> Result<(), DriverError>,
    ) -> Result<()> {
        wrong_device.map_or(Ok(()), |refusal| self.tolerate(Misuse::WrongDevice, refusal))?;
        if self.mode == Mode::CheckOnly {
            return Ok(());
        }
        // A tool gets the runtime's events, or those of the driver's calls that we intercept.
        let is_reported = |side: &Side| side.named.ownership.runtime_reports() || side.named.runtime_context.is_some();
        events::report_as(sides.iter().any(is_reported), Origin::Routine, &mut op, &mut |_, _| {
            listener::internally(work).map(|()| None).map_err(|cause| sides[0].named.failure(cause))
        })
    }
}

/// A memset that was refused on the device that it names.
///
/// # Safety
/// As for [`crate::manager::memset`].
#[cold]
#[inline(never)]
pub unsafe fn memset(call: Call, to: Place, value: u8, bytes: usize, refusal: Error) -> Result<()> {
    let Some(runtime) = call.runtime().filter(|runtime| runtime.has_memset()) else { return Err(refusal) };
    let named = ManagedDevice::open(to.device)?;
    let side =
        Side { argument: "ptr", access: Access::Write, pointer: to.address, named, is_dereferenced: named.is_host() };
    // SAFETY: the caller's contract, and the range is checked first.
    let work = || unsafe { runtime.memset(side.number(), to.address, value, bytes) }.map(drop);
    call.delegate([side], side.check(0, bytes)?, call.op_on(Op::Memset, named, to.address, bytes), &work)
}

/// The same for a copy.
///
/// # Safety
/// As for [`crate::manager::memcpy`].
#[cold]
#[inline(never)]
pub unsafe fn memcpy(
    call: Call,
    (to, to_offset): (Place, usize),
    (from, from_offset): (Place, usize),
    bytes: usize,
    refusal: Error,
) -> Result<()> {
    let Some(runtime) = call.runtime() else { return Err(refusal) };
    let sides @ [to, from] = Side::of_copy(to, from)?;
    let wrong_device = to.check(to_offset, bytes)?.or(from.check(from_offset, bytes)?);
    let (written, read) = (to.place(to_offset), from.place(from_offset));
    let transfer = Transfer::linear(written.address, read.address, bytes, Direction::OnDevice);
    // SAFETY: the caller's contract, and both ranges were checked.
    let work = || unsafe { runtime.copy(&transfer, to.number(), from.number()) };
    call.delegate(sides, wrong_device, call.op(Op::Transfer, read, written, bytes), &work)
}

/// The same for a rectangle that is not empty.
///
/// # Safety
/// As for [`crate::manager::memcpy`].
#[cold]
#[inline(never)]
pub unsafe fn memcpy_rect(
    call: Call,
    arrays: [Array; 2],
    element_size: usize,
    volume: &[usize],
    refusal: Error,
) -> Result<()> {
    let Some(runtime) = call.runtime() else { return Err(refusal) };
    let [Some(written), Some(read)] = arrays.map(|array| Rows::new(element_size, volume, array.window("array"))) else {
        return Err(refusal);
    };
    let sides @ [to, from] = Side::of_copy(arrays[0].place, arrays[1].place)?;
    let wrong_device = to.check_rows(&written)?.or(from.check_rows(&read)?);
    if matches!(refusal, Error::PastDimension { .. }) {
        call.tolerate(Misuse::ShortDimension, refusal)?;
    }
    let lists = [volume, arrays[0].offsets, arrays[1].offsets, arrays[0].dimensions, arrays[1].dimensions];
    let (pointers, numbers) = (sides.map(|side| side.pointer), sides.map(|side| side.number()));
    // SAFETY: the caller's contract. The rows were checked, and a standard routine's lists have one length.
    let work = || unsafe { runtime.copy_rect(pointers, element_size, lists, numbers) };
    call.delegate(sides, wrong_device, call.op(Op::TransferRect, from.place(0), to.place(0), written.bytes), &work)
}
