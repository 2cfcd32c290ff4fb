//! The settings, from environment variables. `docs/settings.md` has a row for each, and a test checks that.
//!
//! - They are read once, at the first call. Those that are needed before `main` are read apart from the rest, because
//!   the program may still set the others: [`serves_maps`] and [`profiling()`].
//! - Case and surrounding spaces do not matter, and an empty value counts as unset.
//! - A bad value is ignored, with a message in [`Config::problems`] that names the valid ones.
//!
//! It may call the `process` crate, and the `collector` crate for the types of its settings.

mod profiling;
mod reader;
pub mod traits;

use once_cell::race::OnceBox;
pub use profiling::{Checking, Profiling, Scope, debug_folder, gate, profiling};
pub use reader::parse_size;
use reader::{Reader, number, one_of, switch, variable};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use traits::{DefaultDevice, Selector};

/// The most host-backed devices that `OMPMEM_HOST_DEVICES` can ask for.
const MAX_HOST_DEVICES: usize = 256;

/// The largest value of `OMPMEM_THREADS`.
const MAX_THREADS: usize = 256;

pub const DEFAULT_THREADS: usize = 8;
const DEFAULT_CREW_THREADS: usize = 12;
pub const DEFAULT_CACHE_LIMIT: usize = 512 << 20;

/// `OMP_TARGET_OFFLOAD`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OffloadPolicy {
    Default,
    Mandatory,
    Disabled,
}

/// A way to fill memory; see [`crate::plugin::ladder`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rung {
    Native,
    Stores,
    Kernel,
    Doubling,
}

#[derive(Debug)]
pub struct Config {
    /// Plugin names in lower case, in the order given.
    pub plugins: Option<Vec<String>>,
    /// How many host-backed devices there are, if the user has said.
    pub host_devices: Option<usize>,
    /// The most threads that large fills and copies use together, callers included.
    pub threads: usize,
    /// The same for copies from and to a device. The largest gain from more, but a rank keeps to its share of the CPUs.
    pub crew_threads: usize,
    /// The most bytes that each device keeps for reuse after they are freed.
    pub cache_limit: usize,
    /// Whether the user has set that.
    pub has_cache_limit: bool,
    /// Whether a GPU's cached blocks go back to the driver when they are not used again, or another process asks.
    pub cache_expires: bool,
    /// Whether libgomp's allocations on an NVIDIA GPU come from our device heap.
    pub device_heap: bool,
    /// Whether a thread that waits is to sleep at once.
    pub passive: bool,
    /// Whether the job has other ranks on this node, which may share the GPU.
    pub has_other_ranks: bool,
    /// Whether the ranks of a job on this node have fewer than four CPUs each.
    pub is_packed_with_ranks: bool,
    /// Whether a sanitizer is to see every block at its own size, every free, and every access.
    pub under_sanitizer: bool,
    /// The way to fill that `OMPMEM_FILL` forces.
    pub forced_rung: Option<Rung>,
    /// Whether a tool gets operations in OpenMP 6.0's form, and not in LLVM's.
    pub strict_ompt: bool,
    /// Whether we number the devices even in a program that has an OpenMP runtime.
    pub standalone: bool,
    pub log: Option<Targets>,
    /// Whether `OMPMEM_LOG=off` silences errors too.
    pub quiet: bool,
    /// Whether a C routine that fails ends the program.
    pub aborts: bool,
    pub device_by_rank: bool,
    pub offload: OffloadPolicy,
    pub available_devices: Option<Vec<Selector>>,
    pub default_device: Vec<DefaultDevice>,
    /// A message for each setting that was ignored.
    pub problems: Vec<String>,
}

#[inline]
pub fn get() -> &'static Config {
    static CONFIG: OnceBox<Config> = OnceBox::new();
    CONFIG.get_or_init(|| Box::new(Config::read(&variable, process::has_sanitizer())))
}

/// `OMPMEM_MAPS`. It is needed before the program starts, which may still set the others.
pub fn serves_maps() -> bool {
    read_serves_maps(&mut Reader { variable: &variable, problems: Vec::new() })
}

