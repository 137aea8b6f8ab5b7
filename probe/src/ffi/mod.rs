//! ROCm's interfaces, declared in our own words, and everything else that needs `unsafe`.
//!
//! `layout_tests` checks the declarations against AMD's headers.

mod callback_slot;
pub mod capture;
pub mod cupti;
mod hip;
mod hooks;
pub mod hsa;
mod hsa_table;
#[cfg(test)]
mod layout_tests;
mod libraries;
mod lifecycle;
mod quick_exit;
mod register;
mod roctx;
pub mod sdk;
pub mod system;
mod thunks;
mod tool_entry;

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Looks for HIP, ROCTx and CUPTI among libraries loaded since the last call, and for rivals in their slots.
pub fn watch_libraries() {
    if libraries::changed() {
        hip::claim_tracer_slot();
        roctx::claim_tracer_slot();
        cupti::watch_libraries();
    }
    check_slots();
}

pub fn check_slots() {
    hip::check_tracer_slot();
}

/// Runs our part of a hook. A panic is reported as a note and never reaches the program.
#[inline(always)]
fn shielded<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// As [`shielded`], for work that may call into libc and so change `errno`.
fn shielded_slow<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _errno = system::SavedErrno::new();
    shielded(work)
}
