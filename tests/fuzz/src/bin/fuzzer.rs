//! What `cargo fuzzing` builds, with coverage.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| drop(rocmtop_fuzz::feed(input)));
