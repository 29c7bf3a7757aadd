//! A module's `__constant__` and `__device__` variables.
//!
//! The planner does not track their memory. On each device a small buffer stands for them, a byte
//! for each, and launches name it like any view. That gives both their order and their poison.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::view::Uses;
use super::{Buffer, Device, Element, Module, Pending, View};
use crate::driver::INLINE_BYTES;
use crate::error::{Error, Result};
use crate::plan::{Action, Place, Space, Transfer};
use crate::ptx::Outline;
use crate::worker::Task;

/// What a variable is copied from or to.
enum End<'a, T> {
    View(View<'a, T>),
    Inline(Arc<[u8]>),
}

/// The stand-ins for the variables of one module.
pub(super) struct Tokens {
    /// Those that kernels may write come first. `None` for a binary, which does not list them.
    names: Option<Vec<String>>,
    writable: usize,
    /// Whether a variable of a binary has been asked for. From then on its kernels take turns.
    is_in_use: AtomicBool,
    /// For each device, unless there are no variables.
    buffers: Vec<Buffer<u8>>,
}

impl Tokens {
    pub fn new(devices: &[Device], outline: Option<&Outline>) -> Result<Tokens> {
        // The compiler's own are strings and tables, which nothing writes.
        let is_users = |name: &&String| !name.starts_with('$') && !name.starts_with("__");
        let writable = outline.map_or(0, |it| it.variables.iter().filter(is_users).count());
        let names = outline.map(|Outline { variables, constants, .. }| {
            Vec::from_iter(variables.iter().chain(constants).filter(is_users).cloned())
        });
        let len = names.as_ref().map_or(1, Vec::len);
        let token = |device: &Device| {
            let len = if device.failure().is_some() { 0 } else { len };
            Ok(device.zeros(len)?.named("the module's variables"))
        };
        let buffers = devices.iter().filter(|_| len > 0).map(token).collect::<Result<_>>()?;
        Ok(Tokens { names, writable, is_in_use: AtomicBool::new(false), buffers })
    }

    /// Adds what a kernel of the module may do to the variables.
    pub fn declare(&self, device: &Device, uses: &mut Uses) -> Result<()> {
        if let Some(token) = self.buffers.get(device.index) {
            device.failure().cloned().map_or(Ok(()), Err)?;
            let writable = self.writable + usize::from(self.is_in_use.load(Ordering::Relaxed));
            uses.add(device, token.write().slice(..writable).raw)?;
            uses.add(device, token.read().slice(writable..).raw)?;
        }
        Ok(())
    }

    /// The byte that stands for a variable.
    fn index(&self, name: &str) -> Option<usize> {
        match &self.names {
            Some(names) => names.iter().position(|known| known == name),
            None => Some(0),
        }
    }
}

/// A `__constant__` or `__device__` variable, of which each device has its own.
///
/// Setting and getting it are ordered with the launches of its module.
#[derive(Clone)]
pub struct Variable<T> {
    module: Module,
    name: String,
    token: usize,
    /// For each device.
    addresses: Vec<Range<u64>>,
    element: PhantomData<T>,
}

impl Module {
    /// The variable of this name, as an array of `T`.
    ///
    /// Kernels of a module with `__device__` variables take turns on each device. A cubin or a
    /// fatbin does not list its variables, so there that holds from the first call of this.
    pub fn variable<T: Element>(&self, name: &str) -> Result<Variable<T>> {
        let tokens = self.tokens();
        let unknown = || Error::UnknownName {
            kind: "variable",
            name: name.into(),
            available: tokens.names.clone().unwrap_or_default(),
        };
        let token = tokens.index(name).ok_or_else(unknown)?;
        let addresses = self.find_variable(name)?.ok_or_else(unknown)?;
        let bytes = addresses[0].end - addresses[0].start;
        // A fatbin may have other code for each kind of card.
        if addresses.iter().any(|it| it.end - it.start != bytes) {
            let reason = format!("the size of the variable `{name}` differs between the devices");
            return Err(Error::invalid(reason));
        }
        if bytes == 0 || bytes.checked_rem(size_of::<T>() as u64) != Some(0) {
            return Err(Error::invalid(format!(
                "the variable `{name}` has {bytes} bytes, which are not whole elements of {}",
                size_of::<T>()
            )));
        }
        tokens.is_in_use.store(tokens.names.is_none(), Ordering::Relaxed);
        let (module, name) = (self.clone(), name.into());
        Ok(Variable { module, name, token, addresses, element: PhantomData })
    }
}

