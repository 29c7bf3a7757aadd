//! Ctrl-C and `SIGTERM`. The first asks the run to stop and save; the second ends the process, but
//! not while a file is being written.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{io, process, thread};

use indicatif::ProgressBar;
use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::common::notice;

/// Signals this close together count as one: `timeout` and `mpirun` deliver each twice.
const ONE_PRESS: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Interrupt {
    /// The number of the first signal, or 0.
    first: AtomicUsize,
    writing: Mutex<()>,
}

impl Interrupt {
    pub fn watch(progress: ProgressBar) -> io::Result<Arc<Self>> {
        let latest = Arc::new(AtomicUsize::new(0));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_usize(signal, latest.clone(), signal as usize)?;
        }
        let interrupt = Arc::new(Self::default());
        let watched = interrupt.clone();
        thread::Builder::new().name("multigpu-signals".into()).spawn(move || {
            watched.first.store(next_signal(&latest), Relaxed);
            progress.suspend(|| {
                notice("Stopping after the steps in hand; a second Ctrl-C gives them up")
            });
            thread::sleep(ONE_PRESS);
            latest.store(0, Relaxed);
            let second = next_signal(&latest);
            let _not_writing = watched.writing.lock();
            progress.finish_and_clear();
            process::exit(exit_status(second).into());
        })?;
        Ok(interrupt)
    }

    /// The status to exit with, once a signal has come.
    pub fn status(&self) -> Option<u8> {
        Some(self.first.load(Relaxed)).filter(|&signal| signal != 0).map(exit_status)
    }

    /// Holds off a second signal until `write` is done.
    pub fn shield<T>(&self, write: impl FnOnce() -> T) -> T {
        let _writing = self.writing.lock();
        write()
    }
}

fn next_signal(latest: &AtomicUsize) -> usize {
    loop {
        match latest.swap(0, Relaxed) {
            0 => thread::sleep(POLL),
            signal => return signal,
        }
    }
}

/// What shells report for a process that a signal ended.
fn exit_status(signal: usize) -> u8 {
    128 + signal as u8
}
