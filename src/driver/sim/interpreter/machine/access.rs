//! Loads, stores and atomics, each checked before it is made.

use super::lanes::Group;
use super::races::{Race, Touch};
use super::regions::{Owner, Region};
use super::warp::{POLL, Turn};
use super::word::{Word, with_word};
use super::{Fault, Halt, Step, counted};
use crate::driver::sim::interpreter::code::{Action, Op, Space, Transfer};
use crate::driver::sim::interpreter::math::{Formula, Integer, Style, extend};
use crate::driver::sim::interpreter::registers::{
    Class, LANES, Mask, Register, Row, first, mask_where, members,
};
use crate::plan::Mode;

/// An address that misses a view by no more than this is an overrun, whatever else lies there.
const OVERRUN: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Read,
    Write,
    Update,
}

/// One operation's use of memory.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub verb: Verb,
    pub transfer: &'a Transfer,
    pub op: usize,
}

/// Lanes whose accesses lie in one region, and have been checked.
pub(super) struct Reach {
    region: Region,
    mask: Mask,
    /// From the start of the region. A lane that is not in the mask has the offset of one that is.
    offsets: Row<u64>,
    /// The host address of the region.
    base: u64,
}

impl Request<'_> {
    /// "read 4 bytes"
    fn deed(&self) -> String {
        let verb = match self.verb {
            Verb::Read => "read",
            Verb::Write => "wrote",
            Verb::Update => "atomically updated",
        };
        format!("{verb} {}", counted(self.transfer.bytes() as u64, "byte"))
    }
}

