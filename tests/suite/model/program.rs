//! Makes up a program as it goes, gives it to a runtime and to the model, and compares them.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use multigpu::topology::Route;
use multigpu::{Buffer, Device, Error, Grid, Mode, Pending, Replay, Rows, Sharded, Split, View};

use super::batch::Stage;
use super::step::{self, Memory, Slice, Step};

const ACTIONS: usize = 40;
const MAX_LEN: usize = 400;
const MAX_ARRAYS: usize = 6;

enum Array {
    One(Buffer<u32>),
    Sharded(Sharded<u32>),
    Dropped,
}

/// A download with what it must give, or `None` for an error.
type Download = (Pending<Vec<u32>>, Option<Vec<u32>>);

pub struct Program<'a> {
    stage: &'a Stage<'a>,
    random: Rng,
    may_fail: bool,
    arrays: Vec<Array>,
    memory: Memory,
    replays: Vec<(Replay, Vec<Step>)>,
    downloads: Vec<Download>,
}

impl<'a> Program<'a> {
    pub fn check(stage: &'a Stage<'a>, seed: u64) -> Result<()> {
        let mut random = Rng::with_seed(seed);
        let (may_fail, (arrays, memory, replays, downloads)) =
            (random.u8(..3) == 0, <_>::default());
        let mut program = Program { stage, random, may_fail, arrays, memory, replays, downloads };
        for _ in 0..ACTIONS {
            let outcome = program.act();
            let is_refused = |error: &anyhow::Error| {
                stage.is_tight && matches!(error.downcast_ref(), Some(Error::OutOfMemory { .. }))
            };
            // The model has not been told, so a refused call must have changed nothing.
            let counter = if outcome.as_ref().is_err_and(is_refused) {
                &stage.refused
            } else {
                outcome.map(|()| &stage.accepted)?
            };
            counter.fetch_add(1, Ordering::Relaxed);
        }
        for array in program.live() {
            let mut start = 0;
            for run in program.memory[array].clone().chunk_by(|a, b| a.is_some() == b.is_some()) {
                program.download(&Slice { array, range: start..start + run.len() });
                start += run.len();
            }
        }
        program.arrays.clear();
        program.compare()
    }

    fn act(&mut self) -> Result<()> {
        let live = self.live();
        if live.len() < 2 || (live.len() < MAX_ARRAYS && self.random.u8(..6) == 0) {
            return self.create();
        }
        let slice = self.slice();
        match self.random.u8(..40) {
            0..3 => self.arrays[slice.array] = Array::Dropped,
            3..6 => self.download(&slice),
            6..9 => self.upload(&slice)?,
            9 => self.compare()?,
            10 => self.reshape(slice.array)?,
            11 => self.add_to(&self.stage.tally, &self.stage.total)?,
            12..14 if self.may_fail => self.fail(&slice)?,
            14..16 => self.record()?,
            16..22 if !self.replays.is_empty() => {
                let index = self.random.usize(..self.replays.len());
                let (replay, steps) = &self.replays[index];
                replay.run()?;
                step::replay(steps, &mut self.memory);
                if self.random.u8(..5) == 0 {
                    self.replays.remove(index);
                }
            }
            _ => {
                let step = self.step(false)?;
                self.submit(&step)?;
                step.apply(&mut self.memory);
            }
        }
        Ok(())
    }

    fn create(&mut self) -> Result<()> {
        let len = if self.random.u8(..8) == 0 {
            self.random.usize(..4)
        } else {
            self.random.usize(..MAX_LEN)
        };
        let values = if self.random.bool() { self.values(len) } else { vec![0; len] };
        let rt = self.stage.rt;
        let array = match self.random.u8(..6) {
            0 => Array::One(rt.host_buffer(values.clone())?),
            1 | 2 => Array::Sharded(rt.sharded_zeros(&self.split(), len)?),
            _ => Array::One(self.device().zeros(len)?),
        };
        self.arrays.push(array);
        self.memory.push(values.iter().copied().map(Some).collect());
        if values.iter().any(|&value| value != 0) {
            let all = Slice { array: self.arrays.len() - 1, range: 0..len };
            self.view(&all, Mode::Overwrite).upload_vec(values)?;
        }
        Ok(())
    }

    fn upload(&mut self, slice: &Slice) -> Result<()> {
        let (values, waits) = (self.values(slice.len()), self.random.u8(..4) == 0);
        let view = self.view(slice, Mode::Overwrite);
        if waits {
            view.upload(&values)?
        } else {
            view.upload_vec(values.clone())?
        }
        slice.of(&mut self.memory).iter_mut().zip(values).for_each(|(old, new)| *old = Some(new));
        Ok(())
    }

