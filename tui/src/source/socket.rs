//! Connections to probes.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use rocmtop_protocol::wire::{self, Decoder};
use rocmtop_protocol::{Control, Message, endpoint};
use tokio::io::AsyncReadExt;

use super::relay::Route;
use crate::hub::{Input, Inputs};

/// Stands for one process's stream of messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(u64);

impl LinkId {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// The way back to a probe.
pub struct Connection {
    stream: UnixStream,
    pub route: Route,
}

impl Connection {
    /// Subscribes, and starts a task that reads the probe's messages.
    pub fn open(
        stream: UnixStream,
        route: Route,
        greeting: &[Control],
        inputs: Inputs,
    ) -> io::Result<(LinkId, Self)> {
        let (id, shift, mut connection) =
            (LinkId::new(), route.shift, Self { stream: stream.try_clone()?, route });
        // A short-lived process may be gone already, with its messages still there to read.
        _ = connection.stream.write_all(&wire::greeting());
        connection.tell(greeting);
        let stream = tokio::net::UnixStream::from_std(stream)?;
        tokio::spawn(async move {
            let problem = read_messages(stream, id, shift, &inputs).await.err();
            _ = inputs.send(Input::Closed(id, problem.map(|error| error.to_string()))).await;
        });
        Ok((id, connection))
    }

    /// A failure shows on the reading side, as the connection's end.
    pub fn tell(&mut self, controls: &[Control]) {
        let mut frames = Vec::new();
        if controls
            .iter()
            .try_for_each(|control| {
                wire::encode(&control.shifted(self.route.shift.wrapping_neg()), &mut frames)
            })
            .is_ok()
        {
            _ = self.stream.write_all(&frames);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        _ = self.stream.shutdown(std::net::Shutdown::Both);
    }
}

async fn read_messages(
    mut stream: tokio::net::UnixStream,
    id: LinkId,
    shift: i64,
    inputs: &Inputs,
) -> Result<(), wire::Error> {
    let (mut decoder, mut bytes) = (Decoder::<Message>::default(), vec![0; 128 << 10]);
    while let Ok(count @ 1..) = stream.read(&mut bytes).await {
        decoder.feed(&bytes[..count]);
        while let Some(mut message) = decoder.next_message()? {
            if shift != 0 {
                message.shift(shift);
            }
            if inputs.send(Input::Message(id, message)).await.is_err() {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// The socket to which the probes of a launched program connect, so that even the briefest is counted.
pub struct LauncherSocket {
    pub path: PathBuf,
}

impl LauncherSocket {
    pub fn listen(socket_dir: &Path, inputs: Inputs) -> Result<Self> {
        // Not `.sock`, which marks a probe.
        let name = rocmtop_protocol::process::ProcessKey::read(Path::new("/proc/self"))
            .map_or_else(|_| std::process::id().to_string(), |key| key.socket_name());
        let path = socket_dir.join(name).with_extension("launcher");
        let listener =
            endpoint::listen(&path).context("cannot make a socket; choose another --socket-dir")?;
        let listener = tokio::net::UnixListener::from_std(listener)?;
        tokio::spawn(async move {
            loop {
                match listener.accept().await.and_then(|(stream, _)| stream.into_std()) {
                    Ok(stream) if endpoint::peer_is_trusted(&stream) => {
                        _ = inputs.send(Input::Connected(stream, Route::local())).await
                    }
                    Ok(_) => {}
                    // Out of descriptors, for now.
                    Err(_) => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
                }
            }
        });
        Ok(Self { path })
    }
}

impl Drop for LauncherSocket {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.path);
    }
}
