//! The application's code runs on a worker's thread, in order, and its failures are values.

use std::assert_matches;
use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use multigpu::sim::Simulator;
use multigpu::{Error, Options};

use crate::support::{self, message, open, simulate};

tests![
    each_device_has_a_named_thread_and_only_a_gpu_has_a_stream,
    an_error_or_a_panic_comes_back_and_poisons_what_was_written,
    submitting_or_waiting_inside_a_closure_is_an_error,
    a_local_value_is_made_used_and_dropped_on_its_worker,
    a_local_value_that_cannot_be_had_is_an_error,
    a_result_can_be_polled_timed_and_awaited,
];

fn thread_name() -> String {
    thread::current().name().unwrap_or_default().into()
}

fn each_device_has_a_named_thread_and_only_a_gpu_has_a_stream() -> Result<()> {
    let rt = open()?;
    let table = rt.host_buffer(vec![0u64; 9])?;
    for device in rt.devices() {
        let views = (table.read().slice(2..), table.read().slice(..0));
        let seen = device.run(views, |scope, (some, none)| {
            assert_eq!((some.len(), some.address() % 256, none.address()), (7, 16, 0));
            Ok((scope.device(), thread_name(), scope.raw_stream().is_err()))
        })?;
        let index = device.index();
        assert_eq!(seen.wait()?, (index, format!("multigpu-{index}"), support::is_simulated()));
    }
    Ok(())
}

fn an_error_or_a_panic_comes_back_and_poisons_what_was_written() -> Result<()> {
    let rt = open()?;
    let (device, buffer) = (rt.devices().last().unwrap(), rt.devices()[0].upload(&[1u32, 2, 3])?);
    let failed = device.run::<_, ()>(buffer.write().slice(..1), |_, _| bail!("no plan"))?;
    let panicked = device.run::<_, ()>(buffer.write().slice(1..2), |_, _| {
        std::panic::resume_unwind(Box::new("a bug"))
    })?;
    let skipped = device.run(buffer.read().slice(..1), |_, _| -> Result<()> { bail!("it ran") })?;
    assert!(message(failed.wait()).ends_with("failed: no plan"));
    assert!(message(panicked.wait()).ends_with("it panicked: a bug"));
    assert!(message(skipped.wait()).ends_with("no plan"));
    assert!(message(buffer.read().slice(1..).download().wait()).ends_with("a bug"));
    assert_eq!(buffer.read().slice(2..).download().wait()?, [3]);

    assert_matches!(rt.synchronize(), Err(Error::Closure { .. }));
    buffer.overwrite().slice(..2).upload(&[8, 9])?;
    assert_eq!(buffer.download().wait()?, [8, 9, 3]);
    Ok(rt.synchronize()?)
}

fn submitting_or_waiting_inside_a_closure_is_an_error() -> Result<()> {
    let simulator = Simulator::new(2);
    let rt = simulate(Options::new(), &simulator)?;
    let (other, hold) = (rt.devices()[1].clone(), simulator.hold(1));
    let (buffer, unfinished) = (other.zeros::<u8>(1)?, other.run((), |_, ()| Ok(()))?);
    let refusals = rt.devices()[0].run((), move |_, ()| {
        let uploaded = buffer.overwrite().upload(&[1]);
        Ok([unfinished.wait(), other.synchronize(), buffer.clear(), uploaded].map(message))
    })?;
    assert!(refusals.wait()?.iter().all(|it| it.contains("cannot submit work or wait")));
    drop(hold);
    Ok(())
}

fn a_local_value_is_made_used_and_dropped_on_its_worker() -> Result<()> {
    /// Not `Send`.
    struct Plan(Rc<Cell<u32>>, mpsc::Sender<(u32, String)>);
    impl Drop for Plan {
        fn drop(&mut self) {
            self.1.send((self.0.get(), thread_name())).unwrap();
        }
    }
    let (rt, (sender, drops)) = (open()?, mpsc::channel());
    let (device, also) = (&rt.devices()[0], sender.clone());
    let plan = device.local(|_| Ok(Plan(Rc::default(), sender)))?;
    let survivor = device.local(|_| Ok(Plan(Rc::default(), also)))?;
    for digit in 1..=5 {
        // Nothing but the value orders these, and the first has the most to wait for.
        let input = rt.host_buffer(vec![0u8; 1 << (20 - 4 * digit)])?;
        device.run((&plan, input.read()), move |_, (plan, _)| {
            Ok(plan.0.replace(plan.0.get() * 10 + digit))
        })?;
    }
    drop(plan);
    assert_eq!(drops.recv()?, (12345, "multigpu-0".into()));
    drop(rt);
    assert_eq!(drops.try_recv()?, (0, "multigpu-0".into()));
    drop(survivor);
    Ok(())
}

fn a_local_value_that_cannot_be_had_is_an_error() -> Result<()> {
    let rt = support::open_with(Options::new(), "sim:2")?;
    let unmade = rt.devices()[0].local::<u8>(|_| bail!("no cuFFT"))?;
    assert!(message(rt.devices()[0].run(&unmade, |_, _| Ok(()))?.wait()).contains("no cuFFT"));
    assert!(message(rt.devices()[1].run(&unmade, |_, _| Ok(()))).contains("of device 0"));
    Ok(())
}

fn a_result_can_be_polled_timed_and_awaited() -> Result<()> {
    struct Signal(mpsc::Sender<()>);
    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            _ = self.0.send(());
        }
    }
    let simulator = Simulator::new(1);
    let rt = simulate(Options::new(), &simulator)?;
    let (buffer, hold) = (rt.devices()[0].upload(&[5u8])?, simulator.hold(0));
    let (mut polled, mut future) = (buffer.download(), pin!(buffer.download().into_future()));
    let (sender, woken) = mpsc::channel();
    let waker = Waker::from(Arc::new(Signal(sender)));
    assert!(polled.try_wait().is_none());
    assert_matches!(polled.wait_timeout(Duration::from_millis(5)), Err(Error::Timeout));
    assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());

    drop(hold);
    woken.recv()?;
    let Poll::Ready(awaited) = future.poll(&mut Context::from_waker(&waker)) else {
        bail!("woken early")
    };
    assert_eq!([awaited?, polled.wait_timeout(Duration::MAX)?], [[5]; 2]);
    assert!(message(polled.wait()).contains("taken already"));
    Ok(())
}
