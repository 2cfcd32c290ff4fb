//! Reading the JSON files that this command's users keep, in time and memory in proportion to their size.

use serde::de::{DeserializeOwned, IgnoredAny};
use std::io::Read;
use std::path::Path;

pub enum Problem {
    Empty,
    CutShort,
    /// It is an array of objects, as a trace is.
    List,
    /// With the parser's message, if it is not even JSON.
    Foreign(Option<String>),
    TooLarge,
    Version(u64),
    Damaged(String),
    Other(String),
}

#[derive(serde::Deserialize)]
struct Header {
    format: Option<String>,
    version: Option<u64>,
}

/// Reads a file of at most `largest` bytes, whose fields `format` and `version` must be these.
pub fn read<T: DeserializeOwned>(path: &Path, format: &str, version: u64, largest: u64) -> Result<T, Problem> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).and_then(|file| file.take(largest + 1).read_to_end(&mut bytes));
    if file.map_err(|error| Problem::Other(error.to_string()))? as u64 > largest {
        return Err(Problem::TooLarge);
    }
    let text = match &bytes[..] {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            return Err(Problem::Other("it starts with the byte-order mark of UTF-16; save it as UTF-8".into()));
        }
        [0xef, 0xbb, 0xbf, text @ ..] | text => text.trim_ascii_start(),
    };
    match text {
        [] => return Err(Problem::Empty),
        [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => return Err(Problem::List),
        [b'{', ..] => {}
        _ => return Err(Problem::Foreign(serde_json::from_slice::<IgnoredAny>(text).err().map(|it| it.to_string()))),
    }
    let header: Header = serde_json::from_slice(text)
        .map_err(|error| if error.is_eof() { Problem::CutShort } else { Problem::Foreign(Some(error.to_string())) })?;
    match header.version.filter(|_| header.format.as_deref() == Some(format)) {
        None => Err(Problem::Foreign(None)),
        Some(other) if other != version => Err(Problem::Version(other)),
        Some(_) => serde_json::from_slice(text).map_err(|error| Problem::Damaged(error.to_string())),
    }
}
