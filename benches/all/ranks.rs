//! 256 MiB from a device of one rank to one of another, both on GPU 0.

use anyhow::{Context, Result, ensure};
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};
use multigpu::Options;
use multigpu::algorithm::Peers;
use multigpu::cust::memory::{CopyDestination, DeviceBuffer};
use multigpu::mpi::Cluster;

use crate::table::{self, row};
use crate::timing::median;

const BYTES: usize = 256 << 20;

pub fn run() -> Result<()> {
    if !table::is_child() {
        return table::under("mpirun -n 2 --bind-to none", "ranks");
    }
    let (universe, _) =
        mpi::initialize_with_threading(mpi::Threading::Multiple).context("no MPI")?;
    let world = universe.world();
    ensure!(world.size() == 2, "this needs two ranks");
    let cluster = Cluster::within(&world, Options::new(), "0")?;
    let (is_sender, sent) = (cluster.rank() == 0, Vec::from_iter(0..BYTES as u64 / 8));
    let mut host = if is_sender { sent.clone() } else { vec![0; sent.len()] };

    let buffer = cluster.runtime().devices()[0].upload(&host)?;
    let ours = median(7, || {
        match is_sender {
            true => cluster.send(buffer.read(), 1)?,
            false => cluster
                .receive(buffer.overwrite(), 0)
                .and_then(|()| buffer.read().ready().wait())?,
        }
        Ok(cluster.exchange::<u8>(&[]).map(drop)?)
    })?;
    ensure!(buffer.download().wait()? == sent, "wrong data arrived");

    let _context = multigpu::cust::quick_init()?;
    let mut on_device = DeviceBuffer::from_slice(&host)?;
    let plain = median(7, || {
        if is_sender {
            on_device.copy_to(&mut host)?;
            world.process_at_rank(1).send(&host[..]);
        } else {
            world.process_at_rank(0).receive_into(&mut host[..]);
            on_device.copy_from(&host)?;
        }
        world.barrier();
        Ok(())
    })?;
    if is_sender {
        row("256 MiB between two ranks", ours, ("download, `MPI_Send`, upload", plain), Some(2.0));
    }
    Ok(cluster.finish()?)
}
