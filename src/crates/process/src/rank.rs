//! This process's place in a parallel job, as its launcher's variables give it.

use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

type Names = &'static [&'static str];

/// For each launcher, the variables with the rank, the number of ranks, the rank on this node, and what all ranks of
/// one launch share. Slurm comes last, because an `mpirun` inside a Slurm job inherits the batch script's values.
const LAUNCHERS: [(&str, Names, Names, Names); 4] = [
    ("OMPI_COMM_WORLD_RANK", &["OMPI_COMM_WORLD_SIZE"], &["OMPI_COMM_WORLD_LOCAL_RANK"], OPEN_MPI_JOB),
    // `srun` starts PMI and PMIx programs too.
    ("PMI_RANK", &["PMI_SIZE"], &["MPI_LOCALRANKID", "PMI_LOCAL_RANK", "SLURM_LOCALID"], &["PMI_JOBID"]),
    ("PMIX_RANK", &["SLURM_STEP_NUM_TASKS"], &["SLURM_LOCALID"], &["PMIX_NAMESPACE"]),
    ("SLURM_PROCID", &["SLURM_STEP_NUM_TASKS"], &["SLURM_LOCALID"], &["SLURM_JOB_ID", "SLURM_STEP_ID"]),
];
/// Up to Open MPI 4 the namespace has only 16 bits that differ, and the second variable is a random key.
const OPEN_MPI_JOB: Names = &["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"];

/// What the launcher does not say is `None`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Job {
    /// The rank in the whole job.
    pub rank: Option<u32>,
    /// The number of ranks.
    pub ranks: Option<u32>,
    /// The rank on this node.
    pub local_rank: Option<u32>,
    /// A hash of the launcher's name for this launch.
    pub id: Option<u64>,
}

/// Reads the environment.
pub fn job() -> Job {
    read(|name| std::env::var(name).ok())
}

impl Job {
    /// The ranks of a node take its `count` devices in turn.
    pub fn device(self, count: usize) -> Option<i32> {
        Some((self.local_rank.or(self.rank)? as usize).checked_rem(count)? as i32)
    }
}

fn read(variable: impl Fn(&str) -> Option<String>) -> Job {
    let first = |names: &[&str]| names.iter().find_map(|name| variable(name)?.trim().parse().ok());
    let hash = |names: &[&str]| {
        let values = Vec::from_iter(names.iter().filter_map(|name| variable(name)));
        (!values.is_empty()).then(|| FxBuildHasher.hash_one(values))
    };
    let jobs = LAUNCHERS.map(|(rank, ranks, local_rank, id)| Job {
        id: hash(id),
        rank: first(&[rank]),
        ranks: first(ranks),
        local_rank: first(local_rank),
    });
    let found = jobs.iter().find(|job| job.rank.is_some());
    found.or_else(|| jobs.iter().find(|job| job.local_rank.is_some())).copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_launcher_decides() {
        let batch = "SLURM_PROCID=0 SLURM_LOCALID=0";
        for (variables, rank, ranks, local_rank) in [
            ("", None, None, None),
            ("PMI_RANK=x", None, None, None),
            ("PMIX_RANK=6", Some(6), None, None),
            ("SLURM_LOCALID=1", None, None, Some(1)),
            ("SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_STEP_NUM_TASKS=8", Some(5), Some(8), Some(1)),
            (&format!("{batch} PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1"), Some(5), Some(8), Some(1)),
            (&format!("{batch} OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_LOCAL_RANK=1"), Some(3), None, Some(1)),
        ] {
            let value =
                |name: &str| variables.split(' ').find_map(|v| Some(v.strip_prefix(name)?.strip_prefix('=')?.into()));
            assert_eq!(read(value), Job { rank, ranks, local_rank, id: None }, "{variables}");
        }
    }
}
