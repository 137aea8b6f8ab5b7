//! The smallest use of a GPU, for `rocmtop doctor`. HIP's own fill kernel exists for every chip.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;

pub fn fill_a_buffer(library: &Path) -> Result<()> {
    const BYTES: usize = 4096;
    const PATTERN: u8 = 0x5a;
    const DEVICE_TO_HOST: c_int = 2;
    // SAFETY: HIP's documented signatures, called with a device buffer and a host buffer of `BYTES`.
    unsafe {
        let hip = Library::new(library).with_context(|| format!("cannot load {}", library.display()))?;
        // HIP cannot be unloaded.
        let hip = Box::leak(Box::new(hip));
        let name_of = hip.get::<unsafe extern "C" fn(c_int) -> *const c_char>("hipGetErrorName")?;
        let allocate = hip.get::<unsafe extern "C" fn(*mut *mut c_void, usize) -> c_int>("hipMalloc")?;
        let fill = hip.get::<unsafe extern "C" fn(*mut c_void, c_int, usize) -> c_int>("hipMemset")?;
        let copy =
            hip.get::<unsafe extern "C" fn(*mut u8, *mut c_void, usize, c_int) -> c_int>("hipMemcpy")?;
        let check = |call: &str, error: c_int| match error {
            0 => Ok(()),
            _ => bail!("{call} fails with {}", CStr::from_ptr(name_of(error)).to_string_lossy()),
        };
        let (mut device, mut host) = (std::ptr::null_mut(), [0_u8; BYTES]);
        check("hipMalloc", allocate(&raw mut device, BYTES))?;
        check("hipMemset", fill(device, PATTERN.into(), BYTES))?;
        check("hipMemcpy", copy(host.as_mut_ptr(), device, BYTES, DEVICE_TO_HOST))?;
        ensure!(host == [PATTERN; BYTES], "the GPU wrote the wrong bytes");
    }
    Ok(())
}
