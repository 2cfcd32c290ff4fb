//! One finding, and the text for each kind.

use super::history::{Block, History};
use crate::record::{Fault, Misuse, Moment, Verdict, Violation};
use crate::sites::Names;
use crate::summary::DeviceNumber;

/// The title of a download that is uninitialised only in part. That is often harmless, so it gets only a table's row.
pub const PARTLY_WRITTEN: &str = "partly written";

pub struct Finding {
    pub title: &'static str,
    pub is_error: bool,
    /// What happened the first time.
    pub message: String,
    pub block: Option<Block>,
    /// How it was found, as the words before the site, and the stack if there is one.
    pub found: (&'static str, Option<u64>),
    /// Whether that stack is where it happened, and not merely where the checker has looked.
    is_found_at_cause: bool,
    pub times: u64,
}

/// `1 byte` or `2 bytes`.
pub fn counted(count: u64, what: &str) -> String {
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

impl Finding {
    /// For bytes that the checker has found wrong in a block or a download.
    pub fn of_fault(fault: &Fault, history: &History) -> Self {
        let Fault { violation, moment, address, size, offset, bytes, .. } = *fault;
        let block = history.at(address);
        let affected = counted(bytes, "byte");
        let on = block.map(|it| format!(" on device {}", DeviceNumber(it.device))).unwrap_or_default();
        let verb = if bytes == 1 { "was" } else { "were" };
        let written =
            |state| format!("{affected} {verb} written at offset {offset} of a {state}block of {size} bytes{on}");
        // A download may start inside its block.
        let start = offset + block.map_or(0, |block| (address - block.address) as i64);
        let poisoned = "were downloaded, and hold the pattern of fresh memory";
        let (title, message) = match violation {
            Violation::Underrun => ("underrun", written("")),
            Violation::Overrun => ("overrun", written("")),
            Violation::WriteAfterFree => ("write after free", written("freed ")),
            Violation::Uninitialised if bytes < size => {
                (PARTLY_WRITTEN, format!("{bytes} of {size} bytes from offset {start}"))
            }
            Violation::Uninitialised => {
                ("never written", format!("{affected} at offset {start} of a block{on} {poisoned}"))
            }
        };
        let stack = Some(history.last_stack(fault.thread));
        let found = match moment {
            Moment::Free => ("by its free in", stack),
            Moment::Region => ("after the region in", stack),
            Moment::Download => ("by the download in", stack),
            Moment::Eviction => ("when it left the quarantine, with the program in", stack),
            Moment::Flush => ("when the quarantine was emptied", None),
            Moment::Exit => ("at exit", None),
        };
        let is_found_at_cause = matches!(moment, Moment::Region | Moment::Download);
        Self { title, is_error: fault.is_error(), message, block, found, is_found_at_cause, times: 0 }
    }

    /// For a call that was wrong, or has failed.
    pub fn of_misuse(misuse: &Misuse, history: &History) -> Self {
        let title = match misuse.verdict {
            Verdict::Refused => "refused call",
            Verdict::Failed => "failed call",
            Verdict::Tolerated => "misuse",
        };
        let block = misuse.address.and_then(|address| history.at(address));
        let (message, found) = (misuse.message.clone(), ("by the call in", Some(misuse.stack)));
        Self { title, is_error: misuse.is_error(), message, block, found, is_found_at_cause: true, times: 0 }
    }

    pub fn level(&self) -> &'static str {
        if self.is_error { "error" } else { "warning" }
    }

    pub fn variable(&self, names: &Names) -> Option<String> {
        names.variable(self.block?.variable).cloned()
    }

    /// The stack of the code that did it, if that is known.
    pub fn cause(&self) -> Option<u64> {
        self.found.1.filter(|_| self.is_found_at_cause)
    }

    /// The stack that stands for it in a table.
    pub fn stack(&self) -> u64 {
        self.cause().or(self.block.map(|block| block.allocated)).unwrap_or(0)
    }
}
