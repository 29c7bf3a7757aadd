//! The baselines: copies by the driver's own calls, made and timed on a worker's thread, where the
//! device's context is current.

use std::ptr::null_mut;

use anyhow::Result;
use multigpu::cust::memory::LockedBuffer;
use multigpu::cust::prelude::{Stream, StreamFlags};
use multigpu::cust::sys;
use multigpu::{Buffer, Device};

use super::{check, runs_for};
use crate::timing::median;

/// Seconds to take some bytes off a device and put them back.
pub struct RoundTrip {
    pub bytes: usize,
    /// Through pinned memory, one copy after the other.
    pub in_turn: f64,
    /// Two independent pinned copies, one each way: the limit of any pipeline.
    pub at_once: f64,
}

/// `sizes` ascend.
pub fn round_trips(device: &Device, sizes: Vec<usize>) -> Result<Vec<RoundTrip>> {
    let most = sizes[sizes.len() - 1];
    let (a, b) = (device.zeros::<u8>(most)?, device.zeros::<u8>(most)?);
    let timed = device.run((a.read(), b.write()), move |scope, (a, b)| {
        let (down, up) = (scope.stream()?, Stream::new(StreamFlags::NON_BLOCKING, None)?);
        // SAFETY: only the driver reads these, and any bytes will do.
        let mut pinned = unsafe { [(); 2].map(|()| LockedBuffer::<u8>::uninitialized(most)) };
        let [Ok(first), Ok(second)] = &mut pinned else { anyhow::bail!("cannot pin {most} bytes") };
        let (first, second) = (first.as_mut_ptr() as u64, second.as_mut_ptr() as u64);
        let time = |bytes| {
            let in_turn = median(runs_for(bytes), || {
                copy(a.address(), first, bytes, down)?;
                down.synchronize()?;
                copy(first, b.address(), bytes, &up)?;
                Ok(up.synchronize()?)
            })?;
            let at_once = median(runs_for(bytes), || {
                copy(a.address(), first, bytes, down)?;
                copy(second, b.address(), bytes, &up)?;
                Ok(down.synchronize().and(up.synchronize())?)
            })?;
            Ok(RoundTrip { bytes, in_turn, at_once })
        };
        sizes.into_iter().map(time).collect()
    })?;
    Ok(timed.wait()?)
}

/// Seconds to download into ordinary memory, and to upload from it.
pub fn pageable(device: &Device, bytes: usize) -> Result<[f64; 2]> {
    let buffer = device.zeros::<u8>(bytes)?;
    let timed = device.run(buffer.write(), move |scope, buffer| {
        let (stream, mut memory) = (scope.stream()?, vec![1u8; bytes]);
        let time = |from, to| {
            median(3, || copy(from, to, bytes, stream).and_then(|()| Ok(stream.synchronize()?)))
        };
        let host = memory.as_mut_ptr() as u64;
        Ok([time(buffer.address(), host)?, time(host, buffer.address())?])
    })?;
    Ok(timed.wait()?)
}

/// Seconds for `count` peer copies in a row, and one wait.
pub fn peer(from: &Buffer<u8>, to: &Buffer<u8>, count: usize) -> Result<f64> {
    let [source, target] = [from, to].map(|buffer| buffer.device().expect("it is on a device"));
    let found = target.run(to.write(), |_, to| Ok((to.address(), current_context()?)))?;
    let (address, context) = found.wait()?;
    let timed = source.run(from.read(), move |scope, from| {
        let (stream, own) = (scope.stream()?, current_context()?);
        median(9, || {
            for _ in 0..count {
                let (bytes, stream) = (from.len(), stream.as_inner());
                // SAFETY: both buffers outlive the wait below, and nothing else uses them.
                check(unsafe {
                    sys::cuMemcpyPeerAsync(
                        address,
                        context as _,
                        from.address(),
                        own as _,
                        bytes,
                        stream,
                    )
                })?;
            }
            Ok(stream.synchronize()?)
        })
    })?;
    Ok(timed.wait()?)
}

fn copy(from: u64, to: u64, bytes: usize, stream: &Stream) -> Result<()> {
    // SAFETY: every caller here owns that many bytes at both ends, and waits for the stream.
    check(unsafe { sys::cuMemcpyAsync(to, from, bytes, stream.as_inner()) })
}

fn current_context() -> Result<usize> {
    let mut context = null_mut();
    // SAFETY: a plain query.
    check(unsafe { sys::cuCtxGetCurrent(&mut context) }).map(|()| context as usize)
}
