//! Host memory that ompmem did not allocate, about which only the kernel and the C library know.

use crate::plugin::ALIGNMENT;
use process::loader;
use process::thread::uncancelled;
use std::ffi::c_void;
use std::mem::MaybeUninit;

pub fn is_mapped(address: usize) -> bool {
    let mut resident = 0;
    // SAFETY: mincore takes any page's address, and writes one byte for one page.
    unsafe {
        let page = address & !(libc::sysconf(libc::_SC_PAGESIZE) as usize - 1);
        libc::mincore(page as *mut c_void, 1, &mut resident) == 0 || *libc::__errno_location() != libc::ENOMEM
    }
}

/// Whether the heap keeps bytes of its own after each of our blocks, as glibc's does, so that none starts where one ends.
pub fn has_headers() -> bool {
    // SAFETY: the block is from `malloc`, or NULL, which both functions take.
    unsafe {
        let block = std::hint::black_box(libc::malloc(ALIGNMENT));
        let size = libc::malloc_usable_size(block);
        libc::free(block);
        size > ALIGNMENT
    }
}

/// False for an address that `malloc` cannot have returned. True proves nothing.
pub fn may_be_from_malloc(address: usize) -> bool {
    address.is_multiple_of(8) && is_mapped(address) && !is_static(address) && !uncancelled(|| is_on_this_stack(address))
}

/// Whether `address` is in the code or the static data of the program or a library.
fn is_static(address: usize) -> bool {
    loader::objects().iter().any(|object| object.holds(address))
}

fn is_on_this_stack(address: usize) -> bool {
    let (mut attributes, mut lowest, mut size) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the attributes are used only once they are initialised.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut lowest, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    // An unlimited stack is said to reach down to the heap, so only the part in use counts.
    (&raw const size as usize..lowest as usize + size).contains(&address)
}
