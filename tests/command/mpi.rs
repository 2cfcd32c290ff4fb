//! Parallel jobs: a file and a device for each rank, and `ompmem report`.

use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;
use support::common;
use support::common::{Ran, compile, link_arguments, on_host_devices, run};
use support::files::{assert_row, json, names, table, total};

const OMPMEM: &str = env!("CARGO_BIN_EXE_ompmem");

fn mpirun(ranks: u32, folder: &Path) -> Command {
    let mut command = on_host_devices("mpirun");
    command.args(["--oversubscribe", "--bind-to", "none", "-n", &ranks.to_string()]).current_dir(folder);
    // Shared memory is all that the ranks need.
    command.envs([("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_btl", "self,vader"), ("OMP_NUM_THREADS", "1")]);
    command.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
    command
}

fn report(folder: &Path, files: &[impl AsRef<Path>]) -> Ran {
    run(on_host_devices(OMPMEM).arg("report").args(files.iter().map(AsRef::as_ref)).current_dir(folder))
}

#[test]
fn two_ranks_merge_into_the_right_totals() {
    let folder = tempfile::tempdir().unwrap();
    let program = compile("mpicc", "uneven", ["tests/programs/uneven.c".into()].into_iter().chain(link_arguments()));
    let mut job = mpirun(2, folder.path());
    job.args([OMPMEM, "run", "--summary-file", "s.json", "--trace", "t.json", "--"]).arg(program);
    run(job.env("OMPMEM_DEVICE_BY_RANK", "on")).succeeded();
    assert_eq!(names(&folder), ["s.rank0.json", "s.rank1.json", "t.rank0.json", "t.rank1.json"]);
    let trace = json(folder.path().join("t.rank1.json"));
    assert!(trace[0]["args"]["name"].as_str().unwrap().starts_with("uneven, rank 1"));

    let text = report(folder.path(), &["s.rank1.json", "s.rank0.json", "--all"]).succeeded().stdout;
    assert!(text.starts_with("ompmem summary of 2 processes\n\n"), "{text}");
    assert_row(&text, "By operation", "memset 30 50.00 MiB", "");
    assert_row(&text, "By operation", "alloc 2 3.00 MiB", "");
    assert_row(&text, "By call site", "memset 0 10 10.00 MiB", ")");
    assert_row(&text, "By call site", "memset 1 20 40.00 MiB", ")");
    assert_row(&text, "Never freed", "1 1 2.00 MiB main (uneven.c:", ")");
    assert_row(&text, "By process", "uneven, rank 0", "1.00 MiB 0 B");
    assert_row(&text, "By process", "uneven, rank 1", "2.00 MiB 2.00 MiB");

    let text = report(folder.path(), &["s.rank0.json"]).succeeded().stdout;
    assert!(text.contains("No file is given for 1 of the job's 2 ranks; the first is rank 1."), "{text}");
}

