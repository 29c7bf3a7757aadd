//! Runs one collective on the devices and on the host, and compares all the memory that it was near.

use std::ops::Range;

use anyhow::Result;
use multigpu::collective::{self, Op};
use multigpu::{Buffer, Device, Runtime, Sharded, Split, Traffic, View};

use crate::support::pattern;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Broadcast,
    Scatter,
    Gather,
    AllGather,
    AllToAll,
    Shift,
    Reduce,
    AllReduce,
    ReduceScatter,
}

impl Kind {
    pub const ALL: [Kind; 9] = {
        use Kind::*;
        [Broadcast, Scatter, Gather, AllGather, AllToAll, Shift, Reduce, AllReduce, ReduceScatter]
    };
}

#[derive(Clone, Copy, Debug)]
pub enum Layout {
    /// Each part has a buffer of its own on its device.
    Apart,
    /// A device's source and target share a buffer, the shorter in its place within the longer.
    InPlace,
    /// Parts lie at random in a buffer on the host and in a sharded array, across its boundaries.
    Anywhere,
}

#[derive(Clone, Copy, Debug)]
pub struct Trial<'a> {
    pub kind: Kind,
    pub devices: &'a [Device],
    /// Of the whole vector.
    pub len: usize,
    pub seed: u64,
    pub layout: Layout,
    /// Whether the vector is cut into equal parts.
    pub is_even: bool,
    pub is_recorded: bool,
}

/// A range of the array with this index.
type Place = (usize, Range<usize>);

enum Array {
    One(Buffer<u32>),
    Many(Sharded<u32>),
}

impl Array {
    fn view(&self) -> View<'_, u32> {
        match self {
            Array::One(buffer) => buffer.write(),
            Array::Many(shards) => shards.write(),
        }
    }
}

/// What a trial's seed decides.
struct Choices {
    op: Op,
    by: isize,
    /// For `all_to_all`. The first row also cuts the vector for the others.
    counts: Vec<Vec<usize>>,
}

impl<'a> Trial<'a> {
    pub fn new(kind: Kind, devices: &'a [Device], len: usize, seed: u64) -> Self {
        Trial {
            kind,
            devices,
            len,
            seed,
            layout: Layout::Apart,
            is_even: false,
            is_recorded: false,
        }
    }

    /// Gives what the collective put on the links.
    pub fn check(&self, rt: &Runtime) -> Result<Traffic> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let choices = self.choose(&mut random)?;
        let [from, to] = self.place(self.lengths(&choices), &choices.counts[0], &mut random);
        let mut expected = contents(from.iter().chain(&to));
        let arrays = expected.iter().enumerate().map(|(index, it)| self.upload(rt, index, it));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;

