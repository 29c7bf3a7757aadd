//! What the devices of one selection share: their `CUcontext`s, and what has gone wrong.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;

use cust::sys::{self, CUcontext, CUstream};
use parking_lot::Mutex;

use super::card::Card;
use super::failure::{Failure, call, query};
use super::library;
use super::slices::Slice;
use crate::driver::{Stream, code};
use crate::error::{Error, Result};
use crate::topology::Topology;

pub(super) struct Machine {
    pub topology: Topology,
    pub seats: Vec<Seat>,
    /// How many `CudaContext`s there are. Any may use another's `CUcontext`, so the last frees all.
    users: Mutex<usize>,
    abandoned: Mutex<Vec<Stream>>,
}

/// One device.
pub(super) struct Seat {
    pub card: Card,
    /// What ended its card.
    pub fault: OnceLock<Error>,
    recipe: Recipe,
    made: Mutex<Option<Made>>,
}

/// How a device gets its `CUcontext`.
pub(super) enum Recipe {
    Primary,
    Separate,
    Green(Slice),
}

struct Made {
    context: CUcontext,
    /// Null unless it is a green context.
    green: *mut c_void,
}

// SAFETY: these are handles, which the driver accepts from any thread.
unsafe impl Send for Made {}

impl Machine {
    pub fn new(topology: Topology, cards: Vec<Card>, recipes: Vec<Recipe>) -> Machine {
        let seat =
            |(card, recipe)| Seat { card, recipe, fault: OnceLock::new(), made: Mutex::new(None) };
        let seats = cards.into_iter().zip(recipes).map(seat).collect();
        Machine { topology, seats, users: Mutex::new(0), abandoned: Mutex::default() }
    }

    pub fn enter(&self) {
        *self.users.lock() += 1;
    }

    pub fn leave(&self) {
        let mut users = self.users.lock();
        *users -= 1;
        // The streams that are still listed were stuck when their contexts were dropped.
        if *users == 0 && self.abandoned.lock().is_empty() {
            self.seats.iter().for_each(Seat::release);
        }
    }

    /// Ends the card of `device`, and gives the first cause that was seen there.
    pub fn latch(&self, device: usize, failure: Failure) -> Error {
        let Failure { call, code } = failure;
        let cause = format!("{} (code {code}, first seen by `{call}`)", library::describe(code));
        let mut fault = Error::Fault { device, cause, by_kernel: code::is_kernel_fault(code) };
        // Always in the same order, so that threads agree on which was first.
        for other in (0..self.seats.len()).filter(|&other| self.topology.same_card(device, other)) {
            fault = self.seats[other].fault.get_or_init(|| fault).clone();
        }
        fault
    }

    pub fn abandon(&self, stream: Stream) {
        self.abandoned.lock().push(stream);
    }

    /// Whether an abandoned stream is still busy. It may use the memory of any card, and whatever
    /// frees memory or code there would wait for it.
    pub fn is_stuck(&self) -> bool {
        self.abandoned.lock().iter().any(|&stream| is_busy(stream))
    }

    /// Destroys a stream, unless it is abandoned and busy: that one must stay, to be asked again.
    ///
    /// # Safety
    /// The stream must exist, and is not to be used again.
    pub unsafe fn destroy_stream(&self, stream: Stream) -> Result<(), Failure> {
        let mut abandoned = self.abandoned.lock();
        if abandoned.contains(&stream) && is_busy(stream) {
            return Ok(());
        }
        abandoned.retain(|&other| other != stream);
        drop(abandoned);
        // SAFETY: passed on to the caller.
        unsafe { call!(sys::cuStreamDestroy_v2(stream.0 as CUstream)) }
    }
}

fn is_busy(stream: Stream) -> bool {
    // SAFETY: a stream is not destroyed while it is listed as abandoned.
    unsafe { call!(sys::cuStreamQuery(stream.0 as CUstream)) }
        .is_err_and(|failure| failure.code == code::NOT_READY)
}

impl Seat {
    /// The device's `CUcontext`, made by whoever needs it first. The thread's current one stays.
    pub fn context(&self) -> Result<CUcontext, Failure> {
        let mut made = self.made.lock();
        match &*made {
            Some(made) => Ok(made.context),
            None => Ok(made.insert(self.make()?).context),
        }
    }

    fn make(&self) -> Result<Made, Failure> {
        let (device, mut green) = (self.card.raw, null_mut());
        // SAFETY: the device is the driver's, and each handle has just been made.
        let context = unsafe {
            match &self.recipe {
                Recipe::Primary => query!(sys::cuDevicePrimaryCtxRetain(device))?,
                Recipe::Separate => {
                    query!(sys::cuCtxCreate_v2(0, device))?;
                    query!(sys::cuCtxPopCurrent_v2())?
                }
                Recipe::Green(slice) => {
                    green = slice.create(device)?;
                    query!(library::cuCtxFromGreenCtx(green)).inspect_err(|_| {
                        library::cuGreenCtxDestroy(green);
                    })?
                }
            }
        };
        Ok(Made { context, green })
    }

    fn release(&self) {
        let Some(made) = self.made.lock().take() else { return };
        // SAFETY: nothing uses the context any more. Nobody is left to be told of a failure.
        unsafe {
            match self.recipe {
                Recipe::Primary => sys::cuDevicePrimaryCtxRelease_v2(self.card.raw),
                Recipe::Separate => sys::cuCtxDestroy_v2(made.context),
                Recipe::Green(_) => library::cuGreenCtxDestroy(made.green),
            }
        };
    }
}
