//! `_exit`, which runs no handlers. Every worker of Python's `multiprocessing` ends this way.
//!
//! It may be called in a signal handler or after `vfork`, so nothing here locks or allocates.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::worker;

static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

/// Call at load time.
pub fn find_the_next() {
    // SAFETY: the name is terminated.
    NEXT.store(unsafe { libc::dlsym(libc::RTLD_NEXT, c"_exit".as_ptr()) }, Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    worker::finish_on_own_thread();
    // SAFETY: null, or the `_exit` that ours hides.
    let next =
        unsafe { std::mem::transmute::<*mut c_void, Option<extern "C" fn(c_int) -> !>>(NEXT.load(Relaxed)) };
    if let Some(next) = next {
        next(status);
    }
    loop {
        // SAFETY: ends the process.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}

#[unsafe(no_mangle)]
#[allow(non_snake_case, reason = "C's name for it")]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}
