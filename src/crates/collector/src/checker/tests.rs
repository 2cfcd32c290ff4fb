//! The text of findings, from constructed facts.

use super::Report;
use crate::gate::Suppressions;
use crate::map_record::Mistake::*;
use crate::map_record::Role::*;
use crate::map_record::{Cause, Crash, HostData, MapFinding, Mistake, Role};
use crate::record::{Fact, Kind, Op, Stack};
use crate::setup::Naming;
use crate::sites::Names;
use crate::summary::{Level, Process, title};
use crate::text::Page;

const RHO: HostData = HostData { variable: 1, stack: 0, bytes: 8000, allocated: 0, static_address: None };

/// A report in which stack N is line N of `main.c`.
struct Checked {
    report: Report,
    names: Names,
}

impl Checked {
    fn new(suppressions: &str) -> Self {
        let mut names = Names::new(Naming { depth: 1, wrappers: Vec::new(), debug_folder: None }, std::process::id());
        for line in 1..10 {
            let (objects, directive) = (vec!["app".into()], Some(format!(";main.c;main;{line};1;;")));
            names.learn(line, &Stack { objects, frames: vec![(0, line, line)], is_from_runtime: false, directive });
        }
        names.learn_variable(1, ";rho[0:n];main.c;1;1;;");
        names.learn_variable(2, ";u[0:n];main.c;1;1;;");
        let suppressions = Suppressions::parse(suppressions.as_bytes()).unwrap();
        Self { report: Report::new(Process::default(), suppressions), names }
    }

    fn learn(&mut self, fact: Fact) -> String {
        let mut page = Page::of_width(1000);
        self.report.learn(&fact, &mut self.names, &mut page);
        page.text
    }

    fn end(&mut self) -> String {
        let mut page = Page::of_width(1000);
        self.report.find_leaks(&mut self.names);
        self.report.print_end(&mut page, &self.names, true);
        page.text
    }
}

/// It is about the first 4096 bytes of `rho`, and its places are lines 1, 2 and so on.
fn mistake(mistake: Mistake, is_error: bool, roles: &[Role]) -> MapFinding {
    let bytes = if matches!(mistake, ReadPastEnd | ReadBeforeStart) { 0 } else { 4096 };
    MapFinding {
        mistake,
        is_error,
        device: 0,
        data: RHO,
        offset: 0,
        bytes,
        places: roles.iter().copied().zip(1..).collect(),
    }
}

#[test]
fn a_finding_has_its_variable_its_places_and_its_fix() {
    let mut checked = Checked::new("");
    let name = checked.names.describe(&RHO);
    let (range, section) = (name.range(0, 4096), name.section(0, 4096).unwrap());
    let mut finding = mistake(StaleOnDevice, true, &[Region, HostWrite, Transfer]);
    finding.places[1].1 = 0;
    assert_eq!(
        checked.learn(Fact::Map(finding)),
        format!(
            "ompmem: error: stale on device: `rho` was changed on the host after its upload at main.c:3, and the \
             region at main.c:1 used the old values.\n    \
             variable:   rho[0:n], {range}\n    \
             region:     in main (main.c:1)\n    \
             transfer:   in main (main.c:3)\n    \
             fix:        Add `target update to({section})` before the region at main.c:1.\n"
        )
    );
}

