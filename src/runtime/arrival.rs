//! Data that comes from outside the runtime, at a time of its own.

use super::host_memory::HostMemory;
use super::pending::observe;
use super::view::Uses;
use super::{Buffer, Device, Element, Pending, View};
use crate::error::Result;
use crate::plan::Work;
use crate::worker::{Arrival, Task, Vacancy};

impl Device {
    /// Queues an operation that overwrites all of `slot`, a buffer on the host. Once the earlier
    /// work on it has ended, `invite` is called on this device's worker, and must not block. The
    /// operation ends when the vacancy is closed, and later uploads to this device wait for that.
    pub(crate) fn expect(
        &self,
        slot: &Buffer<u8>,
        invite: impl FnOnce(Vacancy) + Send + 'static,
    ) -> Result<()> {
        let mut uses = Uses::default();
        uses.add_anywhere(&self.engine, slot.overwrite().raw)?;
        let mut task = Some(Task::Arrival(Arrival(Some(Box::new(invite)))));
        self.engine.submit([self.index], |planner| {
            let work = Work::Task(task.take().expect("it is planned once"));
            planner.fill_on_host(self.index, &uses.0[0].pieces[0], work);
            Ok(())
        })
    }
}

impl<T: Element> View<'_, T> {
    /// As [`View::download`], as bytes and in the memory of `bytes`.
    pub(crate) fn download_bytes(self, mut bytes: Vec<u8>) -> Pending<Vec<u8>> {
        bytes.resize(self.len() * size_of::<T>(), 0);
        let memory = HostMemory::new(bytes);
        let address = memory.address();
        observe(|| memory.into_vec(), |observer| self.download_to(address, self.len(), observer))
    }
}
