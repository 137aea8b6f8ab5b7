//! The code behind each kernel, each blocking call and each idle moment of the GPU.
//!
//! | Where | Does |
//! |---|---|
//! | a program's thread, in a call | [`calls`] and [`take`] walk its native and Python frames and its [`operators`], if the [`gate`] is open |
//! | the [`ticker`]'s thread | runs the gate, and has the [`sampler`] look at the launching threads in between their calls |
//! | the probe's thread | the [`linker`] has the [`resolver`] name each new stack, and puts its id into the events |

pub mod calls;
pub mod gate;
mod graphs;
mod interrupted;
pub mod labels;
mod linker;
mod native;
pub mod noted;
pub mod operators;
mod python;
mod raw;
pub(super) mod record;
mod resolver;
mod sampler;
mod table;
mod take;
mod ticker;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rocmtop_protocol::{Event, Id, Interval, ThreadStack};

use self::linker::Linker;
use self::sampler::{Sampler, Seen};
use self::table::Use;
use super::{shared, thunks};
use crate::core::options::OPTIONS;
use crate::core::pass::{Pass, PassKind};
use crate::core::report::Report;
use crate::core::source::{Activity, Request, Source};
use crate::core::{registry, standby};
use crate::sys::lock;

/// What the probe's thread keeps.
#[derive(Default)]
struct State {
    linker: Linker,
    /// The stack of each thread's last sample.
    last_seen: BTreeMap<u32, Id>,
    has_new_kernels: bool,
}

static STATE: Mutex<Option<State>> = Mutex::new(None);
static HAS_LOST_LIBRARY: AtomicBool = AtomicBool::new(false);

/// Whether this process takes stacks while it is not in standby. A capture times nothing, and so needs none.
pub fn are_wanted() -> bool {
    OPTIONS.takes_stacks && thunks::observer().is_none()
}

/// Tells a framework that has just been found what to report.
pub fn follow_new_framework() {
    ticker::want_operators(gate::is_open());
}

fn switch(is_on: bool) {
    let mut sampler = lock(&ticker::SAMPLER);
    *sampler = is_on.then(Sampler::new);
    gate::switch(is_on);
    ticker::want_operators(is_on);
}

pub struct StackSource;

impl Source for StackSource {
    fn drain(&self, _pass: &mut Pass<'_>) -> Activity {
        if gate::is_on() && !ticker::is_started() {
            ticker::start();
        }
        if let Some(state) = &mut *lock(&STATE) {
            state.linker.read();
        }
        Activity::default()
    }

    /// The stacks are read here again, so that they are at least as recent as the events.
    fn complete(&self, events: &mut [Event], now: u64) {
        let Some(state) = &mut *lock(&STATE) else { return };
        if HAS_LOST_LIBRARY.swap(false, Relaxed) {
            state.linker.forget_libraries();
        }
        state.linker.read();
        if state.linker.link(events, OPTIONS.times_all_kernels) {
            state.has_new_kernels = true;
            ticker::notice_kernel(now);
        }
    }

    fn report(&self, pass: &mut Pass<'_>, report: &mut Report) {
        let events = match &mut *lock(&STATE) {
            Some(state) => state.end_round(pass.kind, report),
            None => return,
        };
        events.into_iter().for_each(|event| pass.push(event));
    }

    fn control(&self, request: &Request) {
        if let &Request::TakeOperators { duration_ns } = request {
            ticker::take_inputs_for(duration_ns);
        }
    }

    fn stand_by(&self) {
        switch(false);
    }

    fn resume(&self) {
        if are_wanted() {
            switch(true);
            ticker::start();
        }
    }

    fn watch_libraries(&self, has_changed: bool) {
        static IS_WATCHING: Mutex<bool> = Mutex::new(false);
        if !has_changed || !are_wanted() {
            return;
        }
        let was_watching = {
            let mut is_watching = lock(&IS_WATCHING);
            HAS_LOST_LIBRARY.fetch_or(native::follow_libraries(), Relaxed);
            std::mem::replace(&mut *is_watching, true)
        };
        python::find();
        if !was_watching {
            *lock(&STATE) = Some(State::default());
            switch(!standby::is_active());
        }
    }

    fn after_fork_in_child(&self) {
        gate::switch(false);
    }
}

impl State {
    /// Returns the threads' samples as events.
    fn end_round(&mut self, kind: PassKind, report: &mut Report) -> Vec<Event> {
        self.linker.read();
        self.note_limits();
        let is_needed = std::mem::take(&mut self.has_new_kernels) || kind != PassKind::Regular;
        let Some(seen) = lock(&ticker::SAMPLER).as_mut().map(|sampler| {
            self.last_seen.retain(|&thread, _| sampler.watches(thread));
            sampler.take(is_needed)
        }) else {
            return Vec::new();
        };
        let roles = |buffer: &&super::thread::ThreadBuffer| {
            [&buffer.stacks.leader, &buffer.stacks.launcher].map(|id| id.load(Relaxed))
        };
        let followers: Vec<[u32; 2]> =
            shared::lock().buffers.iter().map(roles).filter(|ids| !ids.contains(&0)).collect();
        let mut events = Vec::new();
        for (thread, seen) in seen {
            let (time, weight_ns) = match seen {
                Seen::Sample { at, weight_ns, words } => {
                    self.last_seen
                        .extend(self.linker.resolver.stack(&words, Use::Sample).map(|stack| (thread, stack)));
                    (Interval::new(at, at), Some(weight_ns))
                }
                Seen::Unchanged(time) => (time, None),
            };
            let Some(&stack) = self.last_seen.get(&thread) else { continue };
            let own_followers =
                followers.iter().filter(|&&[leader, _]| leader == thread).map(|&[_, follower]| follower);
            let own = ThreadStack { thread, stack, time, weight_ns, leader: None };
            let followed =
                own_followers.map(|follower| ThreadStack { thread: follower, leader: Some(thread), ..own });
            events.extend(followed.chain([own]).map(Event::Stack));
        }
        report.in_flight.stacks = self.last_seen.iter().map(|(&thread, &stack)| (thread, stack)).collect();
        events
    }

    fn note_limits(&self) {
        let Linker { resolver, graphs, .. } = &self.linker;
        for (count, text) in [
            (resolver.table.overflowed, "stacks were cut short: the table of stacks is full"),
            (take::DROPPED.load(Relaxed), "stacks were dropped: the probe's thread fell too far behind"),
        ] {
            if count > 0 {
                registry::note_count(count, text);
            }
        }
        if graphs.has_overflowed {
            registry::note(
                "too many launches have been captured into graphs: later ones belong to their graph's launch alone",
            );
        }
    }
}
