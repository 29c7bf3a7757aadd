//! Picks the driver's call for a copy.

use std::ffi::c_void;
use std::ptr::{null_mut, with_exposed_provenance_mut};

use cust::sys::{self, CUDA_MEMCPY2D, CUmemorytype, CUstream, CUstreamCaptureStatus};

use super::failure::{Failure, call};
use super::machine::Machine;
use crate::driver::code;
use crate::plan::{Place, Space, Transfer};

/// # Safety
/// As for `Context::copy`.
pub(super) unsafe fn enqueue(
    machine: &Machine,
    stream: CUstream,
    transfer: &Transfer,
) -> Result<(), Failure> {
    let &Transfer { from, to, row_bytes, rows, from_pitch, to_pitch } = transfer;
    let takes_pitch = |pitch| machine.seats.iter().all(|seat| pitch <= seat.card.max_pitch);
    // SAFETY: passed on to the caller.
    unsafe {
        if transfer.bytes() == 0 {
            return Ok(());
        }
        if rows == 1 || (from_pitch == row_bytes && to_pitch == row_bytes) {
            return flat(machine, stream, from, to, transfer.bytes());
        }
        if takes_pitch(from_pitch.max(to_pitch)) {
            match pitched(stream, transfer) {
                // Within a device, the driver may refuse pitches that it did not choose.
                Err(Failure { code: code::INVALID_VALUE, .. }) => {}
                outcome => return outcome,
            }
        }
        (0..rows).try_for_each(|row| {
            flat(
                machine,
                stream,
                from.offset(row * from_pitch),
                to.offset(row * to_pitch),
                row_bytes,
            )
        })
    }
}

unsafe fn flat(
    machine: &Machine,
    stream: CUstream,
    from: Place,
    to: Place,
    bytes: u64,
) -> Result<(), Failure> {
    let bytes = bytes as usize;
    // SAFETY: passed on to the caller.
    unsafe {
        match (from.space, to.space) {
            (Space::Host, Space::Device(_)) => {
                call!(sys::cuMemcpyHtoDAsync_v2(to.address, host(from), bytes, stream))
            }
            (Space::Device(_), Space::Host) => {
                call!(sys::cuMemcpyDtoHAsync_v2(host(to), from.address, bytes, stream))
            }
            // A capture refuses peer copies, and finds the devices from the addresses.
            (Space::Device(source), Space::Device(target))
                if source != target && !is_captured(stream)? =>
            {
                let (source, target) =
                    (machine.seats[source].context()?, machine.seats[target].context()?);
                call!(sys::cuMemcpyPeerAsync(
                    to.address,
                    target,
                    from.address,
                    source,
                    bytes,
                    stream
                ))
            }
            _ => call!(sys::cuMemcpyAsync(to.address, from.address, bytes, stream)),
        }
    }
}

unsafe fn pitched(stream: CUstream, transfer: &Transfer) -> Result<(), Failure> {
    // The driver reads the field that the type names.
    let kind = |place: Place| match place.space {
        Space::Host => CUmemorytype::CU_MEMORYTYPE_HOST,
        Space::Device(_) => CUmemorytype::CU_MEMORYTYPE_UNIFIED,
    };
    let copy = CUDA_MEMCPY2D {
        srcXInBytes: 0,
        srcY: 0,
        srcMemoryType: kind(transfer.from),
        srcHost: host(transfer.from),
        srcDevice: transfer.from.address,
        srcArray: null_mut(),
        srcPitch: transfer.from_pitch as usize,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: kind(transfer.to),
        dstHost: host(transfer.to),
        dstDevice: transfer.to.address,
        dstArray: null_mut(),
        dstPitch: transfer.to_pitch as usize,
        WidthInBytes: transfer.row_bytes as usize,
        Height: transfer.rows as usize,
    };
    // SAFETY: passed on to the caller.
    unsafe { call!(sys::cuMemcpy2DAsync_v2(&copy, stream)) }
}

unsafe fn is_captured(stream: CUstream) -> Result<bool, Failure> {
    let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: the caller has a stream.
    unsafe { call!(sys::cuStreamIsCapturing(stream, &mut status))? };
    Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
}

fn host(place: Place) -> *mut c_void {
    with_exposed_provenance_mut(place.address as usize)
}
