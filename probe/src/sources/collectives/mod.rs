//! The calls of RCCL and NCCL, which alone tell a collective's operation, size and communicator.

#[allow(unsafe_code)]
mod bindings;
mod calls;
mod communicator;
mod functions;
#[cfg(test)]
mod header_tests;
mod replays;
mod tracker;

use std::sync::{LazyLock, Mutex};

use rocmtop_protocol::Event;

use self::calls::{JOURNAL, Record};
use self::tracker::Tracker;
use crate::core::pass::Pass;
use crate::core::process::LibraryWatch;
use crate::core::report::Report;
use crate::core::source::{Activity, Source};
use crate::host::journal::Reader;
use crate::host::stacks::labels;
use crate::host::thunks;
use crate::sys::lock;

static READER: Mutex<Reader<Record>> = Mutex::new(Reader::new());
static TRACKER: LazyLock<Mutex<Tracker>> = LazyLock::new(Mutex::default);

/// This must come after the sources of kernels, since it links what they have drained, and reads what they have in flight.
pub struct CollectiveSource;

impl Source for CollectiveSource {
    fn watch_libraries(&self, has_changed: bool) {
        static WATCH: LibraryWatch = LibraryWatch::new();
        if WATCH.is_due(has_changed) && thunks::observer().is_none() {
            bindings::wrap_new_libraries();
        }
    }

    fn complete(&self, events: &mut [Event], _now: u64) {
        if calls::have_begun() {
            lock(&TRACKER).keep_kernels(events);
        }
    }

    fn drain(&self, pass: &mut Pass<'_>) -> Activity {
        if calls::have_begun() {
            let entries = lock(&READER).read(&JOURNAL);
            let mut tracker = lock(&TRACKER);
            for entry in entries {
                tracker.add(pass.clock.to_ns(entry.at), entry.thread, entry.record);
            }
            tracker.link_kernels(|symbol| pass.symbols.is_collective(symbol));
            for kernel in labels::take_replayed() {
                if pass.symbols.is_collective(kernel.symbol) {
                    tracker.add_replayed(pass.now, &kernel);
                }
            }
        }
        Activity::default()
    }

    fn report(&self, pass: &mut Pass<'_>, report: &mut Report) {
        if !calls::have_begun() {
            return;
        }
        // The kernels that were drained last have only now been through `complete`.
        self.drain(pass);
        let running =
            report.in_flight.running.iter().filter(|kernel| pass.symbols.is_collective(kernel.symbol));
        let running_since = running.map(|kernel| kernel.since).min();
        let mut tracker = lock(&TRACKER);
        tracker.follow_waits(pass.now, running_since, report.in_flight.collectives > 0);
        report.diagnostics.communicators = tracker.report(calls::may_have_missed_some());
    }

    fn resume(&self) {
        calls::note_missed_if(true);
        lock(&TRACKER).restart();
    }
}
