//! The printed summary: one screen by default, and every list with `--top N` and `--all`.

use collector::summary::{Job, Length, Summary};
use collector::text::Page;
use fastrand::Rng;
use serde_json::{Value, json};
use support::common::{self, Ran, on_host_devices, run};
use support::files::{assert_row, table};

const OMPMEM: &str = env!("CARGO_BIN_EXE_ompmem");
const MS: u64 = 1_000_000;
const ENTER: &str = "#pragma omp target enter data map(to: table[0:n], a_second_table_with_a_long_name[0:n * m], \
                     and_a_third_one[0:n])";

/// Runs `ompmem report` on each of `summaries` as a file, and `before` as `--before`.
pub fn report(summaries: &[Value], before: &[Value], options: &[&str]) -> Ran {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), on_host_devices(OMPMEM));
    command.arg("report").current_dir(&folder);
    for (index, summary) in summaries.iter().chain(before).enumerate() {
        std::fs::write(folder.path().join(index.to_string()), summary.to_string()).unwrap();
        command.args((index == summaries.len()).then_some("--before")).arg(index.to_string());
    }
    run(command.args(options))
}

fn printed(summaries: &[Value], options: &[&str]) -> String {
    report(summaries, &[], options).succeeded().stdout
}

#[track_caller]
fn assert_says(text: &str, sentences: &[&str]) {
    let unbroken = Vec::from_iter(text.split_whitespace()).join(" ");
    sentences.iter().for_each(|it| assert!(unbroken.contains(it), "no '{it}' in\n{text}"));
}

fn site(line: u32) -> Value {
    json!({"function": "main", "file": "/src/main.c", "line": line})
}

fn totals(calls: u64, bytes: u64, nanoseconds: u64) -> Value {
    json!({"calls": calls, "failed": 0, "bytes": bytes, "nanoseconds": nanoseconds})
}

fn calls(operation: &str, site: Value, mut totals: Value) -> Value {
    (totals["operation"], totals["device"], totals["site"]) = (json!(operation), json!(0), site);
    totals
}

/// A run of a second, which maps 1 MiB in each of 100 steps.
pub fn steps() -> Value {
    let edit = |line, action, text| json!({"file": "/src/main.c", "line": line, "action": action, "text": text});
    let mut edits = [
        edit(40, "before", ENTER),
        edit(44, "clause", "map(to: table[0:n])"),
        edit(47, "remove", "table[0:n]"),
        edit(52, "after", "#pragma omp target exit data map(release: table[0:n])"),
    ];
    edits[0]["note"] = json!("outside the loop");
    let change = |title, edits: &[Value], saving| {
        json!({"title": title, "variables": ["table[0:n]"], "site": site(44), "reason": "Nothing changes it.",
               "edits": edits, "saving": saving, "is_error": false, "processes": 1})
    };
    let [maps, uploads] = [totals(100, 100 << 20, 100 * MS), totals(100, 100 << 20, 300 * MS)];
    json!({
        "format": "ompmem-summary", "version": 1, "process": {"host": "node", "pid": 1, "program": "app"},
        "run_nanoseconds": 1000 * MS, "saving_nanoseconds": 375 * MS, "is_data_examined": true, "notes": [],
        "calls": [calls("target", site(44), totals(100, 0, 400 * MS)), calls("upload", site(44), uploads.clone()),
                  calls("map", site(44), maps.clone())],
        "devices": [{"device": 0, "name": "GPU", "peak_bytes": 3 << 20, "at_peak": [
            {"variable": "table[0:n]", "site": site(44), "bytes": 1 << 20}, {"site": {}, "bytes": 2 << 20}]}],
        "leaks": [],
        "arrays": [{"device": 0, "variable": "table[0:n]", "site": site(44), "bytes": 1 << 20, "sites": 2,
                    "allocations": maps, "uploads": uploads, "downloads": totals(0, 0, 0), "role": "constant",
                    "saving_nanoseconds": 375 * MS}],
        "changes": [change("constant", &edits, totals(99, 99 << 20, 200 * MS)),
                    change("mapped again", &[], totals(9, 0, 50 * MS)),
                    change("trifle", &edits, totals(1, 8, MS - 1))],
    })
}

pub fn of_rank(mut summary: Value, rank: u32, ranks: u32) -> Value {
    (summary["process"]["rank"], summary["process"]["ranks"]) = (json!(rank), json!(ranks));
    summary["process"]["job"] = json!("job");
    summary
}

