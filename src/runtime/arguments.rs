//! What a kernel is given, and the launch that checks it.

use smallvec::SmallVec;

use super::view::{RawView, Uses};
use super::{Device, Element, Kernel, View};
use crate::error::{Error, Result};
use crate::plan::{Action, Grid};
use crate::worker::{Launch, Task};

/// One argument of a kernel, for lists whose length is known only at run time.
#[derive(Clone, Copy)]
pub struct Argument<'a>(Kind<'a>);

#[derive(Clone, Copy)]
enum Kind<'a> {
    Value(&'a [u8]),
    View(RawView<'a>),
}

impl<'a> Argument<'a> {
    /// A value whose type is known only at run time.
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Argument(Kind::Value(bytes))
    }
}

impl<'a, T: Element> From<View<'a, T>> for Argument<'a> {
    fn from(view: View<'a, T>) -> Self {
        Argument(Kind::View(view.raw))
    }
}

/// A number or a plain struct, which is passed by value, or a [`View`], which becomes a pointer.
pub trait AsArgument {
    /// Hides the type.
    fn as_argument(&self) -> Argument<'_>;
}

impl<T: bytemuck::NoUninit> AsArgument for T {
    fn as_argument(&self) -> Argument<'_> {
        Argument::from_bytes(bytemuck::bytes_of(self))
    }
}

impl<T: Element> AsArgument for View<'_, T> {
    fn as_argument(&self) -> Argument<'_> {
        Argument::from(*self)
    }
}

/// All the arguments of a kernel: a tuple of up to 16 [`AsArgument`]s, or a slice of [`Argument`]s.
pub trait Arguments {
    /// Calls `action` with the arguments in order.
    fn with<R>(&self, action: impl FnOnce(&[Argument<'_>]) -> R) -> R;
}

impl Arguments for &[Argument<'_>] {
    fn with<R>(&self, action: impl FnOnce(&[Argument<'_>]) -> R) -> R {
        action(self)
    }
}

/// Calls a macro for every size of tuple up to 16, with a type and a variable for each member.
macro_rules! for_tuples {
    ($each:ident) => {
        for_tuples!($each: A a B b C c D d E e F f G g H h I i J j K k L l M m N n O o P p);
    };
    ($each:ident:) => { $each!(); };
    ($each:ident: $first:ident $one:ident $($rest:ident $other:ident)*) => {
        $each!($first $one $($rest $other)*);
        for_tuples!($each: $($rest $other)*);
    };
}
pub(super) use for_tuples;

macro_rules! tuple_arguments {
    ($($member:ident $value:ident)*) => {
        impl<$($member: AsArgument),*> Arguments for ($($member,)*) {
            fn with<R>(&self, action: impl FnOnce(&[Argument<'_>]) -> R) -> R {
                let ($($value,)*) = self;
                action(&[$($value.as_argument()),*])
            }
        }
    };
}
for_tuples!(tuple_arguments);

impl Device {
    /// Queues a kernel. It runs after all earlier work whose views conflict with its own, and sees
    /// what that work wrote, on whichever device.
    ///
    /// The count and sizes of the arguments and the grid are checked here. A launch that fails
    /// later poisons what it would have written. An empty view is a null pointer.
    ///
    /// # Safety
    /// The kernel must touch no memory but its views, as their modes allow, and its module's
    /// variables. Simulated devices check that.
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        grid: Grid,
        arguments: impl Arguments,
    ) -> Result<()> {
        arguments.with(|arguments| self.submit_launch(kernel, grid, arguments))
    }

    fn submit_launch(&self, kernel: &Kernel, grid: Grid, arguments: &[Argument<'_>]) -> Result<()> {
        let mut uses = Uses::default();
        let launch = self.prepare_launch(kernel, grid, arguments, &mut uses).map_err(|error| {
            let Error::Invalid { reason } = error else { return error };
            let (name, device) = (kernel.name(), self.index);
            Error::invalid(format!("cannot launch `{name}` on device {device}: {reason}"))
        })?;
        if grid.is_empty() {
            return self.engine.plan([], |_| Ok(()));
        }
        let step = uses.into_step(Action::Run(self.index));
        self.engine.perform([self.index], step, Some(Task::Launch(launch)), None)
    }

    fn prepare_launch(
        &self,
        kernel: &Kernel,
        grid: Grid,
        arguments: &[Argument<'_>],
        uses: &mut Uses,
    ) -> Result<Launch> {
        kernel.check(self, grid)?;
        let parameters = kernel.parameters();
        if parameters.len() != arguments.len() {
            let (wanted, given) = (parameters.len(), arguments.len());
            let plural = if wanted == 1 { "" } else { "s" };
            return Err(Error::invalid(format!("it takes {wanted} argument{plural}, not {given}")));
        }
        let block_bytes = parameters.last().map_or(0, |last| last.offset + last.bytes);
        let mut launch = Launch {
            routine: kernel.routine(),
            grid,
            arguments: std::iter::repeat_n(0, block_bytes).collect(),
            pointers: SmallVec::new(),
        };
        for (index, (parameter, argument)) in parameters.iter().zip(arguments).enumerate() {
            let (what, bytes) = match argument.0 {
                Kind::Value(value) => ("a value", value.len()),
                Kind::View(_) => ("a view, which is a pointer", size_of::<u64>()),
            };
            if bytes != parameter.bytes {
                return Err(Error::invalid(format!(
                    "argument {} must have {} bytes, and is {what} of {bytes}",
                    index + 1,
                    parameter.bytes
                )));
            }
            match argument.0 {
                Kind::Value(value) => {
                    launch.arguments[parameter.offset..][..bytes].copy_from_slice(value)
                }
                Kind::View(view) if uses.add(self, view)? => {
                    launch.pointers.push(parameter.offset as u32);
                }
                Kind::View(_) => {}
            }
        }
        kernel.tokens().declare(self, uses)?;
        Ok(launch)
    }
}
