//! Follows the work that one thread submits: when it ends, whether it fails, and what it writes.

use std::cell::RefCell;
use std::sync::Arc;

use super::engine::Planner;
use super::pending::Completion;
use super::{Buffer, Device, Engine, Pending};
use crate::plan::Witness;

/// The planner borrows the witness for the length of each call.
struct Seat {
    engine: *const Engine,
    witness: Option<Box<Witness>>,
}

thread_local! {
    static SEAT: RefCell<Option<Seat>> = const { RefCell::new(None) };
}

/// What [`Device::witness`] saw.
pub(crate) struct Witnessed {
    /// Resolves when the work has ended, with its first failure.
    pub finished: Pending<()>,
    /// Whether the work writes a buffer that it did not make, or a module's variable.
    pub has_written_others: bool,
}

impl Device {
    /// Follows what `code` submits from this thread, to any device of the runtime. `code` must not
    /// panic, nor call this again.
    pub(crate) fn witness<R>(&self, code: impl FnOnce() -> R) -> (R, Witnessed) {
        let (observer, finished) = Completion::of(|| Ok(()));
        let witness = Some(Box::new(Witness::new(observer)));
        SEAT.set(Some(Seat { engine: Arc::as_ptr(&self.engine), witness }));
        let value = code();
        let witness = SEAT.take().and_then(|seat| seat.witness);
        let has_written_others = witness.is_none_or(|witness| witness.has_written_others);
        (value, Witnessed { finished, has_written_others })
    }
}

impl<T> Buffer<T> {
    /// Has this thread's witness count it as made by the work that it follows.
    pub(crate) fn count_as_own(&self) {
        let engine = &self.storage.engine;
        if let (Some(block), Some(mut witness)) = (self.storage.block, engine.take_witness()) {
            witness.own(block);
            put_back(witness);
        }
    }
}

impl Engine {
    /// Runs `plan` before this thread's witness, if it has one.
    pub(super) fn witnessed<R>(
        &self,
        planner: &mut Planner,
        plan: impl FnOnce(&mut Planner) -> R,
    ) -> R {
        let Some(witness) = self.take_witness() else { return plan(planner) };
        let (planned, witness) = planner.before_witness(witness, plan);
        put_back(witness);
        planned
    }

    fn take_witness(&self) -> Option<Box<Witness>> {
        let take = |seat: &RefCell<Option<Seat>>| {
            seat.borrow_mut()
                .as_mut()
                .filter(|seat| std::ptr::eq(seat.engine, self))?
                .witness
                .take()
        };
        // Handles are also used by the destructors of other thread-local values.
        SEAT.try_with(take).ok().flatten()
    }
}

fn put_back(witness: Box<Witness>) {
    SEAT.with_borrow_mut(|seat| seat.as_mut().expect("it was taken").witness = Some(witness));
}