#[test]
fn the_stencil_gives_the_same_result_on_three_ranks_with_and_without_us() {
    let folder = tempfile::tempdir().unwrap();
    let flags = ["examples/stencil.c", "-O1", "-fopenmp", "-DSTENCIL_MPI", "-fopenmp-targets=x86_64-pc-linux-gnu"];
    let mpi = run(Command::new("mpicc").arg("--showme:link")).succeeded().stdout
        + &run(Command::new("mpicc").arg("--showme:compile")).succeeded().stdout;
    let flags = flags.map(|flag| flag.replace("x86_64", std::env::consts::ARCH));
    let arguments =
        flags.iter().map(String::as_str).chain(mpi.split_whitespace()).chain(["-Wl,-rpath,/usr/lib/llvm-22/lib"]);
    let program = compile("clang-22", "stencil-mpi", arguments);
    let plain = run(mpirun(3, folder.path()).arg(&program).args(["12", "5"])).succeeded();
    // The command may stand before the launcher too.
    let launcher = mpirun(3, folder.path());
    let mut command = on_host_devices(OMPMEM);
    command.envs(launcher.get_envs().filter_map(|(name, value)| Some((name, value?)))).current_dir(&folder);
    command.args(["run", "--summary-file", "s", "mpirun"]).args(launcher.get_args()).arg(&program).args(["12", "5"]);
    let ours = run(command.env("OMPMEM_DEVICE_BY_RANK", "on")).succeeded();
    assert_eq!(ours.stderr.matches("OMPMEM_DEVICE_BY_RANK is ignored").count(), 3, "{ours:?}");
    assert!(plain.stdout.starts_with("checksum ") && ours.stdout == plain.stdout, "{plain:?} {ours:?}");

    assert_eq!(names(&folder), ["s.rank0", "s.rank1", "s.rank2"]);
    assert_eq!(total(&json(folder.path().join("s.rank2")), "memset", "calls"), 1 + 5 * 3);
    let text = report(folder.path(), &["--all", "s.rank0", "s.rank1", "s.rank2"]).succeeded().stdout;
    assert_row(&text, "By operation", &format!("memset {} ", 3 * (1 + 5 * 3)), "");
    assert_row(&text, "By operation", &format!("memcpy_rect {} ", 3 * 5 * 6), "");
    assert_row(&text, "By call site", "memcpy_rect 2->host 10 ", ")");
    assert!(text.contains("Every allocation was freed"), "{text}");
}

#[test]
fn each_launchers_variables_name_the_file_and_pick_the_device() {
    let program = common::c_program("examples/memset.c");
    for (settings, rank, device) in [
        ("SLURM_PROCID=6 SLURM_LOCALID=3", 6, 1),
        ("PMI_RANK=5 MPI_LOCALRANKID=0 SLURM_PROCID=0 SLURM_LOCALID=1", 5, 0),
        ("PMIX_RANK=7", 7, 1),
        ("SLURM_PROCID=1 SLURM_LOCALID=1 OMP_DEFAULT_DEVICE=0", 1, 0),
        ("SLURM_PROCID=1 SLURM_LOCALID=1 OMPMEM_DEVICE_BY_RANK=off", 1, 0),
        ("SLURM_PROCID=1 SLURM_LOCALID=1 OMP_TARGET_OFFLOAD=disabled", 1, -1),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = on_host_devices(&program);
        command.envs([("OMPMEM_SUMMARY_FILE", "s.json"), ("OMPMEM_DEVICE_BY_RANK", "On")]).current_dir(&folder);
        run(command.envs(settings.split(' ').filter_map(|setting| setting.split_once('=')))).succeeded();
        let summary = json(folder.path().join(format!("s.rank{rank}.json")));
        assert_eq!(summary["devices"][0]["device"], device, "{settings}");
    }
}

/// A file of version 1, which every later release must read.
fn stored(rank: u32, nanoseconds: u64) -> Value {
    let site = json!({"function": "größe", "file": "/src/\"a\".c", "line": 7, "object": null, "offset": null});
    json!({
        "format": "ompmem-summary",
        "version": 1,
        "process": {"rank": rank, "ranks": 3, "host": "node", "pid": 100 + rank, "program": "app"},
        "calls": [{"operation": "memset", "source_device": null, "device": 0, "site": site,
                   "calls": 2, "failed": 0, "bytes": 4 << 20, "nanoseconds": nanoseconds}],
        "devices": [{"device": 0, "name": "GPU", "peak_bytes": 1024 << rank}],
        "leaks": [{"device": 0, "site": site, "allocations": 1, "bytes": 512}],
        "a field of a later release": true,
    })
}

