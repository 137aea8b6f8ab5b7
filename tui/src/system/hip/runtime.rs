//! Loading HIP, and its devices, streams and events.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use anyhow::{Context, Result};
use libloading::Library;
use rocmtop_recorder::installations;

use super::bindings::{Functions, hipError_t, hipEvent_t, hipStream_t};

const SYSTEM_DIRECTORIES: [&str; 3] = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"];
const LIBRARY_NAMES: [&str; 3] = ["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"];

/// Looks for HIP under `ROCM_PATH`, then in `LD_LIBRARY_PATH`, and then where wheels, AMD's packages and
/// distributions install it.
pub fn find_library() -> Option<PathBuf> {
    let mut directories = Vec::from_iter(installations::chosen_directory());
    directories.extend(std::env::split_paths(&std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default()));
    directories.extend(installations::usual_directories());
    directories.extend(SYSTEM_DIRECTORIES.map(PathBuf::from));
    // An unset variable gives a relative path, which must not load a library from the current directory.
    directories.retain(|directory| directory.is_absolute());
    directories
        .iter()
        .flat_map(|directory| LIBRARY_NAMES.map(|name| directory.join(name)))
        .find(|path| path.exists())
}

/// The loaded runtime.
#[derive(Clone, Copy)]
pub struct Hip(pub(super) &'static Functions);

pub struct Stream(pub(super) hipStream_t);

impl Stream {
    /// The null stream of the current device.
    pub const DEFAULT: Self = Self(null_mut());
}

pub struct Event(pub(super) hipEvent_t);

/// Two events that are recorded around a kernel, to time it.
pub struct EventPair {
    pub start: Event,
    pub stop: Event,
}

impl Hip {
    pub fn load(path: &Path) -> Result<Self> {
        // SAFETY: the path is that of the user's own HIP, whose initializers are trusted as any program
        // trusts them.
        let library =
            unsafe { Library::new(path) }.with_context(|| format!("cannot load {}", path.display()))?;
        // SAFETY: as above. The library is leaked because HIP cannot be unloaded.
        let functions = unsafe { Functions::resolve(Box::leak(Box::new(library))) };
        Ok(Self(Box::leak(Box::new(functions))))
    }

    /// The runtime's major and minor version.
    pub fn version(self) -> Result<(i32, i32)> {
        self.full_version().map(|[major, minor, _]| (major, minor))
    }

    /// The runtime's major and minor version, and its patch number.
    pub fn full_version(self) -> Result<[i32; 3]> {
        let mut version = 0;
        // SAFETY: the pointer is to a local for the result.
        unsafe { self.0.hipRuntimeGetVersion(&raw mut version) }?;
        Ok([version / 10_000_000, version / 100_000 % 100, version % 100_000])
    }

    pub fn device_count(self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: the pointer is to a local for the result.
        unsafe { self.0.hipGetDeviceCount(&raw mut count) }?;
        Ok(count.try_into()?)
    }

    pub fn set_device(self, device: u32) -> Result<()> {
        // SAFETY: HIP checks the number.
        unsafe { self.0.hipSetDevice(device.cast_signed()) }
    }

    /// Lets the current device use the memory of `peer`.
    pub fn enable_peer_access(self, peer: u32) -> Result<()> {
        // SAFETY: HIP checks the number.
        unsafe { self.0.hipDeviceEnablePeerAccess(peer.cast_signed(), 0) }
    }

    pub fn synchronize_device(self) -> Result<()> {
        // SAFETY: the function has no arguments.
        unsafe { self.0.hipDeviceSynchronize() }
    }

    /// Waits for the first `count` devices, and leaves the last of them current.
    pub fn synchronize_devices(self, count: u32) -> Result<()> {
        for device in 0..count {
            self.set_device(device)?;
            self.synchronize_device()?;
        }
        Ok(())
    }

    pub fn create_stream(self, flags: u32, priority: i32) -> Result<Stream> {
        let mut stream = null_mut();
        // SAFETY: the pointer is to a local for the result, and HIP checks the numbers.
        unsafe { self.0.hipStreamCreateWithPriority(&raw mut stream, flags, priority) }?;
        Ok(Stream(stream))
    }

    pub fn synchronize_stream(self, stream: &Stream) -> Result<()> {
        // SAFETY: a `Stream` holds a live handle, or null.
        unsafe { self.0.hipStreamSynchronize(stream.0) }
    }

    /// Makes later work on `stream` wait for `event`.
    pub fn wait_for_event(self, stream: &Stream, event: &Event) -> Result<()> {
        // SAFETY: both hold live handles.
        unsafe { self.0.hipStreamWaitEvent(stream.0, event.0, 0) }
    }

    /// Has a thread of HIP's call `function` when `stream` gets here. Later work on the stream waits until it returns.
    pub fn add_callback<F: FnOnce() + Send + 'static>(self, stream: &Stream, function: F) -> Result<()> {
        unsafe extern "C" fn call<F: FnOnce()>(_: hipStream_t, _: hipError_t, data: *mut c_void) {
            // SAFETY: `data` is the box made below, and HIP calls each callback once.
            let function = unsafe { Box::from_raw(data.cast::<F>()) };
            function();
        }
        let data = Box::into_raw(Box::new(function));
        // SAFETY: the stream is live, and `call` takes `data` for the type that it has.
        unsafe { self.0.hipStreamAddCallback(stream.0, call::<F>, data.cast(), 0) }
    }

    pub fn destroy_stream(self, stream: Stream) -> Result<()> {
        // SAFETY: the handle is live, and is consumed here. HIP refuses the null stream.
        unsafe { self.0.hipStreamDestroy(stream.0) }
    }

    pub fn create_event(self) -> Result<Event> {
        let mut event = null_mut();
        // SAFETY: the pointer is to a local for the result.
        unsafe { self.0.hipEventCreate(&raw mut event) }?;
        Ok(Event(event))
    }

    pub fn record_event(self, event: &Event, stream: &Stream) -> Result<()> {
        // SAFETY: both hold live handles.
        unsafe { self.0.hipEventRecord(event.0, stream.0) }
    }

    pub fn synchronize_event(self, event: &Event) -> Result<()> {
        // SAFETY: an `Event` holds a live handle.
        unsafe { self.0.hipEventSynchronize(event.0) }
    }

    pub fn destroy_event(self, event: Event) -> Result<()> {
        // SAFETY: the handle is live, and is consumed here.
        unsafe { self.0.hipEventDestroy(event.0) }
    }

    /// Waits for the second event, and returns the time between the two.
    pub fn elapsed_ns(self, events: &EventPair) -> Result<u64> {
        self.ns_between(&events.start, &events.stop)
    }

    /// Waits for `stop`, and returns the time from `start` to it.
    pub fn ns_between(self, start: &Event, stop: &Event) -> Result<u64> {
        self.synchronize_event(stop)?;
        let mut milliseconds = 0.0;
        // SAFETY: the pointer is to a local for the result, and both handles are live.
        unsafe { self.0.hipEventElapsedTime(&raw mut milliseconds, start.0, stop.0) }?;
        Ok((f64::from(milliseconds) * 1e6).round() as u64)
    }
}
