//! Has a C++ compiler check our declarations against NVIDIA's headers.

use std::mem::offset_of;

use rocmtop_testbed::nvidia;

use super::api::{Api, Cupti};
use super::driver::{self, DriverFunctions};
use super::functions::{self, ActivityFunctions, BufferCompleted, BufferRequested, SubscriberCallback};
use super::profiler_functions::{self, Block, SetConfig};
use super::records::{CallRecord, CopyRecord, FillRecord, KernelRecord, PeerCopyRecord, copy_kind, kind};
use crate::host::faults::errors::CUDA_ERRORS;
use crate::host::header_checks::assert_nvidia_facts;
use crate::sources::cupti::{faults, memory_calls, quirks};
use crate::sys::ffi_checks::has_signature;

const ACTIVITY_HEADERS: &[&str] = &["type_traits", "cupti_version.h", "cupti.h"];
const PROFILER_HEADERS: &[&str] = &[
    "type_traits",
    "cupti_target.h",
    "cupti_profiler_target.h",
    "cupti_profiler_host.h",
    "cupti_pmsampling.h",
];

const CONSTANTS: &[(&str, u32)] = &[
    ("CUPTI_ACTIVITY_KIND_MEMCPY", kind::COPY),
    ("CUPTI_ACTIVITY_KIND_MEMCPY2", kind::PEER_COPY),
    ("CUPTI_ACTIVITY_KIND_MEMSET", kind::FILL),
    ("CUPTI_ACTIVITY_KIND_DRIVER", kind::DRIVER_CALL),
    ("CUPTI_ACTIVITY_KIND_RUNTIME", kind::RUNTIME_CALL),
    ("CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL", kind::KERNEL),
    ("CUPTI_ACTIVITY_KIND_FORCE_INT", kind::END_OF_BUFFER),
    ("CUPTI_ACTIVITY_MEMCPY_KIND_HTOD", copy_kind::HOST_TO_DEVICE as u32),
    ("CUPTI_ACTIVITY_MEMCPY_KIND_DTOH", copy_kind::DEVICE_TO_HOST as u32),
    ("CUPTI_ACTIVITY_MEMCPY_KIND_HTOA", copy_kind::HOST_TO_ARRAY as u32),
    ("CUPTI_ACTIVITY_MEMCPY_KIND_ATOH", copy_kind::ARRAY_TO_HOST as u32),
    ("CUPTI_ACTIVITY_MEMCPY_KIND_ATOA", copy_kind::ARRAY_TO_ARRAY as u32),
    ("CUPTI_ACTIVITY_MEMCPY_KIND_ATOD", copy_kind::ARRAY_TO_DEVICE as u32),
    ("CUPTI_ACTIVITY_MEMCPY_KIND_DTOA", copy_kind::DEVICE_TO_ARRAY as u32),
    ("CUPTI_ACTIVITY_MEMCPY_KIND_DTOD", copy_kind::DEVICE_TO_DEVICE as u32),
    ("CUPTI_ACTIVITY_MEMCPY_KIND_HTOH", copy_kind::HOST_TO_HOST as u32),
    ("CUPTI_ACTIVITY_MEMCPY_KIND_PTOP", copy_kind::PEER_TO_PEER as u32),
    ("CUPTI_ACTIVITY_FLAG_FLUSH_FORCED", functions::FLUSH_FORCED),
    ("CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT", functions::THREAD_ID_DEFAULT),
    ("CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM", functions::THREAD_ID_SYSTEM),
    ("CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED", functions::ERROR_MULTIPLE_SUBSCRIBERS),
    ("CUPTI_ERROR_UNKNOWN", functions::ERROR_UNKNOWN),
    ("CU_MEM_LOCATION_TYPE_DEVICE", memory_calls::LOCATION_DEVICE),
    ("CUDA_ERROR_OUT_OF_MEMORY", crate::host::memory::calls::OUT_OF_MEMORY),
    ("CUPTI_API_ENTER", functions::SITE_ENTER),
    ("CUPTI_CB_DOMAIN_DRIVER_API", functions::DOMAIN_DRIVER),
    ("CUPTI_CB_DOMAIN_RUNTIME_API", functions::DOMAIN_RUNTIME),
    ("CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT", driver::MULTIPROCESSOR_COUNT),
    ("CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR", driver::CAPABILITY_MAJOR),
    ("CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR", driver::CAPABILITY_MINOR),
];

