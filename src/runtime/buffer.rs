//! Arrays with one home.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::Pod;
use parking_lot::Mutex;

use super::host_memory::HostMemory;
use super::view::Uses;
use super::{Device, Engine, Pending, Runtime, View};
use crate::error::Result;
use crate::plan::{
    ALIGNMENT, Action, Backing, Block, BlockId, Contents, Mode, Owner, Place, Space,
};

/// What a buffer can hold: plain data. Derive [`bytemuck::Pod`] for a `#[repr(C)]` struct.
pub trait Element: Pod + Send + Sync {}

impl<T: Pod + Send + Sync> Element for T {}

/// An array whose home is one device or the host. Work names [`View`]s of it, on any device.
///
/// It may be dropped at any time and on any thread: its memory outlives the work that uses it.
#[repr(transparent)]
pub struct Buffer<T> {
    pub(super) storage: Arc<Storage>,
    element: PhantomData<T>,
}

/// A buffer without its type.
pub(super) struct Storage {
    pub engine: Arc<Engine>,
    /// `None` for the host.
    pub device: Option<Device>,
    /// `None` if it has no bytes.
    pub block: Option<BlockId>,
    /// The storage that releases the block, if this is an alias.
    original: Option<Arc<Storage>>,
    /// Whether it is memory that we did not allocate.
    pub is_adopted: bool,
    pub len: usize,
    pub element_bytes: usize,
    pub label: Mutex<&'static str>,
    /// Set when its buffer has moved on to other memory.
    is_superseded: AtomicBool,
}

impl Storage {
    pub fn is_superseded(&self) -> bool {
        self.is_superseded.load(Ordering::Relaxed)
    }

    /// How messages refer to it.
    pub fn name(&self) -> String {
        match *self.label.lock() {
            "" => "a buffer".into(),
            label => format!("`{label}`"),
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let (Some(block), None) = (self.block, &self.original) {
            // The backing is dropped here, after the planner's lock has been given up.
            _ = self.engine.with_planner(|planner| planner.release(block));
        }
    }
}

impl<T: Element> Buffer<T> {
    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.storage.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its home, or `None` if that is the host.
    pub fn device(&self) -> Option<&Device> {
        self.storage.device.as_ref()
    }

    /// Gives it a name for error messages.
    #[must_use]
    pub fn named(self, label: &'static str) -> Self {
        *self.storage.label.lock() = label;
        if let Some(block) = self.storage.block {
            let contents = Contents { label, element_bytes: size_of::<T>() as u32 };
            _ = self.storage.engine.with_planner(|planner| planner.describe(block, contents));
        }
        self
    }

    /// A view for work that only reads.
    pub fn read(&self) -> View<'_, T> {
        View::new(std::slice::from_ref(self), Mode::Read)
    }

