//! What the Fortran module's `ompx_fill` and `ompx_copy` call, with the compiler's array descriptors.

use super::{FAILURE, routine};
use crate::error::{Error, Result, reserved};
use crate::manager;
use crate::section::{Dimension, MAX_RANK, Section};
use std::ffi::{c_int, c_void};

/// The start of `CFI_cdesc_t`, in which gfortran and flang differ only in the last three bytes.
#[repr(C)]
struct Descriptor {
    base: usize,
    element_size: usize,
    version: c_int,
    rank: u8,
    _attribute_and_type: [u8; 2],
    /// Under gfortran.
    kind: u8,
}

/// `CFI_dim_t`. One for each dimension follows the descriptor.
#[repr(C)]
struct Bounds {
    _lower: isize,
    extent: isize,
    stride: isize,
}

/// flang's version is a date.
const GFORTRAN: c_int = 1;

/// # Safety
/// It is a compiler's descriptor.
unsafe fn section(name: &'static str, descriptor: *const Descriptor) -> Result<Section> {
    // SAFETY: the caller's contract.
    let &Descriptor { base, element_size, version, rank, .. } =
        unsafe { descriptor.as_ref() }.ok_or(Error::Null { argument: name })?;
    let mut dimensions = [Dimension::default(); MAX_RANK];
    let used = dimensions.get_mut(..rank.into()).ok_or_else(|| Error::Misuse(format!("{name} has the rank {rank}")))?;
    for (index, dimension) in used.iter_mut().enumerate() {
        // SAFETY: the caller's contract.
        let Bounds { extent, stride, .. } = unsafe { descriptor.add(1).cast::<Bounds>().add(index).read() };
        // gfortran gives an empty section such as a(3:1) the same extent as an array of assumed size.
        if extent < 0 && version != GFORTRAN {
            return Err(Error::Misuse(format!("{name} has an assumed size; give the bounds of its last dimension")));
        }
        *dimension = Dimension { count: extent.max(0).cast_unsigned(), stride };
    }
    Ok(Section { name, first: base, element_size, rank: rank.into(), dimensions })
}

routine!(fn ompmem_fortran_fill as "ompx_fill", (
    call; array: *const Descriptor, value: *const c_void, device: Option<&c_int>,
) -> c_int, or FAILURE, {
    // SAFETY: the contract of every routine; the module's interfaces give the value the type of an element.
    unsafe { manager::fill_section(call, &section("the array", array)?, device.copied(), value as usize) }.map(|()| 0)
});

// For gfortran alone. The value is cut or padded with blanks, as in an assignment.
routine!(fn ompmem_fortran_fill_text as "ompx_fill", (
    call; array: *const Descriptor, value: &Descriptor, device: Option<&c_int>,
) -> c_int, or FAILURE, {
    // SAFETY: the contract of every routine.
    unsafe {
        let array = section("the array", array)?;
        let given = super::arrays::items("the value", value.base as *const u8, value.element_size.min(array.element_size))?;
        let blanks = [b' ', 0, 0, 0].into_iter().take(value.kind.max(1).into()).cycle();
        let mut element = reserved(array.element_size)?;
        element.extend(given.iter().copied().chain(blanks).take(array.element_size));
        manager::fill_section(call, &array, device.copied(), element.as_ptr() as usize).map(|()| 0)
    }
});

routine!(fn ompmem_fortran_copy as "ompx_copy", (
    call; to: *const Descriptor, from: *const Descriptor, to_device: Option<&c_int>, from_device: Option<&c_int>,
) -> c_int, or FAILURE, {
    let devices = [to_device.copied(), from_device.copied()];
    // SAFETY: the contract of every routine.
    unsafe { manager::copy_section(call, &section("the destination", to)?, &section("the source", from)?, devices) }.map(|()| 0)
});
