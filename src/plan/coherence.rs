//! Gives work the contents that it would see if all before it had run to its end.
//!
//! A buffer's home is always current, as a write made elsewhere goes straight back. So caches are
//! only ever filled and invalidated, and any of them can be dropped.

use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;
use smallvec::SmallVec;

use super::cache::intersection;
use super::sequence::{Claim, Target};
use super::storage::near;
use super::transport::{Leg, Spot, place};
use super::{BlockId, Executor, Mode, Need, Observer, Piece, Planner, Shape, Space, Use, Work};
use crate::ranges::end_to_end;

pub(super) type Claims = SmallVec<Claim, 4>;
type Legs = SmallVec<Leg, 2>;

impl<E: Executor> Planner<E> {
    /// Plans work on a device, with the fetches before it and the write-backs after it.
    /// `work` is called unless there is a need.
    pub(super) fn run(
        &mut self,
        device: usize,
        uses: &[Use],
        work: impl FnOnce() -> Work<E::Task>,
        observer: Option<&Arc<dyn Observer>>,
    ) -> Result<(), Need> {
        let claims = self.place_all(device, uses)?;
        for (view, claim) in uses.iter().zip(&claims) {
            if claim.mode.reads() {
                self.refresh(claim.block, claim.range.clone())?;
            }
            if claim.mode.writes() && claim.block != view.pieces[0].buffer {
                for piece in &view.pieces {
                    self.transport.prepare(Space::Device(device), self.home(piece))?;
                }
            }
        }
        self.sequence.emit(Target::Compute(device), &claims, work(), observer.cloned());

        let written = || uses.iter().zip(&claims).filter(|(view, _)| view.mode.writes());
        // First, so that invalidating one view does not drop the cache of another as useless.
        for (view, claim) in written().filter(|(view, claim)| claim.block != view.pieces[0].buffer)
        {
            self.write_back(view, claim);
        }
        for (view, claim) in written() {
            view.pieces.iter().for_each(|piece| self.mark_written(piece, claim.block));
        }
        Ok(())
    }

    /// Plans copies to views that each hold as many bytes as `from`. None overlaps another.
    pub(super) fn copy(&mut self, from: &[Piece], targets: &[Use]) -> Result<(), Need> {
        let mut legs = Legs::new();
        for (source, source_at) in with_positions(from) {
            for (target, target_at) in targets.iter().flat_map(|to| with_positions(&to.pieces)) {
                if let Some(shared) = intersection(&source_at, &target_at) {
                    let start = source.range.start + (shared.start - source_at.start);
                    let range = start..start + (shared.end - shared.start);
                    let spot = home_spot(target).offset(shared.start - target_at.start);
                    self.find_sources(&Piece { buffer: source.buffer, range }, spot, &mut legs)?;
                }
            }
        }
        self.transport.send_together(&mut self.sequence, &legs);
        let written = targets.iter().flat_map(|to| &to.pieces);
        written.for_each(|piece| self.mark_written(piece, piece.buffer));
        Ok(())
    }

    /// Plans a copy of rows. Each piece reaches from the start of its first row to the end of its
    /// last.
    pub(super) fn copy_rows(&mut self, from: &Piece, to: &Piece, shape: Shape) -> Result<(), Need> {
        self.transport.prepare(self.home(from), self.home(to))?;
        self.zero_blank(from);
        self.zero_blank(to);
        let leg = Leg { from: home_spot(from), to: home_spot(to), shape };
        self.transport.send(&mut self.sequence, leg, None);
        self.mark_written(to, to.buffer);
        Ok(())
    }

    /// Plans a copy from the caller's memory, which `observer` must keep alive.
    pub fn upload(
        &mut self,
        from: u64,
        to: &[Piece],
        observer: &Arc<dyn Observer>,
    ) -> Result<(), Need> {
        to.iter().try_for_each(|piece| self.transport.prepare(Space::Host, self.home(piece)))?;
        for (piece, at) in with_positions(to) {
            let leg = Leg::new(Spot::Caller(from + at.start), home_spot(piece), piece.bytes());
            self.transport.send(&mut self.sequence, leg, Some(observer));
            self.mark_written(piece, piece.buffer);
        }
        Ok(())
    }

    /// Plans a copy into the caller's memory, which `observer` must keep alive.
    pub fn download(
        &mut self,
        from: &[Piece],
        to: u64,
        observer: &Arc<dyn Observer>,
    ) -> Result<(), Need> {
        let mut legs = Legs::new();
        for (piece, at) in with_positions(from) {
            self.find_sources(piece, Spot::Caller(to + at.start), &mut legs)?;
        }
        self.send_all(legs, Some(observer));
        Ok(())
    }

    /// Plans work on the host that overwrites a piece of a host buffer, among a device's uploads.
    #[cfg(feature = "mpi")]
    pub fn fill_on_host(&mut self, device: usize, piece: &Piece, work: Work<E::Task>) {
        let claim =
            Claim { block: piece.buffer, range: piece.range.clone(), mode: Mode::Overwrite };
        let lane = super::Lane::new(device, super::Role::Fill);
        self.sequence.emit(Target::Lane(lane), &[claim], work, None);
        self.mark_written(piece, piece.buffer);
    }

    /// Lets `observer` go when the pieces are written, and tells it if they are poisoned.
    pub fn inspect(&mut self, pieces: &[Piece], observer: &Arc<dyn Observer>) {
        for piece in pieces {
            self.zero_blank(piece);
            let claim = Claim { block: piece.buffer, range: piece.range.clone(), mode: Mode::Read };
            // Right behind the writer it costs no wait between streams.
            let behind = self.sequence.stream_that_ends_with_blocker(&claim).map(Target::Lane);
            let target = behind.unwrap_or_else(|| near(self.home(piece)));
            self.sequence.emit(target, &[claim], Work::Nothing, Some(observer.clone()));
        }
    }

