//! An operation whose work the application enqueues, on its own thread and in its own stream.
//!
//! When its turn comes, the application's stream is made to wait for the lane's. The lane then
//! starts nothing until the loan is back, and goes on by waiting for the application's stream.

use std::sync::{Arc, OnceLock};

use super::{Crew, Workspace};
use crate::driver::{Event, Stream};
use crate::error::{Error, Result};
use crate::plan::Access;

/// The worker's side.
pub(crate) struct Loan {
    theirs: Stream,
    /// `None` once it is out.
    offer: Option<oneshot::Sender<(Event, Vec<Access>)>>,
    back: Arc<OnceLock<Result<Event>>>,
}

/// The application's side, before the loan is out.
pub(crate) struct Offer {
    theirs: Stream,
    offer: oneshot::Receiver<(Event, Vec<Access>)>,
    back: Arc<OnceLock<Result<Event>>>,
}

impl Loan {
    pub fn to(theirs: Stream) -> (Loan, Offer) {
        let ((sender, offer), back) = (oneshot::channel(), Arc::default());
        (
            Loan { theirs, offer: Some(sender), back: Arc::clone(&back) },
            Offer { theirs, offer, back },
        )
    }

    pub(super) fn has_been_lent(&self) -> bool {
        self.offer.is_none()
    }

    pub(super) fn is_back(&self) -> bool {
        self.back.get().is_some()
    }

    /// `ours` has been made to wait for the operation's waits. `event` is in use until the loan has
    /// been taken back.
    pub(super) fn lend(
        &mut self,
        worker: &mut Workspace,
        ours: Stream,
        event: Event,
        accesses: &[Access],
    ) -> Result<()> {
        worker.context.record(event, ours)?;
        worker.context.wait(self.theirs, event)?;
        let offer = self.offer.take().expect("it is lent once");
        offer.send((event, accesses.to_vec())).map_err(|_| Error::Closed)
    }

    pub(super) fn take_back(&self, worker: &mut Workspace, ours: Stream) -> Result<()> {
        let event = self.back.get().expect("it is back").clone()?;
        worker.context.wait(ours, event)
    }
}

impl Offer {
    /// Waits for the loan, lets `borrow` enqueue, and gives the loan back even if that panics.
    /// `None` if the operation failed before it was lent.
    pub fn accept<R>(
        self,
        crew: &Arc<Crew>,
        device: usize,
        borrow: impl FnOnce(&[Access]) -> R,
    ) -> Option<Result<R>> {
        let Offer { theirs, offer, back } = self;
        let (event, accesses) = super::waiting::answer(offer)?;
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            super::as_worker(|| borrow(&accesses))
        }));
        let returned = crew.call(device, move |worker| {
            let recorded = worker.context.record(event, theirs).map(|()| event);
            if recorded.is_err() {
                // With no event to follow, the memory is safe only once their stream is idle.
                _ = worker.context.synchronize(theirs);
            }
            back.get_or_init(|| recorded).clone()
        });
        let returned = returned.wait();
        let value = outcome.unwrap_or_else(|payload| std::panic::resume_unwind(payload));
        Some(returned.map(|_| value))
    }
}
