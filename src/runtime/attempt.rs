//! The twins of the calls that wait while a queue is full.
//!
//! Each gives [`Error::Full`](crate::Error::Full) instead, and has then submitted nothing.

use std::cell::Cell;

use super::{Arguments, Device, Element, Kernel, Pending, Replay, Runtime, Scope, View, Views};
use crate::error::Result;
use crate::plan::Grid;

thread_local! {
    static IS_TRYING: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn is_trying() -> bool {
    IS_TRYING.get()
}

fn trying<R>(submit: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_TRYING.set(self.0);
        }
    }
    let _restore = Restore(IS_TRYING.replace(true));
    submit()
}

impl Device {
    /// As [`Device::launch`], but a full queue is [`Error::Full`](crate::Error::Full).
    ///
    /// # Safety
    /// As for [`Device::launch`].
    pub unsafe fn try_launch(
        &self,
        kernel: &Kernel,
        grid: Grid,
        arguments: impl Arguments,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        trying(|| unsafe { self.launch(kernel, grid, arguments) })
    }

    /// As [`Device::run`], but a full queue is [`Error::Full`](crate::Error::Full).
    pub fn try_run<V: Views, R: Send + 'static>(
        &self,
        views: V,
        closure: impl FnOnce(&Scope, V::Resolved) -> anyhow::Result<R> + Send + 'static,
    ) -> Result<Pending<R>> {
        trying(|| self.run(views, closure))
    }
}

impl Runtime {
    /// As [`Runtime::copy`], but a full queue is [`Error::Full`](crate::Error::Full).
    pub fn try_copy<T: Element>(&self, from: View<'_, T>, to: View<'_, T>) -> Result<()> {
        trying(|| self.copy(from, to))
    }
}

impl Replay {
    /// As [`Replay::run`], but a full queue is [`Error::Full`](crate::Error::Full). A recorded step
    /// is the way to try several calls as one, such as a collective.
    pub fn try_run(&self) -> Result<()> {
        trying(|| self.run())
    }
}

impl<T: Element> View<'_, T> {
    /// As [`View::upload_vec`], but a full queue is [`Error::Full`](crate::Error::Full).
    pub fn try_upload_vec(self, elements: Vec<T>) -> Result<()> {
        trying(|| self.upload_vec(elements))
    }

    /// As [`View::download`], but with a full queue the result is at once
    /// [`Error::Full`](crate::Error::Full).
    #[must_use]
    pub fn try_download(self) -> Pending<Vec<T>> {
        trying(|| self.download())
    }
}
