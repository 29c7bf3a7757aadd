//! Values that live on a worker's thread.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::closure::{Declared, Resolver};
use super::{Buffer, Device, Scope, Views};
use crate::error::{Error, Result};
use crate::panics::drop_safely;
use crate::plan::{Action, Observer, Step, Work};
use crate::worker::{Crew, Locals};

/// A value that is made, used and dropped on one device's thread, such as a cuFFT plan. It need
/// not be `Send`; this handle is.
///
/// Declare `&local` to [`Device::run`]. Closures that do so take turns, like those that write one
/// buffer, and the value is dropped when the work that they enqueued has ended.
#[derive(Debug)]
pub struct Local<T> {
    device: Device,
    key: u64,
    /// Stands for the value in the planner.
    token: Buffer<u8>,
    value: PhantomData<fn() -> T>,
}

impl Device {
    /// Queues a closure that makes a value on this device's thread. If it fails, so does every
    /// closure that declares the value.
    pub fn local<T: 'static>(
        &self,
        make: impl FnOnce(&Scope) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<Local<T>> {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        self.engine.refuse_to_record()?;
        let key = KEYS.fetch_add(1, Ordering::Relaxed);
        let token = self.zeros(1)?.named("a worker's value");
        self.run_with_locals(token.overwrite(), move |scope, _, locals| {
            let value = Box::new(make(scope)?);
            locals.borrow_mut().insert(key, value);
            Ok(())
        })?;
        Ok(Local { device: self.clone(), key, token, value: PhantomData })
    }
}

impl<T: 'static> Views for &Local<T> {
    type Resolved = LocalMut<T>;

    fn declare(&self, declared: &mut Declared<'_>) -> Result<Resolver<LocalMut<T>>> {
        if *declared.device != self.device {
            let home = self.device.index;
            return Err(Error::invalid(format!(
                "the value lives on another worker, of device {home}"
            )));
        }
        let (token, key) = (self.token.write().declare(declared)?, self.key);
        Ok(Box::new(move |from| {
            token(from)?;
            let locals = from.locals.cloned();
            let locals = locals.ok_or_else(|| Error::invalid("a worker's value cannot be lent"))?;
            let value = locals.borrow_mut().remove(&key).and_then(|any| any.downcast().ok());
            let value =
                value.ok_or_else(|| Error::invalid("an earlier closure has kept the value"))?;
            Ok(LocalMut { value: Some(value), key, locals })
        }))
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        let (engine, device) = (&self.device.engine, self.device.index);
        let Ok(token) = self.token.overwrite().raw.lower(engine) else { return };
        let step = Step { action: Action::Run(device), uses: [token].into() };
        self.token.supersede();
        // A view at home needs nothing, and a drop does not wait for room. If the runtime is
        // closed, the worker drops the value as it ends.
        _ = engine.with_planner(|planner| {
            let removal: Arc<dyn Observer> =
                Arc::new(Removal { crew: engine.crew.clone(), device, key: self.key });
            planner.perform(&step, || Work::Nothing, Some(&removal))
        });
    }
}

/// Has a worker drop a value, once the operation that follows its last use has ended.
struct Removal {
    crew: Arc<Crew>,
    device: usize,
    key: u64,
}

impl Observer for Removal {
    fn fail(&self, _: &Error) {}
}

impl Drop for Removal {
    fn drop(&mut self) {
        let key = self.key;
        self.crew.call(self.device, move |worker| {
            let value = worker.locals.borrow_mut().remove(&key);
            drop_safely(value);
            Ok(())
        });
    }
}

/// The value of a [`Local`], lent to a closure.
pub struct LocalMut<T: 'static> {
    value: Option<Box<T>>,
    key: u64,
    locals: Locals,
}

impl<T> Deref for LocalMut<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("it is there until the drop")
    }
}

impl<T> DerefMut for LocalMut<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("it is there until the drop")
    }
}

impl<T> Drop for LocalMut<T> {
    fn drop(&mut self) {
        self.locals.borrow_mut().extend(self.value.take().map(|value| (self.key, value as _)));
    }
}
