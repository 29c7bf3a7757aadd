//! Notices that the process has forked.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::error::{Error, Result};

/// How many forks lie between the first process that opened a runtime and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells the process in which something was made from its children. Unlike a process id, that
/// takes no system call.
#[derive(Clone, Copy)]
pub(crate) struct Birth(u32);

impl Birth {
    pub fn now() -> Birth {
        #[cfg(unix)]
        {
            extern "C" fn count() {
                FORKS.fetch_add(1, Ordering::Relaxed);
            }
            static WATCH: std::sync::Once = std::sync::Once::new();
            // SAFETY: the handler only adds to an atomic, which a forked child may do.
            WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count)) });
        }
        Birth(FORKS.load(Ordering::Relaxed))
    }

    pub fn check(self) -> Result<()> {
        if self.0 == FORKS.load(Ordering::Relaxed) { Ok(()) } else { Err(Error::Forked) }
    }
}
