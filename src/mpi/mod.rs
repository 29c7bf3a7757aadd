//! MPI between nodes, and workers inside each.
//!
//! ```no_run
//! use multigpu::algorithm::Peers;
//! use multigpu::mpi::Cluster;
//!
//! let cluster = Cluster::join(multigpu::Options::new(), "all")?;
//! let (rank, ranks) = (cluster.rank(), cluster.ranks());
//! let token = cluster.runtime().devices()[0].upload(&[rank])?;
//! cluster.send(token.read(), (rank + 1) % ranks)?;
//! cluster.receive(token.overwrite(), (rank + ranks - 1) % ranks)?;
//! println!("rank {rank} got {:?}", token.download().wait()?);
//! cluster.finish()?;
//! # Ok::<(), multigpu::Error>(())
//! ```

mod cluster;
mod collective;
mod communicator;
mod message;
mod share;

pub use cluster::Cluster;
