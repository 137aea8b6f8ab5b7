//! The viewer's end of a socket.

use super::SkippedEvents;
use super::joined_rounds::JoinedRounds;
use crate::legacy::{self, Upgrader};
use crate::model::message::{ProbeMessage, ViewerMessage};
use crate::model::status::RoundEnd;
use crate::wire;
use crate::wire::envelope::{self, MAX_MESSAGE_BYTES};
use crate::wire::frame::{Error, FrameReader};

/// Reads what one probe sends. If it has to skip events, a note in each round says how many.
#[derive(Default)]
pub struct ViewerEnd {
    frames: FrameReader,
    upgrader: Upgrader,
    skipped: SkippedEvents,
    /// The latest round as the probe sent it, and how many events had been skipped by then.
    last_round: Option<(Box<RoundEnd>, u64)>,
    is_goodbye_due: bool,
    joined: JoinedRounds,
    /// The first update has the totals so far, and so is never joined with another.
    has_had_totals: bool,
    kernels_in_last_round: usize,
}

impl ViewerEnd {
    /// Appends a request in a form that every probe understands. The first one follows [`wire::greeting`].
    pub fn put_request(request: ViewerMessage, out: &mut Vec<u8>) -> Result<(), Error> {
        envelope::put_request(&request, out)?;
        legacy::downgrade_request(request).map_or(Ok(()), |control| wire::encode(&control, out))
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.frames.feed(bytes);
    }

    /// Returns the next whole message, if one has arrived. After an error the connection is useless.
    pub fn next_message(&mut self) -> Result<Option<ProbeMessage>, Error> {
        self.next(false)
    }

    /// Appends all whole messages to `out`, also those before an error. If `joins`, consecutive rounds become one, which
    /// costs far less with thousands of kernel names.
    pub fn take_messages(&mut self, joins: bool, out: &mut Vec<ProbeMessage>) -> Result<(), Error> {
        let result = loop {
            match self.next(joins) {
                Ok(Some(message)) if joins => self.joined.add(message, out),
                Ok(Some(message)) => out.push(message),
                Ok(None) => break Ok(()),
                Err(error) => break Err(error),
            }
        };
        self.joined.finish(out);
        result
    }

    /// Returns how many kernel names the latest round had, as the probe sent it.
    pub fn kernels_in_last_round(&self) -> usize {
        self.kernels_in_last_round
    }

    /// If `joins`, this returns no update that it can add to the joined rounds.
    fn next(&mut self, joins: bool) -> Result<Option<ProbeMessage>, Error> {
        if std::mem::take(&mut self.is_goodbye_due) {
            return Ok(Some(ProbeMessage::Goodbye));
        }
        while let Some(payload) = self.frames.next_payload(MAX_MESSAGE_BYTES)? {
            let envelope = envelope::open(payload);
            if let Some(envelope) = envelope.as_ref().filter(|_| joins && self.has_had_totals)
                && let Some((update, kernels)) = envelope.read_update_into(&mut self.joined.kernels)?
            {
                self.joined.add_update(&update);
                self.kernels_in_last_round = kernels;
                continue;
            }
            let message = match envelope {
                Some(envelope) => envelope.read()?,
                None => wire::decode(payload)?.and_then(|message| self.upgrader.upgrade(message)),
            };
            if let Some(ProbeMessage::Update(update)) = &message
                && std::mem::replace(&mut self.has_had_totals, true)
            {
                self.kernels_in_last_round = update.tallies.kernels.len();
            }
            if let Some(message) = message {
                return Ok(Some(self.report_skipped(message)));
            }
        }
        Ok(None)
    }

    fn report_skipped(&mut self, message: ProbeMessage) -> ProbeMessage {
        self.skipped.count(&message);
        let mut round = match message {
            ProbeMessage::RoundEnd(round) => round,
            // A dump at exit follows the last round, so that round is repeated with the final count.
            ProbeMessage::Goodbye => match self.last_round.take() {
                Some((round, reported)) if reported < self.skipped.0 => {
                    self.is_goodbye_due = true;
                    round
                }
                _ => return ProbeMessage::Goodbye,
            },
            other => return other,
        };
        self.last_round = Some((round.clone(), self.skipped.0));
        round.status.notes.extend(self.skipped.note());
        ProbeMessage::RoundEnd(round)
    }
}