#[test]
fn every_mistake_is_stated_as_an_error_and_suspected_as_a_warning() {
    let labels = |roles: &[Role]| {
        let label = |role: &Role| match role {
            Region => "region",
            HostRead => "host read",
            HostWrite => "host write",
            Transfer => "transfer",
            NoCopy => "no copy",
            Map => "mapped",
            Open => "open",
            Unmap => "unmapped",
            Update => "update",
            Allocation => "allocated",
            Free => "freed",
            Needed => "needed",
            Reuse => "reused",
        };
        Vec::from_iter(["variable"].into_iter().chain(roles.iter().map(label)).chain(["fix"]))
    };
    for (kind, roles, title, fix) in [
        (StaleOnDevice, &[Region, HostWrite, Transfer, NoCopy, Open][..], "stale on device", "`map(always, to: rho"),
        (StaleOnHost, &[HostRead, Region, Transfer], "stale on host", "`target update from(rho"),
        (NotCopiedBack, &[HostRead, Region, Unmap, Map], "not copied back", "`map(from: rho"),
        (NotCopiedBack, &[Unmap, Region, Map], "not copied back", "`map(from: rho"),
        (StillMapped, &[NoCopy, HostRead, Region, Open, Open], "still mapped", "`map(always, from: rho"),
        (HostWriteLost, &[Transfer, HostWrite, HostRead], "host write lost", "`target update to(rho"),
        (FreedWhileMapped, &[Free, Open, Reuse], "freed while mapped", "`target exit data map(delete: rho"),
        (FrameEnded, &[Open, Reuse], "out of scope while mapped", "`target exit data map(delete: rho"),
        (UpdateNotMapped, &[Update], "update not mapped", "`target enter data map(to: rho"),
        (UpdatePartlyMapped, &[Update, Map], "update partly mapped", "`map(rho"),
        (PastAllocation, &[Map], "section too long", "Shorten the section at main.c:1."),
        (UnmappedPointer, &[Region], "unmapped pointer", "`map(tofrom: rho[0:LENGTH])`"),
        (UnmappedMember, &[Region, Map, Allocation], "unmapped pointer", "where `rho` is mapped"),
        (UninitialisedRead, &[Region, Map, Transfer], "uninitialised read", "`map(to: rho"),
        (ReadPastEnd, &[Region, Map], "read out of bounds", "Lengthen the section in `map(rho"),
        (ReadBeforeStart, &[Region, Map], "read out of bounds", "Move the start of the section in `map(rho"),
    ] {
        assert!(title::ALL.iter().any(|it| it.0 == title));
        for (count, is_error) in [(roles.len(), true), (roles.len(), false), (1, true), (1, false)] {
            let text = Checked::new("").learn(Fact::Map(mistake(kind, is_error, &roles[..count])));
            let (message, rest) = text.split_once('\n').unwrap();
            let level = if is_error { "error" } else { "warning" };
            assert!(message.starts_with(&format!("ompmem: {level}: {title}: ")) && message.contains("`rho`"), "{text}");
            assert_eq!(message.contains(" may "), !is_error, "{text}");
            let found = Vec::from_iter(rest.lines().map(|line| line.trim().split(':').next().unwrap()));
            assert_eq!(found, labels(&roles[..count]));
            assert!(!text.contains("unknown") && (count < roles.len() || rest.contains(fix)), "{text}");
        }
    }
}

#[test]
fn a_repeat_is_counted_and_a_warning_is_raised_once() {
    let mut checked = Checked::new("");
    let mut learn = |is_error, change: fn(&mut MapFinding)| {
        let mut finding = mistake(StaleOnHost, is_error, &[HostRead, Region]);
        change(&mut finding);
        let text = checked.learn(Fact::Map(finding));
        (text.split(": ").nth(1).unwrap_or_default().to_owned(), checked.report.worst())
    };
    let [warning, error] = [Level::Warning, Level::Error].map(Some);
    assert_eq!(learn(false, |_| ()), ("warning".into(), warning));
    assert_eq!(learn(false, |it| (it.offset, it.places[1].1) = (8, 5)), ("".into(), warning));
    assert_eq!(learn(true, |_| ()), ("error".into(), error));
    assert_eq!([learn(true, |_| ()).0, learn(false, |_| ()).0], ["", ""]);
    assert_eq!([learn(false, |it| it.data.variable = 2).0, learn(false, |it| it.places[0].1 = 3).0], ["warning"; 2]);
    let end = Vec::from_iter(checked.end().split_whitespace()).join(" ");
    assert!(end.contains(": 1 error, 2 warnings, ") && end.contains("error stale on host 5 rho[0:n] in main"), "{end}");
}

#[test]
fn a_suppressed_finding_is_only_counted() {
    let mut checked = Checked::new("stale-on-host rho main.c:main");
    for is_error in [false, true] {
        assert_eq!(checked.learn(Fact::Map(mistake(StaleOnHost, is_error, &[HostRead]))), "");
    }
    assert!(checked.end().ends_with(": 0 errors, 0 warnings, 0 blocks checked, 1 suppressed\n"));
    assert!(checked.report.worst().is_none());
}

#[test]
fn a_crash_lists_its_devices_blocks_by_size() {
    for (cause, words) in [
        (Cause::Abort, "the OpenMP runtime ended the program in the directive at main.c:9, on device 1"),
        (Cause::KernelFault, "a kernel faulted on device 1, which showed in the directive at main.c:9"),
        (
            Cause::DeviceFull(4096),
            "device 1 is full: it had no room for 4096 bytes (4.00 KiB) in the directive at main.c:9",
        ),
    ] {
        let mut checked = Checked::new("");
        for (index, (device, variable, bytes)) in (1..).zip([(1, 2, 1500), (1, 1, 1024), (1, 1, 1024), (0, 2, 9000)]) {
            let address = index << 20;
            let op = Op { kind: Kind::Map, device, variable, stack: variable, address, bytes, ..Op::default() };
            checked.report.history.follow(&op);
        }
        let text = checked.learn(Fact::Crash(Crash { cause, device: 1, stack: 9 }));
        assert_eq!(
            Vec::from_iter(text.split_whitespace()).join(" "),
            format!(
                "ompmem: error: crash: {words} directive: in main (main.c:9) \
                 Mapped or allocated on device 1, 3.46 KiB in all: device blocks bytes allocated in \
                 1 2 2.00 KiB rho[0:n] in main (main.c:1) 1 1 1.46 KiB u[0:n] in main (main.c:2)"
            )
        );
        assert!(checked.end().contains(": 1 error, 0 warnings, "));
    }
}
