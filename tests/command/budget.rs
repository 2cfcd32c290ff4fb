//! `ompmem report --before` with a budget.

use crate::screen::{of_rank, report, steps};
use collector::summary::UNFINISHED_NOTE;
use serde_json::{Value, json};
use support::files::{assert_row, table};

/// [`steps`] with so many more bytes in its uploads of 100 MiB and in its peak of 3 MiB.
fn grown(moved: i64, peak: i64) -> Value {
    let mut summary = steps();
    summary["calls"][1]["bytes"] = json!((100 << 20) + moved);
    summary["devices"][0]["peak_bytes"] = json!((3 << 20) + peak);
    summary
}

#[test]
fn a_budget_holds_up_to_its_last_byte() {
    for (option, growth, allowed) in [
        ("--max-bytes-growth", "5%", 5 << 20),
        ("--max-bytes-growth", "0.5 %", 512 << 10),
        ("--max-bytes-growth", "64MiB", 64 << 20),
        ("--max-peak-growth", "0", 0),
        ("--max-peak-growth", "1.5k", 1536),
        ("--max-peak-growth", "100%", 3 << 20),
    ] {
        for (bytes, status, verdict) in [(-1, 0, "holds"), (allowed, 0, "holds"), (allowed + 1, 3, "exceeded by 1 B")] {
            // The figure without a budget may grow freely.
            let after = if option.contains("bytes") { grown(bytes, 1 << 40) } else { grown(1 << 40, bytes) };
            let ran = report(&[after], &[steps()], &[option, growth]);
            assert_eq!(ran.status.code(), Some(status), "{ran:?}");
            assert_row(&ran.stdout, "Budget", "", verdict);
        }
    }
    let ran = report(&[grown(1 << 20, 1024)], &[steps()], &["--max-bytes-growth", "5%", "--max-peak-growth", "0"]);
    let rows = [
        "bytes moved 100.00 MiB 101.00 MiB 1.00 MiB 5.00 MiB holds",
        "peak memory 3.00 MiB 3.00 MiB 1.00 KiB 0 B exceeded by 1.00 KiB",
    ];
    assert_eq!(table(&ran.stdout, "Budget"), rows);
    assert_row(&ran.stdout, "In all", "time in transfers 300.00ms 300.00ms 0%", "");
}

#[test]
fn a_bad_budget_is_refused() {
    for growth in ["", "%", "-5%", "five", "0.05", "5%%", "1.2.3M", "5 parsecs", "NaN%"] {
        let ran = report(&[steps()], &[steps()], &["--max-bytes-growth", growth]);
        assert!(ran.status.code() == Some(2) && ran.stderr.contains("expected a percentage such as 5%"), "{ran:?}");
    }
    let ran = report(&[steps()], &[], &["--max-peak-growth", "0"]);
    assert!(ran.status.code() == Some(2) && ran.stderr.contains("--before"), "{ran:?}");
}

#[test]
fn a_part_of_a_run_never_passes() {
    let job = |files, ranks| Vec::from_iter((0..files).map(|rank| of_rank(steps(), rank, ranks)));
    let with = |field: &str, value| {
        let mut summary = steps();
        *summary.pointer_mut(field).unwrap() = value;
        vec![summary]
    };
    for (after, before, why) in [
        (job(1, 2), job(2, 2), "After: No file is given for 1 of"),
        (job(1, 2), job(1, 2), "Before: No file is given for 1 of"),
        (job(2, 2), job(3, 3), "Only one of the runs has a file for rank 2."),
        (with("/notes", json!([UNFINISHED_NOTE])), vec![steps()], "After: The file of app (process 1) is unfinished."),
        (with("/notes", json!(["It was killed."])), vec![steps()], "after lacks this. It was killed."),
        (with("/calls/2/failed", json!(1)), vec![steps()], "After: 1 allocation failed"),
    ] {
        let ran = report(&after, &before, &["--max-bytes-growth", "5%"]);
        assert!(ran.status.code() == Some(4) && ran.stdout.contains(why), "{ran:?}");
        assert_row(&ran.stdout, "Budget", "bytes moved", "undecided");
        report(&after, &before, &[]).succeeded();
    }
}

#[test]
fn the_order_of_a_comparison_does_not_depend_on_time() {
    let [one, other] = [0, 2].map(|slower| {
        let mut after = grown(1, 0);
        after["calls"][slower]["nanoseconds"] = json!(900_000_000);
        let text = report(&[after], &[steps()], &[]).succeeded().stdout;
        let rows = ["By operation", "The largest changes by call site"].map(|title| table(&text, title)).concat();
        Vec::from_iter(rows.iter().map(|row| row.split(' ').next().unwrap())).join(" ")
    });
    assert_eq!([one, other], ["target upload map upload map target"; 2]);
}