fn read_headers(release: &nvidia::Cupti) -> String {
    let read = |name: &str| std::fs::read_to_string(release.includes[0].join(name)).unwrap();
    read("cupti_activity.h") + &read("cupti_callbacks.h")
}

/// Returns the name of the version of a record that this release writes.
fn latest(headers: &str, record: &str) -> String {
    let mut names = (2..100).rev().map(|version| format!("{record}{version}"));
    names.find(|name| headers.contains(&format!("}} {name};"))).unwrap_or(record.into())
}

/// `lacking` lists the functions that are newer than this release. Every other one must be declared.
fn check_activity(release: &nvidia::Cupti, lacking: &[&str]) {
    let headers = read_headers(release);
    let mut facts: Vec<_> = CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}")).collect();
    for mut layout in [
        CallRecord::layout(),
        KernelRecord::layout(),
        CopyRecord::layout(),
        PeerCopyRecord::layout(),
        FillRecord::layout(),
        functions::CallbackData::layout(),
    ] {
        layout.c_name = latest(&headers, &layout.c_name);
        facts.extend(layout.prefix_facts());
    }
    for name in lacking {
        assert!(!headers.contains(&format!("CUPTIAPI {name}(")), "{name} is declared");
    }
    for function in ActivityFunctions::declarations().into_iter().chain(DriverFunctions::declarations()) {
        if !lacking.contains(&function.names[0]) {
            facts.push(function.fact(function.names[0]));
        }
    }
    for name in functions::ENTRY_POINTS.iter().filter(|name| !lacking.contains(name)) {
        facts.push(format!(
            "([]<class... A>(CUptiResult (*)(A...)) {{ return sizeof...(A) <= 4 \
             && ((std::is_pointer_v<A> || std::is_enum_v<A> || std::is_integral_v<A>) && ...); }}(&{name}))"
        ));
    }
    for (function, _, parameters) in memory_calls::FUNCTIONS {
        let offset = |(index, name)| format!("offsetof({function}_params, {name}) == 8 * {index}");
        facts.extend(parameters.iter().enumerate().map(offset));
    }
    let location = memory_calls::LOCATION_IN_PROPERTIES;
    facts.push(format!("offsetof(CUmemAllocationProp, location.type) == {location}"));
    facts.push(format!("offsetof(CUmemAllocationProp, location.id) == {location} + 4"));
    let errors = faults::ERRORS.iter().map(|&(name, code, ..)| (code, name)).chain(CUDA_ERRORS);
    facts.extend(errors.map(|(code, name)| format!("CUDA_ERROR_{name} == {code}")));
    facts.push(has_signature::<SubscriberCallback>("CUpti_CallbackFunc"));
    facts.push(has_signature::<BufferRequested>("CUpti_BuffersCallbackRequestFunc"));
    facts.push(has_signature::<BufferCompleted>("CUpti_BuffersCallbackCompleteFunc"));
    assert_nvidia_facts(release, ACTIVITY_HEADERS, facts);
}

fn check_profiler(release: &nvidia::Cupti) {
    let mut facts = vec![
        format!("CUPTI_PROFILER_TYPE_PM_SAMPLING == {}", profiler_functions::PROFILER_TYPE_PM_SAMPLING),
        format!(
            "CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL == {}",
            profiler_functions::TRIGGER_BY_TIME
        ),
    ];
    for function in profiler_functions::ProfilerFunctions::declarations() {
        facts.push(function.fact(function.names[0]));
    }
    for (function, layout, struct_size) in profiler_functions::blocks() {
        let block = &layout.c_name;
        facts.push(format!("(std::is_same_v<decltype({function}), CUptiResult({block} *)>)"));
        facts.push(format!("offsetof({block}, structSize) == {}", offset_of!(Block<SetConfig>, struct_size)));
        facts.push(format!("offsetof({block}, pPriv) == {}", offset_of!(Block<SetConfig>, private)));
        facts.push(format!("sizeof({block}) >= {struct_size}"));
        facts.extend(layout.facts_from(offset_of!(Block<SetConfig>, fields)));
    }
    assert_nvidia_facts(release, PROFILER_HEADERS, facts);
}

