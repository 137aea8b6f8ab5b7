//! The few functions of libdrm and `libdrm_amdgpu` that ROCm calls. A device handle is its descriptor.

use std::ffi::{c_char, c_int, c_uint, c_ulong, c_void};

use super::bus::Address;
use super::libc_hooks::open_device;
use crate::clock::NS_PER_TICK;

type Device = usize;

#[unsafe(no_mangle)]
extern "C" fn drmOpenRender(_minor: c_int) -> c_int {
    open_device()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn drmClose(fd: c_int) -> c_int {
    // SAFETY: the caller gives up its descriptor.
    unsafe { libc::close(fd) }
}

#[unsafe(no_mangle)]
extern "C" fn drmCommandWriteRead(_fd: c_int, _index: c_ulong, _data: *mut c_void, _size: c_ulong) -> c_int {
    -libc::ENOSYS
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_initialize(_fd: c_int, major: u64, minor: u64, device: u64) -> c_int {
    Address(major).write(3_u32);
    Address(minor).write(57_u32);
    Address(device).write(open_device() as u64);
    0
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_initialize2(
    fd: c_int,
    _share: bool,
    major: u64,
    minor: u64,
    device: u64,
) -> c_int {
    amdgpu_device_initialize(fd, major, minor, device)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amdgpu_device_deinitialize(device: Device) -> c_int {
    // SAFETY: the handle owns its descriptor, and the caller gives the handle up.
    unsafe { libc::close(device as c_int) }
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_get_fd(device: Device) -> c_int {
    device as c_int
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_get_marketing_name(_device: Device) -> *const c_char {
    c"Virtual GPU".as_ptr()
}

/// Fills `struct amdgpu_gpu_info`, seen as 32-bit words.
#[unsafe(no_mangle)]
extern "C" fn amdgpu_query_gpu_info(_device: Device, info: u64) -> c_int {
    const FAMILY: usize = 3;
    const COUNTER_KHZ: usize = 18;
    const FAMILY_ARCTIC_ISLANDS: u32 = 141;
    let mut words = [0_u32; 104];
    words[FAMILY] = FAMILY_ARCTIC_ISLANDS;
    words[COUNTER_KHZ] = (1_000_000 / NS_PER_TICK) as u32;
    Address(info).write(words);
    0
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_query_info(_device: Device, _id: c_uint, _size: c_uint, _value: *mut c_void) -> c_int {
    -libc::ENOSYS
}
