//! The strings of a loaded object.

use super::symbols::{self, Dynamic};
use crate::link_map;
use std::ops::Range;

const DT_STRSZ: usize = 10;

/// An object's read-only bytes.
#[derive(Default)]
pub struct Text<'a> {
    /// The names of the symbols that it imports and exports, each with a NUL at its end.
    pub symbol_names: &'a [u8],
    /// All the rest, which holds its string literals.
    pub constants: Vec<&'a [u8]>,
}

/// The text of the object that holds `address`; empty if none does.
///
/// # Safety
/// The object stays loaded for as long as the result is used.
pub unsafe fn text_around<'a>(address: usize) -> Text<'a> {
    // SAFETY: each range below is part of a readable segment that nothing writes to, and the caller keeps that loaded.
    let bytes = |range: Range<usize>| unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) };
    let mut text = Text::default();
    // SAFETY: the description is the loader's, so it has that many headers, and its dynamic section is mapped.
    link_map::visit(&mut |info| unsafe {
        let loaded = || link_map::segments(info, libc::PT_LOAD);
        if !loaded().any(|segment| segment.contains(&address)) {
            return false;
        }
        let span = loaded().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        let names = link_map::segments(info, libc::PT_DYNAMIC).next().and_then(|segment| {
            let dynamic = Dynamic { address: segment.start, bias: info.dlpi_addr as usize, span: &span };
            let start = dynamic.table(symbols::DT_STRTAB)?;
            Some(start..start + dynamic.value(DT_STRSZ)?)
        });
        let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
        let permissions = headers.iter().filter(|it| it.p_type == libc::PT_LOAD).map(|it| it.p_flags);
        for (segment, _) in loaded().zip(permissions).filter(|it| it.1 & (libc::PF_R | libc::PF_W) == libc::PF_R) {
            match names.as_ref().filter(|names| segment.contains(&names.start)) {
                Some(names) => text.constants.extend([segment.start..names.start, names.end..segment.end].map(bytes)),
                None => text.constants.push(bytes(segment)),
            }
        }
        text.symbol_names = names.map(bytes).unwrap_or_default();
        true
    });
    text
}
