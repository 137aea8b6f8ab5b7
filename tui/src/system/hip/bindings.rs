//! The part of HIP's C interface that the viewer uses, under HIP's own names.
//!
//! `header_tests` has a C++ compiler check every function, structure and constant here against AMD's headers.
//! The macros make the lists that it checks, so nothing can be declared and left unchecked.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::too_many_arguments)]

use std::ffi::{CStr, c_char, c_int, c_uchar, c_uint, c_ulonglong, c_ushort, c_void};

use anyhow::{Context, Result, bail};
use libloading::Library;

#[cfg(test)]
use super::header_tests::{CType, Checks};

/// Declares types that are only ever pointed to.
macro_rules! opaque_types {
    ($($name:ident),*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0]);

        #[cfg(test)]
        impl CType for $name {
            fn spelling() -> String {
                stringify!($name).into()
            }
        }
    )*};
}

/// Declares C enumerations as integers, since HIP may return values that we do not know.
macro_rules! enumerations {
    ($($name:ident { $($constant:ident = $value:literal),* })*) => {
        $(
            #[derive(Clone, Copy, PartialEq)]
            #[repr(transparent)]
            pub struct $name(c_int);
            $(pub const $constant: $name = $name($value);)*

            #[cfg(test)]
            impl CType for $name {
                fn spelling() -> String {
                    stringify!($name).into()
                }
            }
        )*

        #[cfg(test)]
        pub fn check_enumerations(checks: &mut Checks) {
            $(
                checks.layout::<$name>();
                $(checks.constant::<$name>(stringify!($constant), $constant.0 as usize);)*
            )*
        }
    };
}

/// Declares structures. After `=` comes the header's name for a field, if it differs from ours.
macro_rules! structures {
    ($($name:ident { $($field:ident: $type:ty $(= $header_name:literal)?,)* })*) => {
        $(
            #[repr(C)]
            pub struct $name {
                $(pub $field: $type,)*
            }

            #[cfg(test)]
            impl CType for $name {
                fn spelling() -> String {
                    stringify!($name).into()
                }
            }
        )*

        #[cfg(test)]
        pub fn check_structures(checks: &mut Checks) {
            $(
                checks.layout::<$name>();
                $(
                    let names = [$($header_name,)? stringify!($field)];
                    checks.field::<$name, $type>(names[0], std::mem::offset_of!($name, $field));
                )*
            )*
        }
    };
}

/// Declares the table of functions that return a `hipError_t`. Each gets a method that turns that into a
/// `Result`.
macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {
        /// A function is `None` if this release of HIP lacks it, which is an error only when it is called.
        pub struct Functions {
            hipGetErrorName: Option<GetErrorName>,
            $($name: Option<unsafe extern "C" fn($($type),*) -> hipError_t>,)*
        }

        impl Functions {
            /// # Safety
            /// `library` must be HIP.
            pub unsafe fn resolve(library: &'static Library) -> Self {
                // SAFETY: HIP's functions have these types, and the library is never unloaded.
                unsafe {
                    Self {
                        hipGetErrorName: library.get("hipGetErrorName").ok().map(|symbol| *symbol),
                        $($name: library.get(stringify!($name)).ok().map(|symbol| *symbol),)*
                    }
                }
            }

            $(
                /// # Safety
                /// The arguments must be valid as HIP's documentation of this function says.
                pub unsafe fn $name(&self, $($parameter: $type),*) -> Result<()> {
                    let function = self.$name.context(concat!("this HIP lacks ", stringify!($name)))?;
                    // SAFETY: the caller vouches for the arguments.
                    let status = unsafe { function($($parameter),*) };
                    self.check(stringify!($name), status)
                }
            )*
        }

        #[cfg(test)]
        pub fn check_functions(checks: &mut Checks) {
            checks.function("hipGetErrorName", <*const c_char>::spelling(), &[hipError_t::spelling()]);
            $(checks.function(stringify!($name), hipError_t::spelling(), &[$(<$type>::spelling()),*]);)*
        }
    };
}

opaque_types!(ihipStream_t, ihipEvent_t, ihipModule_t, ihipModuleSymbol_t, ihipMemGenericAllocationHandle);
opaque_types!(ihipGraph, hipGraphExec);

pub type hipStream_t = *mut ihipStream_t;
pub type hipEvent_t = *mut ihipEvent_t;
pub type hipModule_t = *mut ihipModule_t;
pub type hipFunction_t = *mut ihipModuleSymbol_t;
pub type hipMemGenericAllocationHandle_t = *mut ihipMemGenericAllocationHandle;
pub type hipGraph_t = *mut ihipGraph;
pub type hipGraphExec_t = *mut hipGraphExec;
pub type hipStreamCallback_t = unsafe extern "C" fn(hipStream_t, hipError_t, *mut c_void);
pub type hipDeviceptr_t = *mut c_void;
type GetErrorName = unsafe extern "C" fn(hipError_t) -> *const c_char;

/// These three mark the entries of the `extra` list of a launch.
pub const HIP_LAUNCH_PARAM_BUFFER_POINTER: *mut c_void = std::ptr::without_provenance_mut(1);
pub const HIP_LAUNCH_PARAM_BUFFER_SIZE: *mut c_void = std::ptr::without_provenance_mut(2);
pub const HIP_LAUNCH_PARAM_END: *mut c_void = std::ptr::without_provenance_mut(3);

enumerations! {
    hipError_t { hipSuccess = 0 }
    hipMemcpyKind { hipMemcpyHostToDevice = 1, hipMemcpyDeviceToHost = 2 }
    hipStreamCaptureMode { hipStreamCaptureModeGlobal = 0 }
    hipMemAllocationType { hipMemAllocationTypePinned = 1 }
    hipMemAllocationHandleType { hipMemHandleTypeNone = 0 }
    hipMemLocationType { hipMemLocationTypeDevice = 1 }
    hipMemAccessFlags { hipMemAccessFlagsProtReadWrite = 3 }
}

