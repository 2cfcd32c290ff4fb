//! In place of `faults.rs`, where an instruction cannot be stepped. Without a handler there are no guards.

pub fn install() {}

pub fn uninstall() {}
