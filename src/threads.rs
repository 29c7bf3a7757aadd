//! A `rayon` pool that is ours alone, and whose threads are gone when it has been dropped.

use std::num::NonZero;
use std::ops::Deref;
use std::thread::{self, JoinHandle};

use crate::error::{Error, Result};

pub(crate) struct ThreadPool {
    // Dropped first, which tells the threads to end.
    pool: rayon::ThreadPool,
    _threads: Joined,
}

impl ThreadPool {
    /// A thread a core, up to `most`.
    pub fn new(name: &'static str, most: usize) -> Result<ThreadPool> {
        let mut threads = Joined(Vec::new());
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(thread::available_parallelism().map_or(1, NonZero::get).min(most))
            .spawn_handler(|thread| {
                let builder = thread::Builder::new().name(format!("{name}-{}", thread.index()));
                threads.0.push(builder.spawn(|| thread.run())?);
                Ok(())
            })
            .build()
            .map_err(std::io::Error::other)
            .map_err(Error::system("start a pool of threads"))?;
        Ok(ThreadPool { pool, _threads: threads })
    }
}

impl Deref for ThreadPool {
    type Target = rayon::ThreadPool;

    fn deref(&self) -> &rayon::ThreadPool {
        &self.pool
    }
}

struct Joined(Vec<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|thread| _ = thread.join());
    }
}
