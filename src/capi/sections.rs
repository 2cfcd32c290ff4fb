//! What the Fortran module's `ompx_fill` and `ompx_copy` call, with the compiler's array descriptors.

use super::{FAILURE, routine};
use crate::error::{Error, Result, reserved};
use crate::manager;
use crate::shape::section::{Dimension, MAX_RANK, Section};
use std::ffi::{c_int, c_void};

/// The start of `CFI_cdesc_t`, in which gfortran and flang differ only in the last three bytes.
#[repr(C)]
struct Descriptor {
    base: usize,
    element_size: usize,
    version: c_int,
    rank: u8,
    _attribute: u8,
    /// Under gfortran, as is the kind.
    base_type: u8,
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
/// gfortran's intrinsic types, which it numbers from 1.
const TYPES: [&str; 5] = ["integer", "logical", "real", "complex", "character"];
/// The extent of the last dimension of an array of assumed size.
const ASSUMED: isize = -1;

impl Descriptor {
    /// The name and the kind of the elements' type, if it is an intrinsic one. Only for gfortran's.
    fn intrinsic_type(&self) -> Option<(&'static str, u8)> {
        Some((TYPES.get(usize::from(self.base_type).checked_sub(1)?)?, self.kind))
    }
}

/// gfortran's `ompx_copy` takes arrays of any type, so that the compiler cannot compare them.
fn check_types(to: &Descriptor, from: &Descriptor) -> Result<()> {
    match [to, from].map(Descriptor::intrinsic_type) {
        _ if to.version != GFORTRAN => Ok(()),
        [Some(to), Some(from)] if to == from => Ok(()),
        [Some((to, to_kind)), Some((from, from_kind))] => {
            Err(Error::Misuse(format!("the destination is {to}({to_kind}), but the source is {from}({from_kind})")))
        }
        _ => Err(Error::Misuse("the arrays must have an intrinsic type".into())),
    }
}

/// An array argument.
struct Argument {
    section: Section,
    /// Whether it may have an assumed size. The section then has no elements.
    may_be_assumed_size: bool,
}

impl Argument {
    /// # Safety
    /// It is a compiler's descriptor.
    unsafe fn read(name: &'static str, descriptor: *const Descriptor) -> Result<Self> {
        // SAFETY: the caller's contract.
        let header = unsafe { descriptor.as_ref() }.ok_or(Error::Null { argument: name })?;
        let Descriptor { base, element_size, version, rank, .. } = *header;
        // SAFETY: the caller's contract.
        let bounds = unsafe { std::slice::from_raw_parts(descriptor.add(1).cast::<Bounds>(), rank.into()) };
        if bounds.len() > MAX_RANK {
            return Err(Error::Misuse(format!("{name} has the rank {rank}")));
        }
        let mut dimensions = [Dimension::default(); MAX_RANK];
        for (dimension, &Bounds { extent, stride, .. }) in dimensions.iter_mut().zip(bounds) {
            *dimension = Dimension { count: extent.max(0).cast_unsigned(), stride };
        }
        // gfortran passes a logical section to `ompx_fill` as a copy, unless it is a section of whole elements.
        let may_be_temporary = version == GFORTRAN && matches!(header.intrinsic_type(), Some(("logical", _)));
        let section = Section { name, first: base, element_size, rank: rank.into(), dimensions, may_be_temporary };
        Ok(Self { section, may_be_assumed_size: looks_like_assumed_size(element_size, bounds) })
    }

    fn with_known_size(self) -> Result<Section> {
        if self.may_be_assumed_size {
            let name = self.section.name;
            return Err(Error::Misuse(format!(
                "{name} has an assumed size, or bounds such as n:n-2, which gfortran passes in the same way; give the \
                 bounds of its last dimension, and write an empty one as n:n-1"
            )));
        }
        Ok(self.section)
    }
}

/// gfortran gives the same extent to a section such as `a(i:j)` where `j` is `i - 2`. That one is told apart only if it
/// is not contiguous, or is empty for another reason.
fn looks_like_assumed_size(element_size: usize, bounds: &[Bounds]) -> bool {
    let Some((last, inner)) = bounds.split_last() else { return false };
    let contiguous_stride = inner.iter().try_fold(element_size.cast_signed(), |stride, bounds| {
        (bounds.stride == stride && bounds.extent > 0).then(|| stride.wrapping_mul(bounds.extent))
    });
    last.extent == ASSUMED && element_size > 0 && contiguous_stride == Some(last.stride)
}

/// # Safety
/// As for [`Argument::read`].
unsafe fn section(name: &'static str, descriptor: *const Descriptor) -> Result<Section> {
    // SAFETY: the same contract.
    unsafe { Argument::read(name, descriptor) }?.with_known_size()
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
    unsafe {
        let sides = [Argument::read("the destination", to)?, Argument::read("the source", from)?];
        check_types(&*to, &*from)?;
        // The two have one shape, so one that is certainly empty tells of both.
        let is_empty = sides.iter().any(|side| side.section.is_empty() && !side.may_be_assumed_size);
        let [to, from] = sides.map(|side| if is_empty { Ok(side.section) } else { side.with_known_size() });
        manager::copy_section(call, &to?, &from?, devices).map(|()| 0)
    }
});
