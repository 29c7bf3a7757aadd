//! The calls that manage a device's memory, beside the driver's own where it has one.

use std::time::Instant;

use anyhow::{Result, ensure};
use multigpu::Runtime;
use multigpu::cust::memory::{DeviceBuffer, mem_get_info};

use super::{RAW, size};
use crate::table::{figure, row, time};
use crate::timing::{in_turns, median, middle};

const RUNS: usize = 15;
const TURNS: usize = 7;

pub fn run() -> Result<()> {
    let rt = Runtime::open("0")?;
    let (device, _context) = (&rt.devices()[0], multigpu::cust::quick_init()?);

    let ours = median(RUNS, || Ok(device.memory().map(drop)?))?;
    let raw = median(RUNS, || Ok(mem_get_info().map(drop)?))?;
    row("ask how much is left", ours, (RAW, raw), None);

    for bytes in [37 << 20, 3 << 30] {
        let pooled = || Ok(device.zeros::<u8>(bytes).map(drop)?);
        let raw = || {
            // SAFETY: it is never read.
            median(RUNS, || Ok(unsafe { DeviceBuffer::<u8>::uninitialized(bytes) }.map(drop)?))
        };
        row(format!("make and drop {}", size(bytes)), median(RUNS, pooled)?, (RAW, raw()?), None);
        let released = || median(RUNS, || pooled().and_then(|()| Ok(device.release_memory()?)));
        let (ours, raw) = in_turns(TURNS, released, raw)?;
        ensure!(device.memory()?.reserved == 0, "the pool has kept memory");
        row("the same, and release the memory", ours, (RAW, raw), None);
    }

    let words = DeviceBuffer::from_slice(&[7u32; 1001])?;
    // SAFETY: nothing else uses the words, and they outlive all work on them.
    let adopt = || unsafe { device.adopt::<u32>(words.as_device_ptr().as_raw(), words.len(), ()) };
    figure("adopt and drop", time(median(RUNS, || Ok(adopt().map(drop)?))?), None);
    let (mut buffer, mut times) = (adopt()?, [0.0; RUNS]);
    for seconds in &mut times {
        let start = Instant::now();
        buffer.truncate(buffer.len() - 1)?;
        *seconds = start.elapsed().as_secs_f64();
    }
    ensure!(buffer.download().wait()? == [7; 1001 - RUNS], "wrong words are left");
    figure("truncate", time(middle(&mut times)), None);
    Ok(())
}
