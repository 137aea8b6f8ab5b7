//! Makes the probe CUPTI's client. This loads libraries, so it is done outside a pass's lock: before the source
//! starts, or on the reading thread when the first standby ends.

use std::sync::{Mutex, Once, OnceLock};

use rocmtop_protocol::{Feature, TimingBackend};

use super::bindings::api::Cupti;
use super::bindings::driver::CudaDriver;
use super::bindings::{entry_patch, other_copies};
use super::functions::CudaFunctions;
use super::hand_over::{self, STEPPED_ASIDE};
use super::launch_sampler::Sample;
use super::linker::Linker;
use super::tracing::{self, Tracing};
use super::{counters, locate, quirks};
use crate::core::duty::Duty;
use crate::core::options::OPTIONS;
use crate::core::{registry, standby};
use crate::host::memory;
use crate::sys::{catch_panic, lock, os};

/// What the source needs in order to start.
pub struct Client {
    pub driver: Option<CudaDriver>,
}

static CLIENT: Mutex<Option<Client>> = Mutex::new(None);
static EXIT_HANDLER: OnceLock<extern "C" fn()> = OnceLock::new();
static LINKER: Mutex<Option<Linker>> = Mutex::new(None);

pub fn take_client() -> Option<Client> {
    lock(&CLIENT).take()
}

/// Gives the linker for CUPTI's records, once. It is there before the first of them is sent.
pub fn take_linker() -> Option<Linker> {
    lock(&LINKER).take()
}

/// This runs when the probe is loaded.
pub fn on_load() {
    if other_copies::is_injection_requested() {
        counters::stop_when_first_thread_exits();
        // A program that links to CUPTI may start its profiler before the driver starts us.
        other_copies::patch_those_loaded();
    }
}

/// This is called while the driver starts, so the driver cannot be asked about its GPUs yet. `on_exit` is to run
/// before CUPTI's exit handlers.
pub fn become_client(on_exit: extern "C" fn()) {
    registry::lock().runtime = "CUDA".into();
    note_unsupported_options();
    // CUPTI slows launches from its first call on, so a process that starts in standby does not touch it.
    if standby::is_active() {
        _ = EXIT_HANDLER.set(on_exit);
        memory::lose_track_of_blocks();
        other_copies::patch_those_loaded();
    } else {
        start_tracing_once();
    }
    *lock(&CLIENT) = Some(Client { driver: CudaDriver::loaded() });
}

/// Finds CUPTI and enables its records, unless that has been tried before.
pub fn start_tracing_once() {
    static TRIED: Once = Once::new();
    TRIED.call_once(|| {
        match catch_panic(start_tracing) {
            Some(Ok(cupti)) => counters::start(cupti),
            Some(Err(reason)) => {
                registry::note_missing(reason);
                memory::lose_track_of_blocks();
            }
            None => {}
        }
        // After a standby, CUPTI has only now registered its handlers, and the latest runs first.
        if let Some(&on_exit) = EXIT_HANDLER.get() {
            os::at_exit(on_exit);
        }
    });
}

fn note_unsupported_options() {
    let hardware = &OPTIONS.hardware;
    for (is_wanted, feature) in [
        (OPTIONS.keeps_arguments, "arguments of calls"),
        (hardware.kernel_counters.is_some(), "counters for single kernels"),
        (hardware.events != Default::default(), "driver events"),
    ] {
        if is_wanted {
            registry::note_missing(format!("no {feature}: that needs an AMD GPU"));
        }
    }
    if hardware.thread_trace.is_some() {
        registry::note_failure(&[Feature::ThreadTrace], "no thread trace: that needs an AMD GPU");
    }
}

fn start_tracing() -> Result<&'static Cupti, String> {
    let nothing_is_traced = |reason: String| format!("no kernels, copies or calls: {reason}");
    if hand_over::has_other_profiler() {
        return Err(STEPPED_ASIDE.into());
    }
    // This waits for the dynamic loader, whose lock may be held by a profiler that waits for the lock below.
    let cupti: &Cupti = Box::leak(Box::new(locate::find_cupti().map_err(nothing_is_traced)?));
    let mut current = tracing::lock_current();
    // We are about to call the patched functions ourselves.
    if !entry_patch::remove_all() || hand_over::has_other_profiler() {
        return Err(STEPPED_ASIDE.into());
    }
    let backend = TimingBackend::cupti(&cupti.version.to_string());
    registry::change_settings(|settings| settings.backend = Some(backend));
    if cupti.has_subscriber() {
        return Err(STEPPED_ASIDE.into());
    }
    let functions = CudaFunctions::new(|api, number| cupti.function_name(api, number));
    let duty = Duty::from_environment();
    let tracing = current.insert(Tracing::begin(cupti, &functions, duty).map_err(nothing_is_traced)?);
    entry_patch::exempt(tracing.entry_point_in_use());
    *lock(&LINKER) = Some(if duty.one_in > 1 {
        registry::note("on an NVIDIA GPU, --duty leaves out calls, copies and fills");
        Linker::of_sample(Sample::new(duty))
    } else {
        Linker::new(functions, OPTIONS.apis.hip)
    });
    if !quirks::can_release_driver(cupti.version) {
        other_copies::redirect_to(cupti);
    }
    entry_patch::add(&cupti.entry_points);
    if !entry_patch::apply_all() {
        registry::note(
            "this system does not let rocmtop notice a profiler of the program's own; do not start one",
        );
    }
    Ok(cupti)
}