    /// Finds each view a place on the device: its home, or a cache.
    pub(super) fn place_all(&mut self, device: usize, uses: &[Use]) -> Result<Claims, Need> {
        let mut claims = Claims::new();
        for view in uses {
            match self.place(device, view) {
                Ok((block, range)) => claims.push(Claim { block, range, mode: view.mode }),
                Err(mut need) => {
                    if let Need::Memory { keep, .. } = &mut need {
                        keep.extend(claims.iter().map(|claim| claim.block));
                    }
                    return Err(need);
                }
            }
        }
        Ok(claims)
    }

    fn place(&mut self, device: usize, view: &Use) -> Result<(BlockId, Range<u64>), Need> {
        let pieces = &view.pieces[..];
        if let [piece] = pieces
            && (view.in_place || self.home(piece) == Space::Device(device))
        {
            return Ok((piece.buffer, piece.range.clone()));
        }
        if let Some(found) = self.caches.find(device, pieces) {
            return Ok(found);
        }
        self.add_cache(device, pieces)?;
        Ok(self.caches.find(device, pieces).expect("the new cache has room"))
    }

    /// Makes a range of a home or of a cache hold what its buffer holds.
    pub(super) fn refresh(&mut self, block: BlockId, range: Range<u64>) -> Result<(), Need> {
        let Some(cache) = self.caches.get(block) else {
            self.zero_blank(&Piece { buffer: block, range });
            return Ok(());
        };
        let stale: SmallVec<(Piece, u64), 2> =
            cache.valid.gaps(&range).flat_map(|gap| cache.pieces_at(gap)).collect();
        if stale.is_empty() {
            return Ok(());
        }
        let mut legs = Legs::new();
        for (piece, offset) in &stale {
            self.find_sources(piece, Spot::Block(block, *offset), &mut legs)?;
        }
        self.send_all(legs, None);
        self.caches.get_mut(block).valid.insert(range);
        Ok(())
    }

    /// Adds the prepared legs that bring each byte of `piece` to `to` from its cheapest valid copy.
    fn find_sources(&mut self, piece: &Piece, to: Spot, legs: &mut Legs) -> Result<(), Need> {
        let (home, target) = (self.home(piece), place(&self.sequence, to).space);
        let from_home = self.transport.cost(home, target)?;
        let mut cheaper = Vec::new();
        for copy in self.caches.valid_copies(piece) {
            if from_home > 0 && !self.sequence.executor.is_lost(copy.device) {
                let cost = self.transport.cost(Space::Device(copy.device), target)?;
                cheaper.extend((cost < from_home).then_some((cost, copy)));
            }
        }
        cheaper.sort_by_key(|(cost, _)| *cost);

        let leg = |from, range: &Range<u64>| {
            Leg::new(from, to.offset(range.start - piece.range.start), range.end - range.start)
        };
        let mut found = RangeSet::new();
        for (_, copy) in cheaper {
            self.transport.prepare(Space::Device(copy.device), target)?;
            let spot = |start| Spot::Block(copy.cache, copy.offset + (start - copy.range.start));
            legs.extend(found.gaps(&copy.range).map(|gap| leg(spot(gap.start), &gap)));
            found.insert(copy.range);
        }
        for gap in found.gaps(&piece.range) {
            self.transport.prepare(home, target)?;
            legs.push(leg(Spot::Block(piece.buffer, gap.start), &gap));
            self.zero_blank(&Piece { buffer: piece.buffer, range: gap });
        }
        Ok(())
    }

    fn send_all(&mut self, legs: Legs, observer: Option<&Arc<dyn Observer>>) {
        for leg in legs {
            self.transport.send(&mut self.sequence, leg, observer);
        }
    }

    pub(super) fn write_back(&mut self, view: &Use, claim: &Claim) {
        self.caches.get_mut(claim.block).valid.insert(claim.range.clone());
        for (piece, at) in with_positions(&view.pieces) {
            let from = Spot::Block(claim.block, claim.range.start + at.start);
            let leg = Leg::new(from, home_spot(piece), piece.bytes());
            self.transport.send(&mut self.sequence, leg, None);
        }
    }

    /// Notes that `piece` has new contents, at home and in the block `writer`.
    pub(super) fn mark_written(&mut self, piece: &Piece, writer: BlockId) {
        self.unblank(piece);
        self.invalidate(piece, writer);
    }

    pub(super) fn zero_blank(&mut self, piece: &Piece) {
        let Some(blank) = self.blank.get(&piece.buffer) else { return };
        let target = near(self.home(piece));
        for range in blank.overlapping(&piece.range).filter_map(|b| intersection(b, &piece.range)) {
            let claim = Claim { block: piece.buffer, range, mode: Mode::Overwrite };
            self.sequence.emit(target, &[claim], Work::Zero, None);
        }
        self.unblank(piece);
    }

    fn unblank(&mut self, piece: &Piece) {
        if let Some(blank) = self.blank.get_mut(&piece.buffer) {
            blank.remove(piece.range.clone());
            if blank.is_empty() {
                self.blank.remove(&piece.buffer);
            }
        }
    }

    pub(super) fn home(&self, piece: &Piece) -> Space {
        self.sequence.block(piece.buffer).place.space
    }
}

fn home_spot(piece: &Piece) -> Spot {
    Spot::Block(piece.buffer, piece.range.start)
}

/// Each piece with the bytes that it takes up when they lie end to end.
fn with_positions(pieces: &[Piece]) -> impl Iterator<Item = (&Piece, Range<u64>)> {
    end_to_end(pieces, |piece| piece.bytes())
}
