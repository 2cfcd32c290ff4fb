//! OpenACC's routines that allocate, map, copy or wait, for C and for Fortran.
//!
//! Fortran's call those of C inside libgomp. They have hooks of their own all the same, which know the program's call,
//! and do not depend on how libgomp was linked.

use super::call::{Call, Waits};
use super::kinds::{ALLOC, Clauses, FORCE};
use super::libgomp::DEVICE_HOST;
use super::queues::SYNC;
use crate::checker::maps;
use crate::directive::{Array, Kind, current};
use crate::intercept::gcc::items::{self, DELETE, FROM, RELEASE, TO};
use crate::intercept::hook::{entry_points, guarded};
use crate::profiler::directives::note_exposure;
use collector::acc_call::AccCall::{self, *};
use process::loader::Redirection;
use std::ffi::c_int;

/// The start of gfortran's descriptor of an array. A [`Dimension`] follows for each of its `rank`.
#[repr(C)]
struct Descriptor {
    data: usize,
    offset: isize,
    element_bytes: usize,
    version: c_int,
    rank: u8,
    span: isize,
}

#[repr(C)]
struct Dimension {
    stride: isize,
    lower: isize,
    upper: isize,
}

/// The address and the bytes of an array.
///
/// # Safety
/// The descriptor is that of a contiguous array.
unsafe fn extent(descriptor: *const Descriptor) -> (usize, usize) {
    // SAFETY: the caller's contract.
    let (&Descriptor { data, element_bytes, .. }, dimensions) = unsafe {
        (&*descriptor, std::slice::from_raw_parts(descriptor.add(1).cast::<Dimension>(), (*descriptor).rank.into()))
    };
    let length = |it: &Dimension| it.upper.wrapping_sub(it.lower).wrapping_add(1).max(0) as usize;
    (data, dimensions.iter().map(length).fold(element_bytes, usize::wrapping_mul))
}

/// A routine that is given the `bytes` at `start` on the host. It is shown as the directive that does the same.
#[inline]
fn on_data<R: Copy>(
    name: AccCall,
    caller: usize,
    (start, bytes): (usize, usize),
    queue: c_int,
    call_original: impl FnOnce() -> R + Copy,
) -> R {
    let (kind, map_kind) = match name {
        Copyin => (Kind::EnterData, TO),
        Create | MapData => (Kind::EnterData, ALLOC),
        Copyout => (Kind::ExitData, FROM),
        CopyoutFinalize => (Kind::ExitData, FORCE | FROM),
        Delete | UnmapData => (Kind::ExitData, RELEASE),
        DeleteFinalize => (Kind::ExitData, DELETE),
        UpdateDevice => (Kind::Update, FORCE | TO),
        UpdateSelf => (Kind::Update, FORCE | FROM),
        MemcpyToDevice => (Kind::Call, TO),
        _ => (Kind::Call, FROM),
    };
    let clauses = if kind == Kind::Update { &Clauses::Update } else { &Clauses::Dynamic };
    let items = items::new(1, Array(&start), Array(&bytes), Array(&map_kind), clauses);
    let opens_device = matches!(kind, Kind::EnterData | Kind::Update);
    Call { items, queue, opens_device, ..Call::new(name, kind, caller) }.run(|_| call_original())
}

/// The same for C's routine. Those that map return the address on the device, and the result of the others is unused.
#[inline]
fn on_data_in_c(
    name: AccCall,
    caller: usize,
    data: (usize, usize),
    call_original: impl FnOnce() -> usize + Copy,
) -> usize {
    if matches!(name, Copyin | Create) {
        note_address_given();
    }
    on_data(name, caller, data, SYNC, call_original)
}

/// The program may pass it to a library such as cuBLAS. It does not get it if libgomp is the caller.
fn note_address_given() {
    if current::get().is_none() {
        guarded(note_exposure);
    }
}

/// A routine that has no host data, and needs a device that is open.
#[inline]
fn on_device(name: AccCall, caller: usize, waits: Waits, queue: c_int, call_original: impl FnOnce() + Copy) {
    Call { waits, queue, opens_device: false, ..Call::new(name, Kind::Call, caller) }.run(|_| call_original())
}

/// `device_type` is an `acc_device_t`.
fn shut_down(caller: usize, device_type: c_int, call_original: impl FnOnce() + Copy) {
    if device_type != DEVICE_HOST && maps::directives::are_checked() {
        guarded(maps::directives::before_shutdown);
    }
    on_device(Shutdown, caller, Waits::None, SYNC, call_original)
}

