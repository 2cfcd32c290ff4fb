//! What a program built by clang or flang hands to libomptarget: its device images, variables and requirements.

use std::ffi::CStr;
use std::ops::Range;

/// The flag of `requires unified_shared_memory`.
pub const UNIFIED_SHARED_MEMORY: u64 = 0x8;
/// The flags of the entry that holds the requirements.
const REQUIRES: u32 = 0x10;

/// `__tgt_bin_desc`.
#[repr(C)]
pub struct Binary {
    image_count: i32,
    images: *const Image,
    first_entry: usize,
    end_of_entries: usize,
}

/// `__tgt_device_image`.
#[repr(C)]
struct Image {
    start: *const u8,
    end: *const u8,
    entries: [usize; 2],
}

impl Image {
    /// Whether it is an ELF file for the host's processor.
    ///
    /// # Safety
    /// Its bytes are readable.
    unsafe fn is_for_the_host(&self) -> bool {
        let machine = if cfg!(target_arch = "x86_64") { libc::EM_X86_64 } else { libc::EM_AARCH64 };
        let is_long_enough = (self.end as usize).saturating_sub(self.start as usize) >= size_of::<libc::Elf64_Ehdr>();
        // SAFETY: the caller's contract, and any bits are a header.
        let header = is_long_enough.then(|| unsafe { self.start.cast::<libc::Elf64_Ehdr>().read_unaligned() });
        header.is_some_and(|header| header.e_ident.starts_with(b"\x7fELF") && header.e_machine == machine)
    }
}

/// `llvm::offloading::EntryTy`, since LLVM 20.
#[derive(Default)]
#[repr(C)]
struct Entry {
    reserved: u64,
    version: u16,
    kind: u16,
    flags: u32,
    address: usize,
    name: usize,
    size: u64,
    data: u64,
    auxiliary: usize,
}

/// `__tgt_offload_entry` of LLVM 19.
#[repr(C)]
struct Llvm19Entry {
    address: usize,
    name: usize,
    size: u64,
    flags: u32,
    data: u32,
}

impl Binary {
    /// # Safety
    /// It is a compiler's description, and any bits are an `E`.
    unsafe fn entries<E>(&self) -> impl Iterator<Item = E> {
        let (first, count) = (self.first_entry, self.end_of_entries.saturating_sub(self.first_entry) / size_of::<E>());
        // SAFETY: the caller's contract, and each lies wholly in the table.
        (0..count).map(move |index| unsafe { (first as *const E).add(index).read_unaligned() })
    }

    /// Its entries, of any release.
    ///
    /// # Safety
    /// It is a compiler's description.
    unsafe fn all_entries(&self) -> Vec<Entry> {
        // SAFETY: the caller's contract, and both kinds of entry are plain integers.
        let (mut new, old) = unsafe { (self.entries::<Entry>().peekable(), self.entries::<Llvm19Entry>()) };
        // An old entry has an address in the first word, or in the second.
        if new.peek().is_some_and(|entry| entry.reserved == 0 && entry.version == 1 && entry.kind < 16) {
            return new.collect();
        }
        old.map(|Llvm19Entry { address, name, size, flags, data }| Entry {
            address,
            name,
            size,
            flags,
            data: data.into(),
            ..Entry::default()
        })
        .collect()
    }

    /// # Safety
    /// It is a compiler's description.
    pub unsafe fn requires_shared_memory(&self) -> bool {
        // SAFETY: the same contract.
        unsafe { self.all_entries() }
            .iter()
            .any(|entry| entry.flags == REQUIRES && entry.data & UNIFIED_SHARED_MEMORY != 0)
    }

    /// The name of each of its variables, and the host's copy. That is empty for a pointer of the runtime's.
    ///
    /// # Safety
    /// It is a compiler's description.
    pub unsafe fn variables(&self) -> Vec<(&CStr, Range<usize>)> {
        // SAFETY: the caller's contract, and an entry with a size has a name.
        unsafe {
            let variables = self.all_entries().into_iter().filter(|entry| entry.size > 0 && entry.name != 0);
            let bytes = |entry: &Entry| if entry.flags == 0 { entry.size as usize } else { 0 };
            variables.map(|it| (CStr::from_ptr(it.name as *const _), it.address..it.address + bytes(&it))).collect()
        }
    }

    /// The device code for each target.
    ///
    /// # Safety
    /// It is a compiler's description.
    pub unsafe fn images(&self) -> Vec<&[u8]> {
        // SAFETY: the caller's contract: it has that many images, whose bytes are readable.
        let bytes = |index| unsafe {
            let Image { start, end, .. } = *self.images.offset(index);
            std::slice::from_raw_parts(start, end as usize - start as usize)
        };
        (0..self.image_count as isize).map(bytes).collect()
    }

    /// # Safety
    /// It is a compiler's description.
    pub unsafe fn is_only_for_the_host(&self) -> bool {
        // SAFETY: the caller's contract: it has that many images, whose bytes are readable.
        (0..self.image_count as isize).all(|index| unsafe { (*self.images.offset(index)).is_for_the_host() })
    }
}
