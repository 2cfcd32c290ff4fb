//! How much a benchmark may allocate. Linux grants more than it has, so trying is no test.

use ompmem::{Device, DeviceKind};
use std::fs::read_to_string;
use std::path::Path;

/// The free bytes, if the device's memory is the host's and the system reports them.
pub fn room(device: Device) -> Option<u64> {
    if device.info().kind != DeviceKind::Cpu {
        return None;
    }
    let machine = field(Path::new("/proc/meminfo"), "MemAvailable:").map(|kib| kib << 10);
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = Path::new(groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default());
    own.ancestors().filter_map(|group| group_room(&Path::new("/sys/fs/cgroup").join(group))).chain(machine).min()
}

/// What a control group with a limit has left. The kernel would reclaim its file cache.
fn group_room(group: &Path) -> Option<u64> {
    Some(field(&group.join("memory.max"), "")?.saturating_sub(field(&group.join("memory.stat"), "anon ")?))
}

/// The number after `key` on the first line that starts with it.
fn field(file: &Path, key: &str) -> Option<u64> {
    read_to_string(file).ok()?.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}
