//! How much of a summary is printed.

use serde::{Deserialize, Serialize};
use std::num::NonZeroUsize;

/// The most lines of the default summary, with its heading.
pub const SCREEN_LINES: usize = 60;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Length {
    /// What matters most, within [`SCREEN_LINES`].
    #[default]
    Screen,
    /// Every list, with at most so many rows.
    Top(NonZeroUsize),
    All,
}

impl Length {
    /// Reads the setting. The error completes the words "expected …".
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(rows) => Ok(Self::Top(rows)),
            Err(_) if text.eq_ignore_ascii_case("all") => Ok(Self::All),
            Err(_) => Err("a number of rows from 1, or all".into()),
        }
    }

    /// The most rows of a list, if a number was asked for.
    pub fn rows(self) -> Option<usize> {
        match self {
            Self::Screen => None,
            Self::Top(rows) => Some(rows.get()),
            Self::All => Some(usize::MAX),
        }
    }
}
