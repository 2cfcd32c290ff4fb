//! What the subcommands return, and how they print a message.

use collector::text::Plain;
use std::process::ExitCode;

/// `main` prints the error.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub type Outcome = Result<ExitCode>;

/// Prints a line on stderr, with its control characters escaped.
pub fn say(message: String) {
    process::stderr::write(format!("ompmem: {}\n", Plain(&message)).as_bytes());
}
