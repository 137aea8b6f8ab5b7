//! Bytes on the socket: a greeting with a version from each side, then frames.
//!
//! A frame is a little-endian `u32` length and one postcard value. Kinds of message that this release does
//! not know are skipped, so a later one can add kinds without a new version.

pub mod quick;
pub(crate) mod relative;

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const VERSION: u32 = 1;
const MAGIC: [u8; 8] = *b"rocmtop\n";
const GREETING_BYTES: usize = MAGIC.len() + 4;

/// An enum that travels in frames.
pub trait Framed: Serialize + DeserializeOwned {
    /// How many variants it has.
    const KINDS: u8;
    const MAX_BYTES: usize;

    /// A short cut for the most common payloads. `None` leaves a payload to serde.
    fn decode_quickly(_payload: &[u8]) -> Option<Self> {
        None
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the other side is not rocmtop")]
    Stranger,
    #[error(
        "the other side speaks version {0} of the protocol and this one version {VERSION}; use the newer rocmtop"
    )]
    Version(u32),
    #[error("a message of {length} bytes is over the limit of {limit}")]
    TooLong { length: usize, limit: usize },
    #[error("a message is damaged: {0}")]
    Damaged(#[from] postcard::Error),
}

pub fn greeting() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// Appends one frame to `out`, or nothing if that fails.
pub fn encode<T: Framed>(message: &T, out: &mut Vec<u8>) -> Result<(), Error> {
    let payload = postcard::to_stdvec(message)?;
    out.extend(u32::to_le_bytes(check_length::<T>(payload.len())? as u32));
    out.extend(payload);
    Ok(())
}

fn check_length<T: Framed>(length: usize) -> Result<usize, Error> {
    if length > T::MAX_BYTES { Err(Error::TooLong { length, limit: T::MAX_BYTES }) } else { Ok(length) }
}

/// Decodes one frame's payload; `None` for a kind from a later release.
pub fn decode<T: Framed>(payload: &[u8]) -> Result<Option<T>, Error> {
    if payload.first().is_some_and(|&kind| kind >= T::KINDS) {
        return Ok(None);
    }
    Ok(Some(T::decode_quickly(payload).map_or_else(|| postcard::from_bytes(payload), Ok)?))
}

/// Finds messages in bytes that arrive in pieces of any size.
pub struct Decoder<T> {
    buffer: Vec<u8>,
    consumed: usize,
    greeted: bool,
    decodes: PhantomData<T>,
}

impl<T: Framed> Default for Decoder<T> {
    fn default() -> Self {
        Self { buffer: Vec::new(), consumed: 0, greeted: false, decodes: PhantomData }
    }
}

impl<T: Framed> Decoder<T> {
    /// For frames that are not on a socket.
    pub fn without_greeting() -> Self {
        Self { greeted: true, ..Self::default() }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        self.buffer.extend_from_slice(bytes);
    }

    /// The next whole message, if one has arrived. After an error the connection is useless.
    pub fn next_message(&mut self) -> Result<Option<T>, Error> {
        if !self.greeted && !self.read_greeting()? {
            return Ok(None);
        }
        while let Some((length, rest)) = self.buffer[self.consumed..].split_first_chunk::<4>() {
            let length = check_length::<T>(u32::from_le_bytes(*length) as usize)?;
            let Some(payload) = rest.get(..length) else { break };
            self.consumed += 4 + length;
            if let Some(message) = decode(payload)? {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    fn read_greeting(&mut self) -> Result<bool, Error> {
        if self.buffer.iter().zip(MAGIC).any(|(&got, expected)| got != expected) {
            return Err(Error::Stranger);
        }
        let Some(&[.., a, b, c, d]) = self.buffer.first_chunk::<GREETING_BYTES>() else { return Ok(false) };
        match u32::from_le_bytes([a, b, c, d]) {
            VERSION => (self.greeted, self.consumed) = (true, GREETING_BYTES),
            other => return Err(Error::Version(other)),
        }
        Ok(true)
    }
}