#[test]
fn the_screen_gives_the_verdict_the_arrays_and_the_edits() {
    let text = printed(&[steps()], &[]);
    assert_eq!(table(&text, "Time"), ["1.00s 400.00ms (40.0%) 300.00ms (30.0%) 100.00ms (10.0%) 200.00ms (20.0%)"]);
    assert_says(
        &text,
        &[
            "could save at most 375.00ms, 37.5% of the run, a speed-up of 1.60x.",
            "The edits below save 200.00ms, 20.0% of the run, a speed-up of 1.25x.",
            "table 1.0 MiB 100 100 0 100 MiB 400ms 375ms constant; main.c:44",
            "0 3.00 MiB GPU table 1.00 MiB, others 2.00 MiB",
            "1. constant: table in main (main.c:44); saves 200.00ms and 99.00 MiB Nothing changes it.",
            "(outside the loop) at main.c:44, map as: map(to: table[0:n]) at main.c:47,",
            "at main.c:47, remove: table[0:n] after main.c:52: #pragma",
            "2. mapped again: table in main (main.c:44); saves at most 50.00ms",
            "Not shown: 1 change, 3 call sites. `--top N` and `--all` show more.",
        ],
    );
    assert!(text.contains(&format!("\n     before main.c:40: {ENTER}\n")), "{text}");
    assert!(["trifle", "--advice", "not what to work on"].iter().all(|it| !text.contains(it)), "{text}");

    let mut unexamined = steps();
    (unexamined["is_data_examined"], unexamined["saving_nanoseconds"]) = (json!(false), json!(9 * MS));
    let text = printed(&[unexamined], &[]);
    assert_says(&text, &["Mapping is not what to work on.", "upper bound", "the data is unknown. `--advice` tells."]);
}

#[test]
fn top_and_all_print_every_list() {
    let all = printed(&[steps()], &["--all"]);
    assert!(all.contains("3. trifle") && !all.contains("Not shown"), "{all}");
    assert_eq!(table(&all, "By call site").len(), 3);
    let top = printed(&[steps()], &["--top", "2"]);
    assert_eq!(table(&top, "By call site"), table(&all, "By call site")[..2]);
    assert_says(&top, &["Not shown: 1 change, 1 operation, 1 call site."]);
    for options in [&["--top", "0"][..], &["--top", "2", "--all"]] {
        assert_eq!(report(&[steps()], &[], options).status.code(), Some(2));
    }
}

#[test]
fn a_run_prints_as_much_as_is_asked_for() {
    let program = common::c_program("examples/memset.c");
    let stderr = |options: &[&str], settings: &[(&str, &str)]| {
        let mut command = on_host_devices(OMPMEM);
        run(command.arg("run").args(options).arg(&program).envs(settings.iter().copied())).succeeded().stderr
    };
    let text = stderr(&["--summary"], &[]);
    assert!(text.contains("\nTime:\n") && !text.contains("By call site"), "{text}");
    assert_eq!(table(&stderr(&["--top", "2"], &[("OMPMEM_SUMMARY", "off")]), "By operation").len(), 2);
    assert!(table(&stderr(&["--all"], &[]), "By operation").len() > 2);
    assert_eq!(table(&stderr(&[], &[("OMPMEM_TOP", "1")]), "By operation").len(), 1);
    assert!(!stderr(&[], &[("OMPMEM_TOP", "all"), ("OMPMEM_SUMMARY", "off")]).contains("ompmem summary"));
    assert_says(&stderr(&[], &[("OMPMEM_TOP", "0")]), &["OMPMEM_TOP=\"0\" is ignored: expected a number of rows"]);
}

#[test]
fn a_failed_map_has_its_size_and_what_filled_the_device() {
    let mut summary = steps();
    summary["calls"][2] = calls("map", site(60), json!({"calls": 1, "failed": 1, "bytes": 0, "nanoseconds": 5}));
    summary["failed_allocations"] = json!([{"device": 0, "site": site(60), "variable": "big[0:n]", "calls": 1,
                                            "bytes": 8u64 << 30, "held": summary["devices"][0]["at_peak"]}]);
    let failure = "8.00 GiB on device 0 for big[0:n] in main (main.c:60). The process had 3.00 MiB there: table 1.00";
    for options in [&[][..], &["--all"]] {
        let text = printed(&[summary.clone()], options);
        assert_says(&text, &[failure]);
        assert_row(&text, "By operation", "map 1 - ", "");
    }
}

#[test]
fn a_thousand_ranks_share_one_screen() {
    let ranks = (0..1000).map(|rank| {
        let mut summary = of_rank(steps(), rank, 1000);
        summary["arrays"][0]["device"] = json!(rank % 4);
        summary["calls"][0]["nanoseconds"] = json!(if rank == 7 { 600 * MS } else { 400 * MS });
        summary
    });
    let text = printed(&Vec::from_iter(ranks), &[]);
    assert!(text.lines().count() <= 60 && text.matches(ENTER).count() == 1, "{text}");
    assert_says(&text, &["in 1000 of 1000 ranks", "regions 1.50 (rank 7), transfers 1.00,", "100000 100000 0 98 GiB"]);
}

