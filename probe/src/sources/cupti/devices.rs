//! Gives an NVIDIA GPU the same index in every process, whichever of the host's GPUs each may see.

use std::sync::OnceLock;

use rocmtop_protocol::{Gpu, GpuIndex};

use super::bindings::driver::{CudaDriver, DeviceProperties};
use crate::core::registry;
use crate::host::memory;

static GPUS: OnceLock<Vec<Gpu>> = OnceLock::new();

/// Returns the GPUs in the program's order. The list is empty until [`discover`] has succeeded.
pub fn gpus() -> &'static [Gpu] {
    GPUS.get().map_or(&[], Vec::as_slice)
}

/// Asks the driver for its GPUs, unless they are known. It answers only once it has started.
pub fn discover(driver: &CudaDriver) {
    if GPUS.get().is_some() {
        return;
    }
    let Some(visible) = driver.devices() else { return };
    if let Some(version) = driver.version() {
        registry::lock().runtime = format!("CUDA {version}");
    }
    let sizes = Vec::from_iter(visible.iter().map(|device| device.size_bytes));
    let gpus = identify(visible, addresses_on_this_host());
    gpus.iter().zip(sizes).for_each(|(gpu, size_bytes)| memory::add_gpu(gpu.index, size_bytes));
    memory::number_gpus(gpus.iter().map(|gpu| gpu.index).collect());
    _ = GPUS.set(gpus);
}

/// Returns the index of the GPU that has this number in the program.
pub fn index_of(ordinal: u32) -> GpuIndex {
    // The reading thread has nearly always asked by the time that there is a context.
    if GPUS.get().is_none()
        && let Some(driver) = CudaDriver::loaded()
    {
        discover(&driver);
    }
    gpus().get(ordinal as usize).map_or(ordinal, |gpu| gpu.index)
}

/// Returns the PCI address of each GPU that the driver has.
fn addresses_on_this_host() -> Vec<String> {
    let Ok(entries) = std::fs::read_dir("/proc/driver/nvidia/gpus") else { return Vec::new() };
    entries.flatten().map(|entry| entry.file_name().to_string_lossy().to_ascii_lowercase()).collect()
}

/// Keeps the order of `visible`. A GPU's index counts by PCI address, as NVIDIA's own tools do.
pub fn identify(visible: Vec<DeviceProperties>, mut addresses: Vec<String>) -> Vec<Gpu> {
    addresses.extend(visible.iter().filter_map(|device| device.pci.clone()));
    addresses.sort();
    addresses.dedup();
    let mut gpus = Vec::new();
    for (ordinal, device) in visible.into_iter().enumerate() {
        let DeviceProperties { name, pci, architecture, multiprocessors, .. } = device;
        if name.as_ref().is_some_and(|name| name.contains(" MIG ")) {
            registry::note(
                "the MIG instances of a card are shown as one GPU, which counts as busy while any of them is; look \
                 at one process for its own instance",
            );
        }
        if let Some(count) = multiprocessors {
            registry::set_compute_units(architecture.as_deref(), count);
        }
        let index = addresses.iter().position(|address| Some(address) == pci.as_ref()).unwrap_or(ordinal);
        gpus.push(Gpu { index: index as u32, pci, partition: 0, name, architecture });
    }
    gpus
}
