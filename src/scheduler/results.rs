//! The results of a run, as they are handed on.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::task::Poll;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, RecvTimeoutError};

use super::jobs::Leader;
use super::threads::is_thread_of;
use super::{Control, Progress};
use crate::error::{Error, Result};
use crate::runtime::refuse_to_wait;
use crate::worker::is_worker_thread;

/// How long a drop waits for an iterator that blocks, such as a channel whose sender is alive.
const ITERATOR_PATIENCE: Duration = Duration::from_millis(5);

/// A run that has started, as an iterator over its results. If the run stops early, the last item
/// is the reason.
///
/// Jobs start only while the [window](super::Map::window) has room, so results must be taken.
/// Dropping this cancels the run and waits for the jobs in flight.
#[must_use = "dropping it cancels the run"]
pub struct Results<'scope, R> {
    control: Control,
    arrivals: Receiver<(usize, R)>,
    /// Results that came before their turn.
    early: BTreeMap<usize, R>,
    taken: usize,
    is_ordered: bool,
    has_ended: bool,
    leader: Leader,
    /// Outside its scope, nobody could make room for the jobs that the scope's end waits for.
    scope: PhantomData<&'scope ()>,
}

impl<R> Results<'_, R> {
    pub(super) fn new(
        control: Control,
        arrivals: Receiver<(usize, R)>,
        is_ordered: bool,
        leader: Leader,
    ) -> Self {
        let (early, taken, has_ended, scope) = Default::default();
        Results { control, arrivals, early, taken, is_ordered, has_ended, leader, scope }
    }

    /// As [`Iterator::next`], without blocking.
    pub fn try_next(&mut self) -> Poll<Option<Result<R>>> {
        self.poll(|arrivals| {
            arrivals.try_recv().map_err(|error| match error.is_empty() {
                true => RecvTimeoutError::Timeout,
                false => RecvTimeoutError::Disconnected,
            })
        })
    }

    /// As [`Iterator::next`], blocking for at most `limit`.
    pub fn next_timeout(&mut self, limit: Duration) -> Poll<Option<Result<R>>> {
        if let (false, Err(error)) = (self.has_ended, refuse_to_wait()) {
            self.control.cancel();
            self.has_ended = true;
            return Poll::Ready(Some(Err(error)));
        }
        match Instant::now().checked_add(limit) {
            Some(deadline) => self.poll(|arrivals| arrivals.recv_deadline(deadline)),
            None => self.poll(|arrivals| Ok(arrivals.recv()?)),
        }
    }

    /// The same as [`Control::progress`].
    pub fn progress(&self) -> Progress {
        self.control.progress()
    }

    /// The same as [`Control::cancel`].
    pub fn cancel(&self) {
        self.control.cancel();
    }

    /// A handle to watch or cancel the run from elsewhere.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Cancels the run, waits for the jobs in flight, and gives every result that has not been
    /// taken, by its job's index. After an error, those are the ones that lay beyond the gap.
    pub fn into_rest(mut self) -> Vec<(usize, R)> {
        self.stop();
        std::mem::take(&mut self.early).into_iter().collect()
    }

    pub(super) fn merge<A>(
        mut self,
        mut merged: A,
        mut merge: impl FnMut(A, R) -> A,
    ) -> Result<A, Unfinished<A, R>> {
        while let Some(result) = self.next() {
            match result {
                Ok(result) => merged = merge(merged, result),
                Err(error) => {
                    let (count, rest) = (self.taken, self.into_rest());
                    return Err(Unfinished { error, merged, count, rest });
                }
            }
        }
        Ok(merged)
    }

    fn poll(
        &mut self,
        receive: impl Fn(&Receiver<(usize, R)>) -> Result<(usize, R), RecvTimeoutError>,
    ) -> Poll<Option<Result<R>>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let result = loop {
            if let Some(result) = self.early.remove(&self.taken) {
                break result;
            }
            match receive(&self.arrivals) {
                Ok((index, result)) if index == self.taken || !self.is_ordered => break result,
                Ok((index, result)) => _ = self.early.insert(index, result),
                Err(RecvTimeoutError::Timeout) => return Poll::Pending,
                Err(RecvTimeoutError::Disconnected) => {
                    self.has_ended = true;
                    return Poll::Ready(self.control.update(|state| state.board.error()).map(Err));
                }
            }
        };
        self.taken += 1;
        self.control.update(|state| state.board.release());
        Poll::Ready(Some(Ok(result)))
    }

    fn stop(&mut self) {
        self.control.cancel();
        // The jobs in flight could be waiting for this very thread.
        if is_worker_thread() || is_thread_of(&self.control) {
            return self.early.extend(self.arrivals.try_iter());
        }
        self.early.extend(&self.arrivals);
        if let Some(leader) = self.leader.take()
            && !self.control.is_stuck_in_iterator(ITERATOR_PATIENCE)
        {
            _ = leader.join();
        }
    }
}

impl<R> Iterator for Results<'_, R> {
    type Item = Result<R>;

    fn next(&mut self) -> Option<Result<R>> {
        match self.next_timeout(Duration::MAX) {
            Poll::Ready(item) => item,
            Poll::Pending => unreachable!("there is no time limit"),
        }
    }
}

impl<R> FusedIterator for Results<'_, R> {}

impl<R> Drop for Results<'_, R> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<R> fmt::Debug for Results<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Results").field(&self.progress()).finish()
    }
}

/// Why a merge stopped early, and all that had finished by then. `?` turns it into its error.
#[non_exhaustive]
pub struct Unfinished<A, R> {
    /// [`Error::Job`], [`Error::Cancelled`], [`Error::Deadline`], or why no job could run.
    pub error: Error,
    /// The merge of the first `count` results.
    pub merged: A,
    /// How many results have been merged.
    pub count: usize,
    /// The results of later jobs, by index.
    pub rest: Vec<(usize, R)>,
}

impl<A, R> From<Unfinished<A, R>> for Error {
    fn from(unfinished: Unfinished<A, R>) -> Error {
        unfinished.error
    }
}

/// So that what `anyhow` holds can be downcast to an [`Error`], like all our other failures.
impl<A, R> From<Unfinished<A, R>> for anyhow::Error {
    fn from(unfinished: Unfinished<A, R>) -> anyhow::Error {
        unfinished.error.into()
    }
}

impl<A, R> From<Unfinished<A, R>> for Box<dyn std::error::Error> {
    fn from(unfinished: Unfinished<A, R>) -> Self {
        unfinished.error.into()
    }
}

impl<A, R> From<Unfinished<A, R>> for Box<dyn std::error::Error + Send + Sync> {
    fn from(unfinished: Unfinished<A, R>) -> Self {
        unfinished.error.into()
    }
}

impl<A, R> fmt::Display for Unfinished<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<A, R> fmt::Debug for Unfinished<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Unfinished");
        fields.field("error", &self.error).field("count", &self.count).finish_non_exhaustive()
    }
}