    fn download(&mut self, slice: &Slice) {
        let pending = self.view(slice, Mode::Read).download();
        self.downloads.push((pending, slice.values(&self.memory)));
    }

    fn compare(&mut self) -> Result<()> {
        for (pending, expected) in self.downloads.drain(..) {
            match (pending.wait(), expected) {
                (Ok(found), Some(expected)) if found == expected => {}
                (Err(Error::Closure { .. }), None) => {}
                (found, expected) => bail!("the model has {expected:?}, and the runtime {found:?}"),
            }
        }
        Ok(())
    }

    fn fail(&mut self, slice: &Slice) -> Result<()> {
        let device = self.device();
        device.run::<_, ()>(self.view(slice, Mode::Overwrite), |_, _| bail!("it was told to"))?;
        slice.of(&mut self.memory).fill(None);
        Ok(())
    }

    /// Uses a buffer that the programs of other threads use too.
    fn add_to(&mut self, tally: &Buffer<u32>, total: &AtomicU32) -> Result<()> {
        let (len, amount) = (tally.len(), self.random.u32(..1000));
        // SAFETY: it touches the first `len` elements.
        unsafe { self.device().launch(&self.stage.add, grid(len), (tally.write(), len, amount))? };
        total.fetch_add(amount, Ordering::Relaxed);
        Ok(())
    }

    fn reshape(&mut self, array: usize) -> Result<()> {
        let (mut len, split) = (self.memory[array].len(), self.split());
        let device = self.device();
        let home = (self.random.u8(..4) > 0).then_some(device);
        match &mut self.arrays[array] {
            Array::One(buffer) if buffer.device() != home => buffer.move_to(home)?,
            Array::One(buffer) => {
                len += 7;
                buffer.resize(len)?
            }
            Array::Sharded(sharded) => {
                len = self.random.usize(..MAX_LEN);
                sharded.resize(&split, len)?
            }
            Array::Dropped => unreachable!("a live array was chosen"),
        }
        self.memory[array].resize(len, Some(0));
        let uses_it = |(_, steps): &mut (Replay, Vec<Step>)| {
            let mut slices = steps.iter().flat_map(|step| step.read().iter().chain(step.written()));
            slices.any(|slice| slice.array == array && slice.len() > 0)
        };
        for (replay, _) in self.replays.extract_if(.., uses_it) {
            ensure!(matches!(replay.run(), Err(Error::Invalid { .. })), "a stale replay ran");
        }
        Ok(())
    }

    fn record(&mut self) -> Result<()> {
        let count = self.random.usize(..7);
        let mut steps = (0..count).map(|_| self.step(true)).collect::<Result<Vec<_>>>()?;
        steps.retain(|step| step.written()[0].len() > 0);
        let replay =
            self.stage.rt.record(|| steps.iter().try_for_each(|step| self.submit(step)))?;
        self.replays.push((replay, steps));
        Ok(())
    }

    fn step(&mut self, is_recorded: bool) -> Result<Step> {
        loop {
            let (device, first, salt) = (self.device().index(), self.slice(), self.random.u32(..));
            let is_whole = |slice: &Slice| matches!(self.arrays[slice.array], Array::One(_));
            let step = match self.random.u8(..16) {
                0 => Some(Step::Clear(Slice { range: 0..self.memory[first.array].len(), ..first })),
                // Which of the gaps between its rows a failed replay poisons is left open.
                1 if is_whole(&first) && !(is_recorded && self.may_fail) => self.copy_rows(first),
                2..4 if self.can_share(device, &first)? => {
                    Some(Step::AddAtOnce { device, shared: first, amount: salt })
                }
                4..8 => {
                    let count = if self.random.u8(..3) == 0 { self.random.usize(2..4) } else { 1 };
                    let targets = (0..count).map(|_| self.slice_of_len(first.len()));
                    targets
                        .collect::<Option<_>>()
                        .map(|targets| Step::Copy { from: first, targets })
                }
                _ => {
                    let (overwrites, inputs) = (self.random.bool(), [self.slice(), self.slice()]);
                    Some(Step::Mix { device, out: first, overwrites, inputs, salt })
                }
            };
            if let Some(step) = step.filter(Step::is_valid) {
                return Ok(step);
            }
        }
    }

    fn copy_rows(&mut self, from: Slice) -> Option<Step> {
        let len = self.random.usize(1..90);
        let [from_pitch, to_pitch] = [(); 2].map(|()| len + self.random.usize(..9));
        let count = from.len().checked_sub(len)? / from_pitch + 1;
        let to = self.slice_of_len((count - 1) * to_pitch + len)?;
        let start = from.range.start;
        let from = Slice { range: start..start + (count - 1) * from_pitch + len, ..from };
        let rows = Rows { count, len, from_pitch, to_pitch };
        matches!(self.arrays[to.array], Array::One(_)).then_some(Step::CopyRows { from, to, rows })
    }

