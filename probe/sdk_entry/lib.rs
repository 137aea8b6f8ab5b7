//! The one symbol by which rocprofiler-sdk finds a tool. It has a library of its own, because its mere presence makes
//! ROCm load the SDK, and abort if there is none. The probe opens it once it has found an SDK.

#![no_std]

#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn rocprofiler_configure() {
    core::arch::naked_asm!("endbr64", "jmp rocmtop_sdk_configure@PLT")
}

#[panic_handler]
fn cannot_happen(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
