//! Asks NVIDIA's driver about the GPUs that the program can see.

use std::ffi::{CStr, c_char, c_int};
use std::path::Path;

use crate::sys::ffi::{CallError, function_table};
use crate::sys::libraries::LoadedLibrary;
use crate::sys::loader;

pub(super) const MULTIPROCESSOR_COUNT: u32 = 16;
pub(super) const CAPABILITY_MAJOR: u32 = 75;
pub(super) const CAPABILITY_MINOR: u32 = 76;

type Device = c_int;

function_table! {
    pub struct DriverFunctions {
        get_version = "cuDriverGetVersion"(version: *mut c_int);
        device_count = "cuDeviceGetCount"(count: *mut c_int);
        device = "cuDeviceGet"(device: *mut Device, ordinal: c_int);
        device_name = "cuDeviceGetName"(name: *mut c_char, bytes: c_int, device: Device);
        device_pci = "cuDeviceGetPCIBusId"(address: *mut c_char, bytes: c_int, device: Device);
        device_bytes = "cuDeviceTotalMem_v2"(bytes: *mut usize, device: Device);
        device_attribute = "cuDeviceGetAttribute"(value: *mut c_int, attribute: u32, device: Device);
    }
}

pub struct CudaDriver(DriverFunctions);

#[derive(Clone, Default)]
pub struct DeviceProperties {
    pub name: Option<String>,
    pub pci: Option<String>,
    pub architecture: Option<String>,
    pub multiprocessors: Option<u32>,
    pub size_bytes: Option<u64>,
}

/// Calls a function that writes one integer.
fn query_number(query: impl FnOnce(&mut c_int) -> Result<(), CallError>) -> Option<c_int> {
    let mut number = 0;
    query(&mut number).ok()?;
    Some(number)
}

/// Calls a function that writes a string into a buffer of the size that it is given.
fn query_text(query: impl FnOnce(*mut c_char, c_int) -> Result<(), CallError>) -> Option<String> {
    const MAX_BYTES: usize = 255;
    let mut text = [0_u8; MAX_BYTES + 1];
    query(text.as_mut_ptr().cast(), MAX_BYTES as c_int).ok()?;
    Some(CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy().into_owned())
}

impl CudaDriver {
    pub fn loaded() -> Option<Self> {
        // SAFETY: with `RTLD_NOLOAD` this only takes a reference to the driver that the program has loaded.
        unsafe {
            let library = loader::open(Path::new("libcuda.so.1"), libc::RTLD_NOLOAD).ok()?;
            Some(Self(DriverFunctions::find(&std::mem::ManuallyDrop::new(library))))
        }
    }

    /// Returns the newest CUDA that the driver supports, such as `13.0`.
    pub fn version(&self) -> Option<String> {
        // SAFETY: the pointer is to the result.
        let version = query_number(|version| unsafe { self.0.get_version(version) })?;
        Some(format!("{}.{}", version / 1000, version % 1000 / 10))
    }

    /// Returns `None` until the driver has started.
    pub fn devices(&self) -> Option<Vec<DeviceProperties>> {
        // SAFETY: the pointer is to the result.
        let count = query_number(|count| unsafe { self.0.device_count(count) })?;
        (0..count).map(|ordinal| self.describe(ordinal)).collect()
    }

    fn describe(&self, ordinal: c_int) -> Option<DeviceProperties> {
        // SAFETY: each pointer is to a result, and a buffer has the size that is given with it.
        unsafe {
            let device = query_number(|device| self.0.device(device, ordinal))?;
            let attribute =
                |attribute| query_number(|value| self.0.device_attribute(value, attribute, device));
            let capability = attribute(CAPABILITY_MAJOR).zip(attribute(CAPABILITY_MINOR));
            let pci = query_text(|text, bytes| self.0.device_pci(text, bytes, device));
            let mut bytes = 0;
            Some(DeviceProperties {
                size_bytes: self.0.device_bytes(&mut bytes, device).ok().map(|()| bytes as u64),
                name: query_text(|text, bytes| self.0.device_name(text, bytes, device)),
                pci: pci.map(|address| address.to_ascii_lowercase()),
                architecture: capability.map(|(major, minor)| format!("sm_{major}{minor}")),
                multiprocessors: attribute(MULTIPROCESSOR_COUNT).map(|count| count as u32),
            })
        }
    }
}

/// Whether the program has called `cuInit`. Asking does not start the driver.
pub fn has_driver_started() -> bool {
    const NAME: &CStr = c"cuDeviceGetCount";
    let mut count = 0;
    // SAFETY: this is the function's type, and it writes one integer.
    LoadedLibrary::defining(NAME).is_some_and(|driver| unsafe {
        driver
            .function::<unsafe extern "C" fn(*mut i32) -> i32>(NAME)
            .is_some_and(|ask| ask(&raw mut count) == 0)
    })
}
