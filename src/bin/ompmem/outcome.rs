//! What the subcommands return.

use std::process::ExitCode;

/// `main` prints the error.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub type Outcome = Result<ExitCode>;
