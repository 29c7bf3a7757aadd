//! An operation on host memory that somebody outside the runtime carries out.

use std::ptr;
use std::sync::Arc;

use super::Crew;
use super::host::Outcome;
use crate::error::{Error, Result};
use crate::plan::Access;

/// Tells them that their turn has come.
pub(crate) struct Arrival(pub Option<Box<dyn FnOnce(Vacancy) + Send>>);

/// Host memory that is theirs to fill. Dropping it fails the operation.
pub(crate) struct Vacancy {
    access: Access,
    outcome: Outcome,
    crew: Arc<Crew>,
    worker: usize,
}

impl Arrival {
    pub(super) fn start(&mut self, crew: &Arc<Crew>, worker: usize, access: Access) -> Outcome {
        let (invite, outcome) = (self.0.take().expect("it starts once"), Outcome::default());
        invite(Vacancy { access, outcome: outcome.clone(), crew: crew.clone(), worker });
        outcome
    }
}

impl Vacancy {
    pub fn bytes(&mut self) -> &mut [u8] {
        let start = ptr::with_exposed_provenance_mut(self.access.place.address as usize);
        // SAFETY: the operation keeps the memory alive and other work away until it has an outcome.
        unsafe { std::slice::from_raw_parts_mut(start, self.access.bytes as usize) }
    }

    pub fn close(self, outcome: Result<()>) {
        _ = self.outcome.set(outcome);
    }
}

impl Drop for Vacancy {
    fn drop(&mut self) {
        _ = self.outcome.set(Err(Error::Closed));
        self.crew.stations[self.worker].wake();
    }
}
