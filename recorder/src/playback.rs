//! Plays a recording as the messages that its probes would send a viewer, by way of the same aggregator.

use std::collections::{BTreeMap, VecDeque};
use std::io::Read;

use rocmtop_protocol::{Aggregator, Event, Interval, Message};

use crate::native::{Error, Reader};

/// Makes each process's `Busy` and `Update` again, from its events.
pub(crate) struct Aggregators {
    window: Option<Interval>,
    by_process: BTreeMap<u32, Aggregator>,
}

impl Aggregators {
    pub fn new(window: Option<Interval>) -> Self {
        Self { window, by_process: BTreeMap::new() }
    }

    pub fn add(&mut self, process: u32, events: &[Event]) {
        let aggregator = self.by_process.entry(process).or_insert_with(|| Aggregator::new(self.window));
        events.iter().for_each(|event| aggregator.add(event));
    }

    /// What a probe would send before its next `Status`.
    pub fn round(&mut self, process: u32) -> impl Iterator<Item = Message> + use<> {
        let taken = self.by_process.get_mut(&process).map(Aggregator::take);
        taken.into_iter().flat_map(|(update, busy)| [Message::Busy(busy), Message::Update(Box::new(update))])
    }

    pub fn processes(&self) -> Vec<u32> {
        self.by_process.keys().copied().collect()
    }
}

pub struct Playback<R: Read> {
    reader: Reader<R>,
    aggregators: Aggregators,
    ready: VecDeque<(u32, Option<Message>)>,
    /// Set at the end: why the file stopped early, if it did.
    outcome: Option<Result<(), Error>>,
}

impl<R: Read> Playback<R> {
    pub fn new(reader: Reader<R>, window: Option<Interval>) -> Self {
        Self { reader, aggregators: Aggregators::new(window), ready: VecDeque::new(), outcome: None }
    }

    pub fn problem(&self) -> Option<&Error> {
        self.outcome.as_ref()?.as_ref().err()
    }

    fn report(&mut self, process: u32) {
        self.ready.extend(self.aggregators.round(process).map(|message| (process, Some(message))));
    }

    fn read_one(&mut self) {
        match self.reader.next_message() {
            Ok(Some((process, Some(Message::Events(events))))) => self.aggregators.add(process, &events),
            Ok(Some((process, message))) => {
                if matches!(message, Some(Message::Status(_)) | None) {
                    self.report(process);
                }
                self.ready.push_back((process, message));
            }
            end => {
                self.outcome = Some(end.map(drop));
                self.aggregators.processes().into_iter().for_each(|process| self.report(process));
            }
        }
    }
}

impl<R: Read> Iterator for Playback<R> {
    /// As [`Reader::next_message`].
    type Item = (u32, Option<Message>);

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && self.outcome.is_none() {
            self.read_one();
        }
        self.ready.pop_front()
    }
}
