//! A place in the program's code, as it is stored and as it is printed.

use crate::text::{Row, bare, fitted};
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display, Formatter};
use std::path::Path;

/// The most columns for the name of a function or a variable.
const NAME: usize = 40;
/// The most frames that a site can show.
pub const MAX_DEPTH: usize = 32;

/// Where a call was made. The object and offset stand in for a line that is not known.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Site {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub object: Option<String>,
    pub offset: Option<u64>,
    /// The frames above it, as text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<String>,
}

pub(super) fn callers(site: &Site) -> impl Iterator<Item = String> {
    site.callers.iter().take(MAX_DEPTH).map(|caller| format!("called from {caller}"))
}

pub(super) fn file_name(path: &str) -> impl Display {
    Path::new(path).file_name().unwrap_or_default().display()
}

impl Site {
    /// A key that sorts sites by file and line.
    pub(super) fn source_order(&self) -> impl Ord {
        (&self.file, self.line, &self.object, self.offset, self)
    }

    /// A row whose last cell gets the variable and this site before it. The function is left out if room is short.
    pub fn row<const N: usize>(&self, variable: &Option<String>, mut cells: [String; N]) -> Row<N> {
        let place =
            Self { function: None, callers: Vec::new(), file: self.file.clone(), object: self.object.clone(), ..*self };
        let shorter = Some(place.with(variable) + &cells[N - 1]);
        cells[N - 1].insert_str(0, &self.with(variable));
        Row { cells, shorter, further: callers(self).collect() }
    }

    /// With the variable before it.
    pub(crate) fn with(&self, variable: &Option<String>) -> String {
        variable.as_ref().map_or_else(|| self.to_string(), |variable| format!("{} in {self}", fitted(variable, NAME)))
    }

    /// `main.c:40`, or an object and an offset.
    pub(crate) fn place(&self) -> Option<String> {
        match self {
            Self { file: Some(file), line: Some(line), .. } => Some(format!("{}:{line}", file_name(file))),
            Self { object: Some(object), offset: Some(offset), .. } => {
                Some(format!("{}+{offset:#x}", file_name(object)))
            }
            _ => None,
        }
    }
}

impl Display for Site {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let place = self.place().unwrap_or("unknown".into());
        match &self.function {
            Some(function) => write!(f, "{} ({place})", fitted(&bare(function), NAME)),
            None => f.write_str(&place),
        }
    }
}
