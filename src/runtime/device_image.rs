//! What a program built by clang or flang hands to libomptarget: its device images and its requirements.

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

    /// # Safety
    /// It is a compiler's description.
    pub unsafe fn requires_shared_memory(&self) -> bool {
        // SAFETY: the caller's contract, and both kinds of entry are plain integers.
        let (mut new, mut old) = unsafe { (self.entries::<Entry>().peekable(), self.entries::<Llvm19Entry>()) };
        // An old entry has an address in the first word, or in the second.
        if new.peek().is_some_and(|entry| entry.reserved == 0 && entry.version == 1 && entry.kind < 16) {
            new.any(|entry| entry.flags == REQUIRES && entry.data & UNIFIED_SHARED_MEMORY != 0)
        } else {
            old.any(|entry| entry.flags == REQUIRES && u64::from(entry.data) & UNIFIED_SHARED_MEMORY != 0)
        }
    }

    /// # Safety
    /// It is a compiler's description.
    pub unsafe fn is_only_for_the_host(&self) -> bool {
        // SAFETY: the caller's contract: it has that many images, whose bytes are readable.
        (0..self.image_count as isize).all(|index| unsafe { (*self.images.offset(index)).is_for_the_host() })
    }
}
