//! Reduces ranges of vectors by copies and kernels.
//!
//! Each range has an owner, which fetches that range of every source, combines them, and delivers
//! the result. On a ring the partial result visits each source's device instead, the owner's last.
//! Both move the fewest bytes possible. The work goes in slices, which bounds the scratch memory.

use std::ops::Range;

use super::arithmetic::{Op, WAYS, combine};
use super::delivery::{Delivery, deliver};
use super::parts::nth_part;
use crate::{Buffer, Device, Mode, Number, Result, View};

const LARGEST_SLICE: usize = 4 << 20;
/// One slice is combined while the one before it is delivered.
const SLICES_IN_FLIGHT: usize = 2;

/// A range of the sources, which is not empty, and the views that get its result.
pub(super) struct Segment<'a, T> {
    pub range: Range<usize>,
    pub owner: Device,
    pub targets: Vec<View<'a, T>>,
}

/// `ring` has the indices of the sources, each on a device of its own, among which are the owners.
pub(super) fn reduce_segments<T: Number>(
    op: Op,
    sources: &[View<'_, T>],
    segments: &[Segment<'_, T>],
    ring: Option<&[usize]>,
) -> Result<()> {
    let longest = segments.iter().map(|segment| segment.range.len()).max().unwrap_or(0);
    let slices = (longest * size_of::<T>()).div_ceil(LARGEST_SLICE);
    let journeys = segments.iter().map(|segment| Journey::plan(sources, segment, ring, slices));
    let journeys = journeys.collect::<Result<Vec<_>>>()?;

    let mut finished = Vec::new();
    for slice in 0..slices {
        let results = reduce_slice(op, &journeys, slice)?;
        deliver(std::mem::replace(&mut finished, results))?;
    }
    deliver(finished)
}

/// Takes one slice of every segment through its stops, side by side, and gives what remains to be
/// delivered.
fn reduce_slice<'a, T: Number>(
    op: Op,
    journeys: &'a [Journey<'a, T>],
    slice: usize,
) -> Result<Vec<Delivery<'a, T>>> {
    let journeys: Vec<_> = journeys.iter().filter(|it| !it.range(slice).is_empty()).collect();
    let mut partials = vec![None; journeys.len()];
    for stop in 0..journeys.first().map_or(0, |journey| journey.stops.len()) {
        let mut fetches = Vec::new();
        let inputs: Vec<_> = (journeys.iter().zip(&partials))
            .map(|(journey, &partial)| journey.inputs(stop, slice, partial, &mut fetches))
            .collect();
        deliver(fetches)?;
        for ((journey, inputs), partial) in journeys.iter().zip(inputs).zip(&mut partials) {
            let output = journey.output(stop, slice);
            combine(&journey.stops[stop].device, op, &inputs, &[output])?;
            *partial = Some(output.with_mode(Mode::Read));
        }
    }
    let results = journeys.iter().zip(partials.into_iter().flatten()).map(|(journey, result)| {
        Delivery::new(result, journey.targets(slice).filter(|target| !target.coincides(&result)))
    });
    Ok(results.collect())
}

/// The way of one segment's partial result.
struct Journey<'a, T> {
    segment: &'a Segment<'a, T>,
    slice_len: usize,
    stops: Vec<Stop<'a, T>>,
}

/// A device that adds some sources to the partial result.
struct Stop<'a, T> {
    device: Device,
    /// Cut to the segment's range.
    sources: Vec<View<'a, T>>,
    /// For each slice in flight, a slot for each input that is fetched. The first also takes the
    /// output, unless a target does.
    scratch: Vec<Buffer<T>>,
}

impl<'a, T: Number> Journey<'a, T> {
    fn plan(
        sources: &[View<'a, T>],
        segment: &'a Segment<'a, T>,
        ring: Option<&[usize]>,
        slices: usize,
    ) -> Result<Self> {
        let owner = &segment.owner;
        let mut order: Vec<_> = ring.map_or_else(|| (0..sources.len()).collect(), <[_]>::to_vec);
        if ring.is_some() {
            let last = order.iter().position(|&index| sources[index].home() == Some(owner));
            order.rotate_left(last.map_or(0, |last| last + 1));
        }
        let order = order.into_iter().map(|index| sources[index].slice(segment.range.clone()));
        let order: Vec<_> = order.collect();

        // At every stop but the first, the partial result is one of the inputs.
        let ways = if ring.is_some() { 2 } else { WAYS };
        let (first, rest) = order.split_at(ways.min(order.len()));
        let groups: Vec<_> = [first].into_iter().chain(rest.chunks(ways - 1)).collect();
        let slice_len = segment.range.len().div_ceil(slices);
        let mut stops: Vec<Stop<'a, T>> = Vec::new();
        for group in &groups {
            let device = ring.map_or(owner.clone(), |_| group[group.len() - 1].nearest_device());
            let fetched = group.iter().filter(|source| source.home() != Some(&device)).count()
                + usize::from(stops.last().is_some_and(|last| last.device != device));
            let is_last = stops.len() + 1 == groups.len();
            let has_target = is_last && segment.targets.iter().any(|it| it.home() == Some(owner));
            let len = fetched.max(usize::from(!has_target)) * slice_len;
            let scratch = (0..slices.min(SLICES_IN_FLIGHT))
                .map(|_| Ok(device.zeros(len)?.named("a collective's scratch")))
                .collect::<Result<_>>()?;
            stops.push(Stop { device, sources: group.to_vec(), scratch });
        }
        Ok(Journey { segment, slice_len, stops })
    }

    /// The part of the segment that a slice covers.
    fn range(&self, slice: usize) -> Range<usize> {
        nth_part(self.segment.range.len(), self.slice_len, slice)
    }

    fn targets(&self, slice: usize) -> impl Iterator<Item = View<'a, T>> {
        self.segment.targets.iter().map(move |target| target.slice(self.range(slice)))
    }

    fn slot(&self, stop: usize, slice: usize, index: usize) -> View<'_, T> {
        let scratch = self.stops[stop].scratch[slice % SLICES_IN_FLIGHT].overwrite();
        scratch.slice(index * self.slice_len..).slice(..self.range(slice).len())
    }

    /// The views that a stop's kernel reads. Adds the copies that bring them to its device.
    fn inputs(
        &'a self,
        stop: usize,
        slice: usize,
        partial: Option<View<'a, T>>,
        fetches: &mut Vec<Delivery<'a, T>>,
    ) -> Vec<View<'a, T>> {
        let (Stop { device, sources, .. }, before) = (&self.stops[stop], fetches.len());
        let sources = sources.iter().map(|source| source.slice(self.range(slice)));
        let bring = |input: View<'a, T>| {
            if input.home() == Some(device) {
                return input;
            }
            let slot = self.slot(stop, slice, fetches.len() - before);
            fetches.push(Delivery::new(input, [slot]));
            slot.with_mode(Mode::Read)
        };
        partial.into_iter().chain(sources).map(bring).collect()
    }

    fn output(&'a self, stop: usize, slice: usize) -> View<'a, T> {
        let is_last = stop + 1 == self.stops.len();
        let at_home = self.targets(slice).find(|it| it.home() == Some(&self.segment.owner));
        at_home.filter(|_| is_last).unwrap_or_else(|| self.slot(stop, slice, 0))
    }
}