#[test]
fn the_report_shows_imbalance() {
    let folder = tempfile::tempdir().unwrap();
    for (rank, nanoseconds) in [(0, 1_000_000), (1, 4_000_000), (2, 1_000_000)] {
        std::fs::write(folder.path().join(rank.to_string()), stored(rank, nanoseconds).to_string()).unwrap();
    }
    let text = report(folder.path(), &["0", "1", "2"]).succeeded().stdout;
    assert_eq!(table(&text, "By call site"), ["memset 0 6 12.00 MiB 6.00ms 2.10 größe (\"a\".c:7)"]);
    assert_eq!(table(&text, "Peak memory"), ["0 4.00 KiB GPU"]);
    assert_eq!(table(&text, "Never freed"), ["0 3 1.50 KiB größe (\"a\".c:7)"]);
    assert_eq!(table(&text, "By process")[1], "app, rank 1 (process 101 on node) 2 4.00 MiB 4.00ms 2.00 KiB 512 B");
    assert_eq!(table(&text, "Imbalance of time")[0], "memset 1.00ms 2.00ms 4.00ms 2.00 rank 1");
}

#[test]
fn the_report_does_not_add_an_earlier_jobs_ranks() {
    let program = common::c_program("examples/memset.c");
    let report_after = |jobs: [(&str, u32); 2]| {
        let folder = tempfile::tempdir().unwrap();
        for (settings, ranks) in jobs {
            for rank in 0..ranks {
                let mut command = on_host_devices(&program);
                command.envs(settings.replace('#', &rank.to_string()).split(' ').filter_map(|it| it.split_once('=')));
                run(command.env("OMPMEM_SUMMARY_FILE", "s").current_dir(&folder)).succeeded();
            }
        }
        report(folder.path(), &names(&folder)).succeeded().stdout
    };
    let text = report_after([("PMI_RANK=# PMI_SIZE=3", 3), ("PMI_RANK=# PMI_SIZE=1", 1)]);
    assert!(
        text.starts_with("Left out, as written by an earlier job: s.rank1 and 1 more.\nompmem summary of 1 "),
        "{text}"
    );
    // The last rank of each later job dies before its first call.
    let step = |step| format!("SLURM_PROCID=# SLURM_STEP_NUM_TASKS=3 SLURM_JOB_ID=7 SLURM_STEP_ID={step}");
    let text = report_after([(&step(0), 3), (&step(1), 2)]);
    assert!(text.starts_with("Left out, as written by an earlier job: s.rank2.\nompmem summary of 2 "), "{text}");
    let text = report_after([("PMI_RANK=# PMI_SIZE=2", 2), ("PMI_RANK=# PMI_SIZE=2", 1)]);
    assert!(text.starts_with("Counted, but perhaps of an earlier job") && text.contains("began: s.rank1."), "{text}");

    let folder = tempfile::tempdir().unwrap();
    let job = |script| {
        run(mpirun(2, folder.path()).args([OMPMEM, "run", "--summary-file", "s", "sh", "-c", script]).arg(&program))
    };
    job("$0").succeeded();
    job("test $OMPI_COMM_WORLD_RANK = 1 || $0").succeeded();
    let text = report(folder.path(), &names(&folder)).succeeded().stdout;
    assert!(text.starts_with("Left out, as written by an earlier job: s.rank1.\n"), "{text}");
}