fn read_serves_maps(reader: &mut Reader) -> bool {
    reader.get("OMPMEM_MAPS", switch).unwrap_or(true)
}

impl Config {
    fn read(variable: &dyn Fn(&str) -> Option<String>, has_sanitizer: bool) -> Self {
        let mut reader = Reader { variable, problems: Vec::new() };
        let log = reader.get("OMPMEM_LOG", log_filter);
        let ompt_forms = [("compatible", false), ("6.0", true)];
        let modes = [("auto", false), ("standalone", true)];
        let on_errors = [("return", false), ("abort", true)];
        let rungs = [
            ("native", Rung::Native),
            ("stores", Rung::Stores),
            ("kernel", Rung::Kernel),
            ("doubling", Rung::Doubling),
        ];
        let offloads = [
            ("default", OffloadPolicy::Default),
            ("mandatory", OffloadPolicy::Mandatory),
            ("disabled", OffloadPolicy::Disabled),
        ];
        let given_limit = reader.get("OMPMEM_CACHE_LIMIT", parse_size);
        let cache_limit = given_limit.unwrap_or(if has_sanitizer { 0 } else { DEFAULT_CACHE_LIMIT });
        let threads = reader.get("OMPMEM_THREADS", number(1, MAX_THREADS));
        let cpus_per_rank = cpus_per_rank(variable);
        // These are read elsewhere too. Here it is only for the messages about bad values.
        read_serves_maps(&mut reader);
        reader.profile();
        Self {
            plugins: reader.get("OMPMEM_PLUGINS", |text| Ok(names(text))).filter(|names| !names.is_empty()),
            host_devices: reader.get("OMPMEM_HOST_DEVICES", number(0, MAX_HOST_DEVICES)),
            threads: threads.unwrap_or(DEFAULT_THREADS),
            crew_threads: threads
                .unwrap_or(cpus_per_rank.map_or(DEFAULT_CREW_THREADS, |it| it.clamp(2, DEFAULT_CREW_THREADS))),
            cache_limit,
            has_cache_limit: given_limit.is_some(),
            cache_expires: reader.get("OMPMEM_CACHE_EXPIRY", switch).unwrap_or(true),
            device_heap: reader.get("OMPMEM_DEVICE_HEAP", switch).unwrap_or(true),
            // The runtime has values of its own, and its own message for a bad one.
            passive: variable("OMP_WAIT_POLICY").is_some_and(|policy| policy.trim().eq_ignore_ascii_case("passive")),
            has_other_ranks: cpus_per_rank.is_some(),
            is_packed_with_ranks: cpus_per_rank.is_some_and(|cpus| cpus < 4),
            under_sanitizer: has_sanitizer && cache_limit == 0,
            forced_rung: reader.get("OMPMEM_FILL", one_of(&rungs)),
            strict_ompt: reader.get("OMPMEM_OMPT", one_of(&ompt_forms)).unwrap_or(false),
            standalone: reader.get("OMPMEM_MODE", one_of(&modes)).unwrap_or(false),
            quiet: log.as_ref().is_some_and(|log| log.default_level() == Some(LevelFilter::OFF)),
            log,
            aborts: reader.get("OMPMEM_ERRORS", one_of(&on_errors)).unwrap_or(false),
            device_by_rank: reader.get("OMPMEM_DEVICE_BY_RANK", switch).unwrap_or(false),
            offload: reader.get("OMP_TARGET_OFFLOAD", one_of(&offloads)).unwrap_or(OffloadPolicy::Default),
            available_devices: reader.get("OMP_AVAILABLE_DEVICES", traits::available_devices),
            default_device: reader.get("OMP_DEFAULT_DEVICE", traits::default_device).unwrap_or_default(),
            problems: reader.problems,
        }
    }
}

