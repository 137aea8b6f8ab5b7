//! The open streams of messages, and which process in the session each belongs to.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;

use rocmtop_protocol::ViewerMessage;

use crate::connections::input::{InputSender, StreamId};
use crate::connections::pacing::Pacing;
use crate::connections::route::Route;
use crate::connections::socket::Connection;

#[derive(Default)]
pub struct Stream {
    /// This is `None` for a process that is played from a recording.
    pub connection: Option<Connection>,
    /// The process's index in the session, once it has said hello.
    pub process: Option<usize>,
    /// Whether the probe has a flight recorder, whose history it can dump.
    pub has_history: bool,
    /// Whether the messages come from a final report.
    pub is_final_report: bool,
    /// Whether they replace figures that the process had sent before, which the screen and the recordings have had.
    pub is_correction: bool,
}

#[derive(Default)]
pub struct Streams(BTreeMap<StreamId, Stream>);

impl Streams {
    pub fn open(
        &mut self,
        socket: UnixStream,
        route: Route,
        first_requests: &[ViewerMessage],
        inputs: InputSender,
        pacing: Option<Pacing>,
    ) -> io::Result<StreamId> {
        let (id, connection) = Connection::open(socket, route, first_requests, inputs, pacing)?;
        self.0.insert(id, Stream { connection: Some(connection), ..Stream::default() });
        Ok(id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get_mut(&mut self, id: StreamId) -> Option<&mut Stream> {
        self.0.get_mut(&id)
    }

    /// Removes a stream. Dropping the result closes its connection.
    pub fn remove(&mut self, id: StreamId) -> Option<Stream> {
        self.0.remove(&id)
    }

    pub fn set_process(&mut self, id: StreamId, process: usize) {
        self.0.entry(id).or_default().process = Some(process);
    }

    /// The process of each stream, or `None` for a stream that has not said hello yet.
    pub fn processes(&self) -> impl Iterator<Item = Option<usize>> {
        self.0.values().map(|stream| stream.process)
    }

    /// The connection to each probe that has said hello, with the index of its process.
    pub fn connections(&mut self) -> impl Iterator<Item = (usize, &mut Connection)> {
        self.0.values_mut().filter_map(|stream| stream.process.zip(stream.connection.as_mut()))
    }

    /// Sends `requests` to every probe.
    pub fn broadcast(&mut self, requests: &[ViewerMessage]) {
        for connection in self.0.values_mut().filter_map(|stream| stream.connection.as_mut()) {
            connection.send(requests);
        }
    }
}
