//! Messages between two ranks, in chunks.
//!
//! A send is planned as downloads, whose results a thread puts on the wire in order. So it holds up
//! no lane, whenever its receiver comes. A receive is planned as arrivals in a few slots on the
//! host, each followed by an upload, and other threads fill the slots.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::iter;
use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam::channel::{self, Receiver, Sender};

use super::communicator::{Communicator, Incoming, failure};
use crate::threads::ThreadPool;
use crate::worker::{Vacancy, spin_until};
use crate::{Buffer, Element, Error, Pending, Result, Runtime, View};

const CHUNK_BYTES: usize = 2 << 20;
/// A message starts with chunks this short, so that its copies overlap even if it is not long.
const FIRST_CHUNK_BYTES: usize = 256 << 10;
/// A chunk's upload is planned after the arrival of this many more, so the wire never waits for it.
const AHEAD: usize = 5;
const SLOTS: usize = 12;
/// The chunks on the wire at once. Within a node, each is a copy that takes a core.
const AT_ONCE: usize = 4;
/// A shorter chunk is taken sooner than another thread could wake up for it.
const DELEGATED_BYTES: usize = FIRST_CHUNK_BYTES * 7 / 8;
/// The memory of sent chunks serves later ones, until none has been sent for this long.
const KEEP_SPARES: Duration = Duration::from_secs(1);

/// The bits of a tag. A chunk that has failed holds the text of its error.
const LAST: c_int = 1;
const FAILED: c_int = 2;

/// The pieces of a view that are chunks. There is at least one, so that lengths are always checked.
/// Where they start does not depend on the length, so ranks that differ in it agree until one ends.
fn chunks<T: Element>(view: View<'_, T>) -> Result<Vec<View<'_, T>>> {
    view.check(&view.nearest_device())?;
    if size_of::<T>() > CHUNK_BYTES {
        return Err(Error::invalid("an element of more than 2 MiB cannot pass between ranks"));
    }
    let after = |start: usize| {
        // Up to half of what came before, in few sizes, so that their memory can be reused.
        let bytes = (start * size_of::<T>() / 4).clamp(FIRST_CHUNK_BYTES, CHUNK_BYTES);
        let bytes = bytes.next_power_of_two();
        let len = bytes.checked_div(size_of::<T>()).unwrap_or(usize::MAX).max(1);
        start..view.len().min(start.saturating_add(len))
    };
    let next = |last: &Range<usize>| (last.end < view.len()).then(|| after(last.end));
    Ok(iter::successors(Some(after(0)), next).map(|range| view.slice(range)).collect())
}

fn spawn<R: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> R + Send + 'static,
) -> Result<JoinHandle<R>> {
    thread::Builder::new()
        .name(name.into())
        .spawn(run)
        .map_err(Error::system("start a thread for MPI"))
}

/// Spins for as long as sleeping would cost, as short messages tend to follow each other closely.
fn linger<T>(queue: &Receiver<T>) -> &Receiver<T> {
    spin_until(|| !queue.is_empty());
    queue
}

/// A download and its tag.
type Chunk = (Pending<Vec<u8>>, c_int);

/// The way to one rank.
pub(super) struct Outbox {
    queue: Sender<Chunk>,
    spares: Receiver<Vec<u8>>,
    thread: JoinHandle<Result<()>>,
}

impl Outbox {
    pub fn new(wire: Arc<Communicator>, to: usize) -> Result<Outbox> {
        let ((queue, chunks), (spend, spares)) = (channel::unbounded(), channel::unbounded());
        let unused = spares.clone();
        let post = move || post(&wire, to, &chunks, &spend, &unused);
        Ok(Outbox { queue, spares, thread: spawn("multigpu-send", post)? })
    }

    /// A view that is refused fails its receiver too.
    pub fn send<T: Element>(&self, view: View<'_, T>) -> Result<()> {
        let post = |chunk, tag| {
            self.queue.send((chunk, tag)).map_err(|_| failure("an earlier send has failed"))
        };
        let chunks = view.as_source().and_then(chunks);
        let chunks = chunks.inspect_err(|error| _ = post(Pending::failed(error.clone()), LAST))?;
        chunks.iter().enumerate().try_for_each(|(index, chunk)| {
            let bytes = chunk.len() * size_of::<T>();
            let spare = self.spares.try_recv().ok().filter(|spare| spare.capacity() >= bytes);
            let tag = if index + 1 == chunks.len() { LAST } else { 0 };
            post(chunk.download_bytes(spare.unwrap_or_else(|| vec![0; bytes])), tag)
        })
    }

    /// Waits until all has been sent.
    pub fn close(self) -> Result<()> {
        drop(self.queue);
        self.thread.join().unwrap_or(Err(Error::Closed))
    }
}

