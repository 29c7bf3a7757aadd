//! How a thread waits: it spins, then offers its core to others, and then sleeps.
//!
//! A result that is slept for arrives two wake-ups late, the worker's and the caller's, which can
//! double a short wait. So while a caller blocks on what is likely to be short, it and the workers
//! put off sleeping. As in CUDA's own waits, that is done only if each of them has a core.

use std::cell::Cell;
use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use oneshot::{Receiver, RecvTimeoutError};

/// How long a thread spins before it sleeps. Waking takes about as long.
const SPIN: Duration = Duration::from_micros(60);
/// For this part of it, about a launch and its wait, it does not offer its core to other threads.
const KEEP_CORE: Duration = Duration::from_micros(15);
/// The wake-ups add only a few percent to a wait that is longer.
const SHORT_WAIT: Duration = Duration::from_millis(3);
/// A nap is this fraction of the wait so far, so that is the most that polling adds to a wait.
const NAP_DIVISOR: u32 = 32;
const LONGEST_NAP: Duration = Duration::from_millis(50);

// Of all runtimes, as they share the cores.
static GPU_WORKERS: AtomicUsize = AtomicUsize::new(0);
static EAGER_CALLERS: AtomicUsize = AtomicUsize::new(0);
static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

#[derive(Clone, Copy, PartialEq)]
enum Outlook {
    /// As its last wait that outlasted the spin was.
    Short,
    Long,
    Unhurried,
}

thread_local! {
    static OUTLOOK: Cell<Outlook> = const { Cell::new(Outlook::Short) };
}

/// For a thread of ours whose device has other work while it wakes up.
pub(crate) fn never_hurry() {
    OUTLOOK.set(Outlook::Unhurried);
}

/// Counts its thread until it is dropped.
pub(super) struct Counted(&'static AtomicUsize);

impl Counted {
    /// A simulated device's worker is not counted: its kernels need the cores themselves.
    pub fn gpu_worker() -> Counted {
        Counted::among(&GPU_WORKERS)
    }

    fn among(count: &'static AtomicUsize) -> Counted {
        count.fetch_add(1, Ordering::Relaxed);
        Counted(count)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Spins until `ready`, or for as long as sleeping would cost.
pub(crate) fn spin_until(ready: impl FnMut() -> bool) -> bool {
    spin_for(SPIN, ready)
}

/// A wait for what a worker does itself, which says nothing about how long its device takes.
pub(super) fn answer<T>(from: Receiver<T>) -> Option<T> {
    stay_awake(&from, OUTLOOK.get() != Outlook::Unhurried, Duration::MAX);
    from.recv().ok()
}

/// A caller's wait for a result of the workers, for at most `limit`.
pub(crate) fn receive<T>(from: &Receiver<T>, limit: Duration) -> Result<T, RecvTimeoutError> {
    let (start, outlook) = (Instant::now(), OUTLOOK.get());
    stay_awake(from, outlook == Outlook::Short, limit);
    let result = from.recv_timeout(limit.saturating_sub(start.elapsed()));
    let took = start.elapsed();
    if took > SPIN && outlook != Outlook::Unhurried {
        OUTLOOK.set(if took < SHORT_WAIT { Outlook::Short } else { Outlook::Long });
    }
    result
}

/// Spins until the message is there, or it is time to sleep.
fn stay_awake<T>(from: &Receiver<T>, may_be_short: bool, limit: Duration) {
    let workers = GPU_WORKERS.load(Ordering::Relaxed);
    let has_core = workers > 0 && workers + EAGER_CALLERS.load(Ordering::Relaxed) < *CORES;
    let eager = (has_core && may_be_short).then(|| Counted::among(&EAGER_CALLERS));
    let awake = if eager.is_some() { SHORT_WAIT } else { SPIN };
    spin_for(awake.min(limit), || from.has_message() || from.is_closed());
}

/// How long a worker that has had work in flight for this long may sleep before it looks again.
/// `None` if it should only offer its core.
pub(super) fn nap(waited: Duration) -> Option<Duration> {
    let is_awaited = waited < SHORT_WAIT && EAGER_CALLERS.load(Ordering::Relaxed) > 0;
    (!is_awaited).then(|| (waited / NAP_DIVISOR).min(LONGEST_NAP))
}

fn spin_for(limit: Duration, mut ready: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !ready() {
        match start.elapsed() {
            spun if spun < KEEP_CORE => std::hint::spin_loop(),
            spun if spun < limit => thread::yield_now(),
            _ => return false,
        }
    }
    true
}