    /// A view for work that reads and writes.
    pub fn write(&self) -> View<'_, T> {
        View::new(std::slice::from_ref(self), Mode::Write)
    }

    /// A view for work that writes every element, so that the old ones need not be fetched.
    pub fn overwrite(&self) -> View<'_, T> {
        View::new(std::slice::from_ref(self), Mode::Overwrite)
    }

    /// A view that kernels on several devices use in place and at once, with system-scope atomics
    /// (`atomicAdd_system`). Launches that share a range do not wait for each other.
    ///
    /// Each device needs a direct route to the home, with native atomics, and
    /// [adopted](Device::adopt) memory must be on its own card. Otherwise the launch is refused
    /// with [`Error::Unshareable`](crate::Error::Unshareable).
    pub fn shared(&self) -> View<'_, T> {
        View::new(std::slice::from_ref(self), Mode::Shared)
    }

    /// Sets it to zeros. That costs nothing for the elements that are next overwritten.
    pub fn clear(&self) -> Result<()> {
        let (engine, mut all) = (&self.storage.engine, Uses::default());
        all.add_anywhere(engine, self.overwrite().raw)?;
        engine.perform([], all.into_step(Action::Clear), None, None)
    }

    /// Copies it to the host.
    #[must_use]
    pub fn download(&self) -> Pending<Vec<T>> {
        self.read().download()
    }

    /// Changes its length. New elements are zeros. If memory runs out, it is left as it was.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        self.rebuild(self.device().cloned(), len)
    }

    /// Keeps at most the first `len` elements, without a copy. The memory of the others is not
    /// given back until the buffer is resized, moved or dropped.
    pub fn truncate(&mut self, len: usize) -> Result<()> {
        if len < self.len() {
            self.storage.engine.refuse_to_record()?;
            let shorter = self.alias(len);
            self.supersede();
            *self = shorter;
        }
        Ok(())
    }

    /// Another handle to the start of its memory, as `len` elements of any type. Work on either is
    /// ordered with work on the other. One array must not hold both, and `clear` clears both.
    pub(crate) fn alias<U: Element>(&self, len: usize) -> Buffer<U> {
        let (storage, bytes) = (&self.storage, len * size_of::<U>());
        assert!(bytes <= self.len() * size_of::<T>(), "an alias lies within its buffer");
        let block = storage.block.filter(|_| bytes > 0);
        let storage = Storage {
            engine: storage.engine.clone(),
            device: storage.device.clone(),
            block,
            original: block.map(|_| storage.original.as_ref().unwrap_or(storage).clone()),
            is_adopted: storage.is_adopted,
            len,
            element_bytes: size_of::<U>(),
            label: Mutex::new(*storage.label.lock()),
            is_superseded: AtomicBool::new(false),
        };
        Buffer { storage: Arc::new(storage), element: PhantomData }
    }

    /// Makes a device its home, or the host for `None`. If memory runs out, it is left as it was.
    pub fn move_to(&mut self, home: Option<&Device>) -> Result<()> {
        self.rebuild(home.cloned(), self.len())
    }

    fn rebuild(&mut self, home: Option<Device>, len: usize) -> Result<()> {
        if home.as_ref() == self.device() && len == self.len() {
            return Ok(());
        }
        let engine = &self.storage.engine;
        engine.refuse_to_record()?;
        let kept = ..len.min(self.len());
        let new = match home {
            Some(device) => device.zeros(len)?,
            // SAFETY: the buffer is kept only if the copy is planned. That writes each element or
            // poisons it, and poisoned elements are never given to work that reads them.
            None => Buffer::on_host(engine, unsafe { HostMemory::to_fill(len, kept.end) }?)?,
        };
        engine.copy(self.read().slice(kept), [new.overwrite().slice(kept)])?;
        *self = new.named(self.supersede());
        Ok(())
    }

    /// Notes that its contents have moved to another buffer, and returns its label.
    pub(super) fn supersede(&self) -> &'static str {
        self.storage.is_superseded.store(true, Ordering::Relaxed);
        *self.storage.label.lock()
    }

    pub(super) fn storages(buffers: &[Buffer<T>]) -> &[Arc<Storage>] {
        // SAFETY: `Buffer` is a transparent wrapper of `Arc<Storage>`.
        unsafe { std::slice::from_raw_parts(buffers.as_ptr().cast(), buffers.len()) }
    }

    /// Calls `make` with the size and contents, unless there are no bytes.
    fn new(
        engine: &Arc<Engine>,
        device: Option<&Device>,
        len: usize,
        is_adopted: bool,
        make: impl FnOnce(u64, Contents) -> Result<BlockId>,
    ) -> Result<Self> {
        const { assert!(align_of::<T>() as u64 <= ALIGNMENT) };
        let element_bytes = size_of::<T>();
        let contents = Contents { label: "", element_bytes: element_bytes as u32 };
        let block = match (len as u64).saturating_mul(element_bytes as u64) {
            0 => engine.plan([], |_| Ok(None))?,
            bytes => Some(make(bytes, contents)?),
        };
        let storage = Storage {
            engine: engine.clone(),
            device: device.cloned(),
            block,
            original: None,
            is_adopted,
            len,
            element_bytes,
            label: Mutex::new(""),
            is_superseded: AtomicBool::new(false),
        };
        Ok(Buffer { storage: Arc::new(storage), element: PhantomData })
    }

    /// A buffer in memory that `owner` keeps alive.
    pub(super) fn adopt(
        engine: &Arc<Engine>,
        device: Option<&Device>,
        address: u64,
        len: usize,
        owner: Owner,
    ) -> Result<Self> {
        let space = device.map_or(Space::Host, |device| Space::Device(device.index));
        Buffer::new(engine, device, len, true, |bytes, contents| {
            let (place, backing) = (Place { space, address }, Backing::Owned(owner));
            let block = Block { place, bytes, backing, contents };
            engine
                .plan([device.map_or(0, Device::index)], |planner| Ok(planner.adopt(block.clone())))
        })
    }

    fn on_host(engine: &Arc<Engine>, memory: HostMemory<T>) -> Result<Self> {
        Buffer::adopt(engine, None, memory.address(), memory.len, Arc::new(memory))
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Storage { label, len, device, .. } = &*self.storage;
        let mut fields = f.debug_struct("Buffer");
        fields.field("label", &*label.lock()).field("len", len).field("device", device).finish()
    }
}

impl Device {
    /// A buffer of zeros whose home is this device.
    ///
    /// If the device's pool must grow, this waits for the driver, so running out of memory is an
    /// error here and not later.
    pub fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = Buffer::new(&self.engine, Some(self), len, false, |bytes, contents| {
            self.engine.plan([], |planner| planner.create(self.index, bytes, contents))
        })?;
        if self.engine.is_recorded() {
            buffer.clear()?;
        }
        Ok(buffer)
    }

    /// A buffer on this device with these elements. Returns when they have left `elements`.
    pub fn upload<T: Element>(&self, elements: &[T]) -> Result<Buffer<T>> {
        let buffer = self.zeros(elements.len())?;
        buffer.overwrite().upload(elements)?;
        Ok(buffer)
    }

    /// As [`Device::upload`], without waiting.
    pub fn upload_vec<T: Element>(&self, elements: Vec<T>) -> Result<Buffer<T>> {
        let buffer = self.zeros(elements.len())?;
        buffer.overwrite().upload_vec(elements)?;
        Ok(buffer)
    }
}

impl Runtime {
    /// A buffer whose home is the host, in the memory of `elements`. It may be larger than any
    /// device: only the views that work names are fetched.
    pub fn host_buffer<T: Element>(&self, elements: Vec<T>) -> Result<Buffer<T>> {
        Buffer::on_host(&self.engine, HostMemory::new(elements))
    }
}