/// Puts chunks on the wire in order, until no more can come.
fn post(
    wire: &Communicator,
    to: usize,
    chunks: &Receiver<Chunk>,
    spend: &Sender<Vec<u8>>,
    spares: &Receiver<Vec<u8>>,
) -> Result<()> {
    let (mut sending, mut next) = (VecDeque::new(), None::<Chunk>);
    loop {
        next = next.or_else(|| chunks.try_recv().ok());
        let ready =
            next.as_mut().filter(|_| sending.len() < AT_ONCE).and_then(|(it, _)| it.try_wait());
        // MPI moves data only while it is called, so nothing else is waited for during a send.
        if ready.is_none()
            && let Some(oldest) = sending.pop_front()
        {
            _ = spend.send(wire.end_send(oldest)?);
            continue;
        }
        let next =
            next.take().or_else(|| linger(chunks).recv_timeout(KEEP_SPARES).ok()).or_else(|| {
                spares.try_iter().for_each(drop);
                chunks.recv().ok()
            });
        let Some((chunk, tag)) = next else { return Ok(()) };
        let (bytes, tag) = match ready.unwrap_or_else(|| chunk.wait()) {
            Ok(bytes) => (bytes, tag),
            Err(error) => (error.to_string().bytes().take(CHUNK_BYTES).collect(), tag | FAILED),
        };
        sending.push_back(wire.begin_send(bytes, to, tag)?);
    }
}

/// What a slot is waiting for.
#[derive(Clone, Copy)]
struct Expected {
    bytes: usize,
    is_first: bool,
    is_last: bool,
}

/// The way from one rank.
pub(super) struct Inbox {
    slots: Vec<Buffer<u8>>,
    /// How many chunks have been planned.
    planned: usize,
    queue: Sender<Receiver<(Vacancy, Expected)>>,
    thread: JoinHandle<()>,
}

impl Inbox {
    pub fn new(runtime: &Runtime, wire: Arc<Communicator>, from: usize) -> Result<Inbox> {
        let slots = (0..SLOTS).map(|_| runtime.host_buffer(vec![0; CHUNK_BYTES]));
        let (queue, turns) = channel::unbounded::<Receiver<_>>();
        let takers = ThreadPool::new("multigpu-take", AT_ONCE)?;
        let take = move || {
            let mut reader = Reader { wire: wire.clone(), from, ended: None };
            // Slots become free in any order, and must be filled in that of their chunks.
            let turns = iter::from_fn(|| linger(&turns).recv().ok());
            for (mut vacancy, expected) in turns.filter_map(|turn| linger(&turn).recv().ok()) {
                let wire = wire.clone();
                match reader.next(Vacancy::bytes(&mut vacancy), expected) {
                    Ok(chunk) => {
                        let take = move || {
                            let outcome = wire.take(chunk, vacancy.bytes());
                            vacancy.close(outcome);
                        };
                        if expected.bytes < DELEGATED_BYTES {
                            take()
                        } else {
                            takers.spawn_fifo(take)
                        }
                    }
                    Err(error) => vacancy.close(Err(error)),
                }
            }
        };
        let slots = slots.collect::<Result<_>>()?;
        Ok(Inbox { slots, planned: 0, queue, thread: spawn("multigpu-receive", take)? })
    }

    pub fn receive<T: Element>(&mut self, view: View<'_, T>) -> Result<()> {
        let (chunks, device, first) =
            (chunks(view.as_target()?)?, view.nearest_device(), self.planned);
        let slot = |index: usize| &self.slots[(first + index) % SLOTS];
        self.planned += chunks.len();
        // All chunks are taken off the wire in any case, or the next message would get them.
        let mut copied = Ok(());
        for index in 0..chunks.len() + AHEAD {
            if let Some(chunk) = chunks.get(index) {
                let bytes = chunk.len() * size_of::<T>();
                let expected =
                    Expected { bytes, is_first: index == 0, is_last: index + 1 == chunks.len() };
                let (invite, turn) = channel::bounded(1);
                device.expect(slot(index), move |vacancy| _ = invite.send((vacancy, expected)))?;
                _ = self.queue.send(turn);
            }
            if let Some(index) = index.checked_sub(AHEAD) {
                let arrived = slot(index).alias(chunks[index].len());
                copied = copied.and(device.copy(arrived.read(), chunks[index]));
            }
        }
        copied
    }

    /// Waits until all has arrived.
    pub fn close(self) {
        drop(self.queue);
        _ = self.thread.join();
    }

    /// As [`Inbox::close`], once the wire has been abandoned with a chunk perhaps half taken.
    pub fn abandon(mut self) {
        std::mem::take(&mut self.slots).leak();
        self.close();
    }
}

/// Keeps sends and receives paired, also when their lengths differ.
struct Reader {
    wire: Arc<Communicator>,
    from: usize,
    /// Why the current message has no more chunks.
    ended: Option<Error>,
}

impl Reader {
    /// The chunk that was expected. Any other is used up in `slot`.
    fn next(&mut self, slot: &mut [u8], expected: Expected) -> Result<Incoming> {
        if let Some(error) = self.ended.take().filter(|_| !expected.is_first) {
            return Err(self.ended.insert(error).clone());
        }
        let (from, chunk) = (self.from, self.wire.next_from(self.from)?);
        let (len, mut tag) = (chunk.len, chunk.tag);
        if (len, tag) == (expected.bytes, if expected.is_last { LAST } else { 0 }) {
            return Ok(chunk);
        }
        self.wire.take(chunk, slot)?;
        let error = failure(match tag & FAILED {
            0 => {
                format!("the view that rank {from} sent is not as long as the one that receives it")
            }
            _ => format!("rank {from} failed to send: {}", String::from_utf8_lossy(&slot[..len])),
        });
        while expected.is_last && tag & LAST == 0 {
            let surplus = self.wire.next_from(from)?;
            tag = surplus.tag;
            self.wire.take(surplus, slot)?;
        }
        self.ended = (tag & LAST != 0).then(|| error.clone());
        Err(error)
    }
}
