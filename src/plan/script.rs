//! Plans a list of steps once, so that they can run many times as one operation.
//!
//! A second planner rehearses the steps on the real blocks. Every view has a place that is *held*
//! for as long as the script lives. In the rehearsal a cache starts valid, but for the ranges that
//! the script itself writes. So a table is refreshed before a run, which mostly costs nothing, and
//! a halo is fetched inside it.
//!
//! A graph cannot contain work on the host. A buffer whose home is the host is therefore rehearsed
//! as if it lived in its *stand-in*, a cache that is written back after each run.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rangemap::RangeSet;

use super::sequence::Target;
use super::{
    Action, Block, BlockId, Claim, Executor, Fence, Fences, Mode, Need, Operation, Piece, Place,
    Planner, Space, Step, Use, Work,
};

/// What the planner needs in order to run the steps again.
#[derive(Default)]
pub(crate) struct Script {
    /// The devices that take part. The operation goes to the first.
    pub devices: Vec<usize>,
    held: Vec<BlockId>,
    claims: Vec<Claim>,
    /// The ranges of buffers that it writes, each with its place in a stand-in if it has one.
    written: Vec<(Piece, Option<Claim>)>,
}

/// A cache that holds all that a script uses of a buffer whose home is the host.
struct StandIn {
    cache: BlockId,
    /// Added, with wrapping, to an offset in the buffer, this gives the offset in the cache.
    shift: u64,
}

impl StandIn {
    fn offsets(&self, range: &Range<u64>) -> Range<u64> {
        range.start.wrapping_add(self.shift)..range.end.wrapping_add(self.shift)
    }
}

/// The places of a script's views that are not at home.
#[derive(Default)]
struct Places {
    caches: BTreeSet<BlockId>,
    /// By buffer.
    stand_ins: BTreeMap<BlockId, StandIn>,
}

impl Places {
    fn all(&self) -> impl Iterator<Item = BlockId> {
        self.caches.iter().copied().chain(self.stand_ins.values().map(|stand_in| stand_in.cache))
    }
}

/// Collects operations, in which a task is the index of its step.
#[derive(Default)]
struct Rehearsal {
    operations: Vec<Operation<usize>>,
    footprint: BTreeMap<BlockId, Footprint>,
}

#[derive(Default)]
struct Footprint {
    /// What is read before it is written.
    inputs: RangeSet<u64>,
    outputs: RangeSet<u64>,
}

impl Footprint {
    /// All that is used, cut where the mode changes.
    fn ranges(&self) -> Vec<(Range<u64>, Mode)> {
        let without = |all: &RangeSet<u64>, others: &RangeSet<u64>| -> Vec<_> {
            all.iter().flat_map(|range| others.gaps(range)).collect()
        };
        let parts = [
            (without(&self.inputs, &self.outputs), Mode::Read),
            (self.inputs.intersection(&self.outputs).collect(), Mode::Write),
            (without(&self.outputs, &self.inputs), Mode::Overwrite),
        ];
        let with_mode = |(ranges, mode): (Vec<_>, _)| ranges.into_iter().map(move |it| (it, mode));
        parts.into_iter().flat_map(with_mode).collect()
    }
}

impl Executor for Rehearsal {
    type Task = usize;

    fn push(&mut self, operation: Operation<usize>, claims: &[Claim]) {
        for Claim { block, range, mode } in claims {
            let Footprint { inputs, outputs } = self.footprint.entry(*block).or_default();
            if mode.reads() {
                inputs.extend(outputs.gaps(range));
            }
            if mode.writes() {
                outputs.insert(range.clone());
            }
        }
        self.operations.push(operation);
    }

    fn is_done(&self, _: Fence) -> bool {
        false
    }

    fn is_lost(&self, _: usize) -> bool {
        false
    }
}

impl<E: Executor> Planner<E> {
    /// Gives the script, and the operations that one run consists of. They are all in streams.
    pub fn compile(&mut self, steps: &[Step]) -> Result<(Script, Vec<Operation<usize>>), Need> {
        let mut places = Places::default();
        self.find_places(steps, &mut places).map_err(|mut need| {
            if let Need::Memory { keep, .. } = &mut need {
                keep.extend(places.all());
            }
            need
        })?;
        let Rehearsal { operations, footprint } = self.rehearse(steps, &places)?;

        let mut script = Script { held: places.all().collect(), ..Script::default() };
        script.held.iter().for_each(|&cache| self.caches.get_mut(cache).holds += 1);
        for device in operations.iter().map(|operation| operation.fence.lane().device()) {
            if !script.devices.contains(&device) {
                script.devices.push(device);
            }
        }
        let buffers = pieces(steps).map(|(piece, _)| piece.buffer).collect::<BTreeSet<_>>();
        for (&block, footprint) in &footprint {
            for (range, mode) in footprint.ranges() {
                let in_stand_in = places.stand_ins.get(&block).map(|stand_in| Claim {
                    block: stand_in.cache,
                    range: stand_in.offsets(&range),
                    mode,
                });
                if mode.writes() && buffers.contains(&block) {
                    let piece = Piece { buffer: block, range: range.clone() };
                    script.written.push((piece, in_stand_in.clone()));
                }
                script.claims.push(in_stand_in.unwrap_or(Claim { block, range, mode }));
            }
        }
        Ok((script, operations))
    }

