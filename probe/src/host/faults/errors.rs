//! The names of the errors of HIP, and of CUDA's driver.

const HIP_ERRORS: [(u32, &str); 33] = [
    (1, "InvalidValue"),
    (2, "OutOfMemory"),
    (3, "NotInitialized"),
    (4, "Deinitialized"),
    (9, "InvalidConfiguration"),
    (12, "InvalidPitchValue"),
    (13, "InvalidSymbol"),
    (17, "InvalidDevicePointer"),
    (21, "InvalidMemcpyDirection"),
    (98, "InvalidDeviceFunction"),
    (100, "NoDevice"),
    (101, "InvalidDevice"),
    (200, "InvalidImage"),
    (201, "InvalidContext"),
    (209, "NoBinaryForGpu"),
    (214, "ECCNotCorrectable"),
    (218, "InvalidKernelFile"),
    (301, "FileNotFound"),
    (303, "SharedObjectInitFailed"),
    (400, "InvalidHandle"),
    (401, "IllegalState"),
    (500, "NotFound"),
    (600, "NotReady"),
    (700, "IllegalAddress"),
    (701, "LaunchOutOfResources"),
    (702, "LaunchTimeOut"),
    (709, "ContextIsDestroyed"),
    (710, "Assert"),
    (719, "LaunchFailure"),
    (720, "CooperativeLaunchTooLarge"),
    (801, "NotSupported"),
    (900, "StreamCaptureUnsupported"),
    (901, "StreamCaptureInvalidated"),
];

pub const CUDA_ERRORS: [(u32, &str); 24] = [
    (1, "INVALID_VALUE"),
    (2, "OUT_OF_MEMORY"),
    (3, "NOT_INITIALIZED"),
    (46, "DEVICE_UNAVAILABLE"),
    (100, "NO_DEVICE"),
    (101, "INVALID_DEVICE"),
    (200, "INVALID_IMAGE"),
    (201, "INVALID_CONTEXT"),
    (209, "NO_BINARY_FOR_GPU"),
    (218, "INVALID_PTX"),
    (222, "UNSUPPORTED_PTX_VERSION"),
    (301, "FILE_NOT_FOUND"),
    (304, "OPERATING_SYSTEM"),
    (400, "INVALID_HANDLE"),
    (401, "ILLEGAL_STATE"),
    (500, "NOT_FOUND"),
    (701, "LAUNCH_OUT_OF_RESOURCES"),
    (709, "CONTEXT_IS_DESTROYED"),
    (720, "COOPERATIVE_LAUNCH_TOO_LARGE"),
    (800, "NOT_PERMITTED"),
    (801, "NOT_SUPPORTED"),
    (900, "STREAM_CAPTURE_UNSUPPORTED"),
    (901, "STREAM_CAPTURE_INVALIDATED"),
    (999, "UNKNOWN"),
];

/// The runtime is ending, or the work is not done yet.
pub const HARMLESS: [u32; 2] = [4, 600];

pub fn name(function: &str, status: u32) -> String {
    let (prefix, names) = if function.starts_with("hip") {
        ("hipError", &HIP_ERRORS[..])
    } else {
        ("CUDA_ERROR_", &CUDA_ERRORS[..])
    };
    let known = names.iter().find(|&&(code, _)| code == status);
    known.map_or_else(|| format!("error {status}"), |(_, name)| format!("{prefix}{name}"))
}

#[cfg(test)]
mod tests {
    use rocmtop_testbed::Runtime;

    use super::*;
    use crate::host::header_checks::assert_values;

    #[test]
    fn the_names_are_those_of_the_header() {
        let names = HIP_ERRORS.map(|(code, _)| (name("hipMalloc", code), code as usize));
        let values = names.iter().map(|(name, code)| (&**name, *code));
        assert_values(&Runtime::newest().unwrap(), "#include <hip/hip_runtime_api.h>\n", values);
    }
}