/// Declares a module of hooks for each of the routines that take a range of host data. A row has the names of C, and
/// those of Fortran for a length of 32 bits, of 64 bits, and for an array.
/// The result of C's is passed on, if it has one.
macro_rules! on_data {
    ($(
        $name:ident: $c:ident $short:ident $long:ident $array:ident
        $(, $c_queued:ident $short_queued:ident $long_queued:ident $array_queued:ident)?;
    )*) => {
        entry_points! {$(
            fn $c(call_original, caller, start: usize, bytes: usize) -> usize {
                on_data_in_c($name, caller, (start, bytes), call_original)
            }
            fn $short(call_original, caller, start: usize, bytes: &i32) -> () {
                on_data($name, caller, (start, *bytes as usize), SYNC, call_original)
            }
            fn $long(call_original, caller, start: usize, bytes: &usize) -> () {
                on_data($name, caller, (start, *bytes), SYNC, call_original)
            }
            fn $array(call_original, caller, array: *const Descriptor) -> () {
                // SAFETY: the routine's interface makes the array contiguous.
                on_data($name, caller, unsafe { extent(array) }, SYNC, call_original)
            }
            $(
                fn $c_queued(call_original, caller, start: usize, bytes: usize, queue: c_int) -> () {
                    on_data($name, caller, (start, bytes), queue, call_original)
                }
                fn $short_queued(call_original, caller, start: usize, bytes: &i32, queue: &c_int) -> () {
                    on_data($name, caller, (start, *bytes as usize), *queue, call_original)
                }
                fn $long_queued(call_original, caller, start: usize, bytes: &usize, queue: &c_int) -> () {
                    on_data($name, caller, (start, *bytes), *queue, call_original)
                }
                fn $array_queued(call_original, caller, array: *const Descriptor, queue: &c_int) -> () {
                    // SAFETY: the routine's interface makes the array contiguous.
                    on_data($name, caller, unsafe { extent(array) }, *queue, call_original)
                }
            )?
        )*}
    };
}

mod with_data {
    use super::*;

    on_data! {
        Copyin: acc_copyin acc_copyin_32_h_ acc_copyin_64_h_ acc_copyin_array_h_,
            acc_copyin_async acc_copyin_async_32_h_ acc_copyin_async_64_h_ acc_copyin_async_array_h_;
        Copyin: acc_present_or_copyin acc_present_or_copyin_32_h_ acc_present_or_copyin_64_h_
            acc_present_or_copyin_array_h_;
        Create: acc_create acc_create_32_h_ acc_create_64_h_ acc_create_array_h_,
            acc_create_async acc_create_async_32_h_ acc_create_async_64_h_ acc_create_async_array_h_;
        Create: acc_present_or_create acc_present_or_create_32_h_ acc_present_or_create_64_h_
            acc_present_or_create_array_h_;
        Copyout: acc_copyout acc_copyout_32_h_ acc_copyout_64_h_ acc_copyout_array_h_,
            acc_copyout_async acc_copyout_async_32_h_ acc_copyout_async_64_h_ acc_copyout_async_array_h_;
        CopyoutFinalize: acc_copyout_finalize acc_copyout_finalize_32_h_ acc_copyout_finalize_64_h_
            acc_copyout_finalize_array_h_, acc_copyout_finalize_async acc_copyout_finalize_async_32_h_
            acc_copyout_finalize_async_64_h_ acc_copyout_finalize_async_array_h_;
        Delete: acc_delete acc_delete_32_h_ acc_delete_64_h_ acc_delete_array_h_,
            acc_delete_async acc_delete_async_32_h_ acc_delete_async_64_h_ acc_delete_async_array_h_;
        DeleteFinalize: acc_delete_finalize acc_delete_finalize_32_h_ acc_delete_finalize_64_h_
            acc_delete_finalize_array_h_, acc_delete_finalize_async acc_delete_finalize_async_32_h_
            acc_delete_finalize_async_64_h_ acc_delete_finalize_async_array_h_;
        UpdateDevice: acc_update_device acc_update_device_32_h_ acc_update_device_64_h_ acc_update_device_array_h_,
            acc_update_device_async acc_update_device_async_32_h_ acc_update_device_async_64_h_
            acc_update_device_async_array_h_;
        UpdateSelf: acc_update_self acc_update_self_32_h_ acc_update_self_64_h_ acc_update_self_array_h_,
            acc_update_self_async acc_update_self_async_32_h_ acc_update_self_async_64_h_
            acc_update_self_async_array_h_;
    }
}

pub fn hooks() -> impl Iterator<Item = Redirection> {
    redirections().into_iter().chain(with_data::redirections())
}

