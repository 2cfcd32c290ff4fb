//! The text of the findings on device blocks, calls and crashes.

use super::history::{Block, History, Live};
use crate::map_record::{Cause, Crash, HostData};
use crate::record::{Fault, Misuse, Moment, Verdict, Violation};
use crate::sites::Names;
use crate::summary::{CheckFinding, DeviceNumber, Level, Place, title};
use crate::text::{counted, size};

/// A finding whose stacks have no names yet. A repeat is recognised by it.
pub struct Raw {
    pub title: &'static str,
    pub level: Level,
    pub message: String,
    pub block: Option<Block>,
    /// How it was found, as the words before the site, and the stack if there is one.
    found: (&'static str, Option<u64>),
    /// Whether that stack is where it happened, and not merely where the checker has looked.
    is_found_at_cause: bool,
}

pub fn place(label: &str, words: &str, stack: Option<u64>, names: &Names) -> Place {
    Place { label: label.into(), words: words.into(), site: stack.map(|stack| names.site(stack)) }
}

/// A warning on a block, with its variable and the sites of its allocation and its free.
fn on_block(block: &Block, names: &mut Names) -> CheckFinding {
    let item = names.variable(block.variable).cloned();
    let data = HostData { variable: block.variable, stack: block.allocated, bytes: block.bytes, ..HostData::default() };
    let variable = item.as_ref().and_then(|_| names.describe(&data).variable().map(Into::into));
    let stacks = [("allocated", Some(block.allocated)), ("freed", block.freed)].into_iter().filter(|it| it.1.is_some());
    let places = stacks.map(|(label, stack)| place(label, "in", stack, names)).collect();
    let site = names.site(block.allocated);
    CheckFinding { level: Level::Warning, variable, item, site, places, ..CheckFinding::default() }
}

impl Raw {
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
            Violation::Underrun => (title::UNDERRUN, written("")),
            Violation::Overrun => (title::OVERRUN, written("")),
            Violation::WriteAfterFree => (title::WRITE_AFTER_FREE, written("freed ")),
            Violation::Uninitialised if bytes < size => {
                (title::PARTLY_WRITTEN, format!("{bytes} of {size} bytes from offset {start}"))
            }
            Violation::Uninitialised => {
                (title::NEVER_WRITTEN, format!("{affected} at offset {start} of a block{on} {poisoned}"))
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
        Self { title, level: fault.level(), message, block, found, is_found_at_cause }
    }

    /// For a call that was wrong, or has failed.
    pub fn of_misuse(misuse: &Misuse, history: &History) -> Self {
        let title = match misuse.verdict {
            Verdict::Refused => title::REFUSED_CALL,
            Verdict::Failed => title::FAILED_CALL,
            Verdict::Tolerated => title::MISUSE,
        };
        let block = misuse.address.and_then(|address| history.at(address));
        let (message, found) = (misuse.message.clone(), ("by the call in", Some(misuse.stack)));
        Self { title, level: misuse.level(), message, block, found, is_found_at_cause: true }
    }

    /// The stack of the code that did it, if that is known.
    pub fn cause(&self) -> Option<u64> {
        self.found.1.filter(|_| self.is_found_at_cause)
    }

    pub fn named(self, names: &mut Names) -> CheckFinding {
        let mut finding = self.block.map(|block| on_block(&block, names)).unwrap_or_default();
        finding.places.push(place("found", self.found.0, self.found.1, names));
        let site = self.cause().map_or(finding.site, |stack| names.site(stack));
        CheckFinding { level: self.level, title: self.title.into(), message: self.message, times: 1, site, ..finding }
    }
}

pub fn of_leak(&Live { first, blocks, bytes }: &Live, names: &mut Names) -> CheckFinding {
    let (count, verb) = (counted(blocks, "block"), if blocks == 1 { "was" } else { "were" });
    let device = DeviceNumber(first.device);
    let message = format!("{count} with {} on device {device} {verb} never freed or unmapped", size(bytes));
    CheckFinding { title: title::LEAK.into(), message, times: blocks, ..on_block(&first, names) }
}

pub fn of_crash(&Crash { cause, device, stack }: &Crash, names: &Names) -> CheckFinding {
    let (site, device) = (names.site(stack), DeviceNumber(device));
    let directive = site.place().map_or("a directive".into(), |place| format!("the directive at {place}"));
    let model = if names.openacc(stack).is_some() { "OpenACC" } else { "OpenMP" };
    let message = match cause {
        Cause::Abort => format!("the {model} runtime ended the program in {directive}, on device {device}"),
        Cause::KernelFault => format!("a kernel faulted on device {device}, which showed in {directive}"),
        Cause::DeviceFull(bytes) => {
            format!("device {device} is full: it had no room for {bytes} bytes ({}) in {directive}", size(bytes))
        }
    };
    let places = vec![place("directive", "in", Some(stack), names)];
    CheckFinding { title: title::CRASH.into(), message, times: 1, site, places, ..CheckFinding::default() }
}
