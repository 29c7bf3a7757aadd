//! Host arrays that pass through the devices block by block.

use std::convert::Infallible;
use std::iter;
use std::ops::Range;

use parking_lot::Mutex;

use super::{Jobs, Map};
use crate::error::{Error, Result};
use crate::plan::ALIGNMENT;
use crate::runtime::{Buffer, Device, Element, Runtime, View};

/// The default size of a block's input or output, whichever is larger.
const BLOCK_BYTES: usize = 16 << 20;
/// One more than the stages of a block, so that the next upload is queued when one ends.
const IN_FLIGHT: usize = 4;
/// A device's pool grows by multiples of this.
const PAGE: u64 = 2 << 20;

/// A host array, before it is said what to do with each block. See [`Runtime::blocks`].
#[derive(Debug)]
#[must_use = "nothing runs until it is mapped and its results are asked for"]
pub struct Blocks<'a, T> {
    devices: Vec<Device>,
    input: &'a [T],
    budget: u64,
    unit: usize,
    halo: usize,
    scratch_bytes: usize,
    block_units: Option<usize>,
    in_flight: usize,
}

impl Runtime {
    /// Streams a host array of any size, such as a memory-mapped file, through all devices. Each
    /// block is a job. Where blocks end does not depend on the number of devices.
    ///
    /// ```
    /// let rt = multigpu::Runtime::open("sim:2")?;
    /// let input: Vec<u32> = (0..100_000).collect();
    /// let mut output = vec![0; input.len()];
    /// rt.blocks(&input)
    ///     .budget(64 << 10)
    ///     .map_into(&mut output, |device, from, to| Ok(device.copy(from.read(), to.overwrite())?))
    ///     .run()?;
    /// assert_eq!(output, input);
    /// # Ok::<(), multigpu::Error>(())
    /// ```
    pub fn blocks<'a, T: Element>(&self, input: &'a [T]) -> Blocks<'a, T> {
        Blocks::new(&self.willing_devices(), input)
    }
}

impl<'a, T: Element> Blocks<'a, T> {
    /// As [`Runtime::blocks`], for some of the devices of one runtime.
    pub fn new(devices: &[Device], input: &'a [T]) -> Self {
        Blocks {
            devices: devices.to_vec(),
            input,
            budget: devices.iter().map(|device| device.memory_limit() / 2).min().unwrap_or(0),
            unit: 1,
            halo: 0,
            scratch_bytes: 0,
            block_units: None,
            in_flight: IN_FLIGHT,
        }
    }

    /// The most memory that the blocks in flight take on each device, in bytes. The default is half
    /// of what the smallest device may use.
    pub fn budget(self, bytes: u64) -> Self {
        Blocks { budget: bytes, ..self }
    }

    /// Never cuts a run of this many elements, such as a row or an image. The default is 1.
    pub fn unit(self, elements: usize) -> Self {
        Blocks { unit: elements, ..self }
    }

    /// Uploads this many more units on either side of a block, where the array has them.
    pub fn halo(self, units: usize) -> Self {
        Blocks { halo: units, ..self }
    }

    /// Leaves this much of the budget, for each unit that is uploaded, to buffers that a job makes.
    pub fn scratch(self, bytes: usize) -> Self {
        Blocks { scratch_bytes: bytes, ..self }
    }

    /// The size of a block, if the budget allows it. The default is as many units as make 16 MiB.
    pub fn block_units(self, units: usize) -> Self {
        Blocks { block_units: Some(units), ..self }
    }

    /// As [`Jobs::in_flight`]. The default is 4, or fewer where the budget is tight.
    pub fn in_flight(self, blocks: usize) -> Self {
        Blocks { in_flight: blocks, ..self }
    }

