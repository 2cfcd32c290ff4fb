//! Which `async` queues have work that the program has not waited for.
//!
//! It goes by the program's waits and not by the device's progress, so the checker examines the same in every run.

use process::Lock;
use std::ffi::c_int;

/// `acc_async_sync`, which stands for the host.
pub const SYNC: c_int = -2;
/// `acc_async_noval`. It is a queue, but in the list of a `wait` it stands for all.
pub const NO_VALUE: c_int = -1;

struct Busy {
    device: i32,
    queue: c_int,
    /// The other queues that have been made to wait for all its work.
    followers: Vec<c_int>,
}

#[derive(Default)]
pub struct Queues(Vec<Busy>);

pub static QUEUES: Lock<Queues> = Lock::new(Queues(Vec::new()));

impl Queues {
    pub fn add_work(&mut self, device: i32, queue: c_int) {
        self.0.retain(|busy| (busy.device, busy.queue) != (device, queue));
        self.0.push(Busy { device, queue, followers: Vec::new() });
    }

    /// The queue `waiter`, or the host, waits for the queue `awaited`, or for all.
    pub fn wait(&mut self, device: i32, awaited: Option<c_int>, waiter: c_int) {
        self.0.retain_mut(|busy| {
            let is_awaited =
                busy.device == device && awaited.is_none_or(|it| it == busy.queue || busy.followers.contains(&it));
            if is_awaited && !busy.followers.contains(&waiter) {
                busy.followers.push(waiter);
            }
            !(is_awaited && waiter == SYNC)
        });
    }

    pub fn is_busy(&self, device: i32) -> bool {
        self.0.iter().any(|busy| busy.device == device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_covers_the_queues_that_its_queue_has_waited_for() {
        let busy_after = |steps: &dyn Fn(&mut Queues)| {
            let mut queues = Queues::default();
            queues.add_work(0, 1);
            steps(&mut queues);
            queues.is_busy(0)
        };
        assert!(busy_after(&|it| it.wait(0, Some(2), SYNC)) && busy_after(&|it| it.wait(1, None, SYNC)));
        assert!(!busy_after(&|it| it.wait(0, Some(1), SYNC)) && !busy_after(&|it| it.wait(0, None, SYNC)));
        let chain = |queues: &mut Queues, has_later_work: bool| {
            queues.wait(0, Some(1), 2);
            queues.wait(0, Some(2), 3);
            if has_later_work {
                queues.add_work(0, 1);
            }
            queues.wait(0, Some(3), SYNC);
        };
        assert!(!busy_after(&|it| chain(it, false)) && busy_after(&|it| chain(it, true)));
    }
}
