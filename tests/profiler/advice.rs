//! `--advice`: its edits are applied as they are printed, and must keep the results and save the bytes that they say.

use crate::edits;
use libtest_mimic::Trial;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use support::common::{Ran, run, source};
use support::files::{json, total};
use support::toolchains::*;

const OMPMEM: &str = env!("CARGO_BIN_EXE_ompmem");
const PROGRAMS: &str = "tests/profiler/advice.c";
const IN_C: &[Toolchain] = &[CLANG_OFFLOAD, CLANG_GPU, GCC_NVPTX, GCC_GPU];

/// Each program with its arrays' roles, and the uploads and downloads that are left of its large arrays.
const EXPECTED: &[(&str, &str, [u64; 2])] = &[
    ("roles", "field result only, force host writes, probe host reads, table constant, work scratch", [23, 21]),
    ("in_a_function", "u result only, weight constant", [2, 1]),
    ("two_buffers", "in result only, out result only", [1, 2]),
    ("two_buffers_in_a_function", "in result only, out result only", [1, 2]),
    ("updates", "field result only, table constant, unread scratch", [3, 1]),
    ("repeats", "in constant, out result only", [1, 1]),
    ("enter_and_exit", "field host reads, table constant", [2, 20]),
    ("some_steps", "field host reads", [1, 2]),
    ("temporaries", "in constant, out result only", [40, 20]),
    ("unused", "early unused, field host writes", [1, 1]),
    ("statics", "grid result only, weights constant", [2, 1]),
    ("works_in_place", "input reset each time, sum result only", [21, 1]),
    ("first_and_last", "field result only, table constant", [2, 1]),
    ("first_element", "grid use unknown", [1, 20]),
    ("tasks", "field result only, table constant", [40, 20]),
    ("read_at_exit", "field result only", [1, 1]),
    ("by_address", "input", [1, 0]),
];
const ARRAY_BYTES: u64 = 8 << 15;

