//! Follows the work that one submitter plans, among that of all the others.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{BlockId, Observer};
use crate::error::Error;

/// Observes every operation that is planned while the planner has it, and notes what is written.
pub(crate) struct Witness {
    observer: Arc<dyn Observer>,
    /// The buffers that the submitter may write without others seeing it, in order.
    own: SmallVec<BlockId, 8>,
    pub has_written_others: bool,
}

impl Witness {
    pub fn new(observer: Arc<dyn Observer>) -> Witness {
        Witness { observer, own: SmallVec::new(), has_written_others: false }
    }

    pub fn own(&mut self, buffer: BlockId) {
        self.own.insert(self.own.partition_point(|&other| other < buffer), buffer);
    }

    pub(super) fn see_write(&mut self, buffer: BlockId) {
        self.has_written_others |= self.own.binary_search(&buffer).is_err();
    }

    /// The observer for an operation that may have one already.
    pub(super) fn join(&self, other: Option<Arc<dyn Observer>>) -> Arc<dyn Observer> {
        match other {
            // Ours lets go first, so that whoever the other wakes need not wait again for it.
            Some(other) => Arc::new([self.observer.clone(), other]),
            None => self.observer.clone(),
        }
    }
}

impl Observer for [Arc<dyn Observer>; 2] {
    fn fail(&self, error: &Error) {
        self.iter().for_each(|observer| observer.fail(error));
    }
}
