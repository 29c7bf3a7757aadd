//! The processes of a run: this one alone, or the ranks that `mpirun` has started.

use anyhow::Result;
use multigpu::Runtime;
use multigpu::algorithm::Peers;
use multigpu::topology::DeviceInfo;

use crate::common::Common;

#[cfg(feature = "mpi")]
type Cluster = multigpu::mpi::Cluster;
#[cfg(not(feature = "mpi"))]
type Cluster = multigpu::algorithm::Alone;

/// `None` for one process.
pub type Ranks = Option<Cluster>;

pub enum Job {
    Alone(Runtime),
    #[cfg(feature = "mpi")]
    Ranks(Cluster),
}

/// What Open MPI, MPICH and `srun` tell a process of its rank and of their count.
const VARIABLES: [[&str; 2]; 3] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];

/// This process's rank, if it is one of several.
fn launched_rank() -> Option<usize> {
    let number = |name| std::env::var(name).ok()?.parse::<usize>().ok();
    let (rank, ranks) =
        VARIABLES.iter().find_map(|&[rank, ranks]| number(rank).zip(number(ranks)))?;
    (ranks > 1).then_some(rank)
}

/// Whether this process is the one that reads, writes and reports.
pub fn is_first() -> bool {
    launched_rank().is_none_or(|rank| rank == 0)
}

impl Job {
    pub fn open(common: &Common) -> Result<Job> {
        match launched_rank() {
            None => common.open().map(Job::Alone),
            #[cfg(feature = "mpi")]
            Some(_) => Ok(Job::Ranks(Cluster::join(common.options(), &common.devices)?)),
            #[cfg(not(feature = "mpi"))]
            Some(_) => anyhow::bail!(
                "this is one of several ranks, and was built without the `mpi` feature"
            ),
        }
    }

    pub fn runtime(&self) -> &Runtime {
        match self {
            Job::Alone(runtime) => runtime,
            #[cfg(feature = "mpi")]
            Job::Ranks(cluster) => cluster.runtime(),
        }
    }

    pub fn ranks(&self) -> Ranks {
        match self {
            Job::Alone(_) => None,
            #[cfg(feature = "mpi")]
            Job::Ranks(cluster) => Some(cluster.clone()),
        }
    }

    /// Each rank's description and devices.
    pub fn roll_call(&self) -> Result<Vec<(String, Vec<DeviceInfo>)>> {
        let own = (self.runtime().description(), &self.runtime().topology().devices);
        let all = self.ranks().exchange(&serde_json::to_vec(&own)?)?;
        all.iter().map(|json| Ok(serde_json::from_slice(json)?)).collect()
    }

    pub fn finish(self) -> Result<()> {
        #[cfg(feature = "mpi")]
        if let Job::Ranks(cluster) = self {
            cluster.finish()?;
        }
        Ok(())
    }
}
