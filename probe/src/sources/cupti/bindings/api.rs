//! One copy of CUPTI, and safe wrappers around its activity functions. An error names the function and its status.

use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use libloading::os::unix::Library;

use super::functions::{
    ActivityFunctions, DOMAIN_DRIVER, DOMAIN_RUNTIME, ENTRY_POINTS, ERROR_MULTIPLE_SUBSCRIBERS, FLUSH_FORCED,
    THREAD_ID_DEFAULT, THREAD_ID_SYSTEM,
};
use super::profiler_functions::ProfilerFunctions;
use super::{buffers, driver_call};
use crate::sys::ffi::{CallError, copy_text, find_function};
use crate::sys::libraries::LoadedLibrary;
use crate::sys::loader;

/// A library that defines this symbol is a CUPTI.
pub(super) const IDENTIFYING_SYMBOL: &CStr = c"cuptiActivityRegisterCallbacks";

/// CUDA has two APIs, and CUPTI numbers the functions of each separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Api {
    Runtime,
    Driver,
}

impl Api {
    pub fn name(self) -> &'static str {
        match self {
            Self::Runtime => "runtime",
            Self::Driver => "driver",
        }
    }
}

/// The addresses of those of [`ENTRY_POINTS`] that one copy of CUPTI has. That copy is never unloaded.
pub struct EntryPoints(Vec<usize>);

impl EntryPoints {
    /// # Safety
    /// The library is a CUPTI, and it is never unloaded.
    pub(super) unsafe fn find(library: &Library) -> Self {
        // SAFETY: only the addresses are taken.
        Self(ENTRY_POINTS.iter().filter_map(|&name| unsafe { find_function(library, &[name]) }).collect())
    }

    pub fn addresses(&self) -> &[usize] {
        &self.0
    }
}

/// Our place as CUPTI's one subscriber. It holds the address of CUPTI's handle.
pub struct Subscription(usize);

pub struct Cupti {
    pub(super) activity: ActivityFunctions,
    pub(super) profiler: ProfilerFunctions,
    pub entry_points: EntryPoints,
    pub version: u32,
}

impl Cupti {
    /// Returns the copy that the program has loaded, which is the one that its own profiler would use.
    pub fn loaded() -> Option<Result<Self, String>> {
        let library = LoadedLibrary::defining(IDENTIFYING_SYMBOL)?.into_library();
        // SAFETY: the library defines one of CUPTI's functions.
        Some(unsafe { Self::new(library) })
    }

    pub fn open(path: &Path) -> Result<Self, String> {
        // SAFETY: the file has CUPTI's name, or the user has said that it is a CUPTI.
        unsafe { Self::new(loader::open(path, 0)?) }
    }

    /// # Safety
    /// Each of the library's functions that has a name of CUPTI's is CUPTI's.
    unsafe fn new(library: Library) -> Result<Self, String> {
        let library = std::mem::ManuallyDrop::new(library);
        // SAFETY: the caller vouches for the library, and it is never closed.
        let mut cupti = unsafe {
            Self {
                activity: ActivityFunctions::find(&library),
                profiler: ProfilerFunctions::find(&library),
                entry_points: EntryPoints::find(&library),
                version: 0,
            }
        };
        let mut version = 0;
        // SAFETY: the pointer is to the result.
        cupti.check(unsafe { cupti.activity.get_version(&mut version) })?;
        cupti.version = version;
        Ok(cupti)
    }

    /// Puts the result of a call into words.
    pub(super) fn check(&self, result: Result<(), CallError>) -> Result<(), String> {
        result.map_err(|error| match error {
            CallError::Missing { function } => format!("the library has no {function}"),
            CallError::Failed { function, status } => {
                let mut text = null();
                // SAFETY: the pointer is to the result, which is a constant string.
                let text = unsafe {
                    _ = self.activity.get_result_string(status, &mut text);
                    copy_text(text)
                };
                format!("{function} gave {}", text.unwrap_or_else(|| status.to_string()))
            }
        })
    }

    /// Returns the file that this copy was loaded from.
    pub(super) fn file(&self) -> Option<PathBuf> {
        loader::file_containing(self.activity.get_version? as usize)
    }

    /// Finds out by subscribing. There can be only one subscriber, so we unsubscribe at once.
    pub fn has_subscriber(&self) -> bool {
        extern "C" fn ignore(_data: *mut c_void, _domain: u32, _id: u32, _details: *const c_void) {}
        let mut subscriber = null_mut();
        // SAFETY: the pointer is to the result, and the callback is never enabled.
        match unsafe { self.activity.subscribe(&mut subscriber, ignore, null_mut()) } {
            Ok(()) => {
                // SAFETY: this is the handle that we have just been given.
                _ = unsafe { self.activity.unsubscribe(subscriber) };
                false
            }
            Err(error) => matches!(error, CallError::Failed { status: ERROR_MULTIPLE_SUBSCRIBERS, .. }),
        }
    }

