//! A connection to one probe: decodes its messages and encodes our requests, both on the viewer's clock.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use rocmtop_protocol::connection::ViewerEnd;
use rocmtop_protocol::{ProbeMessage, ViewerMessage, wire};
use tokio::io::AsyncReadExt;
use tokio::time::timeout_at;

use super::input::{Input, InputSender, StreamId};
use super::native_lines::NativeLines;
use super::pacing::Pacing;
use super::route::Route;

const READ_BYTES: usize = 128 << 10;
/// A batch ends early at this size, so that a dump of events is not held up.
const MAX_BATCH_BYTES: usize = 4 << 20;

/// The writing side of a connection. Dropping it closes the connection.
pub struct Connection {
    stream: UnixStream,
    pub route: Route,
}

impl Connection {
    /// Sends the greeting and `first_requests`, and starts a task that sends the probe's messages to
    /// `inputs`. Without `pacing`, each is sent as soon as it comes.
    pub fn open(
        stream: UnixStream,
        route: Route,
        first_requests: &[ViewerMessage],
        inputs: InputSender,
        pacing: Option<Pacing>,
    ) -> io::Result<(StreamId, Self)> {
        let id = StreamId::unique();
        let shift = route.shift;
        let mut connection = Self { stream: stream.try_clone()?, route };
        // A short-lived process may be gone already, with its messages still there to read.
        _ = connection.stream.write_all(&wire::greeting());
        connection.send(first_requests);
        let stream = tokio::net::UnixStream::from_std(stream)?;
        tokio::spawn(async move {
            let error = read_messages(stream, id, shift, &inputs, pacing).await.err();
            _ = inputs.send(Input::Closed(id, error.map(|error| error.to_string()))).await;
        });
        Ok((id, connection))
    }

    /// Sends `requests` in one write. A failure shows on the reading side, as the connection's end.
    pub fn send(&mut self, requests: &[ViewerMessage]) {
        let to_probes_clock = self.route.shift.wrapping_neg();
        let mut frames = Vec::new();
        for request in requests {
            if ViewerEnd::put_request(request.shifted(to_probes_clock), &mut frames).is_err() {
                return;
            }
        }
        _ = self.stream.write_all(&frames);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        _ = self.stream.shutdown(std::net::Shutdown::Both);
    }
}

async fn read_messages(
    mut stream: tokio::net::UnixStream,
    id: StreamId,
    shift: i64,
    inputs: &InputSender,
    pacing: Option<Pacing>,
) -> Result<(), wire::Error> {
    let mut decoder = ViewerEnd::default();
    let pid = stream.peer_cred().ok().and_then(|peer| peer.pid()?.try_into().ok());
    let mut native_lines = NativeLines::of_process(pid);
    let mut bytes = vec![0; READ_BYTES];
    while let Ok(count @ 1..) = stream.read(&mut bytes).await {
        decoder.feed(&bytes[..count]);
        let batch_end = pacing.as_ref().and_then(Pacing::batch_end);
        let mut batch_bytes = count;
        // The socket is still read meanwhile, so that nothing piles up in the program.
        while let Some(end) = batch_end.filter(|_| batch_bytes < MAX_BATCH_BYTES)
            && let Ok(Ok(count @ 1..)) = timeout_at(end, stream.read(&mut bytes)).await
        {
            decoder.feed(&bytes[..count]);
            batch_bytes += count;
        }
        let mut messages = Vec::new();
        let decoded = decoder.take_messages(batch_end.is_some(), &mut messages);
        if let Some(pacing) = &pacing {
            pacing.observe(&messages, decoder.kernels_in_last_round());
        }
        for mut message in messages {
            if shift != 0 {
                message.shift(shift);
            }
            if let ProbeMessage::Definitions(definitions) = &mut message {
                for note in native_lines.add_to(definitions).await {
                    _ = inputs.send(Input::Note(note)).await;
                }
            }
            if inputs.send(Input::Message(id, message)).await.is_err() {
                return Ok(());
            }
        }
        decoded?;
    }
    Ok(())
}
