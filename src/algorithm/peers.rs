//! The other processes that an algorithm may span.

use crate::{Element, Error, Result, View};

/// Processes that each hold a part of an array, numbered from 0, and the ways between them.
///
/// All must make the same collective calls in the same order. With the feature `mpi`,
/// `mpi::Cluster` is one of these.
pub trait Peers {
    /// The number of this process.
    fn rank(&self) -> usize;

    /// Gives every process what each has given, by rank. It waits for them all.
    fn exchange<T: Element>(&self, own: &[T]) -> Result<Vec<Vec<T>>>;

    /// Queues a copy of a view to a process. No later work waits for that process to take it.
    fn send<T: Element>(&self, view: View<'_, T>, to: usize) -> Result<()>;

    /// Queues the overwriting of a view with the next message from a process.
    fn receive<T: Element>(&self, view: View<'_, T>, from: usize) -> Result<()>;
}

/// A process that has no peers.
#[derive(Clone, Copy, Debug)]
pub struct Alone;

impl Peers for Alone {
    fn rank(&self) -> usize {
        0
    }

    fn exchange<T: Element>(&self, own: &[T]) -> Result<Vec<Vec<T>>> {
        Ok(vec![own.to_vec()])
    }

    fn send<T: Element>(&self, _: View<'_, T>, to: usize) -> Result<()> {
        Err(Error::invalid(format!("there is no rank {to}")))
    }

    fn receive<T: Element>(&self, view: View<'_, T>, from: usize) -> Result<()> {
        self.send(view, from)
    }
}

/// `None` is [`Alone`].
impl<P: Peers> Peers for Option<P> {
    fn rank(&self) -> usize {
        self.as_ref().map_or(0, P::rank)
    }

    fn exchange<T: Element>(&self, own: &[T]) -> Result<Vec<Vec<T>>> {
        self.as_ref().map_or_else(|| Alone.exchange(own), |peers| peers.exchange(own))
    }

    fn send<T: Element>(&self, view: View<'_, T>, to: usize) -> Result<()> {
        self.as_ref().map_or_else(|| Alone.send(view, to), |peers| peers.send(view, to))
    }

    fn receive<T: Element>(&self, view: View<'_, T>, from: usize) -> Result<()> {
        self.as_ref().map_or_else(|| Alone.receive(view, from), |peers| peers.receive(view, from))
    }
}
