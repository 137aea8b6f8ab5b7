//! Finds every copy of CUPTI in the program, for the tripwire.
//!
//! The driver too serves only one. Triton's profiler brings a copy of its own, and uses it the moment that it has
//! opened it, so `dlopen` is where that one has to be caught.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use libloading::os::unix::Library;

use super::api::Cupti;
use super::{MARK, is_injected, tripwire};
use crate::ffi::libraries::Loaded;
use crate::ffi::shielded_slow;

type Open = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;

/// Call when libraries have been loaded.
pub fn watch_those_loaded() {
    for _ in 0..tripwire::MAX_COPIES {
        let Some(library) = Loaded::defining_apart_from(MARK, &tripwire::addresses()) else { return };
        tripwire::watch(&Cupti::new(library.into_library()));
    }
}

/// Jumps on with the stack as it was, since the loader searches the paths of whoever it returns to.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "sub rsp, 24",
        ".cfi_adjust_cfa_offset 24",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "call {before}",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "add rsp, 24",
        ".cfi_adjust_cfa_offset -24",
        "jmp rax",
        ".cfi_endproc",
        before = sym before_opening,
    )
}

/// Returns the `dlopen` that ours hides.
unsafe extern "C" fn before_opening(file: *const c_char, flags: c_int) -> Open {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: the C library has `dlopen`, and `file` is null or a terminated string.
    unsafe {
        if NEXT.load(Relaxed).is_null() {
            NEXT.store(libc::dlsym(libc::RTLD_NEXT, c"dlopen".as_ptr()), Relaxed);
        }
        let next = std::mem::transmute::<*mut c_void, Open>(NEXT.load(Relaxed));
        if !file.is_null()
            && flags & libc::RTLD_NOLOAD == 0
            && is_path_of_cupti(CStr::from_ptr(file).to_bytes())
        {
            shielded_slow(|| {
                let handle = is_injected().then(|| next(file, flags)).filter(|handle| !handle.is_null())?;
                tripwire::watch(&Cupti::new(Library::from_raw(handle)));
                Some(())
            });
        }
        next
    }
}

/// Any other name means what the caller's search path makes of it.
fn is_path_of_cupti(file: &[u8]) -> bool {
    file.starts_with(b"/")
        && file.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(b"libcupti"))
}
