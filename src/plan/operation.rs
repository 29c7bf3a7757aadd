//! What the planner hands to the workers.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Access, Claim, Fence, Fences, Transfer};
use crate::error::Error;

/// One step of one lane. It waits only on operations with lower numbers.
pub(crate) struct Operation<T> {
    pub fence: Fence,
    pub waits: Fences,
    /// The tracked memory that it touches: for a task, one access for each of its views.
    pub accesses: SmallVec<Access, 4>,
    pub work: Work<T>,
    pub observer: Option<Arc<dyn Observer>>,
    /// Keeps alive the memory that no pool owns.
    pub owners: SmallVec<Owner, 1>,
}

impl<T> Operation<T> {
    /// For one that a panic of its worker has left behind, as dropping it would count as success.
    pub fn abandon(&self) {
        self.observer.iter().for_each(|observer| observer.fail(&Error::Closed));
    }

    pub fn map_task<U>(self, map: impl FnOnce(T) -> U) -> Operation<U> {
        let Operation { fence, waits, accesses, work, observer, owners } = self;
        let work = match work {
            Work::Nothing => Work::Nothing,
            Work::Report(device) => Work::Report(device),
            Work::Zero => Work::Zero,
            Work::Copy(transfer) => Work::Copy(transfer),
            Work::Task(task) => Work::Task(map(task)),
        };
        Operation { fence, waits, accesses, work, observer, owners }
    }
}

pub(crate) enum Work<T> {
    /// Only its waits and accesses matter.
    Nothing,
    /// Tells its observer of a failure in its lane that involves this device, and that nobody has
    /// been told of.
    Report(usize),
    /// Zeroes its one access.
    Zero,
    /// An end that has no access is the caller's memory.
    Copy(Transfer),
    /// Work that the planner does not look into.
    Task(T),
}

/// Somebody who waits for operations. They have all ended when the last reference is dropped.
pub(crate) trait Observer: Send + Sync {
    fn fail(&self, error: &Error);
}

/// Frees memory when it is dropped.
pub(crate) type Owner = Arc<dyn Send + Sync>;

/// Whoever runs the operations.
pub(crate) trait Executor {
    type Task;

    fn push(&mut self, operation: Operation<Self::Task>, claims: &[Claim]);
    fn is_done(&self, fence: Fence) -> bool;
    /// Whether a fault has made the device's memory unreachable.
    fn is_lost(&self, device: usize) -> bool;
}
