//! What the driver tells of a card without a context.

use std::ffi::CStr;

use cust::device::Device;
use cust::sys::{self, CUdevice, CUdevice_attribute::*};

use super::failure::{Failure, call, query};
use crate::topology::{DeviceInfo, DeviceKind};

#[derive(Clone)]
pub(super) struct Card {
    pub raw: CUdevice,
    /// As a whole GPU.
    pub info: DeviceInfo,
    /// Such as `0000:3B:00.0`.
    pub pci_address: String,
    /// The most that the driver takes in a two-dimensional copy.
    pub max_pitch: u64,
    /// The most shared memory, static and dynamic, that a block can ask for.
    pub max_shared_bytes: usize,
}

/// Starts the driver, and gives the UUID of each card by its ordinal.
pub(super) fn uuids() -> Result<Vec<String>, Failure> {
    cust::init(cust::CudaFlags::empty()).map_err(|_| Failure::last("cuInit"))?;
    let count = Device::num_devices().map_err(|_| Failure::last("cuDeviceGetCount"))?;
    (0..count as usize).map(|ordinal| uuid(device(ordinal)?.as_raw())).collect()
}

fn device(ordinal: usize) -> Result<Device, Failure> {
    Device::get_device(ordinal as u32).map_err(|_| Failure::last("cuDeviceGet"))
}

/// As `nvidia-smi -L` writes it.
fn uuid(raw: CUdevice) -> Result<String, Failure> {
    // SAFETY: plain queries. Under MIG the first names the instance, and the second its GPU.
    let (own, parent) =
        unsafe { (query!(sys::cuDeviceGetUuid_v2(raw))?, query!(sys::cuDeviceGetUuid(raw))?) };
    let kind = if own == parent { "GPU" } else { "MIG" };
    let id = format!("{:032x}", u128::from_be_bytes(bytemuck::cast(own.bytes)));
    Ok([kind, &id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-"))
}

impl Card {
    pub fn describe(ordinal: usize, uuid: &str) -> Result<Card, Failure> {
        let device = device(ordinal)?;
        let raw = device.as_raw();
        let attribute = |which| {
            // SAFETY: a plain query.
            unsafe { query!(sys::cuDeviceGetAttribute(which, raw)) }.map(i32::cast_unsigned)
        };
        let mut pci_address = [0u8; 32];
        // SAFETY: the driver writes no more than it is told.
        unsafe { call!(sys::cuDeviceGetPCIBusId(pci_address.as_mut_ptr().cast(), 31, raw))? };
        let pci_address = CStr::from_bytes_until_nul(&pci_address).unwrap_or_default();
        let info = DeviceInfo {
            name: device.name().map_err(|_| Failure::last("cuDeviceGetName"))?,
            uuid: uuid.into(),
            card: ordinal,
            kind: DeviceKind::Whole,
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            memory_bytes: device.total_memory().map_err(|_| Failure::last("cuDeviceTotalMem"))?
                as u64,
            compute_capability: (
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            watchdog: attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
        };
        Ok(Card {
            raw,
            info,
            pci_address: pci_address.to_string_lossy().into_owned(),
            max_pitch: attribute(CU_DEVICE_ATTRIBUTE_MAX_PITCH)?.into(),
            max_shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                as usize,
        })
    }
}
