//! Keeps the kernels that CUPTI has returned without times, and picks those that may have caused a fault.

use super::faults;
use super::records::GpuWork;

/// No stream has more launches in flight than this.
const MAX_KEPT: usize = 4096;

#[derive(Default)]
pub struct Suspects {
    /// These are in the order of their launches.
    timeless: Vec<GpuWork>,
}

impl Suspects {
    pub fn add(&mut self, timeless: Vec<GpuWork>) {
        self.timeless.retain(|work| !faults::has_finished(work));
        let room = MAX_KEPT - self.timeless.len();
        self.timeless.extend(timeless.into_iter().filter(|work| !faults::has_finished(work)).take(room));
    }

    pub fn take(&mut self) -> Vec<GpuWork> {
        let mut all = std::mem::take(&mut self.timeless);
        // Each launch has then waited for its kernel, so only the last one can have failed.
        if std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1") {
            let last = all.last().map(|work| work.correlation);
            all.retain(|work| Some(work.correlation) == last);
        }
        all
    }
}
