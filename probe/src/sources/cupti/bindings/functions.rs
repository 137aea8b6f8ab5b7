//! The types of CUPTI's activity and callback functions.

use std::ffi::{c_char, c_void};

use crate::sys::ffi::{c_structs, function_table};

pub const ERROR_MULTIPLE_SUBSCRIBERS: u32 = 39;
pub const ERROR_UNKNOWN: u32 = 999;
pub const DOMAIN_DRIVER: u32 = 1;
pub const DOMAIN_RUNTIME: u32 = 2;
pub const SITE_ENTER: u32 = 0;
pub const THREAD_ID_DEFAULT: u32 = 0;
pub const THREAD_ID_SYSTEM: u32 = 1;
pub const FLUSH_FORCED: u32 = 1;

pub type Subscriber = *mut c_void;
pub type Context = *mut c_void;

pub type SubscriberCallback =
    unsafe extern "C" fn(data: *mut c_void, domain: u32, id: u32, details: *const c_void);
pub type BufferRequested =
    unsafe extern "C" fn(start: *mut *mut u8, bytes: *mut usize, max_records: *mut usize);
pub type BufferCompleted =
    unsafe extern "C" fn(context: Context, stream: u32, start: *mut u8, bytes: usize, used_bytes: usize);

c_structs! {
    pub struct CallbackData = "CUpti_CallbackData" {
        pub site: u32 = "callbackSite",
        _name: u64,
        pub arguments: u64 = "functionParams",
        pub result: u64 = "functionReturnValue",
        _symbol: u64,
        pub context: u64 = "context",
        _context_id_and_data: [u64; 2],
        pub correlation: u32 = "correlationId",
    }
}

function_table! {
    pub struct ActivityFunctions {
        get_version = "cuptiGetVersion"(version: *mut u32);
        get_result_string = "cuptiGetResultString"(status: u32, text: *mut *const c_char);
        get_timestamp = "cuptiGetTimestamp"(time: *mut u64);
        get_callback_name = "cuptiGetCallbackName"(domain: u32, id: u32, name: *mut *const c_char);
        subscribe = "cuptiSubscribe"(subscriber: *mut Subscriber, callback: SubscriberCallback, data: *mut c_void);
        unsubscribe = "cuptiUnsubscribe"(subscriber: Subscriber);
        enable_callback = "cuptiEnableCallback"(enable: u32, subscriber: Subscriber, domain: u32, id: u32);
        get_device_id = "cuptiGetDeviceId"(context: Context, ordinal: *mut u32);
        get_stream_id = "cuptiGetStreamIdEx"(context: Context, stream: *mut c_void, is_per_thread: u8, id: *mut u32);
        set_thread_id_type = "cuptiSetThreadIdType"(kind: u32);
        register_callbacks = "cuptiActivityRegisterCallbacks"(requested: BufferRequested, completed: BufferCompleted);
        enable = "cuptiActivityEnable"(kind: u32);
        disable = "cuptiActivityDisable"(kind: u32);
        enable_driver_api = "cuptiActivityEnableDriverApi"(id: u32, enable: u8);
        enable_runtime_api = "cuptiActivityEnableRuntimeApi"(id: u32, enable: u8);
        flush_all = "cuptiActivityFlushAll"(flags: u32);
        get_dropped_records = "cuptiActivityGetNumDroppedRecords"(context: Context, stream: u32, count: *mut usize);
        get_next_record = "cuptiActivityGetNextRecord"(buffer: *mut u8, used_bytes: usize, record: *mut *mut u8);
        finalize = "cuptiFinalize"();
    }
}

/// A profiler's first call is to one of these. None has more than four parameters, and each fits in a register.
pub const ENTRY_POINTS: [&str; 8] = [
    "cuptiSubscribe",
    "cuptiSubscribe_v2",
    "cuptiActivityRegisterCallbacks",
    "cuptiActivityRegisterCallbacks_v2",
    "cuptiActivityRegisterTimestampCallback",
    "cuptiActivityEnable",
    "cuptiActivitySetAttribute",
    "cuptiSetThreadIdType",
];
