//! How far a lane has come, as other workers see it.

use std::sync::atomic::{self, Ordering};

use crossbeam::utils::CachePadded;
use parking_lot::RwLock;

use crate::driver::Event;

/// Defines the counter over a module of atomics, so that `loom` checks the code that ships.
macro_rules! define_counter {
    ($atomic:ident) => {
        /// A number that only grows, and the workers that sleep until it does.
        ///
        /// A watcher sets its bit and then looks at the number; the owner sets the number and then
        /// looks at the bits. With a full fence between each pair, one sees the other.
        #[derive(Default)]
        pub struct Counter {
            number: $atomic::AtomicU64,
            watchers: $atomic::AtomicU32,
        }

        impl Counter {
            pub fn has_reached(&self, number: u64) -> bool {
                self.number.load(Ordering::Acquire) >= number
            }

            /// If this returns false, a later `advance` names `watcher`.
            pub fn watch(&self, number: u64, watcher: usize) -> bool {
                if self.has_reached(number) {
                    return true;
                }
                self.watchers.fetch_or(1 << watcher, Ordering::Relaxed);
                $atomic::fence(Ordering::SeqCst);
                self.has_reached(number)
            }

            /// Returns the workers to wake, a bit each.
            pub fn advance(&self, number: u64) -> u32 {
                self.number.store(number, Ordering::Release);
                $atomic::fence(Ordering::SeqCst);
                match self.watchers.load(Ordering::Relaxed) {
                    0 => 0,
                    _ => self.watchers.swap(0, Ordering::Relaxed),
                }
            }
        }
    };
}

define_counter!(atomic);

#[derive(Default)]
pub(super) struct Progress {
    pub issued: CachePadded<Counter>,
    pub done: CachePadded<Counter>,
    /// The operations that are in the stream and not done, in order. An event is reused only after
    /// it has left this list, so whoever holds the lock cannot see it recorded again.
    pub in_flight: CachePadded<RwLock<std::collections::VecDeque<InFlight>>>,
}

#[derive(Clone, Copy)]
pub(super) struct InFlight {
    pub number: u64,
    /// Without one, that of a later operation stands for it.
    pub event: Option<Event>,
    /// Its name, if it may run kernels.
    pub suspect: Option<&'static str>,
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering;

    use loom::cell::UnsafeCell;
    use loom::sync::{Arc, atomic as model};
    use loom::thread;

    define_counter!(model);

    #[test]
    fn a_watcher_sees_the_number_or_is_woken() {
        loom::model(|| {
            let counter = Arc::new(Counter::default());
            let watchers = [1, 2].map(|watcher| {
                let counter = counter.clone();
                (watcher, thread::spawn(move || counter.watch(1, watcher)))
            });
            let woken = counter.advance(1);
            for (watcher, saw_it) in watchers {
                assert!(saw_it.join().unwrap() || woken & 1 << watcher != 0);
            }
        });
    }

    #[test]
    fn a_watcher_that_sees_the_number_sees_the_event_recorded() {
        loom::model(|| {
            let shared = Arc::new((Counter::default(), UnsafeCell::new(false)));
            let owner = shared.clone();
            let owner = thread::spawn(move || {
                // SAFETY: `loom` fails the test if this races.
                owner.1.with_mut(|recorded| unsafe { *recorded = true });
                owner.0.advance(1);
            });
            if shared.0.watch(1, 0) {
                // SAFETY: as above.
                assert!(shared.1.with(|recorded| unsafe { *recorded }));
            }
            owner.join().unwrap();
        });
    }
}