    /// As [`Jobs::map`], for each block once it has been uploaded.
    pub fn map<R: 'a>(
        self,
        work: impl Fn(&Device, &Block<'_, T>) -> anyhow::Result<R> + Send + Sync + 'a,
    ) -> Map<'a, R> {
        self.stream::<u8, R>(&mut [], move |device, input, _| work(device, input))
    }

    /// As [`Blocks::map`], with a block of zeros to fill, which is then downloaded to its place in
    /// `output`. That array must have a whole number of elements for each unit of the input.
    pub fn map_into<U: Element, R: 'a>(
        self,
        output: &'a mut [U],
        work: impl Fn(&Device, &Block<'_, T>, &Block<'_, U>) -> anyhow::Result<R> + Send + Sync + 'a,
    ) -> Map<'a, R> {
        if output.is_empty() && !self.input.is_empty() {
            return self.refuse(Error::invalid("the output is empty, and the input is not"));
        }
        self.stream(output, work)
    }

    fn stream<U: Element, R: 'a>(
        self,
        output: &'a mut [U],
        work: impl Fn(&Device, &Block<'_, T>, &Block<'_, U>) -> anyhow::Result<R> + Send + Sync + 'a,
    ) -> Map<'a, R> {
        let cut = match self.cut::<U>(output.len()) {
            Ok(cut) => cut,
            Err(error) => return self.refuse(error),
        };
        let (input, mut unfilled) = (self.input, output);
        let blocks = (0..cut.units).step_by(cut.block).map(move |first| {
            let core = first..cut.units.min(first + cut.block);
            let target = unfilled.split_off_mut(..core.len() * cut.output_unit);
            (core, target.expect("the lengths were checked"))
        });
        let work = move |device: &Device,
                         slots: &Vec<Slot<T, U>>,
                         job: &mut (Range<usize>, &mut _)| {
            let slot = slots.iter().cycle().find_map(Mutex::try_lock).expect("each job has one");
            let ((from, to), (core, target)) = (&*slot, job);
            let loaded = core.start.saturating_sub(cut.halo)..cut.units.min(core.end + cut.halo);
            let from = Block::new(from, &loaded, core, cut.input_unit);
            let to = Block::new(to, core, core, cut.output_unit);
            from.overwrite().upload(&input[from.range()])?;
            to.buffer.clear()?;
            let result = work(device, &from, &to)?;
            to.read().download_into(target)?;
            Ok(result)
        };
        let jobs = Jobs::new(&self.devices, blocks).in_flight(cut.in_flight);
        jobs.map_mut(move |device| Ok(cut.make_slots(device)?), work)
    }

    /// A run that gives this error and nothing else.
    fn refuse<R: 'a>(&self, error: Error) -> Map<'a, R> {
        let jobs = Jobs::new(&self.devices, iter::empty::<Infallible>());
        jobs.control().halt(error);
        jobs.map(|_, &never| match never {})
    }

    /// Finds the largest blocks that are allowed.
    fn cut<U>(&self, output_len: usize) -> Result<Cut> {
        let (len, unit) = (self.input.len(), self.unit);
        if unit == 0 || self.block_units == Some(0) {
            return Err(Error::invalid("a unit or a block cannot be empty"));
        }
        if !len.is_multiple_of(unit) {
            return Err(Error::invalid(format!("{len} elements are not whole units of {unit}")));
        }
        let units = len / unit;
        if !output_len.is_multiple_of(units) {
            return Err(Error::invalid(format!(
                "an output of {output_len} elements cannot be shared among {units} units of input"
            )));
        }
        let (output_unit, halo) = (output_len / units.max(1), self.halo.min(units));
        let unit_bytes = [unit.saturating_mul(size_of::<T>()), output_unit * size_of::<U>()];
        let slot_bytes = |block: usize| {
            let loaded = units.min(block.saturating_add(halo).saturating_add(halo));
            let sizes =
                [(loaded, unit_bytes[0]), (block, unit_bytes[1]), (loaded, self.scratch_bytes)];
            let aligned = |(count, bytes): (usize, usize)| {
                (count as u128 * bytes as u128).next_multiple_of(ALIGNMENT.into())
            };
            sizes.map(aligned).into_iter().fold(0, u128::saturating_add)
        };
        let (smallest, budget) = (slot_bytes(units.min(1)), u128::from(self.budget));
        if smallest > budget {
            return Err(Error::invalid(format!(
                "a budget of {budget} bytes is too small: a block of one unit needs {smallest}"
            )));
        }
        let whole_pages = budget - budget % u128::from(PAGE);
        let budget = if whole_pages >= smallest.max(1) { whole_pages } else { budget };
        let in_flight = (self.in_flight as u128).min(budget / smallest.max(1));

        let usual = BLOCK_BYTES / unit_bytes[0].max(unit_bytes[1]).max(1);
        let (mut block, mut most) = (1, self.block_units.unwrap_or(usual).min(units));
        while block < most {
            let middle = most - (most - block) / 2;
            match slot_bytes(middle).saturating_mul(in_flight) <= budget {
                true => block = middle,
                false => most = middle - 1,
            }
        }
        let in_flight = (in_flight as usize).min(units.div_ceil(block).max(1));
        let slot_bytes = slot_bytes(block.min(units)) as usize;
        Ok(Cut { units, block, halo, input_unit: unit, output_unit, in_flight, slot_bytes })
    }
}

/// How an array is cut. The first three count units, and the next two the elements of one.
#[derive(Clone, Copy)]
struct Cut {
    units: usize,
    block: usize,
    halo: usize,
    input_unit: usize,
    output_unit: usize,
    in_flight: usize,
    slot_bytes: usize,
}

/// The input and the output of one block in flight.
type Slot<T, U> = Mutex<(Buffer<T>, Buffer<U>)>;

impl Cut {
    fn make_slots<T: Element, U: Element>(&self, device: &Device) -> Result<Vec<Slot<T, U>>> {
        // The pool grows once for them all. One by one, it would double past the budget.
        drop(device.zeros::<u8>(self.in_flight * self.slot_bytes)?);
        let loaded = self.units.min(self.block + 2 * self.halo);
        let make = |_| {
            let input = device.zeros(loaded * self.input_unit)?.named("input block");
            let output = device.zeros(self.block * self.output_unit)?.named("output block");
            Ok(Mutex::new((input, output)))
        };
        (0..self.in_flight).map(make).collect()
    }
}

/// A part of a host array, on the device of its job.
#[derive(Debug)]
pub struct Block<'a, T> {
    buffer: &'a Buffer<T>,
    range: Range<usize>,
    core: Range<usize>,
}

impl<'a, T: Element> Block<'a, T> {
    fn new(buffer: &'a Buffer<T>, held: &Range<usize>, core: &Range<usize>, unit: usize) -> Self {
        // Each try fills it anew, so writing it does not rule out another.
        buffer.count_as_own();
        let elements = |units: &Range<usize>| units.start * unit..units.end * unit;
        Block { buffer, range: elements(held), core: elements(core) }
    }

    /// The indices in the host array of its elements, with the halo.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// The same without the halo. The cores of all blocks make up the array.
    pub fn core(&self) -> Range<usize> {
        self.core.clone()
    }

    /// How many elements it has, with the halo.
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// As [`Buffer::read`].
    pub fn read(&self) -> View<'a, T> {
        self.buffer.read().slice(..self.len())
    }

    /// As [`Buffer::write`]. What is written to an input block does not go back to the host.
    pub fn write(&self) -> View<'a, T> {
        self.buffer.write().slice(..self.len())
    }

    /// As [`Buffer::overwrite`].
    pub fn overwrite(&self) -> View<'a, T> {
        self.buffer.overwrite().slice(..self.len())
    }
}