/// The node's CPUs divided among the ranks of a job, if it has several there.
fn cpus_per_rank(variable: &dyn Fn(&str) -> Option<String>) -> Option<usize> {
    // Slurm writes `8(x2),4`, and comes last because `mpirun` may run inside it.
    let names = ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PMI_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"];
    let ranks = names.iter().find_map(|name| variable(name)?.split(['(', ',']).next()?.trim().parse::<i64>().ok());
    // SAFETY: sysconf takes any name.
    ranks
        .filter(|&ranks| ranks > 1)
        .map(|ranks| (unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } / ranks) as usize)
}

fn names(text: &str) -> Vec<String> {
    let mut names = Vec::new();
    for name in text.split(',').map(|name| name.trim().to_lowercase().replace(['-', ' '], "_")) {
        if !name.is_empty() && !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

fn log_filter(text: &str) -> Result<Targets, String> {
    let filter = text.to_lowercase().replace(char::is_whitespace, "").parse::<Targets>().ok();
    // `Targets` would take a misspelt level for the name of a module.
    filter
        .filter(|filter| filter.iter().all(|(target, _)| target.starts_with("omp")))
        .ok_or("off, error, warn, info, debug or trace, or a list such as ompmem::plugin=trace,info".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(settings: &[(&str, &str)]) -> Config {
        Config::read(&|name| settings.iter().find(|setting| setting.0 == name).map(|setting| setting.1.into()), false)
    }

    #[test]
    fn case_and_spacing_do_not_matter() {
        let config = read(&[
            ("OMPMEM_PLUGINS", " CUDA , Level-Zero,host,cuda, "),
            ("OMPMEM_HOST_DEVICES", " 3\n"),
            ("OMPMEM_CACHE_LIMIT", "2 GiB"),
            ("OMPMEM_FILL", "Kernel "),
            ("OMPMEM_LOG", " OFF"),
            ("OMPMEM_THREADS", ""),
            ("OMP_TARGET_OFFLOAD", "MANDATORY"),
        ]);
        assert_eq!(config.problems, [""; 0]);
        assert_eq!(config.plugins.unwrap(), ["cuda", "level_zero", "host"]);
        assert_eq!((config.host_devices, config.cache_limit, config.threads), (Some(3), 2 << 30, 8));
        assert_eq!(
            (config.forced_rung, config.offload, config.quiet),
            (Some(Rung::Kernel), OffloadPolicy::Mandatory, true)
        );
    }

    #[test]
    fn a_rank_copies_with_its_share_of_the_cpus() {
        let of = |settings| {
            let config = read(settings);
            (config.has_other_ranks, config.is_packed_with_ranks, config.crew_threads)
        };
        assert_eq!(of(&[("MPI_LOCALNRANKS", "1")]), (false, false, 12));
        assert_eq!(of(&[("SLURM_STEP_TASKS_PER_NODE", "9000(x2)")]), (true, true, 2));
        assert_eq!(of(&[("OMPI_COMM_WORLD_LOCAL_SIZE", "9000"), ("OMPMEM_THREADS", "5")]), (true, true, 5));
    }

    #[test]
    fn bad_values_are_named_with_the_valid_ones() {
        for (name, value, expected) in [
            ("OMPMEM_HOST_DEVICES", "1000000", "0 to 256"),
            ("OMPMEM_THREADS", "0", "1 to 256"),
            ("OMPMEM_CACHE_LIMIT", "99999999999999G", "such as 512M"),
            ("OMPMEM_LOG", "verbose", "debug or trace"),
            ("OMPMEM_MODE", "alone", "auto, standalone"),
            ("OMPMEM_MAPS", "no", "on, off"),
            ("OMPMEM_CHECK", "all", "on, off, memory, regions"),
            ("OMPMEM_FAIL_ON", "leak", "error, warning"),
            ("OMPMEM_QUARANTINE", "much", "such as 512M"),
            ("OMPMEM_ERRORS", "exit", "return, abort"),
            ("OMPMEM_OMPT", "5", "compatible, 6.0"),
            ("OMP_TARGET_OFFLOAD", "on", "default, mandatory, disabled"),
        ] {
            let problems = read(&[(name, value)]).problems;
            assert!(
                matches!(&problems[..], [p] if p.contains(name) && p.contains(value) && p.contains(expected)),
                "{problems:?}"
            );
        }
    }
}
