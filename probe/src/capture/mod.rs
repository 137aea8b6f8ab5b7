//! Captures a program's GPU work for a replay. Unlike the rest of the probe it loses nothing, and so may wait.
//!
//! Memory, copies and ordering are read from HIP's calls. Kernels are read from the packets that a call has written, and
//! code from the runtime's loader, so it makes no difference how a kernel was compiled, loaded or launched.

pub mod calls;
pub mod code;
mod graphs;
pub mod launches;
mod meanings;
mod memory;
pub mod single;
mod spool;
mod transfers;

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use rocmtop_protocol::capture::{SCOPE, SPOOL};

#[derive(Clone, Copy)]
enum Scope {
    Off,
    Program,
    ProgramWithoutData,
    OneKernel,
}

static CHOSEN: AtomicU8 = AtomicU8::new(Scope::Off as u8);

fn is(scope: Scope) -> bool {
    CHOSEN.load(Relaxed) == scope as u8
}

/// Call at load time. True if a capture is asked for.
pub fn start() -> bool {
    let scope = match std::env::var(SCOPE).as_deref() {
        _ if std::env::var_os(SPOOL).is_none() => Scope::Off,
        Ok("kernel") => Scope::OneKernel,
        Ok("calls") => Scope::ProgramWithoutData,
        _ => Scope::Program,
    };
    CHOSEN.store(scope as u8, Relaxed);
    is_on()
}

#[inline]
pub fn is_on() -> bool {
    !is(Scope::Off)
}

pub fn is_of_whole_program() -> bool {
    is_on() && !is(Scope::OneKernel)
}

/// In a forked child. One whose parent has not begun may still be the process that is captured.
pub fn disown() {
    if spool::has_begun() {
        CHOSEN.store(Scope::Off as u8, Relaxed);
    }
}

pub fn finish() {
    if is_on() {
        single::finish();
        spool::finish();
    }
}
