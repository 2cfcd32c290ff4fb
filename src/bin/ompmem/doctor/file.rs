//! What the file of a program or a library says about it.

use crate::outcome::Result;
use object::{Object, ObjectSection, ObjectSymbol};
use std::fs::File;
use std::path::{Path, PathBuf};

pub struct Code {
    pub path: PathBuf,
    /// As they name themselves. The C library's start-up code adds the system's GCC to any program.
    pub compilers: Vec<String>,
    /// Whether it has a line table, or names a separate debug file.
    pub has_lines: bool,
    /// Whether it imports the entry points of directives.
    pub has_directives: bool,
    /// Whether the dynamic loader starts it, so that it can be given a library.
    pub has_loader: bool,
}

impl Code {
    /// Fails for a script.
    pub fn read(path: &Path) -> Result<Self> {
        // SAFETY: the bytes are only read, and no one changes a program that is about to run.
        let bytes = unsafe { memmap2::Mmap::map(&File::open(path)?) }?;
        let file = object::File::parse(&*bytes)?;
        let comment = file.section_by_name(".comment").and_then(|section| section.data().ok()).unwrap_or_default();
        let compilers = comment.split(|&byte| byte == 0).filter(|it| !it.is_empty() && !it.starts_with(b"Linker:"));
        let is_directive =
            |name: &[u8]| ["__tgt_target", "GOMP_target", "GOACC_"].iter().any(|it| name.starts_with(it.as_bytes()));
        Ok(Self {
            path: path.into(),
            compilers: compilers.map(|name| String::from_utf8_lossy(name).into()).collect(),
            has_lines: [".debug_line", ".gnu_debuglink"].iter().any(|name| file.section_by_name(name).is_some()),
            has_directives: file.dynamic_symbols().any(|symbol| symbol.name_bytes().is_ok_and(is_directive)),
            has_loader: file.section_by_name(".interp").is_some(),
        })
    }
}