    /// Plans one run of a script that has operations. `work` is called unless there is a need.
    pub fn replay(
        &mut self,
        script: &Script,
        work: impl FnOnce() -> Work<E::Task>,
    ) -> Result<(), Need> {
        for claim in script.claims.iter().filter(|claim| claim.mode.reads()) {
            self.refresh(claim.block, claim.range.clone())?;
        }
        for claim in script.written.iter().filter_map(|(_, stand_in)| stand_in.as_ref()) {
            self.transport.prepare(self.sequence.block(claim.block).place.space, Space::Host)?;
        }
        let target = Target::Compute(script.devices[0]);
        let fence = self.sequence.emit(target, &script.claims, work(), None);
        script.devices[1..].iter().for_each(|&device| self.sequence.add_guest(device, fence));

        for claim in script.claims.iter().filter(|claim| claim.mode.writes()) {
            if self.caches.get(claim.block).is_some() {
                self.caches.get_mut(claim.block).valid.remove(claim.range.clone());
            }
        }
        for (piece, stand_in) in &script.written {
            if let Some(claim) = stand_in {
                self.write_back(&Use::of(piece.clone(), claim.mode), claim);
            }
            self.mark_written(piece, stand_in.as_ref().map_or(piece.buffer, |claim| claim.block));
        }
        Ok(())
    }

    /// Lets go of a script's places. Its buffers must still exist.
    pub fn forget(&mut self, script: &Script) {
        for &id in &script.held {
            let cache = self.caches.get_mut(id);
            cache.holds -= 1;
            if cache.holds == 0 && cache.valid.is_empty() {
                self.drop_cache(id);
            }
        }
    }

    fn find_places(&mut self, steps: &[Step], places: &mut Places) -> Result<(), Need> {
        // For each buffer on the host, the first device that is near its use, and its extent.
        let mut on_host = BTreeMap::<BlockId, (usize, Range<u64>)>::new();
        for step in steps {
            let all = || step.uses.iter().flat_map(|view| &view.pieces);
            let home_device = |piece| self.home(piece).device();
            let near = match step.action {
                Action::Run(device) => device,
                _ => all().find_map(home_device).unwrap_or(0),
            };
            for Piece { buffer, range } in all().filter(|piece| home_device(piece).is_none()) {
                let (_, extent) = on_host.entry(*buffer).or_insert((near, range.clone()));
                *extent = extent.start.min(range.start)..extent.end.max(range.end);
            }
        }
        for (&buffer, (device, range)) in &on_host {
            let piece = Piece { buffer, range: range.clone() };
            let view = Use::of(piece, Mode::Read);
            let claim = &self.place_all(*device, &[view])?[0];
            let shift = claim.range.start.wrapping_sub(range.start);
            places.stand_ins.insert(buffer, StandIn { cache: claim.block, shift });
        }

        for step in steps {
            let Action::Run(device) = step.action else { continue };
            for view in &step.uses {
                let buffer = view.pieces[0].buffer;
                if on_host.get(&buffer).is_none_or(|(near, _)| *near != device) {
                    let block = self.place_all(device, std::slice::from_ref(view))?[0].block;
                    places.caches.extend((block != buffer).then_some(block));
                }
            }
        }
        Ok(())
    }

    fn rehearse(&mut self, steps: &[Step], places: &Places) -> Result<Rehearsal, Need> {
        let mut stage = Planner::new(self.pools.len(), Rehearsal::default());
        stage.transport = self.transport.clone();
        let buffers = pieces(steps).map(|(piece, _)| piece.buffer);
        let others = places.caches.iter().copied().chain(self.transport.ring_blocks());
        for id in buffers.chain(others).collect::<BTreeSet<_>>() {
            let place: Place = match places.stand_ins.get(&id) {
                Some(it) => self.sequence.block(it.cache).place.offset(it.shift),
                None => self.sequence.block(id).place,
            };
            let block = Block { place, ..self.sequence.block(id).clone() };
            stage.sequence.insert_block(id, block, Fences::default());
        }
        for &id in &places.caches {
            let mut cache = self.caches.get(id).expect("it has just been placed").clone();
            cache.holds = 1;
            cache.valid.insert(0..cache.bytes());
            stage.caches.insert(id, cache);
        }
        for (piece, _) in pieces(steps).filter(|(_, mode)| mode.writes()) {
            stage.invalidate(piece, piece.buffer);
        }

        for (index, step) in steps.iter().enumerate() {
            stage.perform(step, || Work::Task(index), None)?;
        }
        let cleared = steps.iter().filter(|step| matches!(step.action, Action::Clear));
        cleared.flat_map(|step| &step.uses).for_each(|all| stage.zero_blank(&all.pieces[0]));
        // Later copies use other chunks of the rings, and so need not wait for a run.
        self.transport = stage.transport;
        Ok(stage.sequence.executor)
    }
}

fn pieces(steps: &[Step]) -> impl Iterator<Item = (&Piece, Mode)> {
    let views = steps.iter().flat_map(|step| &step.uses);
    views.flat_map(|view| view.pieces.iter().map(|piece| (piece, view.mode)))
}
