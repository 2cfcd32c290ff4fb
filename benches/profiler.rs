//! What the profiler costs a program: `cargo bench --bench profiler`.
//!
//! Settings are read once, so each case is a process. It makes ten million fills of 64 bytes on a
//! host-backed device; the trace, 2 GB, goes to a file in Cargo's scratch folder.

use ompmem::Device;
use std::error::Error;
use std::process::Command;
use std::time::Instant;

const CALLS: u32 = 10_000_000;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    match &arguments[1..] {
        [mode, threads] if mode == "case" => return case(threads.parse()?),
        // `cargo test` runs benchmarks too.
        rest if !rest.contains(&"--bench".into()) => return Ok(()),
        _ => {}
    }
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    println!("{:<20} {:>7} {:>10} {:>10} {:>12}", "profiler", "threads", "ns a call", "ns added", "MiB of growth");
    for threads in [1, std::thread::available_parallelism()?.get().min(8)] {
        let mut base = None;
        for (name, setting) in [
            ("off", None),
            ("summary", Some(("OMPMEM_SUMMARY_FILE", "summary.json"))),
            ("trace to /dev/null", Some(("OMPMEM_TRACE", "/dev/null"))),
            ("trace to a file", Some(("OMPMEM_TRACE", "trace.json"))),
        ] {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["case", &threads.to_string()]).current_dir(&folder).env("OMPMEM_PLUGINS", "host");
            let output = command.envs(setting).stderr(std::process::Stdio::inherit()).output()?;
            let (time, growth): (f64, f64) = serde_json::from_slice(&output.stdout)?;
            let added = time - *base.get_or_insert(time);
            println!("{name:<20} {threads:>7} {time:>10.1} {added:>10.1} {growth:>13.1}");
        }
    }
    Ok(())
}

/// Prints the time that a call takes on its thread, and the growth of the peak of resident memory.
fn case(threads: u32) -> Result<()> {
    let before = peak_mebibytes()?;
    let device = Device::default_device()?;
    let started = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                let mut buffer = device.alloc::<u8>(64).unwrap();
                (0..CALLS / threads).try_for_each(|call| buffer.fill(call as u8)).unwrap();
            });
        }
    });
    let time = started.elapsed().as_nanos() as f64 / f64::from(CALLS / threads);
    println!("[{time}, {}]", peak_mebibytes()? - before);
    Ok(())
}

fn peak_mebibytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("the kernel gives no VmHWM")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