#[test]
fn declarations_match_cuda_11_and_12() {
    let since_13 = ["cuptiSubscribe_v2", "cuptiActivityRegisterCallbacks_v2"];
    let since_12 = ["cuptiActivityEnableDriverApi", "cuptiActivityEnableRuntimeApi"];
    check_activity(&nvidia::Cupti::older(11, "11.8.87", "11.8.89").unwrap(), &[since_12, since_13].concat());
    let twelve = nvidia::Cupti::older(12, "12.8.90", "12.8.90").unwrap();
    check_activity(&twelve, &since_13);
    check_profiler(&twelve);
}

#[test]
fn declarations_match_cuda_13() {
    let recorded = nvidia::Cupti::recorded().unwrap();
    check_activity(&recorded, &["cuptiActivityRegisterCallbacks_v2"]);
    check_profiler(&recorded);
    let newest = nvidia::Cupti::newest().unwrap();
    check_activity(&newest, &[]);
    check_profiler(&newest);
}

#[test]
fn parameter_blocks_state_the_sizes_of_cuda_13_0() {
    let append_mode = offset_of!(Block<SetConfig>, fields.append_mode);
    let mut facts = vec![
        format!("offsetof(CUpti_PmSampling_SetConfig_Params, hwBufferAppendMode) == {append_mode}"),
        format!(
            "CUPTI_PM_SAMPLING_HARDWARE_BUFFER_APPEND_MODE_KEEP_OLDEST == {}",
            profiler_functions::APPEND_KEEP_OLDEST
        ),
    ];
    for (_, layout, struct_size) in profiler_functions::blocks() {
        facts.push(format!("{}_STRUCT_SIZE == {struct_size}", layout.c_name));
    }
    assert_nvidia_facts(&nvidia::Cupti::recorded().unwrap(), PROFILER_HEADERS, facts);
}

#[test]
fn the_library_tells_the_sizes_that_its_header_has() {
    let release = nvidia::Cupti::recorded().unwrap();
    let headers = read_headers(&release);
    let cupti = Cupti::open(&release.library).unwrap();
    assert!(quirks::is_record_layout_known(cupti.version), "{}", cupti.version);
    assert_eq!(cupti.function_name(Api::Runtime, 211).as_deref(), Some("cudaLaunchKernel_v7000"));
    assert_eq!(cupti.file(), Some(release.library.clone()));
    let kinds = [
        (kind::KERNEL, "CUpti_ActivityKernel"),
        (kind::COPY, "CUpti_ActivityMemcpy"),
        (kind::FILL, "CUpti_ActivityMemset"),
        (kind::DRIVER_CALL, "CUpti_ActivityAPI"),
    ];
    let size = |(kind, record)| {
        format!("sizeof({}) == {}", latest(&headers, record), cupti.record_bytes(kind).unwrap())
    };
    assert_nvidia_facts(&release, ACTIVITY_HEADERS, kinds.map(size));
}

#[test]
fn the_library_exports_every_function_that_we_call() {
    // SAFETY: this is NVIDIA's library.
    let library =
        unsafe { crate::sys::loader::open(&nvidia::Cupti::recorded().unwrap().library, 0) }.unwrap();
    let profiler = profiler_functions::ProfilerFunctions::declarations();
    for function in ActivityFunctions::declarations().into_iter().chain(profiler) {
        // SAFETY: only the address is taken.
        let address = unsafe { crate::sys::ffi::find_function::<usize>(&library, function.names) };
        assert!(address.is_some(), "{:?}", function.names);
    }
}
