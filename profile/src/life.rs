//! Whether a process still runs. Nothing here uses the heap, so it works in a signal handler.

use rustix::fs::{Mode, OFlags};
use std::ffi::CStr;
use std::io::Write;

/// The threads that have not ended; 0 for a process that is gone, or that `/proc` does not show.
pub fn threads(pid: u32) -> u32 {
    let read = || {
        let (mut path, mut text) = ([0; 32], [0; 512]);
        write!(&mut path[..], "/proc/{pid}/stat").ok()?;
        let path = CStr::from_bytes_until_nul(&path).ok()?;
        let file = match rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty()) {
            // A process that is out of descriptors learns nothing.
            Err(rustix::io::Errno::MFILE | rustix::io::Errno::NFILE) => return Some(u32::MAX),
            file => file.ok()?,
        };
        let length = rustix::io::read(file, &mut text[..]).ok()?;
        let mut fields = text[..length].rsplit(|&byte| byte == b')').next()?.split(|&byte| byte == b' ');
        let (state, count) = (fields.nth(1)?, str::from_utf8(fields.nth(16)?).ok()?.parse::<u32>().ok()?);
        // The first thread is counted until the process is reaped.
        Some(count.saturating_sub(matches!(state, b"Z" | b"X").into()))
    };
    read().unwrap_or(0)
}

pub fn has_ended(pid: u32) -> bool {
    threads(pid) == 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn a_process_has_ended_before_it_is_reaped() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        assert_eq!(threads(child.id()), 1);
        child.kill().unwrap();
        assert!(process::thread::wait_until(Duration::from_secs(60), || has_ended(child.id())));
        child.wait().unwrap();
        assert!(has_ended(child.id()) && !has_ended(std::process::id()));
    }
}
