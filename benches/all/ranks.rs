//! Messages and collectives between two ranks, both on GPU 0, beside a download, MPI's own call and
//! an upload.

use anyhow::{Context, Result, ensure};
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Root, Source};
use multigpu::algorithm::Peers;
use multigpu::collective::Op;
use multigpu::cust::memory::{CopyDestination, DeviceBuffer};
use multigpu::mpi::Cluster;
use multigpu::{Buffer, Options};

use crate::table::{self, count, figure, ratios, row};
use crate::timing::median;

const MESSAGE_BYTES: usize = 256 << 20;
/// Of the collectives, in 64-bit words.
const LENGTHS: [usize; 3] = [19, 300_007, 30_000_001];
const RUNS: usize = 7;

pub fn run() -> Result<()> {
    if !table::is_child() {
        return table::under("mpirun -n 2 --bind-to none", "ranks");
    }
    let (universe, _) =
        mpi::initialize_with_threading(mpi::Threading::Multiple).context("no MPI")?;
    let world = universe.world();
    ensure!(world.size() == 2, "this needs two ranks");
    let cluster = Cluster::within(&world, Options::new(), "0")?;
    let _context = multigpu::cust::quick_init()?;

    let ranks = Ranks { is_first: cluster.rank() == 0, world, cluster };
    let (ours, plain) = ranks.message(MESSAGE_BYTES / 8)?;
    // A rank that went on after an error would wait for the other, which is in a different call.
    let each = |time: fn(&Ranks, usize) -> Result<_>| {
        LENGTHS.into_iter().map(|len| time(&ranks, len)).collect::<Result<Vec<_>>>()
    };
    let collectives = [("broadcast", each(Ranks::broadcast)?), ("all-reduce", each(Ranks::sum)?)];
    if ranks.is_first {
        row("256 MiB between two ranks", ours, ("download, `MPI_Send`, upload", plain), Some(2.0));
        figure("ratios to MPI's call, at these lengths", LENGTHS.map(count).join("; "), None);
        for (name, times) in collectives {
            ratios(format!("{name} between two ranks"), &times, Some(1.0));
        }
    }
    Ok(ranks.cluster.finish()?)
}

struct Ranks {
    world: SimpleCommunicator,
    cluster: Cluster,
    is_first: bool,
}

/// One rank's words and the place for its result, for the plain way.
struct Plain {
    from: DeviceBuffer<u64>,
    to: DeviceBuffer<u64>,
    hosts: [Vec<u64>; 2],
}

impl Ranks {
    fn message(&self, len: usize) -> Result<(f64, f64)> {
        let ours = |from: &Buffer<u64>, to: &Buffer<u64>| match self.is_first {
            true => self.cluster.send(from.read(), 1),
            false => self.cluster.receive(to.overwrite(), 0),
        };
        self.time(len, (!self.is_first).into(), ours, |Plain { from, to, hosts: [host, _] }| {
            if self.is_first {
                from.copy_to(host)?;
                self.world.process_at_rank(1).send(&host[..]);
            } else {
                self.world.process_at_rank(0).receive_into(&mut host[..]);
                to.copy_from(host)?;
            }
            Ok(())
        })
    }

    fn broadcast(&self, len: usize) -> Result<(f64, f64)> {
        let ours = |from: &Buffer<u64>, to: &Buffer<u64>| {
            self.cluster.broadcast(0, [if self.is_first { from } else { to }.write()])
        };
        self.time(len, (!self.is_first).into(), ours, |Plain { from, to, hosts: [host, _] }| {
            if self.is_first {
                from.copy_to(host)?;
            }
            self.world.process_at_rank(0).broadcast_into(&mut host[..]);
            if !self.is_first {
                to.copy_from(host)?;
            }
            Ok(())
        })
    }

    fn sum(&self, len: usize) -> Result<(f64, f64)> {
        let ours = |from: &Buffer<u64>, to: &Buffer<u64>| {
            self.cluster.all_reduce(Op::Sum, [from.read()], [to.overwrite()])
        };
        self.time(len, 2, ours, |Plain { from, to, hosts: [terms, sums] }| {
            from.copy_to(terms)?;
            self.world.all_reduce_into(&terms[..], &mut sums[..], SystemOperation::sum());
            Ok(to.copy_from(sums)?)
        })
    }

    /// Our seconds and the plain way's, until both ranks are done. Each rank has the same words,
    /// and both ways must leave this one `factor` times those.
    fn time(
        &self,
        len: usize,
        factor: u64,
        ours: impl Fn(&Buffer<u64>, &Buffer<u64>) -> multigpu::Result<()>,
        theirs: impl Fn(&mut Plain) -> Result<()>,
    ) -> Result<(f64, f64)> {
        let (device, words) = (&self.cluster.runtime().devices()[0], Vec::from_iter(0..len as u64));
        let is_right = |found: &[u64]| found.iter().copied().eq(words.iter().map(|it| factor * it));
        let (from, to) = (device.upload(&words)?, device.upload_vec(vec![0; len])?);
        let ours = median(RUNS, || {
            ours(&from, &to)?;
            to.read().ready().wait()?;
            Ok(self.cluster.exchange::<u8>(&[]).map(drop)?)
        })?;
        ensure!(is_right(&to.download().wait()?), "wrong data arrived");

        let hosts = [vec![0; len], vec![0; len]];
        let (from, to) = (DeviceBuffer::from_slice(&words)?, DeviceBuffer::from_slice(&hosts[0])?);
        let mut plain = Plain { from, to, hosts };
        let theirs = median(RUNS, || theirs(&mut plain).map(|()| self.world.barrier()))?;
        ensure!(is_right(&plain.to.as_host_vec()?), "the plain way is wrong");
        Ok((ours, theirs))
    }
}
