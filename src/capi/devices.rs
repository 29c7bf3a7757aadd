//! Runtimes and their devices.

use std::ffi::c_char;

use super::handles::{self, create, multigpu_handle};
use super::pointers::{list, required, text};
use super::status::{guard, multigpu_status};
use crate::{Device, DeviceOptions, Error, Options, Result, Runtime};

/// How much of one device a runtime takes. A field that is 0 keeps its default.
#[repr(C)]
pub struct multigpu_device_options {
    pub memory_limit: u64,
    pub headroom: u64,
    pub weight: f64,
    pub priority: u8,
}

#[repr(C)]
pub struct multigpu_device_info {
    pub name: [c_char; 64],
    pub multiprocessors: usize,
    pub memory_bytes: u64,
    pub used_bytes: u64,
    pub available_bytes: u64,
    /// Whether a display's watchdog kills long kernels.
    pub watchdog: bool,
    pub simulated: bool,
}

pub(super) fn device(runtime: multigpu_handle, index: usize) -> Result<Device> {
    let device = handles::get::<Runtime>(runtime)?.devices().get(index).cloned();
    device.ok_or_else(|| Error::invalid(format!("there is no device {index}")))
}

/// Opens the devices of `spec`, such as "all", "0,2" or "sim:4". NULL is MULTIGPU_DEVICES, or else
/// "auto". The first `count` devices get `options`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn multigpu_open(
    spec: *const c_char,
    options: *const multigpu_device_options,
    count: usize,
    runtime: Option<&mut multigpu_handle>,
) -> multigpu_status {
    create(runtime, || {
        let mut all = Options::new();
        // SAFETY: the caller vouches for its pointers.
        for (index, given) in unsafe { list(options, count) }?.iter().enumerate() {
            let own = DeviceOptions::new().priority(given.priority);
            let own =
                if given.memory_limit > 0 { own.memory_limit(given.memory_limit) } else { own };
            let own = if given.headroom > 0 { own.headroom(given.headroom) } else { own };
            all =
                all.device(index, if given.weight != 0.0 { own.weight(given.weight) } else { own });
        }
        // SAFETY: as above.
        if spec.is_null() { all.open_from_env() } else { all.open(unsafe { text(spec) }?) }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn multigpu_count_devices(
    runtime: multigpu_handle,
    count: Option<&mut usize>,
) -> multigpu_status {
    guard(|| {
        *required(count)? = handles::get::<Runtime>(runtime)?.devices().len();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn multigpu_describe_device(
    runtime: multigpu_handle,
    index: usize,
    info: Option<&mut std::mem::MaybeUninit<multigpu_device_info>>,
) -> multigpu_status {
    guard(|| {
        let device = device(runtime, index)?;
        let (known, memory, mut name) = (device.info(), device.memory()?, [0; 64]);
        name[..63].iter_mut().zip(known.name.bytes()).for_each(|(to, byte)| *to = byte as c_char);
        required(info)?.write(multigpu_device_info {
            name,
            multiprocessors: known.multiprocessors,
            memory_bytes: known.memory_bytes,
            used_bytes: memory.used,
            available_bytes: memory.available,
            watchdog: known.watchdog,
            simulated: device.topology().is_simulated(),
        });
        Ok(())
    })
}

/// Gives a device's pooled memory back to the driver.
#[unsafe(no_mangle)]
pub extern "C" fn multigpu_release_memory(
    runtime: multigpu_handle,
    index: usize,
) -> multigpu_status {
    guard(|| device(runtime, index)?.release_memory())
}
