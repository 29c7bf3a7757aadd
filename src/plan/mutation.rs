//! Lets tests make the planner forget one kind of wait, to prove that they would notice.

use super::history::Hazard;
use super::{Backing, Executor, Planner};

#[derive(Clone, Copy, Debug)]
pub(crate) struct WaitKind {
    hazard: Hazard,
    in_ring: bool,
}

impl WaitKind {
    pub const ALL: [WaitKind; 6] = [
        WaitKind { hazard: Hazard::ReadAfterWrite, in_ring: false },
        WaitKind { hazard: Hazard::WriteAfterRead, in_ring: false },
        WaitKind { hazard: Hazard::WriteAfterWrite, in_ring: false },
        WaitKind { hazard: Hazard::Reuse, in_ring: false },
        WaitKind { hazard: Hazard::ReadAfterWrite, in_ring: true },
        WaitKind { hazard: Hazard::WriteAfterRead, in_ring: true },
    ];

    pub(super) fn covers(self, hazard: Hazard, backing: &Backing) -> bool {
        self.hazard == hazard && self.in_ring == matches!(backing, Backing::Ring(_))
    }
}

impl<E: Executor> Planner<E> {
    pub fn forget_waits(&mut self, kind: WaitKind) {
        self.sequence.forgotten = Some(kind);
    }
}