structures! {
    hipMemLocation {
        kind: hipMemLocationType = "type",
        id: c_int,
    }
    hipMemAllocationProp {
        kind: hipMemAllocationType = "type",
        requestedHandleType: hipMemAllocationHandleType,
        location: hipMemLocation,
        win32HandleMetaData: *mut c_void,
        compressionType: c_uchar = "allocFlags.compressionType",
        gpuDirectRDMACapable: c_uchar = "allocFlags.gpuDirectRDMACapable",
        usage: c_ushort = "allocFlags.usage",
    }
    hipMemAccessDesc {
        location: hipMemLocation,
        flags: hipMemAccessFlags,
    }
}

functions! {
    hipRuntimeGetVersion(version: *mut c_int);
    hipGetDeviceCount(count: *mut c_int);
    hipSetDevice(device: c_int);
    hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint);
    hipDeviceSynchronize();

    hipStreamCreateWithPriority(stream: *mut hipStream_t, flags: c_uint, priority: c_int);
    hipStreamSynchronize(stream: hipStream_t);
    hipStreamWaitEvent(stream: hipStream_t, event: hipEvent_t, flags: c_uint);
    hipStreamAddCallback(stream: hipStream_t, callback: hipStreamCallback_t, data: *mut c_void, flags: c_uint);
    hipStreamDestroy(stream: hipStream_t);

    hipStreamBeginCapture(stream: hipStream_t, mode: hipStreamCaptureMode);
    hipStreamEndCapture(stream: hipStream_t, graph: *mut hipGraph_t);
    hipGraphInstantiateWithFlags(executable: *mut hipGraphExec_t, graph: hipGraph_t, flags: c_ulonglong);
    hipGraphLaunch(executable: hipGraphExec_t, stream: hipStream_t);

    hipEventCreate(event: *mut hipEvent_t);
    hipEventRecord(event: hipEvent_t, stream: hipStream_t);
    hipEventSynchronize(event: hipEvent_t);
    hipEventElapsedTime(milliseconds: *mut f32, start: hipEvent_t, stop: hipEvent_t);
    hipEventDestroy(event: hipEvent_t);

    hipMalloc(address: *mut *mut c_void, bytes: usize);
    hipFree(address: *mut c_void);
    hipMemsetD8Async(target: hipDeviceptr_t, value: c_uchar, count: usize, stream: hipStream_t);
    hipMemsetD16Async(target: hipDeviceptr_t, value: c_ushort, count: usize, stream: hipStream_t);
    hipMemsetD32Async(target: hipDeviceptr_t, value: c_int, count: usize, stream: hipStream_t);
    hipMemcpyDtoDAsync(target: hipDeviceptr_t, source: hipDeviceptr_t, bytes: usize, stream: hipStream_t);
    hipMemcpyWithStream(
        target: *mut c_void, source: *const c_void, bytes: usize, kind: hipMemcpyKind, stream: hipStream_t
    );

    hipMemAddressReserve(
        address: *mut *mut c_void, bytes: usize, alignment: usize, wanted: *mut c_void, flags: c_ulonglong
    );
    hipMemAddressFree(address: *mut c_void, bytes: usize);
    hipMemCreate(
        handle: *mut hipMemGenericAllocationHandle_t, bytes: usize, properties: *const hipMemAllocationProp,
        flags: c_ulonglong
    );
    hipMemRelease(handle: hipMemGenericAllocationHandle_t);
    hipMemMap(
        address: *mut c_void, bytes: usize, offset: usize, handle: hipMemGenericAllocationHandle_t,
        flags: c_ulonglong
    );
    hipMemUnmap(address: *mut c_void, bytes: usize);
    hipMemSetAccess(address: *mut c_void, bytes: usize, access: *const hipMemAccessDesc, count: usize);

    hipModuleLoadData(module: *mut hipModule_t, image: *const c_void);
    hipModuleUnload(module: hipModule_t);
    hipModuleGetFunction(function: *mut hipFunction_t, module: hipModule_t, name: *const c_char);
    hipModuleGetGlobal(
        address: *mut hipDeviceptr_t, bytes: *mut usize, module: hipModule_t, name: *const c_char
    );
    hipExtModuleLaunchKernel(
        function: hipFunction_t, items_x: u32, items_y: u32, items_z: u32, group_x: u32, group_y: u32,
        group_z: u32, shared_bytes: usize, stream: hipStream_t, arguments: *mut *mut c_void,
        extra: *mut *mut c_void, start: hipEvent_t, stop: hipEvent_t, flags: u32
    );
    hipModuleLaunchCooperativeKernel(
        function: hipFunction_t, groups_x: c_uint, groups_y: c_uint, groups_z: c_uint, group_x: c_uint,
        group_y: c_uint, group_z: c_uint, shared_bytes: c_uint, stream: hipStream_t,
        arguments: *mut *mut c_void
    );
}

impl Functions {
    /// Turns a status other than success into an error that names `function`.
    fn check(&self, function: &str, status: hipError_t) -> Result<()> {
        if status == hipSuccess {
            return Ok(());
        }
        let Some(name_of) = self.hipGetErrorName else { bail!("{function} fails with error {}", status.0) };
        // SAFETY: `hipGetErrorName` returns a static string for every value.
        let name = unsafe { CStr::from_ptr(name_of(status)) };
        bail!("{function} fails with {}", name.to_string_lossy())
    }
}
