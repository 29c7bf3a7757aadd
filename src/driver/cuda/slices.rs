//! Cuts a card's multiprocessors into slices, for green contexts.

use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;

use cust::sys::CUdevice;

use super::card::Card;
use super::failure::{Failure, call, query};
use super::library::{self, NOT_SUPPORTED};
use crate::driver::spec::Slices;

const RESOURCE_TYPE_SM: c_uint = 1;
const SPLIT_IGNORE_SM_COSCHEDULING: c_uint = 1;
const GREEN_CTX_DEFAULT_STREAM: c_uint = 1;

/// A `CUdevResource` of multiprocessors.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C, align(8))]
pub(super) struct Resource {
    _header: [u8; 96],
    multiprocessors: c_uint,
    _rest: [u8; 44],
}

/// Groups of multiprocessors that came out of one split.
pub(super) struct Slice(Vec<Resource>);

impl Slice {
    pub fn multiprocessors(&self) -> usize {
        self.0.iter().map(|group| group.multiprocessors as usize).sum()
    }

    /// Makes a `CUgreenCtx`.
    pub fn create(&self, device: CUdevice) -> Result<*mut c_void, Failure> {
        let mut groups = self.0.clone();
        // SAFETY: the groups are as the driver made them. A description is never freed.
        unsafe {
            let description = query!(library::cuDevResourceGenerateDesc(
                groups.as_mut_ptr(),
                groups.len() as c_uint
            ))?;
            query!(library::cuGreenCtxCreate(description, device, GREEN_CTX_DEFAULT_STREAM))
        }
    }
}

/// Gives exactly the slices that were asked for, or says why not.
pub(super) fn cut(card: &Card, wanted: &Slices) -> Result<Vec<Slice>, String> {
    let ordinal = card.info.card;
    // SAFETY: a plain query.
    let whole = unsafe {
        let mut whole: Resource = bytemuck::Zeroable::zeroed();
        call!(library::cuDeviceGetDevResource(card.raw, &mut whole, RESOURCE_TYPE_SM))
            .map(|()| whole)
    };
    let whole = whole.map_err(|failure| match failure.code {
        NOT_SUPPORTED => {
            format!("GPU {ordinal} cannot be sliced: that needs a driver for CUDA 12.4 or later")
        }
        _ => format!("GPU {ordinal} cannot be sliced: {failure}"),
    })?;
    let total = whole.multiprocessors as usize;
    let is_regular = |size| whole.split(1, size, 0).is_some();

    let slices = match wanted {
        &Slices::Equal(count) => {
            let mut sizes = (1..=total / count).rev().filter(|&size| is_regular(size));
            sizes.find_map(|size| whole.slices(&vec![size; count]))
        }
        Slices::Sized(sizes) => {
            let sum = sizes.iter().copied().fold(0, usize::saturating_add);
            if sum > total {
                return Err(format!(
                    "the slices have {sum} multiprocessors, and GPU {ordinal} has {total}"
                ));
            }
            whole.slices(sizes)
        }
    };
    slices.ok_or_else(|| {
        let sizes = (1..=total).filter(|&size| is_regular(size)).take(3);
        let sizes: String = sizes.map(|size| format!("{size}, ")).collect();
        format!("GPU {ordinal} cannot be cut like that: it has {total} multiprocessors, and a slice can have {sizes}…")
    })
}

impl Resource {
    /// The driver makes only equal groups, so slices of several sizes are put together from those.
    fn slices(&self, sizes: &[usize]) -> Option<Vec<Slice>> {
        let divides_all = |unit: &usize| sizes.iter().all(|size| size % unit == 0);
        let unit = (1..=*sizes.iter().min()?).rev().find(divides_all)?;
        let count = sizes.iter().sum::<usize>() / unit;
        // Groups that follow the card's clusters leave more unused, but can run any kernel.
        let mut splits = [0, SPLIT_IGNORE_SM_COSCHEDULING].into_iter();
        let mut groups = splits.find_map(|flags| self.split(count, unit, flags))?.into_iter();
        Some(sizes.iter().map(|size| Slice(groups.by_ref().take(size / unit).collect())).collect())
    }

    /// `None` unless the driver gives exactly `count` groups of exactly `size`.
    fn split(&self, count: usize, size: usize, flags: c_uint) -> Option<Vec<Resource>> {
        let (mut groups, mut made) = (bytemuck::zeroed_vec::<Resource>(count), count as c_uint);
        let first = groups.as_mut_ptr();
        // SAFETY: there is room for as many groups as `made` says.
        unsafe {
            call!(library::cuDevSmResourceSplitByCount(
                first,
                &mut made,
                self,
                null_mut(),
                flags,
                size as c_uint
            ))
        }
        .ok()?;
        let is_exact = made as usize == count
            && groups.iter().all(|group| group.multiprocessors as usize == size);
        is_exact.then_some(groups)
    }
}
