//! Bodies on the devices, and the leapfrog that moves them.

use super::frame::Frame;
use super::kernels::{GROUP, Kernels, Points, Sums, Tiling};
use super::{Body, Error, MAX_BODIES, Settings, body};
use crate::algorithm::{AllPairs, Pairing};
use crate::{Grid, Runtime, Shard, Sharded, Split};

/// Bodies that move under each other's gravity, by kick-drift-kick leapfrog.
///
/// Every result has the same bits on any number of devices of one kind, and by any route.
#[derive(Debug)]
pub struct System {
    settings: Settings,
    frame: Frame,
    kernels: Kernels,
    ring: AllPairs<Points, Sums>,
    bodies: Sharded<Body>,
    accelerations: Sharded<[f64; 3]>,
    points: Sharded<Points>,
    /// For each group of bodies.
    energies: Sharded<f64>,
    /// For each device: 0, or one more than the first step that was not finite there.
    failures: Sharded<u64>,
    steps: u64,
}

impl System {
    /// Refuses a count of bodies that the devices cannot hold, before anything is allocated.
    pub fn check_fits(runtime: &Runtime, bodies: usize) -> Result<(), Error> {
        if !(1..=MAX_BODIES).contains(&bodies) {
            return Err(Error::Count(bodies));
        }
        let devices = &runtime.topology().devices;
        let granule = Tiling::new(bodies).granule();
        let shards = split(runtime).in_rows(granule).lengths(bodies, devices.len())?;
        let (point, sums) = (size_of::<Points>() / GROUP, size_of::<Sums>() / GROUP);
        let resident = size_of::<Body>() + size_of::<[f64; 3]>() + point + sums;
        // The ring holds up to three half shards of points, and five of sums.
        let half = shards.iter().filter(|&&len| len < bodies).max().map_or(0, |len| len / 2);
        let visiting = half as u64 * (3 * point + 5 * sums) as u64;
        for (device, info) in devices.iter().enumerate() {
            let on_card = devices.iter().zip(&shards).filter(|(other, _)| other.card == info.card);
            let needed = on_card.map(|(_, &len)| len as u64 * resident as u64 + visiting).sum();
            if needed > info.memory_bytes {
                return Err(Error::TooLarge {
                    bodies,
                    device,
                    needed,
                    available: info.memory_bytes,
                });
            }
        }
        Ok(())
    }

    /// Shares the bodies out over all devices, and computes the forces on them.
    pub fn new(runtime: &Runtime, bodies: &[Body], settings: Settings) -> Result<System, Error> {
        System::check_fits(runtime, bodies.len())?;
        settings.check()?;
        body::check_numbers(bodies)?;
        if settings.softening == 0.0 {
            body::check_apart(bodies)?;
        }

        let frame = Frame::of(bodies, &settings);
        let tiling = Tiling::new(bodies.len());
        let by_body = split(runtime).in_rows(tiling.granule());
        let by_group = split(runtime).in_rows(tiling.granule() / GROUP);
        let groups = bodies.len().div_ceil(GROUP);
        let points = runtime.sharded_zeros(&by_group, groups)?.named("points");
        let mut system = System {
            kernels: Kernels::load(
                runtime,
                tiling,
                settings.precision,
                frame.scaled_length(settings.softening),
            )?,
            ring: AllPairs::new(runtime, &points, Pairing::EachPairOnce, tiling.cuts())?,
            bodies: runtime.scatter_by(&by_body, bodies)?.named("bodies"),
            accelerations: runtime.sharded_zeros(&by_body, bodies.len())?.named("accelerations"),
            energies: runtime.sharded_zeros(&by_group, groups)?.named("energies"),
            failures: runtime.sharded_zeros(&Split::even(), runtime.devices().len())?,
            points,
            frame,
            settings,
            steps: 0,
        };
        system.advance(0.0)?;
        system.wait()?;
        Ok(system)
    }

    /// Queues one step. If it fails, the next call that waits says so.
    pub fn step(&mut self) -> Result<(), Error> {
        self.steps += 1;
        Ok(self.advance(self.settings.dt)?)
    }

