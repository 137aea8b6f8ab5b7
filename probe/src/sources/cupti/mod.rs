//! Times kernels, copies and calls on NVIDIA's GPUs, from CUPTI's activity records.
//!
//! CUPTI writes the records on the program's threads. Its calls can wait for the driver, so the [`reading_thread`]
//! flushes and reads them, and puts them into the [`outbox`]. On the probe's thread, the [`linker`] makes events of
//! them. Allocations and errors come from [`callbacks`] instead. If the program starts a profiler of its own, we [`hand_over`] CUPTI to it.

#[allow(unsafe_code)]
mod bindings;
mod call_stacks;
mod callbacks;
mod counters;
mod devices;
mod faults;
mod functions;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod hand_over;
mod launch_sampler;
mod linker;
mod locate;
mod memory_calls;
mod outbox;
mod quirks;
mod rates;
mod reader;
mod reading_thread;
mod records;
mod setup;
mod suspects;
#[cfg(test)]
mod tests;
mod tracing;

use std::sync::Mutex;

use rocmtop_protocol::Fault;

pub use self::bindings::driver::has_driver_started;
pub use self::bindings::entry_patch::{Patches, lock_patches};
use self::bindings::other_copies;
pub use self::bindings::other_copies::opener_for;
use self::functions::CudaFunctions;
use self::linker::Linker;
use self::outbox::Batch;
pub use self::setup::{become_client, on_load};
use crate::core::pass::Pass;
use crate::core::report::Report;
use crate::core::source::{Activity, CounterSample, Source};
use crate::core::standby;
use crate::host;
use crate::sys::lock;

/// What the probe's thread keeps, from the source's start on.
struct State {
    /// Until tracing has begun, this is one that gets no records.
    linker: Linker,
    /// These were taken from the outbox at the start of this pass.
    batches: Vec<Batch>,
    fault: Option<Fault>,
    /// A source that has stopped takes no more batches, and goes on reporting what was in flight.
    has_stopped: bool,
}

static STATE: Mutex<Option<State>> = Mutex::new(None);

pub struct CuptiSource;

impl Source for CuptiSource {
    /// This does nothing unless [`become_client`] has been called, which happens once in a process.
    fn start(&self) {
        let Some(client) = setup::take_client() else { return };
        let linker = Linker::new(CudaFunctions::default(), true);
        *lock(&STATE) = Some(State { linker, batches: Vec::new(), fault: None, has_stopped: false });
        reading_thread::start(client.driver);
    }

    /// Batches are taken first, so that the ranges around their calls are among those that this pass drains.
    fn begin_pass(&self) {
        if let Some(state) = lock(&STATE).as_mut()
            && !state.has_stopped
        {
            state.fault = faults::take_reported().or(state.fault.take());
            outbox::take_into(&mut state.batches);
            if let Some(linker) = setup::take_linker() {
                state.linker = linker;
            }
        }
    }

    fn drain(&self, pass: &mut Pass<'_>) -> Activity {
        let Some(state) = &mut *lock(&STATE) else { return Activity::default() };
        for batch in state.batches.drain(..) {
            state.linker.add(batch, pass);
        }
        if let Some(mut fault) = state.fault.take() {
            state.linker.explain(&mut fault, pass.symbols);
            host::faults::add(fault);
        }
        Activity { needs_polling: !state.has_stopped && !standby::is_active(), ..Activity::default() }
    }

    fn report(&self, pass: &mut Pass<'_>, report: &mut Report) {
        if let Some(state) = lock(&STATE).as_ref() {
            state.linker.report(pass.symbols, report);
        }
    }

    fn sample(&self, seconds: f64, samples: &mut Vec<CounterSample>) {
        // After a hand-over the rates are unknown, which is not the same as zero.
        if let Some(state) = lock(&STATE).as_mut()
            && !hand_over::has_other_profiler()
        {
            state.linker.sample(seconds, samples);
        }
    }

    fn stand_by(&self) {
        reading_thread::switch();
    }

    fn resume(&self) {
        reading_thread::switch();
    }

    fn is_resuming(&self) -> bool {
        reading_thread::is_switching()
    }

    fn stop(&self, _pass: &mut Pass<'_>) -> bool {
        let Some(state) = &mut *lock(&STATE) else { return true };
        reading_thread::request_end();
        state.has_stopped = true;
        state.linker.is_idle()
    }

    fn watch_libraries(&self, has_changed: bool) {
        if has_changed {
            other_copies::patch_those_loaded();
        }
    }

    /// This takes the last records, so it must be called before CUPTI's own exit handlers run.
    fn prepare_to_exit(&self) {
        reading_thread::finish();
    }
}
