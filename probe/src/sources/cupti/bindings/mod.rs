//! CUPTI's and the CUDA driver's interfaces, declared in our own words.
//!
//! `layout_tests` checks the declarations against NVIDIA's headers.

pub mod api;
pub mod buffers;
pub mod driver;
pub mod driver_call;
pub mod entry_patch;
mod functions;
#[cfg(test)]
mod layout_tests;
pub mod other_copies;
mod profiler_functions;
pub mod records;
pub mod sampling;