    /// Launches that share a range are not ordered, so neither is the poison that they spread.
    fn can_share(&self, device: usize, slice: &Slice) -> Result<bool> {
        let Array::One(buffer) = &self.arrays[slice.array] else { return Ok(false) };
        let Some(home) = buffer.device().map(Device::index) else { return Ok(false) };
        Ok(slice.values(&self.memory).is_some()
            && self.stage.rt.topology().link(device, home).native_atomics
            && self.stage.rt.route(device, home)?.route() == Route::Direct)
    }

    fn submit(&self, step: &Step) -> multigpu::Result<()> {
        let (Stage { rt, mix, add_at_once, .. }, read) =
            (self.stage, |it| self.view(it, Mode::Read));
        match step {
            Step::Mix { device, out, overwrites, inputs: [a, b], salt } => {
                let view = self.view(out, if *overwrites { Mode::Overwrite } else { Mode::Write });
                let (n, reads_out) = (out.len(), u32::from(!overwrites));
                let arguments = (view, n, read(a), a.len(), read(b), b.len(), *salt, reads_out);
                // SAFETY: it is given the length of each view.
                unsafe { rt.devices()[*device].launch(mix, grid(n), arguments) }
            }
            Step::AddAtOnce { device, shared, amount } => {
                let arguments = (self.view(shared, Mode::Shared), shared.len(), *amount);
                // SAFETY: as above.
                unsafe { rt.devices()[*device].launch(add_at_once, grid(shared.len()), arguments) }
            }
            Step::Copy { from, targets } => {
                let targets = targets.iter().map(|to| self.view(to, Mode::Overwrite));
                rt.copy_to_all(read(from), targets)
            }
            Step::CopyRows { from, to, rows } => {
                rt.copy_rows(read(from), self.view(to, Mode::Write), *rows)
            }
            Step::Clear(all) => match &self.arrays[all.array] {
                Array::One(buffer) => buffer.clear(),
                Array::Sharded(sharded) => sharded.clear(),
                Array::Dropped => unreachable!("a live array was chosen"),
            },
        }
    }

    fn view(&self, slice: &Slice, mode: Mode) -> View<'_, u32> {
        let whole = match (&self.arrays[slice.array], mode) {
            (Array::One(buffer), Mode::Read) => buffer.read(),
            (Array::One(buffer), Mode::Write) => buffer.write(),
            (Array::One(buffer), Mode::Overwrite) => buffer.overwrite(),
            (Array::One(buffer), _) => buffer.shared(),
            (Array::Sharded(sharded), Mode::Read) => sharded.read(),
            (Array::Sharded(sharded), Mode::Write) => sharded.write(),
            (Array::Sharded(sharded), _) => sharded.overwrite(),
            (Array::Dropped, _) => unreachable!("a live array was chosen"),
        };
        whole.slice(slice.range.clone())
    }

    fn live(&self) -> Vec<usize> {
        (0..self.arrays.len()).filter(|&at| !matches!(self.arrays[at], Array::Dropped)).collect()
    }

    /// Ranges that recur meet their caches again, so some are whole arrays and halves.
    fn slice(&mut self) -> Slice {
        let array = self.random.choice(self.live()).expect("there are two arrays");
        let len = self.memory[array].len();
        let [a, b] = [(); 2].map(|()| self.random.usize(..=len));
        let ranges: [Range<usize>; 4] = [0..len, 0..len / 2, len / 2..len, a.min(b)..a.max(b)];
        Slice { array, range: ranges[self.random.usize(..6).min(3)].clone() }
    }

    fn slice_of_len(&mut self, len: usize) -> Option<Slice> {
        let array = self.slice().array;
        let start = self.random.usize(..=self.memory[array].len().checked_sub(len)?);
        Some(Slice { array, range: start..start + len })
    }

    fn device(&mut self) -> &'a Device {
        self.random.choice(self.stage.rt.devices()).expect("there is a device")
    }

    fn split(&mut self) -> Split {
        let heavy = self.device().index();
        let devices = 0..self.stage.rt.devices().len();
        Split::by_weight(devices.map(|at| f64::from(self.random.u8(..3) + u8::from(at == heavy))))
    }

    fn values(&mut self, len: usize) -> Vec<u32> {
        (0..len).map(|_| self.random.u32(..)).collect()
    }
}

fn grid(len: usize) -> Grid {
    Grid::cover_3d([len, 1, 1], [128, 1, 1])
}
