//! Plain `cust` code works on our streams and memory, and we work on its.

use std::sync::{Arc, mpsc};

use anyhow::Result;
use multigpu::cust::context::Context;
use multigpu::cust::prelude::{CopyDestination, DeviceBuffer, Module, Stream, StreamFlags, launch};
use multigpu::{DeviceSlice, Grid, Options, cust};

use crate::support::{self, KERNELS, open, open_with, require};

tests![
    streams_have_the_priority_that_was_asked_for,
    cust_launches_inside_a_closure_and_inside_a_replay,
    the_applications_memory_and_stream_are_used_without_a_wait_on_the_host,
];

fn add(module: &Module, stream: &Stream, values: DeviceSlice<u32>, amount: u32) -> Result<()> {
    let (add, len) = (module.get_function("add")?, values.len());
    // SAFETY: it is given the length.
    Ok(unsafe { launch!(add<<<1, len as u32, 0, stream>>>(values.as_device_ptr(), len, amount)) }?)
}

fn cust_launches_inside_a_closure_and_inside_a_replay() -> Result<()> {
    require(!support::is_simulated(), "needs a GPU")?;
    let rt = open()?;
    let values = rt.devices()[0].upload(&[1u32, 2, 3])?;
    let load = |device: &multigpu::Device| device.local(|_| Ok(Module::from_ptx(KERNELS, &[])?));
    let modules = rt.devices().iter().map(load).collect::<Result<Vec<_>, _>>()?;
    let step = || {
        rt.devices().iter().zip(&modules).try_for_each(|(device, module)| {
            let views = (module, values.write());
            device.run(views, |scope, (module, it)| add(&module, scope.stream()?, it, 10)).map(drop)
        })
    };
    step()?;
    let replay = rt.record(step)?;
    (0..2).try_for_each(|_| replay.run())?;
    assert_eq!(values.download().wait()?, [1, 2, 3].map(|it| it + 30 * modules.len() as u32));
    drop(modules);
    assert!(replay.run().is_err());
    Ok(())
}

fn the_applications_memory_and_stream_are_used_without_a_wait_on_the_host() -> Result<()> {
    support::require_plain_gpu()?;
    // Any other test's free or load would hold up the second launch.
    let name = "interop::the_applications_memory_and_stream_are_used_without_a_wait_on_the_host";
    support::in_child(name, adopt_and_lend).map(drop)
}

fn adopt_and_lend() -> Result<()> {
    /// Says when the runtime has let go of the memory.
    struct Owner(mpsc::Sender<()>);
    impl Drop for Owner {
        fn drop(&mut self) {
            _ = self.0.send(());
        }
    }
    cust::init(cust::CudaFlags::empty())?;
    let _context = Arc::new(Context::new(cust::device::Device::get_device(0)?)?);
    let (module, stream) =
        (Module::from_ptx(KERNELS, &[])?, Stream::new(StreamFlags::NON_BLOCKING, None)?);
    // Loading a function waits for the kernels that are running.
    module.get_function("add")?;
    let theirs = DeviceBuffer::from_slice(&[0u32; 2])?;

    let rt = open_with(Options::new(), "0")?;
    let (device, (owner, released)) = (&rt.devices()[0], mpsc::channel());
    let (meet, add_at_once) = (rt.kernel("meet")?, rt.kernel("add_at_once")?);
    let (arrived, one) = (device.upload(&[0u32])?, Grid::new(1, 1));
    // SAFETY: `theirs` outlives the owner, and each kernel keeps to its views.
    unsafe {
        let ours = device.adopt::<u32>(theirs.as_device_ptr().as_raw(), 2, Owner(owner))?;
        rt.synchronize()?;
        // This writes 2 only if it is still running when `lend` has returned.
        device.launch(&meet, one, (arrived.shared(), ours.write().slice(..1), 5_000_000u32))?;
        device
            .lend(ours.write(), stream.as_inner().cast(), |it| add(&module, &stream, it, 10))??;
        device.launch(&add_at_once, one, (arrived.shared(), 1usize, 1u32))?;
        device.launch(&add_at_once, Grid::cover(2), (ours.write(), 2usize, 100u32))?;
    }
    released.recv()?;
    let mut values = [0; 2];
    theirs.copy_to(&mut values[..])?;
    assert_eq!(values, [112, 110]);
    Ok(())
}

fn streams_have_the_priority_that_was_asked_for() -> Result<()> {
    require(!support::is_simulated(), "needs a GPU")?;
    let rt = open_with(Options::new().devices(multigpu::DeviceOptions::new().priority(2)), "0")?;
    let priority = rt.devices()[0].run((), |scope, ()| Ok(scope.stream()?.get_priority()?))?;
    assert_eq!(priority.wait()?, -2);
    Ok(())
}