#[test]
fn the_report_refuses_foreign_and_damaged_files() {
    let folder = tempfile::tempdir().unwrap();
    let good = stored(0, u64::MAX).to_string();
    std::fs::write(folder.path().join("good"), &good).unwrap();
    let refuses = |file: &str, message: &str| {
        let ran = report(folder.path(), &["good", file]);
        assert_eq!((ran.status.code(), ran.stdout.as_str()), (Some(1), ""), "{ran:?}");
        assert!(ran.stderr.starts_with(&format!("ompmem: {file}: ")) && ran.stderr.contains(message), "{ran:?}");
    };
    for (text, message) in [
        ("", "is empty"),
        (&good[..good.len() / 2], "cut short"),
        ("\u{7f}ELF", "not an ompmem summary"),
        ("[1, 2]", "not an ompmem summary"),
        (&"[".repeat(100_000), "not an ompmem summary"),
        (r#"[{"ph": "M"}]"#, "this is a trace"),
        (&good.replace(r#""version":1"#, r#""version":2"#), "has version 2, and this ompmem reads version 1"),
        (&good.replace(r#""calls":2"#, r#""calls":-2"#), "damaged"),
        (&good.replace("leaks", "leeks"), "missing field `leaks`"),
    ] {
        std::fs::write(folder.path().join("bad"), text).unwrap();
        refuses("bad", message);
    }
    std::fs::File::create(folder.path().join("huge")).unwrap().set_len(1 << 30).unwrap();
    for (file, message) in [
        ("huge", "larger than 32.00 MiB"),
        ("/dev/zero", "not an ompmem summary"),
        ("./good", "given twice"),
        ("missing", "No such file"),
        (".", "Is a directory"),
    ] {
        refuses(file, message);
    }
    // Sums that do not fit stop at the largest number.
    std::fs::write(folder.path().join("bad"), &good).unwrap();
    report(folder.path(), &["good", "bad"]).succeeded();
}

#[test]
fn odd_files_are_read_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let mut summary = stored(0, 5);
    for field in
        ["/calls/0/operation", "/calls/0/site/function", "/devices/0/name", "/process/program", "/process/host"]
    {
        *summary.pointer_mut(field).unwrap() = json!(format!("a\u{1b}[2J\n\u{9b}{}", "x".repeat(300)));
    }
    std::fs::write(folder.path().join("odd"), format!("\u{feff}{summary}")).unwrap();
    for arguments in [&["odd"][..], &["odd", "--before", "odd"]] {
        let text = report(folder.path(), arguments).succeeded().stdout;
        assert!(text.contains(r"a\u{1b}[2J") && text.contains("did not see directives"), "{text}");
        assert!(text.lines().all(|line| line.chars().count() <= 100 && !line.contains(char::is_control)), "{text}");
    }
    let wide: Vec<_> = format!("\u{feff}{summary}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(folder.path().join("wide"), wide).unwrap();
    assert!(report(folder.path(), &["wide"]).stderr.contains("byte-order mark of UTF-16"));
}

#[test]
fn two_ranks_of_directives_merge() {
    let folder = tempfile::tempdir().unwrap();
    let target = format!("-fopenmp-targets={}-pc-linux-gnu", std::env::consts::ARCH);
    let flags = ["tests/profiler/steps.c", "-fopenmp", &target, "-Wl,-rpath,/usr/lib/llvm-22/lib"];
    let mut job = mpirun(2, folder.path());
    run(job.args([OMPMEM, "run", "--summary-file", "s"]).arg(compile("clang-22", "steps-mpi", flags)).arg("steps"))
        .succeeded();
    let text = report(folder.path(), &["s.rank0", "s.rank1", "--all"]).succeeded().stdout;
    assert_row(&text, "By call site", "upload host->0 80 80.00 MiB", ")");
    assert_row(&text, "Never freed", "0 2 64.00 MiB kept[0:KEPT] in leak (steps.c:", ")");
    assert!(text.contains("mapped again: grid[0:GRID] in step") && text.contains("78 of 80 mappings"), "{text}");
}

#[test]
fn the_command_sets_the_default_device_of_a_compilers_runtime() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("default.c");
    let text = "#include <omp.h>\n#include <stdio.h>\nint main(void) { printf(\"[%d]\", omp_get_default_device()); }";
    std::fs::write(&file, text).unwrap();
    let program = compile("cc", "default-device", [file.to_str().unwrap(), "-fopenmp"]);
    let command = ["run", "--devices-per-node", "2", program.to_str().unwrap()];
    let printed = run(mpirun(3, folder.path()).arg(OMPMEM).args(command)).succeeded().stdout;
    assert_eq!(["[0]", "[1]"].map(|device| printed.matches(device).count()), [2, 1], "{printed}");
    assert!(run(on_host_devices(OMPMEM).args(command)).succeeded().stderr.contains("finds no rank"));
}