entry_points! {
    fn acc_pcopyin(call_original, caller, start: usize, bytes: usize) -> usize {
        on_data_in_c(Copyin, caller, (start, bytes), call_original)
    }
    fn acc_pcreate(call_original, caller, start: usize, bytes: usize) -> usize {
        on_data_in_c(Create, caller, (start, bytes), call_original)
    }
    fn acc_deviceptr(call_original, _caller, start: usize) -> usize {
        note_address_given();
        call_original()
    }
    fn acc_map_data(call_original, caller, start: usize, on_device: usize, bytes: usize) -> () {
        on_data(MapData, caller, (start, bytes), SYNC, call_original)
    }
    fn acc_unmap_data(call_original, caller, start: usize) -> () {
        on_data(UnmapData, caller, (start, 1), SYNC, call_original)
    }

    fn acc_malloc(call_original, caller, bytes: usize) -> usize {
        Call { opens_device: bytes > 0, ..Call::new(Malloc, Kind::Call, caller) }.run(|device| {
            let address = call_original();
            device.map(|device| guarded(|| maps::directives::note_routines_block(device, address)));
            address
        })
    }
    fn acc_free(call_original, caller, address: usize) -> () {
        on_device(Free, caller, Waits::None, SYNC, call_original)
    }

    fn acc_memcpy_to_device(call_original, caller, to: usize, from: usize, bytes: usize) -> () {
        on_data(MemcpyToDevice, caller, (from, bytes), SYNC, call_original)
    }
    fn acc_memcpy_to_device_async(call_original, caller, to: usize, from: usize, bytes: usize, queue: c_int) -> () {
        on_data(MemcpyToDevice, caller, (from, bytes), queue, call_original)
    }
    fn acc_memcpy_from_device(call_original, caller, to: usize, from: usize, bytes: usize) -> () {
        on_data(MemcpyFromDevice, caller, (to, bytes), SYNC, call_original)
    }
    fn acc_memcpy_from_device_async(call_original, caller, to: usize, from: usize, bytes: usize, queue: c_int) -> () {
        on_data(MemcpyFromDevice, caller, (to, bytes), queue, call_original)
    }
    fn acc_memcpy_device(call_original, caller, to: usize, from: usize, bytes: usize) -> () {
        copy_on_device(caller, [from, to], SYNC, call_original)
    }
    fn acc_memcpy_device_async(call_original, caller, to: usize, from: usize, bytes: usize, queue: c_int) -> () {
        copy_on_device(caller, [from, to], queue, call_original)
    }

    fn acc_attach(call_original, caller, pointer: usize) -> () {
        on_device(Attach, caller, Waits::None, SYNC, call_original)
    }
    fn acc_attach_async(call_original, caller, pointer: usize, queue: c_int) -> () {
        on_device(Attach, caller, Waits::None, queue, call_original)
    }
    fn acc_detach(call_original, caller, pointer: usize) -> () {
        on_device(Detach, caller, Waits::None, SYNC, call_original)
    }
    fn acc_detach_async(call_original, caller, pointer: usize, queue: c_int) -> () {
        on_device(Detach, caller, Waits::None, queue, call_original)
    }
    fn acc_detach_finalize(call_original, caller, pointer: usize) -> () {
        on_device(DetachFinalize, caller, Waits::None, SYNC, call_original)
    }
    fn acc_detach_finalize_async(call_original, caller, pointer: usize, queue: c_int) -> () {
        on_device(DetachFinalize, caller, Waits::None, queue, call_original)
    }

    fn acc_wait(call_original, caller, awaited: c_int) -> () {
        on_device(WaitQueue, caller, Waits::One(awaited), SYNC, call_original)
    }
    fn acc_async_wait(call_original, caller, awaited: c_int) -> () {
        on_device(WaitQueue, caller, Waits::One(awaited), SYNC, call_original)
    }
    fn acc_wait_h_(call_original, caller, awaited: &c_int) -> () {
        on_device(WaitQueue, caller, Waits::One(*awaited), SYNC, call_original)
    }
    fn acc_wait_async(call_original, caller, awaited: c_int, queue: c_int) -> () {
        on_device(WaitQueue, caller, Waits::One(awaited), queue, call_original)
    }
    fn acc_wait_async_h_(call_original, caller, awaited: &c_int, queue: &c_int) -> () {
        on_device(WaitQueue, caller, Waits::One(*awaited), *queue, call_original)
    }
    fn acc_wait_all(call_original, caller) -> () {
        on_device(WaitAll, caller, Waits::All, SYNC, call_original)
    }
    fn acc_async_wait_all(call_original, caller) -> () {
        on_device(WaitAll, caller, Waits::All, SYNC, call_original)
    }
    fn acc_wait_all_h_(call_original, caller) -> () {
        on_device(WaitAll, caller, Waits::All, SYNC, call_original)
    }
    fn acc_wait_all_async(call_original, caller, queue: c_int) -> () {
        on_device(WaitAll, caller, Waits::All, queue, call_original)
    }
    fn acc_wait_all_async_h_(call_original, caller, queue: &c_int) -> () {
        on_device(WaitAll, caller, Waits::All, *queue, call_original)
    }

    fn acc_shutdown(call_original, caller, device_type: c_int) -> () {
        shut_down(caller, device_type, call_original)
    }
    fn acc_shutdown_h_(call_original, caller, device_type: &c_int) -> () {
        shut_down(caller, *device_type, call_original)
    }
}

/// A copy from the first of the `addresses` to the second. It passes no function of the plugin that we intercept.
fn copy_on_device(caller: usize, addresses: [usize; 2], queue: c_int, call_original: impl FnOnce() + Copy) {
    Call { queue, opens_device: false, ..Call::new(MemcpyDevice, Kind::Call, caller) }.run(|device| {
        device.map(|device| guarded(|| maps::directives::before_copy_on_device(device, addresses)));
        call_original()
    })
}