impl Turn<'_> {
    #[inline(never)]
    pub fn load(&mut self, op: &Op, transfer: &Transfer, group: Group) -> Step {
        let request = Request { verb: Verb::Read, transfer, op: group.op };
        let addresses = self.addresses(op.inputs()[0], transfer);
        self.each_reach(request, &addresses, group.mask, |turn, reach| {
            let (bytes, signed) = (transfer.element.bytes(), transfer.element.is_signed());
            let (registers, mut base) = (&mut turn.warp.registers, reach.base);
            for &output in op.outputs() {
                with_word!(bytes, W => {
                    // SAFETY: every lane's offset has been checked.
                    let read = |lane: usize| unsafe { W::load(base.wrapping_add(reach.offsets[lane])) };
                    if signed && size_of::<W>() < 8 {
                        registers.fill(output, reach.mask, |lane| extend(read(lane), size_of::<W>(), true));
                    } else {
                        registers.fill(output, reach.mask, read);
                    }
                });
                base += bytes as u64;
            }
            0
        })
    }

    #[inline(never)]
    pub fn store(&mut self, op: &Op, transfer: &Transfer, group: Group) -> Step {
        let request = Request { verb: Verb::Write, transfer, op: group.op };
        let addresses = self.addresses(op.inputs()[0], transfer);
        self.each_reach(request, &addresses, group.mask, |turn, reach| {
            let (bytes, mut base, mut changed) = (transfer.element.bytes(), reach.base, 0);
            let is_shared = reach.is_shared();
            for &input in &op.inputs()[1..] {
                let values = turn.warp.registers.row(input);
                with_word!(bytes, W => for lane in members(reach.mask) {
                    let address = base.wrapping_add(reach.offsets[lane]);
                    // SAFETY: the offset has been checked.
                    unsafe {
                        if is_shared {
                            changed |= Mask::from(W::load(address) as W != values[lane] as W) << lane;
                        }
                        W::store(address, values[lane]);
                    }
                });
                base += bytes as u64;
            }
            changed
        })
    }

    #[inline(never)]
    pub fn update(&mut self, op: &Op, transfer: &Transfer, formula: Formula, group: Group) -> Step {
        let request = Request { verb: Verb::Update, transfer, op: group.op };
        let addresses = self.addresses(op.inputs()[0], transfer);
        self.each_reach(request, &addresses, group.mask, |turn, reach| {
            let (registers, mut changed) = (&mut turn.warp.registers, 0);
            let formula = match formula {
                // Only the atomics of global memory flush subnormal values.
                Formula::Float(operation, ty, _) if reach.is_shared() => {
                    Formula::Float(operation, ty, Style::default())
                }
                _ => formula,
            };
            for lane in members(reach.mask) {
                let input = |at| op.inputs().get(at).map_or(0, |&it| registers.get(it, lane));
                let (b, c) = (input(1), input(2));
                let new = |old: u64| match formula {
                    Formula::Integer(Integer::Add, _) => old.wrapping_add(b),
                    _ => formula.evaluate([old, b, c, 0]).0,
                };
                let address = reach.base.wrapping_add(reach.offsets[lane]);
                // SAFETY: the offset has been checked.
                let old = with_word!(transfer.bytes(), W => unsafe { W::update(address, new) });
                changed |= 1 << lane;
                op.outputs().iter().for_each(|&output| registers.set(output, lane, old));
            }
            changed
        })
    }

    /// Reads one value at a generic address, as a load by this lane would.
    pub fn peek(&mut self, lane: usize, op: usize, address: u64, bytes: u8) -> Step<u64> {
        let element = crate::ptx::Type::new(crate::ptx::Kind::Bits, 8 * bytes);
        let transfer = &Transfer::plain(Space::Generic, 0, element);
        let (request, mut value) = (Request { verb: Verb::Read, transfer, op }, 0);
        self.each_reach(request, &Row([address; LANES]), 1 << lane, |_, reach| {
            // SAFETY: the offset has been checked.
            value = with_word!(bytes, W => unsafe { W::load(reach.base + reach.offsets[lane]) });
            0
        })?;
        Ok(value)
    }

    #[inline(always)]
    fn addresses(&self, base: Register, transfer: &Transfer) -> Row<u64> {
        let registers = &self.warp.registers;
        if base.class() == Class::Wide {
            let base = registers.wide(base);
            Row::from_fn(|lane| base[lane].wrapping_add_signed(transfer.offset))
        } else {
            let base = registers.narrow(base);
            Row::from_fn(|lane| base[lane].wrapping_add(transfer.offset as u32).into())
        }
    }

    /// Calls `access` once for each region that lanes use. It says which lanes changed memory.
    #[inline(always)]
    fn each_reach(
        &mut self,
        request: Request<'_>,
        addresses: &Row<u64>,
        mut rest: Mask,
        mut access: impl FnMut(&mut Self, &Reach) -> Mask,
    ) -> Step {
        while rest != 0 {
            let mut reach = self.reach(request, addresses, rest)?;
            self.permit(request, &mut reach)?;
            let changed = access(self, &reach);
            if reach.is_shared() && !request.transfer.is_speculative {
                self.watch(request, &reach, changed)?;
            }
            rest &= !reach.mask;
        }
        if request.transfer.signals {
            self.common.races.signal(self.index, request.verb != Verb::Read);
            self.warp.patience = self.warp.patience.saturating_sub(self.poll_cost(request));
        }
        Ok(())
    }

    /// Sums and counters are common in loops that wait for nothing.
    fn poll_cost(&self, request: Request<'_>) -> u32 {
        match self.launch.kernel.ops[request.op].action {
            Action::Load(_)
            | Action::Atomic(_, Formula::Integer(Integer::Replace | Integer::ReplaceIfEqual, _)) => {
                POLL
            }
            _ => 1,
        }
    }

    /// Finds the region of the first lane, and the other lanes that use it.
    #[inline(always)]
    fn reach(&mut self, request: Request<'_>, addresses: &Row<u64>, mask: Mask) -> Step<Reach> {
        let (lane, bytes) = (first(mask), request.transfer.bytes() as u64);
        let (space, window) = match request.transfer.space {
            Space::Generic => {
                let space = Space::containing(addresses[lane]);
                (space, space.window())
            }
            space => (space, 0),
        };
        let address = addresses[lane] - window;
        let found = self.find_region(space, |region| region.holds(address, bytes));
        let Some(region) = found.filter(|_| address & (bytes - 1) == 0) else {
            return Err(self.miss(request, lane, space, address));
        };

        // The top bit is set for a lane that lies outside, and a low one if it is misaligned.
        let (start, last) = (region.start + window, region.bytes - bytes);
        let flaws = |address: u64| {
            let offset = address.wrapping_sub(start);
            (offset | last.wrapping_sub(offset)) & 1 << 63 | address & (bytes - 1)
        };
        let offsets = Row::from_fn(|lane| addresses[lane].wrapping_sub(start));
        let mut reach = Reach { region, mask, offsets, base: 0 };
        if addresses.iter().fold(0, |all, &address| all | flaws(address)) != 0 {
            let sound = mask_where(|lane| flaws(addresses[lane]) == 0);
            members(!sound).for_each(|other| reach.offsets[other] = address - region.start);
            reach.mask &= sound;
        }
        Ok(reach)
    }

    /// Checks that the region allows the access, and finds its host address.
    #[inline(always)]
    fn permit(&mut self, request: Request<'_>, reach: &mut Reach) -> Step {
        let writes = request.verb != Verb::Read;
        let refusal = match reach.region.owner {
            Owner::View(view) => return self.permit_view(request, reach, view),
            Owner::Variable(index) => {
                reach.base = reach.region.start;
                (writes && self.launch.code.variables[index].is_constant).then_some("is constant")
            }
            Owner::SharedVariable(_) | Owner::DynamicShared => {
                reach.base = self.common.shared.address() + reach.region.start;
                None
            }
            Owner::Local => {
                let stride = self.warp.stacks.stride as u64;
                (0..LANES).for_each(|lane| reach.offsets[lane] += lane as u64 * stride);
                reach.base = self.warp.stacks.memory.address();
                None
            }
            Owner::Arguments => {
                reach.base = self.common.arguments.address();
                writes.then_some("are constant")
            }
        };
        refusal.map_or(Ok(()), |reason| Err(self.refuse(request, reach, first(reach.mask), reason)))
    }

    #[inline(always)]
    fn permit_view(&mut self, request: Request<'_>, reach: &mut Reach, view: usize) -> Step {
        reach.base = reach.region.start;
        let views = &self.launch.views;
        if request.verb != Verb::Read && views.mode(view) == Mode::Read {
            return Err(self.refuse(request, reach, first(reach.mask), "was passed as `read`"));
        }
        if request.verb == Verb::Update
            && views.mode(view) == Mode::Shared
            && !request.transfer.is_system_wide
        {
            let reason = "is `shared` between devices and needs system-scope atomics such as `atomicAdd_system`";
            return Err(self.refuse(request, reach, first(reach.mask), reason));
        }
        if request.verb == Verb::Write {
            self.note_store(Group { op: request.op, mask: reach.mask });
        }
        let Some(written) = views.written(view) else { return Ok(()) };
        let bytes = request.transfer.bytes() as u64;
        let range = |lane: usize| reach.offsets[lane]..reach.offsets[lane] + bytes;
        if request.verb == Verb::Write {
            // Neighbouring lanes mostly write neighbouring bytes, which are noted at once.
            let mut run = 0..0;
            for next in members(reach.mask).map(range) {
                if next.start == run.end {
                    run.end = next.end;
                } else {
                    written.insert(std::mem::replace(&mut run, next));
                }
            }
            written.insert(run);
        } else if let Some(lane) = members(reach.mask).find(|&lane| !written.has_any(range(lane))) {
            let reason = "was passed as `overwrite`, before anything was written there";
            return Err(self.refuse(request, reach, lane, reason));
        }
        Ok(())
    }

    #[inline(always)]
    fn watch(&mut self, request: Request<'_>, reach: &Reach, changed: Mask) -> Step {
        let group = Group { op: request.op, mask: reach.mask };
        let touch = Touch::new(self.index, group, request.transfer);
        let addresses =
            Row::from_fn(|lane| (reach.offsets[lane] as u32) + reach.region.start as u32);
        let race = match request.verb {
            Verb::Read => self.common.races.read(touch, &addresses),
            _ => self.common.races.write(touch, &addresses, changed),
        };
        race.map_err(|race| self.report_race(request, reach, race))
    }

    #[cold]
    fn report_race(&self, request: Request<'_>, reach: &Reach, race: Race) -> Halt {
        let reason = format!(
            "thread {} {} at {} with no barrier in between",
            self.launch.thread_name(race.thread),
            if race.wrote { "wrote" } else { "read" },
            self.launch.source(race.op),
        );
        self.refuse(request, reach, race.lane, &reason)
    }

    #[cold]
    fn refuse(&self, request: Request<'_>, reach: &Reach, lane: usize, reason: &str) -> Halt {
        let (place, _) = self.describe(&reach.region, reach.region.start + reach.offsets[lane]);
        self.fault(lane, request.op, format!("{} at {place}, which {reason}", request.deed()))
    }

    /// Explains an access that is misaligned, or lies in no region.
    #[cold]
    fn miss(&self, request: Request<'_>, lane: usize, space: Space, address: u64) -> Halt {
        let (deed, bytes) = (request.deed(), request.transfer.bytes() as u64);
        // A negative offset in shared memory has only 32 bits.
        let address = if space == Space::Global { address } else { extend(address, 4, true) };
        let nearest = self.nearest_region(space, address);
        let place = match nearest.map(|region| (region, self.describe(&region, address))) {
            Some((region, (place, _))) if region.holds(address, bytes) => {
                format!("at {place}, which is not aligned to {bytes} bytes")
            }
            _ if space == Space::Global && address < 1 << 20 => {
                format!("at byte {address} of a null pointer, such as an empty view")
            }
            Some((_, (place, size))) => format!("at {place}, which has {size}"),
            None => format!("at address {address:#x}, which is in none of its views"),
        };
        let is_stray =
            space == Space::Global && nearest.is_none_or(|it| it.distance(address) > OVERRUN);
        Halt::Fault(Box::new(Fault {
            deed: format!("{deed} {place}"),
            thread: self.thread(lane),
            op: request.op,
            stray: is_stray.then_some((deed, address)),
        }))
    }
}

impl Reach {
    #[inline(always)]
    fn is_shared(&self) -> bool {
        matches!(self.region.owner, Owner::SharedVariable(_) | Owner::DynamicShared)
    }
}
