//! The driver trait on `cust`.
//!
//! Work goes through `cust::sys`: the safe layer has no peer calls, graphs or compiler log, and
//! its streams always synchronise with the application's.

mod card;
mod context;
mod copy;
mod failure;
mod library;
mod links;
mod machine;
mod module;
mod request;
mod slices;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use super::spec::{self, Request};
use super::{Context, Driver};
use crate::error::{Error, Result};
use crate::topology::{DeviceInfo, DeviceKind, Topology};
use card::Card;
use context::CudaContext;
use failure::Failure;
use machine::{Machine, Recipe};
use request::Part;

struct CudaDriver(Arc<Machine>);

impl Driver for CudaDriver {
    fn topology(&self) -> &Topology {
        &self.0.topology
    }

    fn open(&self, device: usize) -> Result<Box<dyn Context>> {
        Ok(Box::new(CudaContext::open(self.0.clone(), device)?))
    }
}

/// Finds the GPUs that `spec` asks for, or all of them. It makes no context.
pub(super) fn select(spec: &str, requests: Option<&[Request]>) -> Result<Arc<dyn Driver>> {
    let no_gpu = |reason| Error::NoGpu { reason };
    let unusable = |failure: Failure| no_gpu(failure.to_string());
    let refuse = |reason| spec::refuse(spec, reason);

    library::load().map_err(no_gpu)?;
    let uuids = card::uuids().map_err(unusable)?;
    if uuids.is_empty() {
        return Err(no_gpu("the NVIDIA driver sees no card".into()));
    }
    let parts = request::resolve(requests, &uuids).map_err(refuse)?;

    let (mut cards, mut devices, mut recipes) = (Vec::new(), Vec::new(), Vec::new());
    for (ordinal, part) in parts {
        let card = Card::describe(ordinal, &uuids[ordinal]).map_err(unusable)?;
        let mut add = |kind, multiprocessors, recipe| {
            devices.push(DeviceInfo { kind, multiprocessors, ..card.info.clone() });
            cards.push(card.clone());
            recipes.push(recipe);
        };
        match part {
            Part::Whole => add(DeviceKind::Whole, card.info.multiprocessors, Recipe::Primary),
            Part::Context => add(DeviceKind::Context, card.info.multiprocessors, Recipe::Separate),
            Part::Slices(wanted) => {
                for slice in slices::cut(&card, wanted).map_err(refuse)? {
                    add(DeviceKind::Slice, slice.multiprocessors(), Recipe::Green(slice));
                }
            }
        }
    }
    let topology = links::topology(devices, &cards);
    Ok(Arc::new(CudaDriver(Arc::new(Machine::new(topology, cards, recipes)))))
}
