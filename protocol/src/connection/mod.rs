//! The two ends of a socket, and the reader of a recording's entries. Their users see only whole messages, whichever
//! protocol the bytes are in. They do no I/O.
//!
//! Neither end waits to learn what the other speaks. A viewer sends each request twice, as an envelope and then in
//! protocol 1, and a probe of protocol 1 skips the envelope. A probe opens in protocol 1, and changes to envelopes when
//! the first one arrives.

mod entries;
mod joined_rounds;
mod probe_end;
mod viewer_end;

pub use entries::EntryReader;
pub use probe_end::ProbeEnd;
pub use viewer_end::ViewerEnd;

use crate::model::message::{History, ProbeMessage};
use crate::model::status::Note;

/// Counts the events that a reader skipped, because their kinds are from a later release.
#[derive(Default)]
struct SkippedEvents(u64);

impl SkippedEvents {
    fn count(&mut self, message: &ProbeMessage) {
        if let ProbeMessage::Events(batch) | ProbeMessage::History(History::Events(batch)) = message {
            self.0 += batch.skipped;
        }
    }

    fn note(&self) -> Option<Note> {
        let events = match self.0 {
            0 => return None,
            1 => "1 event of a kind".into(),
            count => format!("{count} events of kinds"),
        };
        let text = format!(
            "skipped {events} that this rocmtop does not know; use a newer rocmtop to see everything"
        );
        Some(Note { text, incomplete: true })
    }
}
