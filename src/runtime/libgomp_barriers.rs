//! Rewrites the code with which libgomp's threads on an NVIDIA GPU wait for each other, so that it has fewer fences.
//!
//! GCC compiles every fence to `membar.sys`, which orders memory for the whole system and takes a microsecond or more.
//! Each change here keeps such a fence between the program's accesses wherever there was one.

use crate::plugin::cuda::ptx;

const WIDE: &[u8] = b"membar.sys;\n";

/// It runs first in the barrier at the end of a parallel region, whose argument starts with the team's size.
///
/// A team of all the block's warps meets at the GPU's barrier 0, which otherwise holds only the warps outside the team.
/// The other threads then wait there for warp 0's next region, so its fence comes between their accesses too.
const HARDWARE_BARRIER: &str = "{
.reg .u64 %barrier;
.reg .u32 %threads, %warp;
.reg .pred %is_part, %is_first;
ld.param.u64 %barrier,[%in_ar0];
ld.u32 %threads,[%barrier];
mov.u32 %warp,%ntid.y;
setp.ne.u32 %is_part,%threads,%warp;
@%is_part bra $ompmem_as_before;
bar.sync 0;
mov.u32 %warp,%tid.y;
setp.eq.u32 %is_first,%warp,0;
@%is_first membar.sys;
ret;
$ompmem_as_before:
}
";

/// `bar.c` with the GPU's own barrier at the end of a parallel region. That runs no tasks and knows no cancellation, so
/// the image must have neither.
pub fn with_hardware_barrier(barriers: &[u8]) -> Vec<u8> {
    ptx::change_body(barriers, "gomp_team_barrier_wait_final", |body| [HARDWARE_BARRIER.as_bytes(), body].concat())
}

/// GCC 12's `bar.c` with each fence narrowed to the team, and with a new one for the whole system wherever a function
/// begins or returns.
///
/// The threads pass the barrier's mutex one after the other, each with five fences. Those order only the barrier's own
/// words, which no thread outside the team uses. The new fences order all that comes before and after a call as widely
/// as before, and the threads pass them at the same time. Tasks have their own.
pub fn with_team_fences(barriers: &[u8]) -> Vec<u8> {
    let (mut changed, mut previous) = (Vec::new(), &b""[..]);
    for line in narrowed(barriers).split_inclusive(|&byte| byte == b'\n') {
        match line {
            b"{\n" if previous.starts_with(b".visible .func ") => changed.extend([line, WIDE].concat()),
            _ if line.ends_with(b"ret;\n") => changed.extend([WIDE, line].concat()),
            _ => changed.extend(line),
        }
        previous = line;
    }
    changed
}

/// `team.c` with the fences of a team's last function narrowed. They are around a count of threads, and no code of the
/// program's follows them.
pub fn with_quick_team_exit(team: &[u8]) -> Vec<u8> {
    ptx::change_body(team, "gomp_free_thread", narrowed)
}

fn narrowed(code: &[u8]) -> Vec<u8> {
    let narrow = |line: &[u8]| line.strip_suffix(WIDE).map_or(line.into(), |start| [start, b"membar.cta;\n"].concat());
    code.split_inclusive(|&byte| byte == b'\n').flat_map(narrow).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_barriers_function_begins_and_returns_with_a_wide_fence() {
        let declaration = ".visible .func wait (.param .u64 %in_ar0);\n.visible .func wait (.param .u64 %in_ar0)\n";
        let before = "{\n{\nmembar.sys;\n}\n@ %r1 membar.sys;\n@ %r2 ret;\nret;\n}\n\0";
        let after =
            "{\nmembar.sys;\n{\nmembar.cta;\n}\n@ %r1 membar.cta;\nmembar.sys;\n@ %r2 ret;\nmembar.sys;\nret;\n}\n\0";
        assert_eq!(
            with_team_fences([declaration, before].concat().as_bytes()),
            [declaration, after].concat().as_bytes()
        );
    }
}
