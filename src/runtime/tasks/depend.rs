//! Depend objects, whose layout is the compiler's and not the runtime's.
//!
//! GCC's is an address and a kind, in place. clang's is a pointer to [`Dependence`]s on libomp's heap,
//! with their number in a record before the first.

use crate::error::{Error, Result, reserved};
use std::ffi::c_void;

/// libomp's `kmp_depend_info_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dependence {
    address: usize,
    length: usize,
    flags: u8,
}

const IN: u8 = 1;
const INOUT: u8 = 3;
const MUTEXINOUTSET: u8 = 4;
const INOUTSET: u8 = 8;
const ALL_MEMORY: u8 = 0x80;

impl Dependence {
    pub fn inout(address: usize) -> Self {
        Self { address, length: 0, flags: INOUT }
    }
}

/// The kind that GCC leaves in an object that was destroyed.
const DESTROYED: usize = usize::MAX;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct GccObject {
    address: usize,
    kind: usize,
}

impl GccObject {
    fn record(self) -> Option<Dependence> {
        let flags = match self.kind {
            1 => IN,
            2 | 3 if self.address == 0 => ALL_MEMORY,
            2 | 3 => INOUT,
            4 => MUTEXINOUTSET,
            5 => INOUTSET,
            _ => return None,
        };
        Some(Dependence { address: self.address, length: 0, flags })
    }
}

fn is_gcc_kind(kind: usize) -> bool {
    kind == DESTROYED || GccObject { address: 0, kind }.record().is_some()
}

/// A list of depend objects that is not empty.
#[derive(Clone, Copy)]
pub enum List<'a> {
    Gcc(&'a [GccObject]),
    Clang(&'a [*const Dependence]),
}

/// Reads words that may not be there: `Ok(None)` if they are not, and an error if the kernel will not say.
fn peek<const N: usize>(address: usize) -> std::io::Result<Option<[usize; N]>> {
    let mut words = [0; N];
    let [local, remote] = [words.as_mut_ptr().cast(), address as *mut c_void]
        .map(|iov_base| libc::iovec { iov_base, iov_len: size_of_val(&words) });
    // SAFETY: the kernel checks the source, and the destination has that size.
    match unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) } {
        -1 => match std::io::Error::last_os_error() {
            error if error.raw_os_error() == Some(libc::EFAULT) => Ok(None),
            error => Err(error),
        },
        read => Ok((read as usize == size_of_val(&words)).then_some(words)),
    }
}

impl List<'_> {
    /// # Safety
    /// `list` holds `count` of GCC's objects.
    pub unsafe fn from_gcc(list: *const c_void, count: usize) -> Self {
        // SAFETY: the caller's contract.
        Self::Gcc(unsafe { std::slice::from_raw_parts(list.cast(), count) })
    }

    /// Tells whose objects they are by the list's second word: a kind for GCC, and for clang a
    /// pointer or whatever follows the list.
    ///
    /// # Safety
    /// `list` holds `count` objects of one compiler, and at least one.
    pub unsafe fn from_either(list: *const c_void, count: usize) -> std::io::Result<Self> {
        let words = list.cast::<usize>();
        // SAFETY: each object has at least one word, and the layout is the one found.
        unsafe {
            let is_gcc = if count > 1 {
                is_gcc_kind(words.add(1).read())
            } else {
                // What follows may look like a kind, but only libomp's allocator leaves the address
                // of a block in the five words before it.
                let block = words.read().wrapping_sub(size_of::<Dependence>());
                peek(list as usize + size_of::<usize>())?.is_some_and(|[kind]| is_gcc_kind(kind))
                    && !peek::<5>(block.wrapping_sub(5 * size_of::<usize>()))?.is_some_and(|head| head.contains(&block))
            };
            Ok(if is_gcc {
                Self::from_gcc(list, count)
            } else {
                Self::Clang(std::slice::from_raw_parts(list.cast(), count))
            })
        }
    }

    /// Every item of every object. They are copies, because libomp writes to the ones it is given.
    pub fn records(self) -> Result<Vec<Dependence>> {
        let unusable = |index| Error::Misuse(format!("depend object {index} is not initialised, or was destroyed"));
        match self {
            Self::Gcc(objects) => {
                let mut records = reserved(objects.len())?;
                for (index, object) in objects.iter().enumerate() {
                    records.push(object.record().ok_or_else(|| unusable(index))?);
                }
                Ok(records)
            }
            Self::Clang(objects) => {
                if let Some(index) = objects.iter().position(|first| first.is_null() || !first.is_aligned()) {
                    return Err(unusable(index));
                }
                // SAFETY: whoever made the list vouched for its objects.
                let items =
                    objects.iter().map(|&first| unsafe { std::slice::from_raw_parts(first, (*first.sub(1)).address) });
                let mut records = reserved(items.clone().map(<[_]>::len).sum())?;
                items.for_each(|items| records.extend_from_slice(items));
                Ok(records)
            }
        }
    }
}
