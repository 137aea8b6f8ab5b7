//! Probes in another container or on another machine, reached through the standard streams of a rocmtop there.
//!
//! That rocmtop only carries each socket's bytes, so the two may be different releases. Nobody opens a port.

mod far;
mod near;

use std::collections::BTreeMap;
use std::io;

pub use far::serve;
pub use near::{Relay, Route, connect_all};
use rocmtop_protocol::wire::{self, Decoder, Framed};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::mpsc;

use crate::machine::Machine;

const PIECE_BYTES: usize = 64 << 10;
/// What a login script may print before the greeting.
const MAX_CHATTER_BYTES: usize = 64 << 10;

/// A released format: append variants, and never change one.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Frame {
    AskTime,
    /// Of the far side's `CLOCK_BOOTTIME`.
    Time(u64),
    /// The near side is ready for the probes.
    Begin,
    Opened(u32),
    Bytes(u32, Vec<u8>),
    Closed(u32),
    /// The first search for probes is over. If a target has none, why not.
    Searched(Option<String>),
    Machine(Machine),
}

impl Framed for Frame {
    const KINDS: u8 = 8;
    const MAX_BYTES: usize = 1 << 20;
}

struct Incoming<R> {
    stream: R,
    decoder: Decoder<Frame>,
    bytes: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Incoming<R> {
    /// Reads up to the greeting.
    async fn greeted(mut stream: R) -> io::Result<Self> {
        let (greeting, mut heard) = (wire::greeting(), Vec::new());
        let magic = &greeting[..greeting.len() - 4];
        // A script may well print rocmtop's name on a line. A version has zeros in it, and text has none.
        while !heard
            .split_last_chunk::<4>()
            .is_some_and(|(before, version)| before.ends_with(magic) && version[3] == 0)
        {
            if heard.len() > MAX_CHATTER_BYTES {
                return Err(io::Error::other(wire::Error::Stranger));
            }
            heard.push(stream.read_u8().await?);
        }
        let mut decoder = Decoder::default();
        decoder.feed(&heard[heard.len() - greeting.len()..]);
        Ok(Self { stream, decoder, bytes: vec![0; PIECE_BYTES] })
    }

    /// Safe to cancel.
    async fn next(&mut self) -> io::Result<Frame> {
        loop {
            if let Some(frame) = self.decoder.next_message().map_err(io::Error::other)? {
                return Ok(frame);
            }
            match self.stream.read(&mut self.bytes).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => self.decoder.feed(&self.bytes[..count]),
            }
        }
    }
}

/// Greets, and then writes what is sent to the result. That fails once the stream has.
fn outgoing(mut stream: impl AsyncWrite + Unpin + Send + 'static) -> mpsc::Sender<Frame> {
    let (sender, mut frames) = mpsc::channel(16);
    tokio::spawn(async move {
        let mut bytes = wire::greeting();
        while stream.write_all(&bytes).await.is_ok() && stream.flush().await.is_ok() {
            bytes.clear();
            let Some(frame) = frames.recv().await else { return };
            _ = wire::encode(&frame, &mut bytes);
        }
    });
    sender
}

/// The sockets at one end, by the numbers that the far side gave them.
struct Sockets {
    out: mpsc::Sender<Frame>,
    open: BTreeMap<u32, OwnedWriteHalf>,
}

impl Sockets {
    fn adopt(&mut self, number: u32, socket: std::os::unix::net::UnixStream) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        let ((mut reader, writer), out) = (UnixStream::from_std(socket)?.into_split(), self.out.clone());
        self.open.insert(number, writer);
        tokio::spawn(async move {
            let mut bytes = vec![0; PIECE_BYTES];
            while let Ok(count @ 1..) = reader.read(&mut bytes).await {
                if out.send(Frame::Bytes(number, bytes[..count].into())).await.is_err() {
                    return;
                }
            }
            _ = out.send(Frame::Closed(number)).await;
        });
        Ok(())
    }

    /// Returns the frame if it is for no socket.
    async fn deliver(&mut self, frame: Frame) -> Option<Frame> {
        match frame {
            Frame::Bytes(number, bytes) => _ = self.open.get_mut(&number)?.write_all(&bytes).await,
            Frame::Closed(number) => _ = self.open.remove(&number),
            other => return Some(other),
        }
        None
    }
}
