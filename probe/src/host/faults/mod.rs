//! The faults of the GPUs, which sources report, and the API calls that have failed.

pub mod errors;

use std::sync::Mutex;

use rocmtop_protocol::{Event, Fault, FaultKind, Role};

use super::journal::{self, Journal, Reader, Topic};
use super::stacks::noted::NotedStack;
use crate::core::pass::Pass;
use crate::core::report::Report;
use crate::core::source::{Activity, Source};
use crate::core::urgent;
use crate::sys::lock;

/// This many different failures of calls are kept, the latest ones, and the first faults of the device.
const MAX_FAILED_CALLS: usize = 12;
const MAX_DEVICE_FAULTS: usize = 4;
/// The count only tells whether the program went on, so it stops here.
const MAX_KERNELS_COUNTED: u64 = 1000;

#[derive(Clone, Copy)]
struct FailedCall {
    function: &'static str,
    status: u32,
    stack: Option<NotedStack>,
}

static JOURNAL: Journal<FailedCall> = Journal::new(Topic::FailedCalls);
static READER: Mutex<Reader<FailedCall>> = Mutex::new(Reader::new());
static FAULTS: Mutex<Vec<Fault>> = Mutex::new(Vec::new());

/// Programs ask questions that they expect to fail, so the failure of such a function is no news.
pub fn only_asks(function: &str) -> bool {
    const QUESTIONS: [&str; 8] =
        ["Get", "Query", "Peek", "IsCapturing", "Occupancy", "Peer", "Attribute", "ElapsedTime"];
    QUESTIONS.iter().any(|part| function.contains(part)) && !function.contains("Memcpy")
}

pub fn call_failed(function: &'static str, status: u32) {
    if journal::is_read() && !errors::HARMLESS.contains(&status) {
        // A journal that is full has thousands of failures to report already.
        JOURNAL.write(FailedCall { function, status, stack: NotedStack::here_unless_frequent() });
        urgent::deliver_failure();
    }
}

/// Only the probe's thread calls this.
pub fn add(fault: Fault) {
    let mut faults = lock(&FAULTS);
    if faults.iter().filter(|known| known.is_of_device()).count() < MAX_DEVICE_FAULTS {
        faults.push(fault);
    }
}

/// Adds to `count` the kernels among `events` that were launched after the time `at`.
pub(super) fn count_kernels_after(at: u64, events: &[Event], count: &mut u64) {
    let is_later = |event: &&Event| matches!(event, Event::Kernel(kernel) if kernel.origin.is_some_and(|origin| origin.enqueued > at));
    if *count < MAX_KERNELS_COUNTED {
        *count = MAX_KERNELS_COUNTED.min(*count + events.iter().filter(is_later).count() as u64);
    }
}

fn add_failed_call(faults: &mut Vec<Fault>, at: u64, FailedCall { function, status, stack }: FailedCall) {
    let kind = if Role::of("hip", function) == Role::Launch { FaultKind::Launch } else { FaultKind::Call };
    let mut fault = Fault::new(kind, at, errors::name(function, status));
    (fault.function, fault.stack) = (Some(function.into()), stack.and_then(NotedStack::id));
    let is_same = |known: &Fault| {
        (&known.function, &known.error) == (&fault.function, &fault.error)
            && (fault.stack.is_none() || fault.stack == known.stack)
    };
    if let Some(earlier) = faults.iter().rposition(is_same).map(|index| faults.remove(index)) {
        (fault.count, fault.stack) = (earlier.count + 1, earlier.stack);
    }
    if faults.iter().filter(|known| !known.is_of_device()).count() == MAX_FAILED_CALLS
        && let Some(oldest) = faults.iter().position(|known| !known.is_of_device())
    {
        faults.remove(oldest);
    }
    faults.push(fault);
}

pub struct FaultSource;

impl Source for FaultSource {
    fn drain(&self, pass: &mut Pass<'_>) -> Activity {
        for entry in lock(&READER).read(&JOURNAL) {
            add_failed_call(&mut lock(&FAULTS), pass.clock.to_ns(entry.at), entry.record);
        }
        Activity::default()
    }

    fn complete(&self, events: &mut [Event], _now: u64) {
        for fault in lock(&FAULTS).iter_mut() {
            count_kernels_after(fault.at, events, &mut fault.kernels_after);
        }
    }

    fn report(&self, _pass: &mut Pass<'_>, report: &mut Report) {
        report.diagnostics.faults.clone_from(&lock(&FAULTS));
    }
}
