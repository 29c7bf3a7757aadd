//! Where each lane of a warp is in its kernel, and which run next.

use crate::driver::sim::interpreter::registers::Mask;

/// Lanes that are at one operation.
#[derive(Clone, Copy)]
pub(super) struct Group {
    pub op: usize,
    pub mask: Mask,
}

impl Group {
    pub fn next(self) -> Group {
        Group { op: self.op + 1, ..self }
    }
}

/// Each lane that is alive and not running is in one of the lists.
#[derive(Default)]
pub(super) struct Lanes {
    pub alive: Mask,
    /// Those furthest behind are last, and run first. So lanes that have parted meet again.
    ready: Vec<Group>,
    /// They may be waiting in a loop for others, and sit out the rest of the warp's turn.
    pub resting: Vec<Group>,
    /// At a shuffle or a vote whose other members have not come.
    pub gathering: Vec<Group>,
    /// At the barrier with this number.
    pub barred: Vec<(Group, usize)>,
}

impl Lanes {
    pub fn start(&mut self, group: Group) {
        self.alive = group.mask;
        self.ready.clear();
        self.resting.clear();
        self.gathering.clear();
        self.barred.clear();
        self.ready.push(group);
    }

    pub fn can_run(&self) -> bool {
        !self.ready.is_empty()
    }

    #[inline]
    pub fn make_ready(&mut self, group: Group) {
        if group.mask == 0 {
            return;
        }
        match self.ready.iter().rposition(|other| other.op >= group.op) {
            Some(at) if self.ready[at].op == group.op => self.ready[at].mask |= group.mask,
            ahead => self.ready.insert(ahead.map_or(0, |at| at + 1), group),
        }
    }

    /// The group to run, and the operation at which it has caught up with another.
    #[inline]
    pub fn take(&mut self) -> Option<(Group, usize)> {
        let group = self.ready.pop()?;
        Some((group, self.ready.last().map_or(usize::MAX, |next| next.op)))
    }

    pub fn end_turn(&mut self) {
        while let Some(group) = self.resting.pop() {
            self.make_ready(group);
        }
    }
}
