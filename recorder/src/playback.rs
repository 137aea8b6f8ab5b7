//! Plays a recording as the messages that its probes would send a viewer, by way of the same aggregator.

use std::collections::{BTreeMap, VecDeque};
use std::io::Read;

use rocmtop_protocol::{Aggregator, Interval, Message};

use crate::native::{Error, Reader};

pub struct Playback<R: Read> {
    reader: Reader<R>,
    window: Option<Interval>,
    aggregators: BTreeMap<u32, Aggregator>,
    ready: VecDeque<(u32, Option<Message>)>,
    /// Set at the end: why the file stopped early, if it did.
    outcome: Option<Result<(), Error>>,
}

impl<R: Read> Playback<R> {
    pub fn new(reader: Reader<R>, window: Option<Interval>) -> Self {
        Self { reader, window, aggregators: BTreeMap::new(), ready: VecDeque::new(), outcome: None }
    }

    pub fn problem(&self) -> Option<&Error> {
        self.outcome.as_ref()?.as_ref().err()
    }

    fn report(&mut self, process: u32) {
        if let Some((update, busy)) = self.aggregators.get_mut(&process).map(Aggregator::take) {
            self.ready.extend(
                [Message::Busy(busy), Message::Update(Box::new(update))].map(|each| (process, Some(each))),
            );
        }
    }

    fn read_one(&mut self) {
        match self.reader.next_message() {
            Ok(Some((process, Some(Message::Events(events))))) => {
                let aggregator =
                    self.aggregators.entry(process).or_insert_with(|| Aggregator::new(self.window));
                events.iter().for_each(|event| aggregator.add(event));
            }
            Ok(Some((process, message))) => {
                if matches!(message, Some(Message::Status(_)) | None) {
                    self.report(process);
                }
                self.ready.push_back((process, message));
            }
            end => {
                self.outcome = Some(end.map(drop));
                self.aggregators
                    .keys()
                    .copied()
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|process| self.report(process));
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
