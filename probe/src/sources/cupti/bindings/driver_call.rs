//! Has CUPTI call us at the start and the end of some of the driver's functions, on the calling thread.

use std::ffi::c_void;

use rocmtop_protocol::GpuIndex;

use super::api::Cupti;
use super::functions::{CallbackData, Context, SITE_ENTER};
use crate::sources::cupti::{callbacks, devices};
use crate::sys::{catch_panic_keeping_errno, memory};

/// A call of the driver that is under way. It exists only during its callback.
pub struct Call {
    cupti: &'static Cupti,
    /// This is the thread's current context, or null.
    context: Context,
    /// The address of a structure that has the arguments.
    pub arguments: u64,
    pub correlation: u32,
}

impl Call {
    /// Reads an argument of eight bytes that follows others of that size.
    pub fn argument(&self, index: u64) -> u64 {
        memory::read_value(self.arguments + 8 * index).unwrap_or(0)
    }

    /// Returns the number that the program gives the context's GPU.
    pub fn ordinal(&self) -> Option<u32> {
        let mut ordinal = 0;
        // SAFETY: CUPTI has just given us the context, and the pointer is to the result.
        unsafe { self.cupti.activity.get_device_id(self.context, &mut ordinal) }.ok()?;
        Some(ordinal)
    }

    pub fn gpu(&self) -> Option<GpuIndex> {
        self.ordinal().map(devices::index_of)
    }

    /// Returns the id that records have for the stream in the first argument. The call must have succeeded.
    pub fn id_of_stream(&self, is_per_thread: bool) -> Option<u32> {
        let (stream, mut id) = (self.argument(0) as *mut c_void, 0);
        // SAFETY: CUPTI looks the handles up in tables of its own, and the pointer is to the result.
        unsafe { self.cupti.activity.get_stream_id(self.context, stream, is_per_thread.into(), &mut id) }
            .ok()?;
        Some(id)
    }
}

pub(super) unsafe extern "C" fn on_call(
    cupti: *mut c_void,
    _domain: u32,
    function: u32,
    details: *const c_void,
) {
    // SAFETY: we subscribed with a `Cupti` that lasts for ever. Only functions of the driver are enabled, and this is what
    // CUPTI passes for those.
    let (Some(cupti), Some(data)) =
        (unsafe { (cupti.cast::<Cupti>().as_ref(), details.cast::<CallbackData>().as_ref()) })
    else {
        return;
    };
    let call = Call {
        cupti,
        context: data.context as Context,
        arguments: data.arguments,
        correlation: data.correlation,
    };
    catch_panic_keeping_errno(|| {
        if data.site == SITE_ENTER {
            callbacks::enter(function, &call);
        } else {
            // SAFETY: at a call's end this points to its `CUresult`.
            let status = unsafe { (data.result as *const u32).as_ref() };
            callbacks::leave(function, &call, status.copied().unwrap_or(0));
        }
    });
}