impl<T: Element> Variable<T> {
    /// How many elements it has.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        (self.addresses[0].end - self.addresses[0].start) as usize / size_of::<T>()
    }

    /// Sets it on every device, without waiting.
    pub fn set(&self, elements: &[T]) -> Result<()> {
        self.check_len(elements.len())?;
        if size_of_val(elements) > INLINE_BYTES {
            let upload = |device: &Device| device.upload_vec(elements.to_vec());
            return self
                .devices()
                .try_for_each(|it| self.copy_on(it, End::View(upload(it)?.read())));
        }
        let bytes = Arc::<[u8]>::from(bytemuck::cast_slice(elements));
        self.devices().try_for_each(|device| {
            device.engine.refuse_to_record()?;
            self.copy_on(device, End::Inline(bytes.clone()))
        })
    }

    /// Copies a view into it on every device. Unlike [`Variable::set`], this can be recorded.
    pub fn copy_from(&self, view: View<'_, T>) -> Result<()> {
        self.check_len(view.len())?;
        let view = view.as_source()?;
        self.devices().try_for_each(|device| self.copy_on(device, End::View(view)))
    }

    /// Copies what it holds on one device to the host.
    #[must_use]
    pub fn get(&self, device: &Device) -> Pending<Vec<T>> {
        let copied = device.zeros(self.len()).and_then(|copy| {
            self.copy_on(device, End::View(copy.overwrite()))?;
            Ok(copy.download())
        });
        copied.unwrap_or_else(Pending::failed)
    }

    fn devices(&self) -> impl Iterator<Item = &Device> {
        self.module.tokens().buffers.iter().filter_map(Buffer::device)
    }

    fn check_len(&self, len: usize) -> Result<()> {
        if len != self.len() {
            let (name, own) = (&self.name, self.len());
            return Err(Error::invalid(format!("`{name}` has {own} elements, not {len}")));
        }
        Ok(())
    }

    /// Copies to the other end if that is a view that is written, and otherwise from it.
    fn copy_on(&self, device: &Device, other: End<'_, T>) -> Result<()> {
        if !self.devices().any(|own| own == device) {
            return Err(Error::invalid(format!("`{}` belongs to another runtime", self.name)));
        }
        let mut uses = Uses::default();
        let (gets, inline) = match other {
            End::View(view) => uses.add(device, view.raw).map(|_| (view.mode().writes(), None))?,
            End::Inline(bytes) => (false, Some(bytes)),
        };
        let token = &self.module.tokens().buffers[device.index];
        let token = if gets { token.read() } else { token.overwrite() };
        uses.add(device, token.slice(self.token..=self.token).raw)?;

        let Range { start, end } = self.addresses[device.index];
        let own = Place { space: Space::Device(device.index), address: start };
        let task = Task::closure(
            "copy a variable",
            Some(Arc::new((self.module.owner(), inline.clone()))),
            move |worker, stream, accesses| {
                let other = inline.as_ref().map_or(accesses[0].place, |bytes| Place {
                    space: Space::Host,
                    address: bytes.as_ptr().expose_provenance() as u64,
                });
                let (from, to) = if gets { (own, other) } else { (other, own) };
                // SAFETY: the task keeps the module and the inline bytes, and the token orders every
                // use of the variable.
                unsafe { worker.context.copy(stream, &Transfer::contiguous(from, to, end - start)) }
            },
        );
        device.engine.perform(
            [device.index],
            uses.into_step(Action::Run(device.index)),
            Some(task),
            None,
        )
    }
}

impl<T> fmt::Debug for Variable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Variable").field(&self.name).finish()
    }
}