#[test]
fn files_of_earlier_releases_show_all_that_they_hold() {
    let site = |line| json!({"function": "main", "file": "a.c", "line": line, "object": null, "offset": null});
    let each = |item: &dyn Fn(u32) -> Value| Value::from_iter((1..=70).map(item));
    let mut summary = json!({
        "format": "ompmem-summary", "version": 1,
        "process": {"rank": null, "ranks": null, "host": "node", "pid": 1, "program": "app"},
        "calls": each(&|line| calls("memset", site(line), totals(2, 64, MS))),
        "devices": [{"device": 0, "name": "GPU", "peak_bytes": 1024}],
        "leaks": each(&|line| json!({"device": 0, "site": site(line), "allocations": 1, "bytes": 512})),
    });
    let first = printed(&[summary.clone()], &[]);
    assert_eq!(table(&first, "Time"), ["- 0.00ns (0.0%) 70.00ms (100.0%) 0.00ns (0.0%) -"]);
    assert_says(&first, &["did not see directives"]);

    (summary["elapsed_nanoseconds"], summary["notes"]) = (json!(140 * MS), json!([]));
    summary["refusals"] = json!([{"routine": "omp_target_memset", "site": site(1), "calls": 3, "message": "too long"}]);
    summary["findings"] = each(&|line| {
        json!({"kind": "mapped_again", "device": 0, "site": site(line), "variable": null, "calls": 2,
               "needless_calls": 1, "bytes": 64, "nanoseconds": MS})
    });
    let second = printed(&[summary], &[]);
    assert_row(&second, "Time", "140.00ms ", "70.00ms (50.0%)");
    assert_eq!(table(&second, "Refused calls"), ["omp_target_memset 3 main (a.c:1)", "too long"]);
    assert_eq!(second.matches("mapped again").count(), 70);
    for text in [first, second] {
        assert_eq!([table(&text, "By call site").len(), table(&text, "Never freed").len()], [70, 70]);
        assert_says(&text, &["did not work out what better mapping could save"]);
    }
}

/// Makes up summaries. Those of one `shape` differ only in their times, as runs of one program do.
struct Maker {
    shape: Rng,
    clock: Rng,
    /// Whether texts are long and odd, and figures huge.
    is_extreme: bool,
    names: u32,
}

impl Maker {
    fn summary(shape: u64, clock: u64, is_extreme: bool) -> Summary {
        let maker = &mut Self { shape: Rng::with_seed(shape), clock: Rng::with_seed(clock), is_extreme, names: 0 };
        let mut summary = steps();
        summary["run_nanoseconds"] = json!(maker.time());
        summary["saving_nanoseconds"] = json!(maker.time());
        summary["is_data_examined"] = json!(maker.shape.bool());
        summary["notes"] = maker.list(|it| it.text().into());
        summary["calls"] = maker.list(|it| calls(it.operation(), it.site(), it.totals()));
        summary["devices"] = maker.list(|it| {
            json!({"device": it.shape.u8(..), "name": it.text(), "peak_bytes": it.number(), "at_peak": it.holdings(),
                   "pinned_peak_bytes": it.number(), "runtime_peak_bytes": it.number()})
        });
        summary["leaks"] = maker.list(|it| it.placed(json!({"allocations": 1})));
        summary["refusals"] = maker
            .list(|it| json!({"routine": it.text(), "site": it.site(), "calls": it.number(), "message": it.text()}));
        summary["findings"] = maker.list(|it| {
            let kinds = ["mapped_again", "round_trip", "unused_allocation", "unused_upload", "unused_download"];
            let own = json!({"kind": it.shape.choice(kinds), "needless_calls": it.number(), "nanoseconds": it.time()});
            it.placed(own)
        });
        summary["arrays"] = maker.list(|it| {
            let own = json!({"sites": it.number(), "allocations": it.totals(), "uploads": it.totals(),
                             "downloads": it.totals(), "role": it.text(), "saving_nanoseconds": it.time()});
            it.placed(own)
        });
        summary["changes"] = maker.list(Self::change);
        summary["failed_allocations"] = maker.list(|it| {
            let own = json!({"held": it.holdings()});
            it.placed(own)
        });
        summary["phases"] = maker.list(|it| {
            json!({"name": it.text(), "nanoseconds": it.time(), "peak_bytes": it.number(),
                   "operations": {"upload": it.totals()}})
        });
        Summary::merged(&[serde_json::from_value(summary).unwrap()])
    }