        let view = |(array, range): &Place| arrays[*array].view().slice(range.clone());
        let [sources, targets] = [&from, &to].map(|all| Vec::from_iter(all.iter().map(view)));
        let call = || self.on_devices(&choices, &sources, &targets);
        let replay = self.is_recorded.then(|| rt.record(call)).transpose()?;
        rt.synchronize()?;
        let before = rt.traffic();
        for _ in 0..1 + usize::from(self.is_recorded) {
            replay.as_ref().map_or_else(call, |replay| replay.run())?;
            let read = |(array, range): &Place| expected[*array][range.clone()].to_vec();
            let results = self.on_host(&choices, from.iter().map(read).collect());
            for ((array, range), result) in to.iter().zip(results) {
                expected[*array][range.clone()].copy_from_slice(&result);
            }
        }
        rt.synchronize()?;
        let traffic = rt.traffic().since(&before);
        for (index, (array, expected)) in arrays.iter().zip(expected).enumerate() {
            assert!(array.view().download().wait()? == expected, "array {index} of {self:?}");
        }
        Ok(traffic)
    }

    fn choose(&self, random: &mut fastrand::Rng) -> Result<Choices> {
        let count = self.devices.len();
        let mut cut = || {
            let weights = (0..count).map(|index| random.u8(u8::from(index == 0)..4).into());
            let split = if self.is_even { Split::even() } else { Split::by_weight(weights) };
            split.lengths(self.len, count)
        };
        let counts = (0..count).map(|_| cut()).collect::<Result<_, _>>()?;
        let op = [Op::Sum, Op::Min, Op::Sum, Op::Max][random.usize(..4)];
        Ok(Choices { op, by: random.isize(-20..20), counts })
    }

    /// Of the sources and of the targets.
    fn lengths(&self, choices: &Choices) -> [Vec<usize>; 2] {
        let (count, parts) = (self.devices.len(), choices.counts[0].clone());
        let (one, each) = (vec![self.len], vec![self.len; count]);
        let received = |to| choices.counts.iter().map(|row| row[to]).sum();
        match self.kind {
            Kind::Broadcast => [one, each],
            Kind::Scatter => [one, parts],
            Kind::Gather => [parts, one],
            Kind::AllGather => [parts, each],
            Kind::AllToAll => [each, (0..count).map(received).collect()],
            Kind::Shift => [parts.clone(), rotated(parts, choices.by)],
            Kind::Reduce => [each, one],
            Kind::AllReduce => [each.clone(), each],
            Kind::ReduceScatter => [each, parts],
        }
    }

    fn on_devices(
        &self,
        Choices { op, by, counts }: &Choices,
        from: &[View<'_, u32>],
        to: &[View<'_, u32>],
    ) -> multigpu::Result<()> {
        match self.kind {
            Kind::Broadcast => collective::broadcast(from[0], to),
            Kind::Scatter => collective::scatter(from[0], to),
            Kind::Gather => collective::gather(from, to[0]),
            Kind::AllGather => collective::all_gather(from, to),
            Kind::AllToAll => collective::all_to_all(from, to, counts),
            Kind::Shift => collective::shift(from, to, *by),
            Kind::Reduce => collective::reduce(*op, from, to[0]),
            Kind::AllReduce => collective::all_reduce(*op, from, to),
            Kind::ReduceScatter => collective::reduce_scatter(*op, from, to),
        }
    }

    fn on_host(&self, Choices { op, by, counts }: &Choices, from: Vec<Vec<u32>>) -> Vec<Vec<u32>> {
        let count = self.devices.len();
        let part = |whole: &[u32], lengths: &[usize], index: usize| {
            whole[lengths[..index].iter().sum()..][..lengths[index]].to_vec()
        };
        let cut = |whole: Vec<u32>| (0..count).map(|to| part(&whole, &counts[0], to)).collect();
        let apply = match op {
            Op::Sum => u32::wrapping_add,
            Op::Min => u32::min,
            Op::Max => u32::max,
        };
        let column = |at: usize| from.iter().map(|source| source[at]).reduce(apply).unwrap();
        let reduced = || (0..self.len).map(column).collect();
        let received =
            |to| from.iter().zip(counts).flat_map(|(source, row)| part(source, row, to)).collect();
        match self.kind {
            Kind::Broadcast | Kind::Gather | Kind::AllGather => vec![from.concat(); count],
            Kind::Scatter => cut(from.concat()),
            Kind::AllToAll => (0..count).map(received).collect(),
            Kind::Shift => rotated(from, *by),
            Kind::Reduce | Kind::AllReduce => vec![reduced(); count],
            Kind::ReduceScatter => cut(reduced()),
        }
    }

    fn place(
        &self,
        [from, to]: [Vec<usize>; 2],
        parts: &[usize],
        random: &mut fastrand::Rng,
    ) -> [Vec<Place>; 2] {
        // Each starts at an odd address, with an element on either side that must not change.
        let own = |lengths: &[usize], first_array: usize| {
            let place = |(index, &len): (usize, &usize)| {
                let is_inside = matches!(self.layout, Layout::InPlace) && lengths == parts;
                let start = 1 + if is_inside { parts[..index].iter().sum() } else { 0 };
                (first_array + index, start..start + len)
            };
            lengths.iter().enumerate().map(place).collect()
        };
        match self.layout {
            Layout::Apart => [own(&from, 0), own(&to, self.devices.len())],
            Layout::InPlace => [own(&from, 0), own(&to, 0)],
            Layout::Anywhere => {
                let mut ends = [0, 0];
                let targets = Vec::from_iter(to.into_iter().map(|len| {
                    let array = usize::from(random.u8(..4) > 0);
                    ends[array] += random.usize(..3) + len;
                    (array, ends[array] - len..ends[array])
                }));
                // At the start of a target, perhaps the same as another source, or a little after.
                let sources = from.into_iter().map(|len| {
                    let (array, target) = &targets[random.usize(..targets.len())];
                    let start = target.start + random.usize(..4).saturating_sub(1);
                    (*array, start..start + len)
                });
                [sources.collect(), targets]
            }
        }
    }

    fn upload(&self, rt: &Runtime, index: usize, contents: &[u32]) -> Result<Array> {
        Ok(match (self.layout, index) {
            (Layout::Anywhere, 0) => Array::One(rt.host_buffer(contents.to_vec())?),
            (Layout::Anywhere, _) => Array::Many(rt.scatter(contents)?),
            _ => Array::One(self.devices[index % self.devices.len()].upload(contents)?),
        })
    }
}

/// Arrays that are a little longer than these places need.
fn contents<'a>(places: impl Iterator<Item = &'a Place>) -> Vec<Vec<u32>> {
    let mut lengths = Vec::new();
    for (array, range) in places {
        lengths.resize(lengths.len().max(array + 1), 0);
        lengths[*array] = lengths[*array].max(range.end + 1);
    }
    lengths.into_iter().zip(1..).map(|(len, seed)| pattern(len, seed)).collect()
}

fn rotated<T: Clone>(items: Vec<T>, by: isize) -> Vec<T> {
    let count = items.len() as isize;
    (0..count).map(|to| items[(to - by).rem_euclid(count) as usize].clone()).collect()
}
