//! Sites as cells, with the text of their source lines.
//!
//! A summary may come from someone else and name any path, and the page may go back to them. So only regular files
//! with the extension of source code are read, also at the end of a symbolic link.

use super::document::{Cell, Text};
use collector::summary::{MAX_DEPTH, Site};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

const EXTENSIONS: [&str; 29] = [
    "c", "cc", "cp", "cpp", "cxx", "c++", "h", "hh", "hpp", "hxx", "h++", "ipp", "tpp", "tcc", "inl", "cu", "cuh",
    "hip", "f", "for", "ftn", "fpp", "f77", "f90", "f95", "f03", "f08", "f18", "rs",
];
const LARGEST_FILE: u64 = 8 << 20;
/// For all the files of a page.
const MOST_BYTES: u64 = 256 << 20;
/// A statement is shown with its continuation lines, up to these limits.
const MOST_LINES: usize = 6;
const MOST_COLUMNS: usize = 300;

pub struct Sources {
    /// `None` for one that is not read.
    files: BTreeMap<String, Option<Source>>,
    bytes_read: u64,
    run_start: Option<SystemTime>,
}

struct Source {
    text: String,
    line_starts: Vec<u32>,
    modified: SystemTime,
}

impl Sources {
    /// For a run that began this long after 1970.
    pub fn new(start_nanoseconds: Option<u64>) -> Self {
        let run_start = start_nanoseconds.map(|start| UNIX_EPOCH + Duration::from_nanos(start));
        Self { files: BTreeMap::new(), bytes_read: 0, run_start }
    }

    pub fn cell(&mut self, site: &Site) -> Cell {
        let source = site.file.as_ref().zip(site.line).and_then(|(file, line)| self.line(file, line));
        Cell { source, ..without_source(site) }
    }

    pub fn line(&mut self, file: &str, line: u32) -> Option<Text> {
        if !self.files.contains_key(file) {
            let source = Source::read(Path::new(file), LARGEST_FILE.min(MOST_BYTES.saturating_sub(self.bytes_read)));
            self.bytes_read += source.as_ref().map_or(0, |it| it.text.len() as u64);
            self.files.insert(file.into(), source);
        }
        self.files[file].as_ref()?.statement(line)
    }

    /// What a reader should know of the lines that were asked for.
    pub fn notes(&self) -> Vec<String> {
        let note = |words: &str, applies: &dyn Fn(&Option<Source>) -> bool| {
            let mut names = self.files.iter().filter(|(_, source)| applies(source)).map(|(name, _)| name);
            let first = Text::within(names.next()?, MOST_COLUMNS);
            Some(match names.count() {
                0 => format!("{words}: {first}."),
                others => format!("{words}: {first} and {others} more."),
            })
        };
        let is_newer = |it: &Option<Source>| it.as_ref().zip(self.run_start).is_some_and(|(it, at)| it.modified > at);
        let unread = note("The lines of files that are not here, too large or not source code", &Option::is_none);
        let newer = note("Lines may have moved in files that were written after the run began", &is_newer);
        unread.into_iter().chain(newer).collect()
    }
}

pub fn without_source(site: &Site) -> Cell {
    let names = [&site.function, &site.file, &site.object].into_iter().flatten();
    let title = Vec::from_iter(names.map(String::as_str)).join(", ");
    let callers = site.callers.iter().take(MAX_DEPTH);
    Cell {
        title: (!title.is_empty()).then(|| Text::within(&title, MOST_COLUMNS)),
        below: callers.map(|caller| format!("called from {}", Text::name(caller)).into()).collect(),
        ..Cell::name(site.to_string())
    }
}

impl Source {
    fn read(path: &Path, largest: u64) -> Option<Self> {
        let path = path.canonicalize().ok()?;
        let extension = path.extension()?;
        EXTENSIONS.iter().find(|known| extension.eq_ignore_ascii_case(known))?;
        let metadata = path.metadata().ok().filter(|it| it.is_file() && it.len() <= largest)?;
        // With these flags it neither follows a link nor waits for a pipe that has just taken the file's place.
        let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&path).ok()?;
        let mut bytes = Vec::new();
        file.take(largest).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned();
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(end, _)| end as u32 + 1)).collect();
        Some(Self { text, line_starts, modified: metadata.modified().ok()? })
    }

    fn statement(&self, line: u32) -> Option<Text> {
        let start = *self.line_starts.get(line.checked_sub(1)? as usize)?;
        let mut words = Vec::new();
        let rest = String::from_iter(self.text[start as usize..].chars().take(MOST_LINES * MOST_COLUMNS));
        for line in rest.lines().take(MOST_LINES).map(str::trim_end) {
            words.extend(line.trim_end_matches('\\').split_whitespace());
            if !line.ends_with(['\\', '&']) {
                break;
            }
        }
        (!words.is_empty()).then(|| Text::within(&words.join(" "), MOST_COLUMNS))
    }
}
