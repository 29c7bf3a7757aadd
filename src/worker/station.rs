//! The side of a worker that other threads see.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam::channel::Sender;
use crossbeam::sync::Unparker;
use crossbeam::utils::CachePadded;
use parking_lot::{Condvar, Mutex};

use super::progress::Progress;
use super::{Operation, Workspace};
use crate::error::Error;
use crate::plan::LANES_PER_DEVICE;

/// Submission waits while a device has this many operations that are not done. A copy that was let
/// in brings all its chunks.
const QUEUE_LENGTH: u64 = 4096;

/// Work for a worker's thread that is not ordered with operations, such as loading a module.
pub(super) type Request = Box<dyn FnOnce(&mut Workspace) + Send>;

pub(super) struct Station {
    pub progress: [Progress; LANES_PER_DEVICE],
    /// The fault that ended this device.
    pub lost: OnceLock<Error>,
    inbox: CachePadded<Mutex<Vec<Operation>>>,
    submitted: CachePadded<AtomicU64>,
    retired: CachePadded<AtomicU64>,
    room: (Mutex<()>, Condvar),
    requests: Sender<Request>,
    unparker: Unparker,
}

impl Station {
    pub fn new(requests: Sender<Request>, unparker: Unparker) -> Station {
        Station {
            progress: Default::default(),
            lost: OnceLock::new(),
            inbox: CachePadded::default(),
            submitted: CachePadded::default(),
            retired: CachePadded::default(),
            room: Default::default(),
            requests,
            unparker,
        }
    }

    pub fn wake(&self) {
        self.unparker.unpark();
    }

    /// After the worker has ended, the request is dropped unrun.
    pub fn request(&self, request: Request) {
        _ = self.requests.send(request);
        self.wake();
    }

    pub fn submit(&self, operation: Operation) {
        let mut inbox = self.inbox.lock();
        inbox.push(operation);
        self.submitted.store(self.submitted.load(Ordering::Relaxed) + 1, Ordering::Release);
        drop(inbox);
        self.wake();
    }

    /// Swaps the inbox for an empty vector, if it has had more than `collected` operations. The
    /// two vectors keep their room, so submitting allocates nothing.
    pub fn collect(&self, collected: u64, empty: &mut Vec<Operation>) {
        if self.submitted.load(Ordering::Acquire) > collected {
            std::mem::swap(&mut *self.inbox.lock(), empty);
        }
    }

    pub fn retire(&self, operations: u64) {
        self.retired.fetch_add(operations, Ordering::SeqCst);
        // Waking at half, and not at once, lets a submitter work in long runs.
        if self.backlog() <= QUEUE_LENGTH / 2 {
            drop(self.room.0.lock());
            self.room.1.notify_all();
        }
    }

    pub fn backlog(&self) -> u64 {
        let retired = self.retired.load(Ordering::SeqCst);
        self.submitted.load(Ordering::Acquire) - retired
    }

    pub fn has_room(&self) -> bool {
        self.backlog() < QUEUE_LENGTH
    }

    pub fn wait_for_room(&self) {
        if !self.has_room() {
            self.room.1.wait_while(&mut self.room.0.lock(), |()| !self.has_room());
        }
    }
}

impl Drop for Station {
    fn drop(&mut self) {
        self.inbox.get_mut().iter().for_each(Operation::abandon);
    }
}