    /// Has CUPTI report to the [`driver_call`] the calls that are then asked for.
    pub fn subscribe(&'static self) -> Result<Subscription, String> {
        let mut subscriber = null_mut();
        // SAFETY: the pointer is to the result, and the callback keeps CUPTI's contract for the driver's functions.
        self.check(unsafe {
            self.activity.subscribe(
                &mut subscriber,
                driver_call::on_call,
                std::ptr::from_ref(self).cast_mut().cast(),
            )
        })?;
        Ok(Subscription(subscriber as usize))
    }

    /// Switches the callbacks of these functions of the driver on or off.
    pub fn set_callbacks(
        &self,
        subscription: &Subscription,
        functions: &[u32],
        is_on: bool,
    ) -> Result<(), String> {
        let subscriber = subscription.0 as *mut c_void;
        // SAFETY: a subscription holds a handle of CUPTI's.
        let set = |&number: &u32| unsafe {
            self.activity.enable_callback(is_on.into(), subscriber, DOMAIN_DRIVER, number)
        };
        self.check(functions.iter().try_for_each(set))
    }

    #[expect(clippy::needless_pass_by_value, reason = "the handle must not be used again")]
    pub fn unsubscribe(&self, subscription: Subscription) {
        // SAFETY: a subscription holds a handle of CUPTI's, and is given up only once.
        _ = unsafe { self.activity.unsubscribe(subscription.0 as *mut c_void) };
    }

    /// Returns the address of the entry point that [`Cupti::enable_records`] calls.
    pub fn address_of_enable(&self) -> Option<usize> {
        Some(self.activity.enable? as usize)
    }

    /// Has CUPTI write its records to our [`buffers`].
    pub fn offer_buffers(&self) -> Result<(), String> {
        // SAFETY: both callbacks keep CUPTI's contract.
        self.check(unsafe { self.activity.register_callbacks(buffers::on_requested, buffers::on_completed) })
    }

    /// By default, a record names its thread by the `pthread_t`.
    pub fn use_system_thread_ids(&self, is_on: bool) -> Result<(), String> {
        let kind = if is_on { THREAD_ID_SYSTEM } else { THREAD_ID_DEFAULT };
        // SAFETY: the function takes no pointer.
        self.check(unsafe { self.activity.set_thread_id_type(kind) })
    }

    pub fn enable_records(&self, kind: u32) -> Result<(), String> {
        // SAFETY: the function takes no pointer.
        self.check(unsafe { self.activity.enable(kind) })
    }

    pub fn disable_records(&self, kind: u32) -> Result<(), String> {
        // SAFETY: the function takes no pointer.
        self.check(unsafe { self.activity.disable(kind) })
    }

    /// Stops the records of one function's calls.
    pub fn disable_function(&self, api: Api, number: u32) -> Result<(), String> {
        // SAFETY: neither function takes a pointer.
        self.check(unsafe {
            match api {
                Api::Runtime => self.activity.enable_runtime_api(number, 0),
                Api::Driver => self.activity.enable_driver_api(number, 0),
            }
        })
    }

    pub fn function_name(&self, api: Api, number: u32) -> Option<String> {
        let domain = match api {
            Api::Runtime => DOMAIN_RUNTIME,
            Api::Driver => DOMAIN_DRIVER,
        };
        let mut name = null();
        // SAFETY: the pointer is to the result, which is a constant string.
        unsafe {
            self.activity.get_callback_name(domain, number, &mut name).ok()?;
            copy_text(name)
        }
    }

    /// Completes the records of the work that has ended. A forced flush returns the others too, without their times.
    pub fn flush(&self, is_forced: bool) -> Result<(), String> {
        // SAFETY: the function takes no pointer.
        self.check(unsafe { self.activity.flush_all(if is_forced { FLUSH_FORCED } else { 0 }) })
    }

    /// Returns how many records CUPTI has dropped since the last call.
    pub fn dropped_records(&self) -> u64 {
        let mut count = 0;
        // SAFETY: a null context stands for all of them, and the last pointer is to the result.
        _ = unsafe { self.activity.get_dropped_records(null_mut(), 0, &mut count) };
        count as u64
    }

    /// Returns the time on the clock of the records.
    pub fn timestamp(&self) -> Option<u64> {
        let mut time = 0;
        // SAFETY: the pointer is to the result.
        unsafe { self.activity.get_timestamp(&mut time) }.ok()?;
        Some(time)
    }

    /// Releases the driver. No work that has a record should be in flight.
    pub fn finalize(&self) -> Result<(), String> {
        // SAFETY: the function takes nothing.
        self.check(unsafe { self.activity.finalize() })
    }

    /// Returns the size of a record of this kind. Sizes differ between releases, so we have CUPTI step over one.
    pub fn record_bytes(&self, kind: u32) -> Option<usize> {
        let mut buffer = [u64::from(kind); 512];
        let buffer_bytes = size_of_val(&buffer);
        let start = buffer.as_mut_ptr().cast::<u8>();
        let mut record = start;
        // SAFETY: CUPTI reads within the buffer, in which a record of that kind starts wherever it looks.
        unsafe { self.activity.get_next_record(start, buffer_bytes, &mut record) }.ok()?;
        let bytes = record.addr().checked_sub(start.addr())?;
        (bytes > 0 && bytes.is_multiple_of(8)).then_some(bytes)
    }
}