    fn change(&mut self) -> Value {
        let edits = self.list(|it| {
            json!({"file": it.text(), "line": 1, "action": "before", "text": format!("{ENTER} // {}", it.names),
                   "note": it.shape.bool().then(|| it.text())})
        });
        json!({"title": self.text(), "variables": self.list(|it| it.text().into()), "site": self.site(),
               "reason": self.text(), "edits": edits, "saving": self.totals(), "is_error": self.shape.bool(),
               "processes": 1})
    }

    fn list(&mut self, item: fn(&mut Self) -> Value) -> Value {
        let length = self.shape.choice([0, 0, 1, 2, 5, if self.is_extreme { 64 } else { 12 }]).unwrap();
        (0..length).map(|_| item(self)).collect()
    }

    fn holdings(&mut self) -> Value {
        self.list(|it| json!({"variable": it.text(), "site": site(1), "bytes": it.number()}))
    }

    /// Adds the fields that most items have.
    fn placed(&mut self, mut item: Value) -> Value {
        (item["device"], item["site"], item["variable"]) = (json!(0), self.site(), json!(self.text()));
        (item["calls"], item["bytes"]) = (json!(self.number()), json!(self.number()));
        item
    }

    fn operation(&mut self) -> &'static str {
        self.shape.choice(["target", "upload", "download", "map", "unmap", "memset", "acc parallel"]).unwrap()
    }

    fn site(&mut self) -> Value {
        let callers = vec!["caller"; self.shape.choice([0, 0, 0, 31]).unwrap()];
        json!({"function": self.text(), "file": self.text(), "line": 1, "callers": callers,
               "object": (self.shape.u8(..) < 8).then_some("app")})
    }

    /// Each starts with a name of its own, such as `@12`.
    fn text(&mut self) -> String {
        self.names += 1;
        let piece = self.shape.choice(["x", "計", "word ", "\n", "a_word_of_more_than_half_a_line_of_80_columns "]);
        let length = if self.is_extreme { self.shape.choice([0, 1, 3, 60]).unwrap() } else { 0 };
        format!("@{}{}", self.names, piece.unwrap().repeat(length))
    }

    /// Few different ones, so that many rows tie.
    fn number(&mut self) -> u64 {
        self.shape.choice([1, 1, 4096, if self.is_extreme { u64::MAX } else { 9 }]).unwrap()
    }

    fn time(&mut self) -> u64 {
        self.clock.u64(..) >> self.clock.u32(if self.is_extreme { 0..64 } else { 30..64 })
    }

    fn totals(&mut self) -> Value {
        totals(self.number(), self.number(), self.time())
    }
}

#[test]
fn any_summary_fits_in_sixty_lines() {
    let job = Job { processes: 1000, noun: "ranks", imbalance: "word ".repeat(100) };
    for seed in 0..150 {
        let summary = Maker::summary(seed, seed, seed % 3 > 0);
        for width in [80, 100] {
            let mut page = Page::of_width(width);
            // The longest heading: two warnings of stale files, the name, and the missing ranks.
            (0..if seed % 2 == 0 { 10 } else { 1 }).for_each(|_| page.line("heading"));
            summary.print(&mut page, Length::Screen, (seed % 2 == 0).then_some(&job));
            let text = page.text;
            assert!(text.lines().count() <= 60, "seed {seed}, width {width}:\n{text}");
            let is_whole =
                |line: &str| line.contains(ENTER) || !line.contains("#pragma") && line.chars().count() <= width;
            assert!(text.lines().all(is_whole), "seed {seed}, width {width}:\n{text}");
            assert_eq!(text.contains("\nFailed allocations:\n  - "), !summary.failed_allocations.is_empty(), "{text}");
            if let Some(error) = summary.changes.first().filter(|it| it.is_error) {
                let has_every_edit = error.edits.iter().all(|edit| text.contains(&edit.text));
                assert!(text.contains("1. error,") && (has_every_edit || text.contains("It also needs")), "{text}");
            }
        }
    }
}

#[test]
fn the_order_does_not_depend_on_time() {
    for seed in 0..50 {
        let [one, other] = [1, 2].map(|clock| {
            let mut page = Page::of_width(1000);
            Maker::summary(seed, clock, false).print(&mut page, Length::All, None);
            let names = page.text.split('@').skip(1).map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
            let operations =
                page.text.split_whitespace().filter(|word| word.ends_with("load") || word.ends_with("map"));
            Vec::from_iter(names.flatten().chain(operations).map(String::from))
        });
        assert!(!one.is_empty() && one == other, "seed {seed}: {one:?} {other:?}");
    }
}
