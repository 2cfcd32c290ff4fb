//! Rust subscribers, driven through the manager's side of the crate.
//!
//! The tests share one process, so each keeps to a device number of its own.

use ompt::runtime::{self, Outcome};
use ompt::{DataOp, Event, Op, Place, Subscription, subscribe};
use process::Mutex;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

const DONE: Outcome = Outcome { succeeded: true, device_time: None };

fn memset(device: i32, bytes: usize) -> DataOp<'static> {
    DataOp::new(Op::Memset, Place { address: 0, device: -1 }, Place { address: 64, device }, bytes, 0)
}

fn perform(device: i32, bytes: usize) {
    let op = memset(device, bytes);
    runtime::begin(&op).end(&op, DONE);
}

/// A word for the event, if it concerns this device.
fn describe(event: &Event, ours: i32) -> Option<String> {
    match *event {
        Event::DeviceInitialize { device, description, .. } if device == ours => Some(description.to_owned()),
        Event::Begin { op, .. } if op.destination.device == ours => Some(format!("begin{}", op.bytes)),
        Event::End { op, .. } if op.destination.device == ours => Some(format!("end{}", op.bytes)),
        Event::Instant { op, .. } if op.destination.device == ours => Some(format!("instant{}", op.bytes)),
        _ => None,
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn of(device: i32) -> (Self, Subscription) {
        let log = Self::default();
        let writer = log.clone();
        (log, subscribe(move |event| writer.0.lock().extend(describe(event, device))))
    }

    fn text(&self) -> String {
        self.0.lock().join(" ")
    }
}

#[test]
fn each_subscriber_hears_of_a_device_once_and_of_operations_while_subscribed() {
    let (early, subscription) = Log::of(1);
    runtime::device_initialize(1, "maker;gpu");
    perform(1, 1);
    let (late, _subscription) = Log::of(1);
    runtime::instant(&memset(1, 2));
    drop(subscription);
    perform(1, 3);
    assert_eq!(early.text(), "gpu begin1 end1 instant2");
    assert_eq!(late.text(), "gpu instant2 begin3 end3");
}

#[test]
fn an_end_goes_to_those_who_saw_the_begin() {
    let (leaving, subscription) = Log::of(2);
    let op = memset(2, 1);
    let span = runtime::begin(&op);
    drop(subscription);
    let (joining, _subscription) = Log::of(2);
    span.end(&op, DONE);
    assert_eq!((leaving.text().as_str(), joining.text().as_str()), ("begin1 end1", ""));
}

#[test]
fn an_end_carries_the_id_and_the_outcome() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let writer = seen.clone();
    let _subscription = subscribe(move |event| match *event {
        Event::Begin { id, op, .. } if op.destination.device == 3 => writer.lock().push((id, true, None)),
        Event::End { id, op, succeeded, device_time, .. } if op.destination.device == 3 => {
            writer.lock().push((id, succeeded, device_time));
        }
        _ => {}
    });
    let (op, device_time) = (memset(3, 1), Some(Duration::from_micros(5)));
    let span = runtime::begin(&op);
    assert!(!span.wants_device_time());
    span.end(&op, Outcome { succeeded: false, device_time });
    let seen = seen.lock();
    assert_eq!(*seen, [(seen[0].0, true, None), (seen[0].0, false, device_time)]);
}

#[test]
fn a_closure_may_report_operations_and_unsubscribe_itself() {
    let own = Arc::new(Mutex::new(None));
    let slot = own.clone();
    *own.lock() = Some(subscribe(move |event| {
        if describe(event, 4).as_deref() == Some("begin1") {
            perform(4, 2);
            drop(slot.lock().take());
        }
    }));
    let (log, _subscription) = Log::of(4);
    perform(4, 1);
    perform(4, 1);
    assert_eq!(log.text(), "begin2 end2 begin1 end1 begin1 end1");
}

#[test]
fn a_panic_stops_neither_the_operation_nor_other_subscribers() {
    let _faulty = subscribe(|event| assert_eq!(describe(event, 5), None, "on purpose"));
    let (log, _subscription) = Log::of(5);
    perform(5, 1);
    assert_eq!(log.text(), "begin1 end1");
}

#[test]
fn nothing_is_lost_while_others_come_and_go() {
    let (events, done) = (Arc::new(AtomicUsize::new(0)), AtomicBool::new(false));
    let counter = events.clone();
    let _steady = subscribe(move |event| _ = counter.fetch_add(describe(event, 6).is_some().into(), SeqCst));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                drop(subscribe(|_| {}));
            }
        });
        let workers: Vec<_> = (0..8).map(|_| scope.spawn(|| (0..2000).for_each(|_| perform(6, 1)))).collect();
        let results: Vec<_> = workers.into_iter().map(|worker| worker.join()).collect();
        done.store(true, SeqCst);
        assert!(results.iter().all(Result::is_ok));
    });
    assert_eq!(events.load(SeqCst), 8 * 2000 * 2);
}
