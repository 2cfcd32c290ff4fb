//! For `--advice`: the lines through which a stack runs, from `main` on.

use super::lines::Language;
use crate::summary::Site;
use std::path::Path;

/// A call, a directive or an access in the program's source.
#[derive(PartialEq)]
pub struct Frame {
    pub file: String,
    pub line: u32,
    /// Whether it calls code whose loops cannot be seen, such as a library's.
    pub may_repeat: bool,
}

/// Makes a path of a stack's frames, which it gets from the innermost on.
#[derive(Default)]
pub struct Trail {
    frames: Vec<Frame>,
    has_gap: bool,
    has_reached_main: bool,
}

impl Trail {
    pub fn pass_library(&mut self) {
        self.has_gap |= !self.frames.is_empty() && !self.has_reached_main;
    }

    pub fn pass(&mut self, site: &Site, is_wrapper: bool) {
        let is_main = matches!(site.function.as_deref(), Some("main" | "MAIN__"));
        // The compiler's own `main` calls a Fortran program.
        let is_fortran = |file: &String| Language::of_file(Path::new(file)) != Language::C;
        let calls_fortran = self.frames.last().is_some_and(|frame| is_fortran(&frame.file));
        self.has_reached_main |=
            site.function.as_deref() == Some("main") && calls_fortran && site.file.iter().all(is_fortran);
        if self.has_reached_main {
            return;
        }
        match site.file.clone().zip(site.line).filter(|_| !is_wrapper) {
            Some((file, line)) => self.frames.push(Frame { file, line, may_repeat: std::mem::take(&mut self.has_gap) }),
            None => self.has_gap = true,
        }
        self.has_reached_main = is_main;
    }

    pub fn path(mut self) -> Option<Vec<Frame>> {
        self.frames.reverse();
        // A compiler's outlined function has the line of its directive.
        self.frames.dedup_by(|a, b| (&a.file, a.line) == (&b.file, b.line));
        (self.has_reached_main && !self.has_gap).then_some(self.frames)
    }
}
