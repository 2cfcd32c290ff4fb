//! The gate for CI: what fails a run, suppressions, and the findings in files.

use crate::process::program;
use crate::{ERROR_STATUS, OMPMEM, assert_said, place, said};
use libtest_mimic::Trial;
use serde_json::{Value, json};
use std::path::PathBuf;
use support::common::{self, Ran, on_host_devices, run, trial, with_memory_cap};
use support::files;
use support::toolchains::{CLANG_OFFLOAD, GCC, GCC_NVPTX, Link, Toolchain};
use tempfile::TempDir;

/// Runs scripts in a folder, where `$RUN` is `ompmem run` and `$APP` has the scenarios.
struct Folder(TempDir);

/// Each way to check `$APP` with a setting: the script, from an option's name and its value.
const WAYS: [fn(&str, &str, &str) -> String; 3] = [
    |option, value, scenario| format!("$RUN --{option} {value} $APP {scenario}"),
    |option, value, scenario| format!("$RUN --{option} {value} sh -c 'cd /; $APP {scenario}; :'"),
    |option, value, scenario| format!("OMPMEM_{}={value} $APP {scenario}", option.to_uppercase().replace('-', "_")),
];

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn run(&self, script: &str) -> Ran {
        let mut command = on_host_devices("sh");
        command.args(["-c", script]).current_dir(&self.0).env("APP", program());
        command.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
        run(with_memory_cap(command.env("OMPMEM", OMPMEM).env("RUN", format!("{OMPMEM} run"))))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    /// The lines of a suppressions file that are no comments, sorted and with single spaces.
    fn rules(&self, name: &str) -> Vec<String> {
        let text = std::fs::read_to_string(self.path(name)).unwrap();
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let mut rules = Vec::from_iter(lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
        rules.sort();
        rules
    }

    /// The rule and the level of each result in a SARIF file.
    fn results(&self, name: &str) -> Vec<String> {
        let run = &files::json(self.path(name))["runs"][0];
        let describe = |result: &Value| {
            let rule = &run["tool"]["driver"]["rules"][result["ruleIndex"].as_u64().unwrap() as usize];
            assert_eq!(rule["id"], result["ruleId"]);
            format!("{} {}", result["ruleId"].as_str().unwrap(), result["level"].as_str().unwrap())
        };
        run["results"].as_array().unwrap().iter().map(describe).collect()
    }
}

pub fn trials() -> Vec<Trial> {
    let mut tests = vec![trial("gate::ranks_share_their_files", &["mpirun"], ranks)];
    let mut add = |name: &str, toolchains: &[Toolchain], body: fn(Toolchain)| {
        let name = format!("gate::{name}");
        tests.extend(toolchains.iter().flat_map(|toolchain| toolchain.tests(&name, body)));
    };
    add("a_written_file_suppresses_each_planted_bug", &[CLANG_OFFLOAD, GCC_NVPTX], planted);
    add("regions_on_the_host_check_nothing", &[GCC], |it| {
        let mut command = it.command(OMPMEM.as_ref());
        command.args(["run", "--check"]).arg(it.build("tests/check/bugs/map_overrun.c", Link::Mended));
        assert_said(&run(&mut command), ERROR_STATUS, &["error: nothing checked: ", "regions ran on the host"]);
    });
    add("a_handled_failure_is_a_warning", &[GCC, CLANG_OFFLOAD, GCC_NVPTX], |it| {
        let program = it.build("tests/check/handled.c", Link::Without);
        let ran = run(it.command(OMPMEM.as_ref()).args(["run", "--check"]).arg(&program));
        assert_said(&ran, 0, &["warning: failed call: omp_target_associate_ptr", ": 0 errors, "]);
        assert_eq!(ran.stdout, run(&mut it.command(&program)).succeeded().stdout);
    });
    add("the_summary_names_the_live_blocks_after_an_abort", &[CLANG_OFFLOAD], |it| {
        let mut command = it.command("sh".as_ref());
        command.args(["-c", "ulimit -c 0; $0 run --all $1 2>&1 | cat >&2", OMPMEM]);
        let ran = run(with_memory_cap(command.arg(it.build("tests/check/until_full.c", Link::Without))));
        let site = format!("wave[0:BYTES] in shot ({})", place("tests/check/until_full.c", "allocated").unwrap());
        files::assert_row(&ran.stderr, "Never freed", "0 ", &site);
        assert_eq!(ran.stdout, "");
    });

    let mut add =
        |name: &str, test: fn(Folder)| tests.push(trial(format!("gate::{name}"), &[], move || test(Folder::new())));
    add("warnings_and_leaks_fail_only_if_asked_to", |folder| {
        for (way, scenario) in WAYS.iter().flat_map(|way| [(way, "padding_and_parts"), (way, "leaks")]) {
            assert_said(&folder.run(&way("fail-on", "Warning", scenario)), ERROR_STATUS, &["0 errors, 1 warning"]);
            assert_said(&folder.run(&way("fail-on", "error", scenario)), 0, &["0 errors, 1 warning"]);
        }
        assert_eq!(folder.run("OMPMEM_CHECK=off OMPMEM_FAIL_ON=warning $APP leaks").succeeded().stderr, "");
        assert_said(&folder.run("OMPMEM_CHECK=off $RUN --fail-on warning $APP leaks"), ERROR_STATUS, &["Leaks"]);
        assert_said(&folder.run("$RUN --check=memory $APP guard_copied_to_guard"), ERROR_STATUS, &["1 error"]);
    });
    add("a_warning_is_printed_before_a_crash", |folder| {
        assert_said(&folder.run("OMPMEM_CHECK=on $APP warning_and_crash; :"), 0, &["warning: never written"]);
    });
    add("only_what_is_not_suppressed_is_printed_and_fails", |folder| {
        folder.write("both", "\u{feff}# known\r\n\toverrun * scenarios.c:live_* \r\nleak - *.c # too\r\n");
        folder.write("leak", "leak * *");
        folder.write("edges", "overrun * scenarios.c:overrun");
        for way in WAYS {
            let ran = folder.run(&format!("OMPMEM_FAIL_ON=warning {}", way("suppressions", "both", "live_at_exit")));
            assert_said(&ran, 0, &[": 0 errors, 0 warnings, 1 block checked, 2 suppressed"]);
            assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
            let ran = folder.run(&way("suppressions", "leak", "live_at_exit"));
            assert_said(
                &ran,
                ERROR_STATUS,
                &["error: overrun", ": 1 error, 0 warnings, 1 block checked, 1 suppressed"],
            );
            assert_said(&folder.run(&way("suppressions", "leak", "without_exit_handlers")), ERROR_STATUS, &["1 error"]);
            assert_said(&folder.run(&way("suppressions", "edges", "without_exit_handlers")), 0, &["1 suppressed"]);
        }
        // The process no longer waits for its findings, and never comes to its end.
        assert_said(
            &folder.run(&WAYS[1]("suppressions", "edges", "late_error_and_crash")),
            ERROR_STATUS,
            &["underrun"],
        );
    });
    add("a_bad_file_keeps_the_program_from_starting", |folder| {
        folder.write("bad", "leak * *\noverun * *\n");
        for (option, file, words) in [
            ("suppressions", "bad", "/bad:2: `overun` is not a finding"),
            ("suppressions", "missing", "/missing: No such file"),
            ("suppressions", ".", "not a regular file"),
            ("write-suppressions", "missing/file", "cannot write the suppressions to"),
            ("sarif", "/dev/stderr", "cannot write SARIF to /dev/stderr"),
        ] {
            for way in WAYS {
                let ran = folder.run(&way(option, file, "prints"));
                assert_said(&ran, 1, &[words]);
                assert_eq!((&*ran.stdout, ran.stderr.lines().count()), ("", 1), "{ran:?}");
            }
        }
    });
    add("a_written_file_has_the_findings_of_all_processes_of_one_run", |folder| {
        let script = "sh -c '$APP live_at_exit & $APP leaks & $APP leaks; wait'";
        let all = ["leak - scenarios.c:leaks", "leak - scenarios.c:live_at_exit", "overrun - scenarios.c:live_at_exit"];
        folder.write("new", "underrun * *\n");
        assert_said(&folder.run(&format!("$RUN --write-suppressions new {script}")), ERROR_STATUS, &["1 error"]);
        assert_eq!(folder.rules("new"), all);
        folder
            .run(&format!("$RUN --fail-on warning --suppressions new --write-suppressions copy {script}"))
            .succeeded();
        assert_eq!(folder.rules("copy"), all);
        for way in WAYS {
            folder.run(&way("write-suppressions", "new", "leaks")).succeeded();
            assert_eq!(folder.rules("new"), all[..1]);
            // A file that is read too keeps what it has.
            folder.write("kept", "# ours\r\nleak * *");
            let script = format!("OMPMEM_SUPPRESSIONS=./kept {}", way("write-suppressions", "kept", "live_at_exit"));
            assert_said(&folder.run(&script), ERROR_STATUS, &["1 suppressed"]);
            assert_said(&folder.run(&script), 0, &["2 suppressed"]);
            assert_eq!(folder.rules("kept"), ["leak * *", all[2]]);
            assert!(std::fs::read_to_string(folder.path("kept")).unwrap().starts_with("# ours\r\nleak * *\r\n"));
        }
    });
    add("a_run_that_checks_nothing_fails", |folder| {
        folder.write("allowed", "nothing-checked * *");
        for (scenario, why) in [("prints", "never called ompmem"), ("only_asks", "no device block was allocated")] {
            for way in WAYS {
                let ran = folder.run(&way("write-suppressions", "written", scenario));
                assert_said(&ran, ERROR_STATUS, &["ompmem: error: nothing checked: ", why]);
                assert_eq!(folder.rules("written"), [""; 0]);
                assert!(!said(&folder.run(&way("suppressions", "allowed", scenario)).succeeded()).contains("nothing"));
            }
        }
        assert_said(&folder.run("$RUN --sarif out sh -c 'exit 3'"), 3, &["nothing checked"]);
        assert_eq!(folder.results("out"), ["nothing-checked error"]);
        // One process with a block is enough, also if it has to collect for itself.
        for script in ["$APP only_asks && $APP leaks && $APP prints", "ulimit -f 1000; $APP leaks; :"] {
            assert!(!folder.run(&format!("$RUN --check sh -c '{script}'")).succeeded().stderr.contains("nothing"));
        }
        // A preloaded library is in tools too.
        let preloaded = format!("LD_PRELOAD={}", support::toolchains::library().display());
        assert_eq!(folder.run(&format!("OMPMEM_CHECK=on {preloaded} env true")).succeeded().stderr, "");
    });
    add("queries_and_missing_devices_are_warnings", |folder| {
        assert_said(&folder.run("$RUN --check $APP handled"), 0, &[": 0 errors, 6 warnings"]);
    });
    add("the_verdict_is_one_line", |folder| {
        let name = "a program with a long name ".repeat(4) + "x";
        let ran = folder.run(&format!("cp $APP '{name}'; $RUN --check './{name}' leaks"));
        let line = ran.stderr.lines().next().unwrap();
        assert!(line.contains(&name) && line.ends_with("): 0 errors, 1 warning, 1 block checked"), "{line}");
    });
    add("sarif_has_the_findings_of_the_run", |folder| {
        for way in WAYS {
            assert_said(&folder.run(&way("sarif", "out", "live_at_exit")), ERROR_STATUS, &["1 error"]);
            assert_eq!(folder.results("out"), ["overrun error", "leak warning"]);
            folder.run(&way("sarif", "out", "leaks")).succeeded();
            assert_eq!(folder.results("out"), ["leak warning"]);
        }
        folder.run("$RUN --sarif out sh -c '$APP leaks; $APP leaks; $APP guard_copied_to_guard'");
        assert_eq!(folder.results("out"), ["overrun error", "leak warning"]);
        // The pipe ends when the monitor does.
        folder.run("$RUN --sarif out $APP crash 2>&1 | cat");
        assert_eq!(folder.results("out"), ["overrun error"]);
        assert_eq!(files::names(&folder.0), ["out"]);

        let (root, out) = (common::source(""), folder.path("out"));
        folder.run(&format!("cd {} && $RUN --sarif {} $APP refused", root.display(), out.display()));
        let result = &files::json(out)["runs"][0]["results"][0];
        let line: u32 = place("tests/check/scenarios.c", "refused").unwrap()["scenarios.c:".len()..].parse().unwrap();
        let artifact = json!({"uri": "tests/check/scenarios.c", "uriBaseId": "%SRCROOT%"});
        let expected = json!({"artifactLocation": artifact, "region": {"startLine": line}});
        assert_eq!(result["locations"][0]["physicalLocation"], expected);
        assert!(
            result["relatedLocations"][0]["message"]["text"].as_str().unwrap().starts_with("allocated: in refused")
        );
    });
    add("a_report_needs_findings_for_sarif_and_keeps_its_input", |folder| {
        folder.run("$RUN --summary-file plain $APP leaks; $RUN --check --summary-file checked $APP leaks").succeeded();
        assert!(!folder.run("$OMPMEM report plain").succeeded().stdout.contains("ompmem check"));
        assert_said(&folder.run("$OMPMEM report --sarif out plain"), 1, &["needs the summary of a run with --check"]);
        assert_said(&folder.run("$OMPMEM report --sarif checked checked"), 1, &["would overwrite it"]);
        assert_eq!(files::json(folder.path("checked"))["check"]["findings"][0]["title"], "leak");
    });
    tests
}

fn planted(toolchain: Toolchain) {
    let folder = Folder::new();
    let checked = |option: &str, bug: &str| {
        let mut command = toolchain.command(OMPMEM.as_ref());
        command.args(["run", "--fail-on", "warning", option]).arg(folder.path("file"));
        run(command.arg(toolchain.build(&format!("tests/check/bugs/{bug}.c"), Link::Without)))
    };
    let bugs = ["map_overrun", "map_leak", "map_short_loop", "double_free", "wrong_buffer"];
    for (bug, other) in bugs.iter().zip(bugs.iter().cycle().skip(1)) {
        assert_said(&checked("--write-suppressions", bug), ERROR_STATUS, &["ompmem check of"]);
        let ran = checked("--suppressions", bug);
        assert_said(&ran, 0, &[": 0 errors, 0 warnings, ", " suppressed"]);
        assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
        assert!(
            *bug != "map_overrun"
                || !toolchain.is_llvm()
                || folder.rules("file").contains(&"overrun a map_overrun.c:main".into())
        );
        assert_eq!(checked("--suppressions", other).status.code(), Some(ERROR_STATUS));
    }
}

fn ranks() {
    let (folder, mpirun) = (Folder::new(), "mpirun --oversubscribe --bind-to none -n 4");
    let options = "--write-suppressions written --summary-file job.json --sarif job.sarif";
    // Each rank's shell hides its status, for which the launcher would kill the others.
    let inside = format!("{mpirun} sh -c '$RUN {options} $APP odd_ranks_and_leaks; :'");
    for (script, status) in [(format!("$RUN {options} {mpirun} $APP odd_ranks_and_leaks"), ERROR_STATUS), (inside, 0)] {
        folder.write("written", "underrun * *\n");
        assert_said(&folder.run(&script), status, &["rank 1: error: overrun"]);
        assert_eq!(
            folder.rules("written"),
            ["leak - scenarios.c:odd_ranks_and_leaks", "overrun - scenarios.c:overrun"]
        );
        let ran = folder.run("$OMPMEM report --sarif merged job.rank*.json >&2");
        let findings = ["error: overrun", "times: 2 ranks: 1, 3 ", "warning: leak", "times: 2 ranks: 0, 2 "];
        assert_said(&ran, 0, &[&findings[..], &["ompmem check of 4 processes: 1 error, 1 warning, 4 blocks"]].concat());
        assert_eq!(folder.results("merged"), ["overrun error", "leak warning"]);
    }
    assert_eq!(folder.results("job.sarif"), folder.results("merged"));
    assert_eq!(
        [folder.results("job.rank0.sarif"), folder.results("job.rank1.sarif")],
        [["leak warning"], ["overrun error"]]
    );
    folder.run(&format!("{mpirun} $RUN --fail-on warning --suppressions written $APP odd_ranks_and_leaks")).succeeded();
}
