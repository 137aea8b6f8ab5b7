//! Turns the threads' records into events.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rocmtop_protocol::{ApiCall, Event, Interval, Range};

use super::thread::{HostRecord, Kind, POOL};
use crate::clock::{self, HostClock};
use crate::registry;
use crate::ring::{Cursor, Ring};

/// Records that ended before this stamp were inherited, and are the parent's to report.
static FORKED_AT: AtomicU64 = AtomicU64::new(0);

pub fn disown_earlier_records() {
    FORKED_AT.store(clock::stamp(), Relaxed);
}

#[derive(Default)]
pub struct HostReader {
    rings: Vec<(&'static Ring, Cursor)>,
}

impl HostReader {
    pub fn drain(&mut self, clock: &HostClock, emit: &mut impl FnMut(Event)) {
        let known = self.rings.len();
        self.rings.extend(registry::lock().rings[known..].iter().map(|&ring| (ring, Cursor::default())));
        let forked_at = FORKED_AT.load(Relaxed);
        for (ring, cursor) in &mut self.rings {
            cursor.refresh(ring);
            while let Some((id, slot)) = cursor.peek(ring, &POOL) {
                let record = slot.load();
                cursor.advance();
                POOL.release(id);
                if record.end >= forked_at {
                    emit(to_event(record, clock));
                }
            }
        }
    }
}

fn to_event(
    HostRecord { kind, id, thread, correlation, start, end }: HostRecord,
    clock: &HostClock,
) -> Event {
    // A thread that moves to another core can see the counter step back a little.
    let time = Interval::new(clock.to_ns(start.min(end)), clock.to_ns(end));
    match kind {
        Kind::Call => Event::Api(ApiCall { function: id, thread, correlation, time }),
        Kind::Range => Event::Range(Range { range: id, thread, time }),
        Kind::Mark => Event::Mark { at: time.end, thread, range: id },
    }
}
