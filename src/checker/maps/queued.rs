//! OpenACC's `async` queues, whose transfers end at a moment that is not seen.
//!
//! A mapping is *suspended* from such a transfer on: neither copy is followed. It is followed again if both copies are
//! the same when the program has waited for all queues, because it is then as after any other transfer.

use super::budget::{self, Priority};
use super::device_memory::Memory;
use super::mapping::Mapping;
use super::table::Table;
use crate::checker::findings;
use crate::plugin::Result;
use std::ops::Range;

/// The copies are compared in pieces of this size, and longer ones only if there is time to spare.
const PIECE: usize = 1 << 20;

/// The bytes at `host` are transferred on a queue.
pub fn suspend(table: &mut Table, host: &Range<usize>) {
    let mut has_any = false;
    table.each_in(host, |mapping| {
        let is_suspended = mapping.is_suspended || !mapping.is_abandoned;
        mapping.abandon();
        (mapping.is_suspended, has_any) = (is_suspended, has_any || is_suspended);
    });
    if has_any {
        table.has_suspended = true;
        let until = "until the program has waited for every queue and both copies are the same";
        findings::note_unchecked_once(until, "Data that OpenACC transfers with `async`,");
    }
}

/// After the directive at `stack`.
pub fn resume(table: &mut Table, memory: Memory, stack: u64) -> Result<()> {
    // Another thread may be putting work on a queue.
    if table.has_busy_queue || table.concurrency.is_some() || !std::mem::take(&mut table.has_suspended) {
        return Ok(());
    }
    let unexamined = table.unexamined;
    for mapping in table.mappings.values_mut().filter(|mapping| mapping.is_suspended) {
        let priority = if mapping.host.len() <= PIECE { Priority::First } else { Priority::Again };
        if budget::allows(priority) && mapping.origin.is_readable(&mapping.host) && has_equal_copies(mapping, memory)? {
            mapping.follow_again();
            (mapping.compared_at, mapping.transfer) = (Some(unexamined), stack);
        }
    }
    Ok(())
}

/// The host's copy can be read, and has no guard.
fn has_equal_copies(mapping: &Mapping, memory: Memory) -> Result<bool> {
    for offset in (0..mapping.host.len()).step_by(PIECE) {
        let (bytes, on_device) = (PIECE.min(mapping.host.len() - offset), mapping.device.address + offset);
        // SAFETY: see above.
        let on_host = unsafe { std::slice::from_raw_parts((mapping.host.start + offset) as *const u8, bytes) };
        if memory.read(Some(on_device..on_device + bytes))? != on_host {
            return Ok(false);
        }
    }
    Ok(true)
}
