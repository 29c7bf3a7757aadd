//! What only the real driver can show. Each test needs a GPU to itself, named by `MULTIGPU_DEVICES`.

#[path = "../../../tests/suite/nvcc.rs"]
mod nvcc;

use std::assert_matches;
use std::sync::atomic::{AtomicU32, Ordering};

use cust::memory::DeviceBuffer;
use cust::sys::{self, CUcontext};

use super::failure::{call, query};
use crate::driver::conformance::{ADD, driver, finish};
use crate::driver::{Context, INLINE_BYTES, Image, Launch, Stream, select};
use crate::error::{Error, Result};
use crate::plan::{Grid, Place, Space, Transfer};

fn current() -> CUcontext {
    // SAFETY: a plain query.
    unsafe { query!(sys::cuCtxGetCurrent()) }.unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn slices_have_the_sizes_that_were_asked_for() -> Result<()> {
    let sizes = |spec: &str| -> Result<Vec<usize>> {
        Ok(select(spec)?
            .driver
            .topology()
            .devices
            .iter()
            .map(|device| device.multiprocessors)
            .collect())
    };
    let total = sizes("0")?[0];
    for count in 1..=8 {
        let slices = sizes(&format!("0/{count}"))?;
        println!("0/{count}: {slices:?}");
        assert_eq!(slices, vec![slices[0]; count]);
        assert!((total / 2..=total).contains(&(count * slices[0])));
    }
    assert_eq!(sizes("0/16+8+24")?, [16, 8, 24]);
    for spec in ["0/16+17", "0/1000+8", "99"] {
        let error = sizes(spec).unwrap_err();
        println!("{error}");
        assert_matches!(error, Error::Spec { .. });
    }
    let uuid = select("0")?.driver.topology().devices[0].uuid.clone();
    assert_eq!(sizes(&uuid)?, [total]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn the_application_keeps_its_context_and_nothing_is_left_in_it() -> Result<()> {
    cust::init(cust::CudaFlags::empty()).unwrap();
    let application =
        cust::context::Context::new(cust::device::Device::get_device(0).unwrap()).unwrap();
    let kept = DeviceBuffer::from_slice(&[7u32]).unwrap();
    let mut free_after_each = Vec::new();
    for _ in 0..3 {
        let driver = driver();
        assert_eq!(current(), application.as_raw());
        let mut context = driver.open(0)?;
        context.allocate(1 << 28)?;
        context.load(&Image::ptx(ADD))?;

        let theirs = cust::stream::Stream::new(cust::stream::StreamFlags::DEFAULT, None).unwrap();
        let (theirs, ours) = (Stream(theirs.as_inner() as u64), context.create_stream()?);
        let event = context.create_event(false)?;
        context.record(event, theirs)?;
        context.wait(ours, event)?;
        context.wait(theirs, event)?;
        finish(&mut *context, ours)?;
        free_after_each.push(cust::memory::mem_get_info().unwrap().0);
    }
    assert_eq!(current(), application.as_raw());
    assert_eq!(free_after_each[1], free_after_each[2]);
    assert_eq!(kept.as_host_vec().unwrap(), [7]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn the_primary_context_is_released() -> Result<()> {
    let is_active = || {
        let mut active = 0;
        // SAFETY: a plain query.
        unsafe { call!(sys::cuDevicePrimaryCtxGetState(0, &mut 0, &mut active)) }.unwrap();
        active != 0
    };
    let driver = select("0/2")?.driver;
    assert!(!is_active());
    let context = driver.open(0)?;
    assert!(is_active());
    drop(context);
    assert!(!is_active() && current().is_null());
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn ptx_that_is_too_new_is_told_the_cure() -> Result<()> {
    let error =
        driver().open(0)?.load(&Image::ptx(&ADD.replace(".version 7.0", ".version 9.9"))).err();
    let message = error.unwrap().to_string();
    println!("{message}");
    assert!(
        ["version 9.9", "for CUDA 1", "update the driver"]
            .iter()
            .all(|part| message.contains(part))
    );
    Ok(())
}

#[test]
#[ignore = "needs a GPU, and nvcc on the path"]
fn a_binary_has_the_signatures_of_its_ptx() -> Result<()> {
    let driver = driver();
    let (mut context, capability) =
        (driver.open(0)?, driver.topology().devices[0].compute_capability);
    for kind in ["cubin", "fatbin"] {
        let binary = nvcc::compile(ADD, "ptx", kind, capability).unwrap();
        let signatures =
            context.load(&Image::binary(&binary))?.1.into_iter().map(|kernel| kernel.signature);
        assert_eq!(signatures.collect::<Vec<_>>(), crate::ptx::outline(ADD)?.kernels);
        let cut_short = context.load(&Image::binary(&binary[..binary.len() - 1]));
        assert!(matches!(cut_short, Err(Error::Module { .. })));
    }
    Ok(())
}

/// A stream whose kernel spins until the word is not zero, or for some seconds, and then sets it to
/// 2. The word must not be used once the context has been freed.
fn busy_stream(context: &mut dyn Context) -> Result<(Stream, &'static AtomicU32)> {
    const SPIN: &str = ".version 7.0
        .target sm_70
        .address_size 64
        .visible .entry spin(.param .u64 word) {
            .reg .pred %p; .reg .b32 %r; .reg .b64 %rd<3>;
            ld.param.u64 %rd0, [word];
            mov.u64 %rd1, %globaltimer;
            add.u64 %rd1, %rd1, 5000000000;
        AGAIN:
            ld.volatile.u32 %r, [%rd0];
            mov.u64 %rd2, %globaltimer;
            setp.lt.u64 %p, %rd2, %rd1;
            setp.eq.and.u32 %p, %r, 0, %p;
            @%p bra AGAIN;
            st.volatile.u32 [%rd0], 2;
            ret;
        }";
    let (stream, address) = (context.create_stream()?, context.allocate_pinned(4)?);
    let function = context.load(&Image::ptx(SPIN))?.1[0].function;
    // SAFETY: the word is pinned, and lasts as long as the context.
    let word =
        unsafe { AtomicU32::from_ptr(std::ptr::with_exposed_provenance_mut(address as usize)) };
    word.store(0, Ordering::SeqCst);
    let launch = Launch {
        function,
        grid: Grid::new(1, 1),
        arguments: &address.to_le_bytes(),
        accesses: &[],
    };
    // SAFETY: the kernel touches only the word.
    unsafe { context.launch(stream, &launch)? };
    Ok((stream, word))
}

#[test]
#[ignore = "needs a GPU"]
fn short_pageable_copies_do_not_wait_for_their_stream() -> Result<()> {
    const BYTES: u64 = INLINE_BYTES as u64;
    let mut context = driver().open(0)?;
    let memory = context.allocate(2 * BYTES)?;
    let (busy, word) = busy_stream(&mut *context)?;
    let (waiting, event) = (context.create_stream()?, context.create_event(false)?);
    context.record(event, busy)?;
    context.wait(waiting, event)?;
    let mut copy = |stream, address, bytes: &mut [u8], is_up| {
        let device = Place { space: Space::Device(0), address };
        let host =
            Place { space: Space::Host, address: bytes.as_mut_ptr().expose_provenance() as u64 };
        let (from, to) = if is_up { (host, device) } else { (device, host) };
        // SAFETY: both ends are long enough, and each stream writes memory of its own.
        unsafe { context.copy(stream, &Transfer::contiguous(from, to, BYTES)) }
    };
    let (ways, mut sent) = ([(busy, memory), (waiting, memory + BYTES)], vec![7u8; INLINE_BYTES]);
    for (stream, address) in ways {
        (0..200).try_for_each(|_| copy(stream, address, &mut sent, true))?;
    }
    assert_eq!(word.swap(1, Ordering::SeqCst), 0, "the kernel has ended");
    for (stream, address) in ways {
        // A copy to pageable memory returns when it has ended.
        let mut bytes = vec![0u8; INLINE_BYTES];
        copy(stream, address, &mut bytes, false)?;
        assert_eq!(bytes, sent);
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU, and leaks a context"]
fn nothing_waits_for_an_abandoned_stream() -> Result<()> {
    let mut context = driver().open(0)?;
    let memory = context.allocate(1 << 20)?;
    let (stream, word) = busy_stream(&mut *context)?;
    context.abandon(stream);
    context.free(memory)?;
    drop(context);
    assert_eq!(word.swap(1, Ordering::SeqCst), 0, "the kernel has ended");
    Ok(())
}
