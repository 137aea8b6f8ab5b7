//! Says which of the driver's functions need CUPTI's callbacks, and hands each call to those who need it.

use std::sync::OnceLock;

use rocmtop_protocol::Role;

use super::bindings::driver_call::Call;
use super::faults::{self, Wait};
use super::functions::{CudaFunctions, DOMAIN};
use super::memory_calls::MemoryCall;
use super::{call_stacks, launch_sampler};
use crate::host;
use crate::host::memory::calls::OUT_OF_MEMORY;
use crate::host::stacks::calls::CallKind;

/// These only ask, but a watchdog or a framework often hears of a fault from them first.
const POLLS: [&str; 3] = ["cuEventQuery", "cuStreamQuery", "cuStreamIsCapturing"];

#[derive(Default)]
struct Function {
    name: String,
    /// This is set if the function's calls may have stacks.
    kind: Option<CallKind>,
    memory: Option<MemoryCall>,
    wait: Option<Wait>,
    /// This is set for a launch under `--duty`, and says whether it is that of a graph.
    sampled_as_graph: Option<bool>,
    /// Without this, only a fault is news among its errors.
    is_failure_notable: bool,
}

/// CUPTI's numbers for the driver's functions index this list.
static FUNCTIONS: OnceLock<Vec<Function>> = OnceLock::new();

/// CUPTI's numbers for the functions that need callbacks.
#[derive(Default)]
pub struct Wanted {
    /// These are needed in standby too, because a free that is missed looks like a leak for ever.
    pub of_memory: Vec<u32>,
    pub others: Vec<u32>,
}

/// This is called once.
pub fn prepare(functions: &CudaFunctions, is_sampling: bool) -> Wanted {
    let has_stacks = host::stacks::are_wanted();
    let (mut wanted, mut table) = (Wanted::default(), Vec::new());
    for (number, name) in functions.of_driver() {
        let is_launch = Role::of(DOMAIN, name) == Role::Launch;
        let function = Function {
            name: name.into(),
            kind: CallKind::of(DOMAIN, name).filter(|_| has_stacks && (is_launch || !is_sampling)),
            memory: MemoryCall::of(name),
            wait: Wait::of(name),
            sampled_as_graph: (is_sampling && is_launch).then(|| name.contains("Graph")),
            is_failure_notable: !host::faults::only_asks(name) && !name.starts_with("cuCtxP"),
        };
        // A callback costs a launch about 0.1 µs, which its status alone is not worth.
        let is_wanted = if is_launch { has_stacks || is_sampling } else { function.is_failure_notable };
        if function.memory.is_some() {
            wanted.of_memory.push(number);
        } else if is_wanted || function.kind.is_some() || POLLS.contains(&name.trim_end_matches("_ptsz")) {
            wanted.others.push(number);
        }
        table.resize_with(table.len().max(number as usize + 1), Function::default);
        table[number as usize] = function;
    }
    _ = FUNCTIONS.set(table);
    wanted
}

#[inline]
fn function(number: u32) -> Option<&'static Function> {
    FUNCTIONS.get()?.get(number as usize)
}

#[inline]
pub fn enter(number: u32, call: &Call) {
    let Some(function) = function(number) else { return };
    if let Some(is_graph) = function.sampled_as_graph {
        launch_sampler::enter(is_graph, call.correlation);
    }
    if let Some(memory) = function.memory {
        memory.before(call);
    }
    if let Some(kind) = function.kind {
        call_stacks::enter(kind, call);
    }
}

#[inline]
pub fn leave(number: u32, call: &Call, status: u32) {
    let Some(function) = function(number) else { return };
    if function.sampled_as_graph.is_some() {
        launch_sampler::leave();
    }
    if let Some(kind) = function.kind {
        call_stacks::leave(kind, call, status);
    }
    if let Some(memory) = function.memory {
        memory.after(call, status);
    }
    match (status, function.wait) {
        (0, Some(wait)) => faults::note_finished(wait, call),
        (0, None) => {}
        _ => failed(function, call, status),
    }
}

#[cold]
fn failed(function: &'static Function, call: &Call, status: u32) {
    let is_refusal = status == OUT_OF_MEMORY && function.memory.is_some();
    if !faults::report(call, status) && function.is_failure_notable && !is_refusal {
        host::faults::call_failed(&function.name, status);
    }
}
