//! The test bed: AMD's runtimes, a HIP compiler and the virtual GPU, set up under `target/` on first use.

mod apt;
pub mod blas;
mod compile;
mod conda;
mod debian;
pub mod device_log;
pub mod nvidia;
mod old_root;
pub mod readers;
mod runtime;
pub mod software;
pub mod wasteful;
mod workspace;

pub use compile::{Build, Output};
pub use conda::{llvm_headers, old_glibc_compiler, python, pytorch, valgrind};
pub use debian::{ggml, glibc_32_bit, rocrtst, services};
pub use old_root::OldRoot;
pub use runtime::{Runtime, real_gpu_architecture};
pub use workspace::{Products, cargo, products, repository, run};

/// The modes that the virtual GPU takes in `VGPU_QUEUES`.
pub const QUEUE_MODES: [&str; 4] = ["eager", "doorbell", "late-read", "device-ring"];

/// Returns the lower quartile, the median and the upper quartile.
pub fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let last = values.len() - 1;
    [values[last / 4], values[last / 2], values[last - last / 4]]
}