pub fn trials() -> Vec<Trial> {
    let mut tests = Vec::new();
    let mut add = |name: &str, toolchains: &[Toolchain], body: fn(Toolchain, &Path)| {
        let test = move |it| body(it, tempfile::tempdir().unwrap().path());
        tests.extend(toolchains.iter().flat_map(|toolchain| toolchain.tests(name, test)));
    };
    add("advice_keeps_results_and_saves_what_it_says", IN_C, |it, folder| follow(it, folder, PROGRAMS, EXPECTED));
    add("advice_is_in_fortrans_words", &[GFORTRAN_NVPTX, GFORTRAN_GPU], |it, folder| {
        follow(it, folder, "tests/profiler/advice.f90", &[("", "field result only, table constant", [2, 1])]);
    });
    add("advice_is_in_openaccs_words", &[GCC_NVPTX, GCC_GPU], |it, folder| {
        let roles = "field result only, probe host reads, table constant";
        follow(it, folder, "tests/profiler/advice_openacc.c", &[("", roles, [3, 21])]);
    });
    add("an_array_is_not_unused_if_openacc_has_given_its_address", &[GCC_NVPTX, GCC_GPU], |it, folder| {
        let program = it.build("tests/profiler/advice_openacc.c", Link::Without);
        for routine in ["none", "acc_deviceptr", "acc_copyin", "acc_create"] {
            let (ran, summary) = profile(it, folder, &program, routine, "--advice");
            let is_unused = crate::findings(&summary).iter().any(|finding| finding.0.starts_with("unused"));
            assert_eq!([is_unused, !edits::of(&summary).is_empty()], [routine == "none"; 2], "{ran:?}");
        }
    });
    add("advice_keeps_the_results_of_random_programs", &[CLANG_OFFLOAD], random_programs);
    add("advice_begins_with_an_error_and_fails_no_run", &[CLANG_OFFLOAD, CLANG_GPU], |it, folder| {
        let (ran, summary) = profile(it, folder, &it.build(PROGRAMS, Link::Without), "wrong", "--advice");
        let changes = summary["changes"].as_array().unwrap();
        let words = Vec::from_iter(changes.iter().map(|it| format!("{} {}", it["title"], it["variables"][0])));
        assert_eq!(words, [r#""uninitialised read" "sum[0:n]""#, r#""constant" "table[0:n]""#]);
        assert!(!ran.stderr.contains("ompmem: error") && summary.get("check").is_none(), "{ran:?}");
    });
    add("a_job_gets_only_the_advice_that_suits_all_ranks", &[CLANG_OFFLOAD], |it, folder| {
        for rank in ["0", "1"] {
            let mut command = it.command(OMPMEM.as_ref());
            command
                .args(["run", "--advice", "--summary", "--summary-file", "job"])
                .arg(it.build(PROGRAMS, Link::Without));
            command.arg("first_rank_reads").env("PMI_RANK", rank);
            assert!(run(command.current_dir(folder)).succeeded().stderr.contains("How other ranks use"));
        }
        let mut report = std::process::Command::new(OMPMEM);
        let text =
            run(report.args(["report", "--top", "9", "job.rank0", "job.rank1"]).current_dir(folder)).succeeded().stdout;
        let directives = Vec::from_iter(text.lines().filter(|line| line.contains("#pragma")));
        assert!(directives.len() == 2 && directives.iter().all(|line| line.ends_with(": table[0:n])")), "{text}");
        assert!(text.contains("in 2 of 2 ranks") && !text.contains("How other ranks use"), "{text}");
    });
    add("a_private_copy_gets_no_advice", &[CLANG_OFFLOAD], |it, folder| {
        let (ran, summary) = profile(it, folder, &it.build(PROGRAMS, Link::Without), "private_copy", "--advice");
        assert!(total(&summary, "upload", "calls") == 20 && edits::of(&summary).is_empty(), "{ran:?}");
    });
    add("without_advice_nothing_is_guessed", IN_C, without_advice);
    add("an_unmapped_array_gets_no_transfers_of_what_has_its_address_now", IN_C, |it, folder| {
        for (name, expected) in
            [("reused_addresses", (65, 64 * 24 + (1 << 16))), ("associated_later", (1, ARRAY_BYTES))]
        {
            let (ran, summary) = profile(it, folder, &it.build(PROGRAMS, Link::Without), name, "--depth=1");
            let gone = summary["arrays"].as_array().unwrap().iter().find(|array| variable(array) == "gone").unwrap();
            let of_uploads = |field: &str| gone["uploads"][field].as_u64().unwrap();
            assert_eq!((of_uploads("calls"), of_uploads("bytes")), expected, "{ran:?}");
        }
    });
    add("a_failed_map_has_its_size_and_what_filled_the_device", &[CLANG_OFFLOAD, GCC_NVPTX], |it, folder| {
        let mut command = it.command(OMPMEM.as_ref());
        command.args(["run", "--summary", "--summary-file", "summary"]).arg(it.build(PROGRAMS, Link::Without));
        let output = command.arg("too_large").current_dir(folder).output().unwrap();
        let (summary, text) = (json(folder.join("summary")), String::from_utf8(output.stderr).unwrap());
        let failure = &summary["failed_allocations"][0];
        assert_eq!((variable(failure), failure["bytes"].as_u64().unwrap() >> 50), ("huge".into(), 1), "{text}");
        let held = Vec::from_iter(failure["held"].as_array().unwrap().iter().map(variable));
        assert_eq!(held, ["field", "half"]);
        assert!(text.contains("1.00 PiB") && !text.contains(" 0 B"), "{text}");
    });
    tests
}

fn profile(toolchain: Toolchain, folder: &Path, program: &Path, name: &str, option: &str) -> (Ran, Value) {
    let mut command = toolchain.command(OMPMEM.as_ref());
    command.args(["run", option, "--all", "--summary", "--summary-file", "summary"]).arg(program).arg(name);
    let ran = run(command.env("XDG_CACHE_HOME", support::common::scratch()).current_dir(folder)).succeeded();
    (ran, json(folder.join("summary")))
}

fn variable(array: &Value) -> String {
    array["variable"].as_str().unwrap_or_default().split(['[', '(']).next().unwrap().into()
}

fn large_arrays(summary: &Value) -> impl Iterator<Item = &Value> {
    summary["arrays"].as_array().unwrap().iter().filter(|array| array["bytes"].as_u64() >= Some(ARRAY_BYTES))
}

fn moved(summary: &Value) -> u64 {
    let bytes = |array: &Value| ["uploads", "downloads"].map(|way| array[way]["bytes"].as_u64().unwrap());
    large_arrays(summary).flat_map(bytes).sum()
}

fn promised(summary: &Value) -> u64 {
    let with_edits = summary["changes"].as_array().unwrap().iter().filter(|it| it["edits"][0].is_object());
    with_edits.map(|change| change["saving"]["bytes"].as_u64().unwrap()).sum()
}

/// Builds a copy of the file with the edits.
fn mended(toolchain: Toolchain, folder: &Path, file: &Path, edits: &[Value]) -> PathBuf {
    let copy = folder.join(format!("mended_{}", file.file_name().unwrap().display()));
    std::fs::write(&copy, edits::apply(&std::fs::read_to_string(file).unwrap(), edits)).unwrap();
    toolchain.build(copy.to_str().unwrap(), Link::Without)
}

fn follow(toolchain: Toolchain, folder: &Path, file: &str, expected: &[(&str, &str, [u64; 2])]) {
    let (program, mut all, mut before) = (toolchain.build(file, Link::Without), Vec::new(), Vec::new());
    for &(name, roles, _) in expected {
        let (ran, summary) = profile(toolchain, folder, &program, name, "--advice");
        assert_eq!(ran.stdout, run(toolchain.command(&program).arg(name)).succeeded().stdout, "{name}");
        let with_role = |it| format!("{} {}", variable(it), it["role"].as_str().unwrap_or_default()).trim().to_owned();
        let mut found = Vec::from_iter(large_arrays(&summary).map(with_role));
        found.sort();
        assert_eq!(found.join(", "), roles, "{ran:?}");
        for edit in edits::of(&summary) {
            let (place, text) = (format!(":{}", edit["line"]), edit["text"].as_str().unwrap());
            assert!(ran.stderr.lines().any(|line| line.contains(&place) && line.contains(text)), "{edit} {ran:?}");
            all.push(edit);
        }
        before.push((ran, summary));
    }
    let program = mended(toolchain, folder, &source(file), &all);
    for (&(name, _, transfers), (advised, summary)) in expected.iter().zip(before) {
        let (ran, after) = profile(toolchain, folder, &program, name, "--check=regions");
        assert_eq!(ran.stdout, advised.stdout, "{advised:?}");
        // The checker suspects a region that changes its input, before the edits too.
        let findings = after["check"]["findings"].as_array().unwrap();
        assert!(findings.iter().all(|it| name == "works_in_place" && it["variable"] == "input"), "{ran:?}");
        assert_eq!(moved(&summary) - moved(&after), promised(&summary), "{advised:?}");
        // Where the system cannot say that the host has never written an array, one more is uploaded.
        let left = ["upload", "download"].map(|way| total(&after, way, "bytes") / ARRAY_BYTES);
        assert!(
            left == transfers || name == "roles" && left == [transfers[0] + 1, transfers[1]],
            "{left:?} {advised:?}"
        );
    }
}

fn without_advice(toolchain: Toolchain, folder: &Path) {
    let program = toolchain.build(PROGRAMS, Link::Without);
    let (ran, summary) = profile(toolchain, folder, &program, "roles", "--depth=1");
    assert!(edits::of(&summary).is_empty() && ran.stderr.contains("`--advice`"), "{ran:?}");
    let arrays = BTreeMap::from_iter(large_arrays(&summary).map(|array| (variable(array), array)));
    assert_eq!(Vec::from_iter(arrays.keys()), ["field", "force", "probe", "table", "work"]);
    for array in arrays.values() {
        assert_eq!(["allocations", "uploads", "downloads"].map(|it| array[it]["calls"].as_u64()), [Some(20); 3]);
        assert!(array["role"].is_null());
    }
    let time = |name| total(&summary, name, "nanoseconds");
    let saving = summary["saving_nanoseconds"].as_u64().unwrap();
    assert!(0 < saving && saving <= time("map") + time("upload") + time("download") + time("unmap"));
    let device = &summary["devices"][0];
    let at_peak = Vec::from_iter(device["at_peak"].as_array().unwrap().iter().map(|it| it["bytes"].as_u64().unwrap()));
    assert_eq!((at_peak.len(), at_peak.iter().sum::<u64>()), (5, device["peak_bytes"].as_u64().unwrap()));

    let unused = |name| {
        let findings = crate::findings(&profile(toolchain, folder, &program, name, "--depth=1").1).into_iter();
        Vec::from_iter(
            findings
                .map(|(kind, _, variable, calls)| format!("{kind} {} {calls}", variable.split('[').next().unwrap())),
        )
    };
    assert_eq!(unused("unused"), ["unused_allocation early 1", "unused_upload early 1", "unused_upload field 1"]);
    assert!(unused("by_address").is_empty());
}

/// A loop of regions, updates and host code on three arrays. Some drop a region's changes or use stale data, which is
/// as predictable as anything else on a device with memory of its own.
fn random_function(random: &mut fastrand::Rng) -> String {
    let names = ["a", "b", "c"];
    let is_resident = names.map(|_| random.u8(..3) == 0);
    let resident = Vec::from_iter(names.iter().zip(is_resident).filter(|it| it.1).map(|it| it.0));
    let mut text = String::from("double *a = numbers(1), *b = numbers(2), *c = numbers(3);\n");
    resident.iter().for_each(|it| _ = writeln!(text, "#pragma omp target enter data map(to: {it}[0:n])"));
    text += "for (int step = 0; step < 6; step++) {\n";
    let count = random.usize(2..7);
    for index in 0..count {
        let first = random.usize(..3);
        let (x, y) = (names[first], names[(first + random.usize(1..3)) % 3]);
        let is_first_resident = is_resident[first];
        let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
        let when = pick(&["1", "1", "1", "step == 0", "step == 3", "step == 5", "step % 2"]);
        let statement =
            match if index == count / 2 { "region" } else { pick(&["region", "region", "write", "read", "update"]) } {
                "region" => {
                    let (sign, to_x) = (pick(&["=", "+=", "+= (step == 4) *"]), pick(&["to", "tofrom"]));
                    let to_y = pick(&["tofrom", "tofrom", "tofrom", "to", if sign == "=" { "from" } else { "tofrom" }]);
                    format!(
                        "#pragma omp target map({to_x}: {x}[0:n]) map({to_y}: {y}[0:n])\n\
                     for (int i = 0; i < n; i++)\n{y}[i] {sign} {x}[i] + 0;"
                    )
                }
                "write" => pick(&["X[7] = step;", "X[n - 1] += 1;", "fill(X);"]).replace('X', x),
                "update" if is_first_resident => {
                    format!("#pragma omp target update {}({x}[0:n])", pick(&["to", "from"]))
                }
                _ => format!("show({x});"),
            };
        let _ =
            if when == "1" { writeln!(text, "{statement}") } else { writeln!(text, "if ({when}) {{\n{statement}\n}}") };
    }
    text += "}\n";
    for name in names {
        let map_type = if random.bool() { "from" } else { "release" };
        text.extend(
            resident.contains(&&name).then(|| format!("#pragma omp target exit data map({map_type}: {name}[0:n])\n")),
        );
        text.extend(random.bool().then(|| format!("show({name});\n")));
    }
    text + "free(a), free(b), free(c);\n"
}

fn random_programs(toolchain: Toolchain, folder: &Path) {
    let count = std::env::var("OMPMEM_TEST_PROGRAMS").map_or(48, |it| it.parse().unwrap());
    let whole = std::fs::read_to_string(source(PROGRAMS)).unwrap();
    let mut text = String::from(whole.split_once("// One region").unwrap().0);
    text += "void fill(double *x) { memset(x, 0, n * sizeof *x); }\n";
    let bodies = Vec::from_iter((0..count).map(|seed| random_function(&mut fastrand::Rng::with_seed(seed))));
    bodies.iter().enumerate().for_each(|(seed, body)| _ = writeln!(text, "void f{seed}(void) {{\n{body}}}"));
    let list = String::from_iter((0..count).map(|seed| format!("f{seed},")));
    let _ =
        writeln!(text, "int main(int c, char **v) {{\nvoid (*all[])(void) = {{{list}}};\nall[atoi(v[c - 1])]();\n}}");
    let file = folder.join("generated.c");
    std::fs::write(&file, text).unwrap();
    let program = toolchain.build(file.to_str().unwrap(), Link::Without);
    let advise = |seed: u64| profile(toolchain, folder, &program, &seed.to_string(), "--advice");
    let before = Vec::from_iter((0..count).map(advise));
    let all = Vec::from_iter(before.iter().flat_map(|it| edits::of(&it.1)));
    let (program, mut saved) = (mended(toolchain, folder, &file, &all), 0);
    for (seed, (advised, summary)) in before.iter().enumerate() {
        let (ran, after) = profile(toolchain, folder, &program, &seed.to_string(), "--depth=1");
        assert_eq!(ran.stdout, advised.stdout, "{}{}", bodies[seed], advised.stderr);
        assert!(moved(&after) <= moved(summary), "{}{}", bodies[seed], advised.stderr);
        saved += moved(summary) - moved(&after);
    }
    let promised = before.iter().map(|it| promised(&it.1)).sum::<u64>();
    assert!(promised > 5 * count * ARRAY_BYTES && saved.abs_diff(promised) < promised / 20, "{saved} {promised}");
}
