//! The library that rocmtop injects into a program.
//!
//! The program's threads only stamp records and push them into rings ([`host`], [`gpu`]). One thread of our
//! own ([`worker`]) drains the rings, aggregates, and talks to viewers. It starts with the GPU runtime, so a
//! process that never uses a GPU pays for nothing but loading this file.
//!
//! Nothing here links to ROCm or CUDA. [`ffi`] declares their interfaces and holds all `unsafe` code.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("rocmtop's probe runs on x86-64 Linux only");

mod capture;
mod choice;
mod clock;
mod cupti;
#[allow(unsafe_code)]
mod ffi;
mod gpu;
mod host;
mod loss;
mod options;
mod registry;
mod ring;
mod sdk;
mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

use options::OPTIONS;

/// A panic elsewhere has already been reported, and must not spread into the program's threads.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
