//! Looking a name up in the dynamic symbol table of a loaded ELF object.

use std::ffi::{CStr, c_char};
use std::ops::Range;

pub const DT_NEEDED: usize = 1;
const DT_HASH: usize = 4;
pub const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
pub const DT_SONAME: usize = 14;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const STT_FUNC: u8 = 2;
/// Marks a version that only old programs get.
const VERSYM_HIDDEN: u16 = 0x8000;

/// An object's dynamic section.
pub struct Dynamic<'a> {
    pub address: usize,
    pub bias: usize,
    pub span: &'a Range<usize>,
}

impl Dynamic<'_> {
    /// # Safety
    /// The fields describe a loaded object.
    pub unsafe fn value(&self, tag: usize) -> Option<usize> {
        // SAFETY: the same contract.
        unsafe { self.values(tag) }.next()
    }

    /// # Safety
    /// The fields describe a loaded object, for as long as the result is used.
    unsafe fn values(&self, tag: usize) -> impl Iterator<Item = usize> + use<> {
        let first = self.address as *const [usize; 2];
        // SAFETY: the caller's contract. Tag 0 ends the section.
        let entries = (0..).map(move |index| unsafe { *first.add(index) });
        entries.take_while(|entry| entry[0] != 0).filter(move |entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The strings of the entries with this tag.
    ///
    /// # Safety
    /// As for [`Self::values`], and the tag is one whose values are strings.
    pub unsafe fn names<'s>(&self, tag: usize) -> impl Iterator<Item = &'s CStr> + use<'s> {
        // SAFETY: the caller's contract.
        unsafe {
            let names = self.table(DT_STRTAB);
            self.values(tag).filter_map(move |offset| Some(CStr::from_ptr((names? + offset) as *const c_char)))
        }
    }

    /// # Safety
    /// The fields describe a loaded object.
    pub unsafe fn table(&self, tag: usize) -> Option<usize> {
        // SAFETY: the same contract.
        let address = unsafe { self.value(tag) }?;
        // The loader adds the bias in place, unless the section is read-only.
        Some(if self.span.contains(&address) { address } else { address.wrapping_add(self.bias) })
    }

    /// What gives the symbol with an index, and its name.
    ///
    /// # Safety
    /// The fields describe a loaded object; and each index is one that the object's tables hold.
    pub unsafe fn symbols<'s>(&self) -> Option<impl Fn(u32) -> (&'s libc::Elf64_Sym, &'s CStr) + use<'s>> {
        // SAFETY: the caller's contract.
        unsafe {
            let (symbols, names) = (self.table(DT_SYMTAB)?, self.table(DT_STRTAB)?);
            Some(move |index| {
                let symbol = &*(symbols as *const libc::Elf64_Sym).add(index as usize);
                (symbol, CStr::from_ptr((names as *const c_char).add(symbol.st_name as usize)))
            })
        }
    }
}

/// The address of the default version of the function `name`.
///
/// # Safety
/// The description is of a loaded object.
pub unsafe fn find(dynamic: &Dynamic, name: &CStr) -> Option<usize> {
    // SAFETY: the caller's contract; the loader relies on the same tables.
    unsafe {
        let table = |tag| dynamic.table(tag);
        let (symbols, versions) = (dynamic.symbols()?, table(DT_VERSYM));
        let definition = |index: u32| {
            let (symbol, its_name) = symbols(index);
            let is_hidden = versions.is_some_and(|at| *(at as *const u16).add(index as usize) & VERSYM_HIDDEN != 0);
            (its_name == name && symbol.st_shndx != 0 && symbol.st_info & 15 == STT_FUNC && !is_hidden)
                .then(|| dynamic.bias.wrapping_add(symbol.st_value as usize))
        };
        match table(DT_GNU_HASH) {
            Some(hashes) => chain(hashes as *const u32, name)?.find_map(definition),
            // The older table's second word is the number of symbols.
            None => (0..*(table(DT_HASH)? as *const u32).add(1)).find_map(definition),
        }
    }
}

/// The symbols that share a bucket with `name`.
///
/// # Safety
/// `table` is a GNU hash table.
unsafe fn chain(table: *const u32, name: &CStr) -> Option<Range<u32>> {
    let hash = name.to_bytes().iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    // SAFETY: after four words come a filter of 64-bit words, the buckets, and a word for each
    // symbol whose lowest bit ends a chain.
    unsafe {
        let [bucket_count, first_hashed, filter_words] = *table.cast::<[u32; 3]>();
        let buckets = table.add(4 + 2 * filter_words as usize);
        let first = *buckets.add(hash.checked_rem(bucket_count)? as usize);
        if first == 0 {
            return None;
        }
        let last = (first..).find(|index| *buckets.add((bucket_count + index - first_hashed) as usize) & 1 != 0)?;
        Some(first..last + 1)
    }
}
