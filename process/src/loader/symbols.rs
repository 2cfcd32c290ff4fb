//! Looking a name up in the dynamic symbol table of a loaded ELF object.

use std::ffi::{CStr, c_char};
use std::ops::Range;

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const STT_FUNC: u8 = 2;
/// Marks a version that only old programs get.
const VERSYM_HIDDEN: u16 = 0x8000;

/// The address of the default version of the function `name`.
///
/// # Safety
/// The first three arguments describe a loaded object.
pub unsafe fn find(dynamic: usize, bias: usize, span: &Range<usize>, name: &CStr) -> Option<usize> {
    // SAFETY: the caller's contract; the loader relies on the same tables. Tag 0 ends the dynamic section.
    unsafe {
        let entries = (0..).map(|index| *(dynamic as *const [usize; 2]).add(index)).take_while(|entry| entry[0] != 0);
        // The loader adds the bias in place, unless the section is read-only.
        let table = |tag| {
            let [_, address] = entries.clone().find(|entry| entry[0] == tag)?;
            Some(if span.contains(&address) { address } else { address.wrapping_add(bias) })
        };
        let (symbols, names, versions) = (table(DT_SYMTAB)?, table(DT_STRTAB)?, table(DT_VERSYM));
        let definition = |index: u32| {
            let symbol = &*(symbols as *const libc::Elf64_Sym).add(index as usize);
            let is_hidden = versions.is_some_and(|at| *(at as *const u16).add(index as usize) & VERSYM_HIDDEN != 0);
            let is_named_so = CStr::from_ptr((names as *const c_char).add(symbol.st_name as usize)) == name;
            (is_named_so && symbol.st_shndx != 0 && symbol.st_info & 15 == STT_FUNC && !is_hidden)
                .then(|| bias.wrapping_add(symbol.st_value as usize))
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