    /// Waits for the steps that have been queued.
    pub fn wait(&self) -> Result<(), Error> {
        let marks = self.failures.gather().wait()?;
        let first = marks.into_iter().filter_map(|mark| mark.checked_sub(1)).min();
        first.map_or(Ok(()), |step| Err(Error::NotFinite { step }))
    }

    /// The bodies after all steps, in the order in which they were given.
    pub fn bodies(&self) -> Result<Vec<Body>, Error> {
        self.wait()?;
        Ok(self.bodies.gather().wait()?)
    }

    /// Their accelerations.
    pub fn accelerations(&self) -> Result<Vec<[f64; 3]>, Error> {
        self.wait()?;
        Ok(self.accelerations.gather().wait()?)
    }

    /// Their kinetic and softened potential energy. It costs about as much as a step in `f64`.
    pub fn energy(&mut self) -> Result<f64, Error> {
        let (kernels, scale) = (&self.kernels, self.frame.potential_scale());
        self.ring.run(
            &self.points,
            |meeting| kernels.add_potential(meeting, scale),
            |device, from, into| kernels.merge(device, from, into),
        )?;
        let unit = self.frame.potential_unit(self.settings.gravity);
        // SAFETY: it touches a shard's bodies, and the sums and the energy of their groups.
        unsafe {
            self.bodies.launch_each(&kernels.energies, |shard| {
                let sums = self.ring.sums().read().slice(groups(&shard));
                let energies = self.energies.overwrite().slice(groups(&shard));
                (Grid::cover(shard.len()), (shard.read(), sums, energies, shard.len() as u32, unit))
            })?;
        }
        self.wait()?;
        let energy = pairwise_sum(&self.energies.gather().wait()?);
        if energy.is_finite() { Ok(energy) } else { Err(Error::Energy) }
    }

    /// Kicks, drifts, computes the forces and kicks again. With no `dt`, only the forces remain.
    fn advance(&mut self, dt: f64) -> crate::Result<()> {
        let kernels = &self.kernels;
        let placement = self.frame.placement(self.steps as f64 * dt);
        // SAFETY: it touches a shard's bodies, their accelerations and the points of their groups.
        unsafe {
            self.bodies.launch_each(&kernels.kick_and_drift, |shard| {
                let accelerations = self.accelerations.read().slice(shard.range());
                let points = self.points.write().slice(groups(&shard));
                let count = shard.len() as u32;
                (
                    Grid::cover(shard.len()),
                    (shard.write(), accelerations, points, count, dt, placement),
                )
            })?;
        }
        self.ring.run(
            &self.points,
            |meeting| kernels.add_forces(meeting),
            |device, from, into| kernels.merge(device, from, into),
        )?;
        let (unit, mark) = (self.frame.acceleration_unit(self.settings.gravity), self.steps + 1);
        // SAFETY: as above, with the sums of the groups and the device's own word for failures.
        unsafe {
            self.bodies.launch_each(&kernels.kick, |shard| {
                let accelerations = self.accelerations.overwrite().slice(shard.range());
                let sums = self.ring.sums().read().slice(groups(&shard));
                let failure = self.failures.shards()[shard.device().index()].write();
                let count = shard.len() as u32;
                let arguments =
                    (shard.write(), accelerations, sums, count, dt, unit, failure, mark);
                (Grid::cover(shard.len()), arguments)
            })
        }
    }
}

/// A device's share of the pairs is about its share of the bodies.
fn split(runtime: &Runtime) -> Split {
    let devices = runtime.devices().iter();
    Split::by_weight(devices.map(|it| it.weight() * it.info().multiprocessors as f64))
}

fn groups(shard: &Shard<'_, Body>) -> std::ops::Range<usize> {
    shard.offset() / GROUP..shard.range().end.div_ceil(GROUP)
}

/// Its error grows with the logarithm of the count only.
fn pairwise_sum(terms: &[f64]) -> f64 {
    match terms.split_at(terms.len() / 2) {
        ([], last) => last.iter().sum(),
        (first, second) => pairwise_sum(first) + pairwise_sum(second),
    }
}
