//! How directives and clauses are written in OpenMP and OpenACC, in C and in Fortran.

use crate::summary::{Action, Edit};

/// Fixed-form Fortran ends a line at the first.
const LONGEST_LINES: [usize; 2] = [72, 120];

/// An edit whose list of items is still open, so that those of several arrays can be joined.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Form {
    pub file: String,
    pub line: u32,
    pub action: Action,
    /// The text before the items, and after them.
    pub around: [String; 2],
    pub note: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Enter {
        uploads: bool,
    },
    Upload,
    Download,
    Exit {
        downloads: bool,
    },
    /// Unmaps whatever the reference count is.
    Delete,
}

#[derive(Clone, Copy)]
pub struct Dialect {
    pub is_openacc: bool,
    pub is_fortran: bool,
}

impl Dialect {
    /// `device` is the clause that selects one, if the program has that.
    pub fn directive(self, verb: Verb, device: Option<&str>) -> [String; 2] {
        let (openmp, openacc) = match verb {
            Verb::Enter { uploads: true } => ("enter data map(to: ", "enter data copyin("),
            Verb::Enter { uploads: false } => ("enter data map(alloc: ", "enter data create("),
            Verb::Upload => ("update to(", "update device("),
            Verb::Download => ("update from(", "update self("),
            Verb::Exit { downloads: true } => ("exit data map(from: ", "exit data copyout("),
            Verb::Exit { downloads: false } => ("exit data map(release: ", "exit data delete("),
            Verb::Delete => ("exit data map(delete: ", "exit data finalize delete("),
        };
        let sentinel = if self.is_fortran { "!$" } else { "#pragma " };
        let (model, words) = if self.is_openacc { ("acc", openacc) } else { ("omp target", openmp) };
        [format!("{sentinel}{model} {words}"), device.map_or(")".into(), |device| format!(") {device}"))]
    }
}

/// The clause of a directive that is left with these transfers. One that only unmaps `is_exit`.
pub fn clause(is_openacc: bool, [uploads, downloads]: [bool; 2], is_exit: bool, is_always: bool) -> [String; 2] {
    let (openmp, openacc) = match (uploads, downloads) {
        (true, true) => ("tofrom", "copy"),
        (true, false) => ("to", "copyin"),
        (false, true) => ("from", "copyout"),
        (false, false) if is_exit => ("release", "delete"),
        (false, false) => ("alloc", "create"),
    };
    let always = if is_always && (uploads || downloads) { "always, " } else { "" };
    [if is_openacc { format!("{openacc}(") } else { format!("map({always}{openmp}: ") }, ")".into()]
}

impl Form {
    /// As few edits as hold the items.
    pub fn with(&self, items: &[String]) -> Vec<Edit> {
        let ([before, after], mut lists) = (&self.around, Vec::<String>::new());
        let longest = LONGEST_LINES[usize::from(!before.starts_with('!'))];
        for item in items {
            match lists.last_mut().filter(|list| before.len() + list.len() + item.len() + after.len() < longest - 1) {
                Some(list) => *list += &format!(", {item}"),
                None => lists.push(item.clone()),
            }
        }
        let Self { file, line, action, note, .. } = self;
        let edit = |list| Edit {
            file: file.clone(),
            line: *line,
            action: *action,
            text: format!("{before}{list}{after}"),
            note: note.clone(),
        };
        lists.into_iter().map(edit).collect()
    }
}
