//! The viewer's end: starts the command, compares clocks, and makes each far probe look like a socket here.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};

use super::{Frame, Incoming, Sockets, outgoing};
use crate::clock;
use crate::hub::{Input, Inputs};

/// Time enough for a password, or for a scheduler.
const PATIENCE: Duration = Duration::from_secs(60);
const TIME_QUESTIONS: usize = 5;
const COMPLAINT_BYTES: usize = 600;
/// Each takes three descriptors here.
const MAX_PROBES: usize = 4096;

/// How a probe's messages reach the viewer.
#[derive(Clone, Default)]
pub struct Route {
    /// What to add to the probe's times.
    pub shift: i64,
    is_broken: Arc<AtomicBool>,
}

impl Route {
    pub fn local() -> Self {
        Self { shift: clock::local_shift(), ..Self::default() }
    }

    /// If so, the end of a connection says nothing about its process.
    pub fn is_broken(&self) -> bool {
        self.is_broken.load(Relaxed)
    }
}

/// The command, and the end of what it wrote to its standard error.
struct Carrier {
    child: Child,
    complaint: Arc<Mutex<Vec<u8>>>,
}

impl Carrier {
    fn listen(child: Child, mut errors: ChildStderr) -> Self {
        let complaint = Arc::<Mutex<Vec<u8>>>::default();
        let shared = complaint.clone();
        tokio::spawn(async move {
            let mut bytes = [0; COMPLAINT_BYTES];
            while let Ok(count @ 1..) = errors.read(&mut bytes).await {
                let mut kept = shared.lock().unwrap_or_else(PoisonError::into_inner);
                kept.extend(&bytes[..count]);
                *kept = kept[kept.len().saturating_sub(COMPLAINT_BYTES)..].into();
            }
        });
        Self { child, complaint }
    }

    async fn explain(&mut self, error: &io::Error) -> String {
        let status = tokio::time::timeout(Duration::from_secs(1), self.child.wait()).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
        let said = String::from_utf8_lossy(&self.complaint.lock().unwrap_or_else(PoisonError::into_inner))
            .into_owned();
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        let what = match status {
            Ok(Ok(status)) if error.kind() != io::ErrorKind::Other => format!("its command ended ({status})"),
            _ => error.to_string(),
        };
        if said.is_empty() { what } else { format!("{what}: {said}") }
    }
}

pub struct Relay {
    name: String,
    carrier: Carrier,
    incoming: Incoming<BufReader<ChildStdout>>,
    sockets: Sockets,
    pub route: Route,
    pub round_trip_ns: u64,
    /// Those that were running at first.
    pub probes: Vec<UnixStream>,
    /// Why it has none.
    pub silence: Option<String>,
}

impl Relay {
    async fn connect(name: String, command: String) -> Result<Self> {
        // Ctrl-C asks us for the report, which still needs the connection.
        let script = format!("trap '' INT; {command} --stdio");
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = shell.kill_on_drop(true).spawn().with_context(|| format!("cannot start {name}"))?;
        let ((input, output), errors) =
            child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take()).context("no pipes")?;
        let (mut carrier, sockets) =
            (Carrier::listen(child, errors), Sockets { out: outgoing(input), open: BTreeMap::new() });
        let refuse = |name: &str, reason: String| {
            anyhow!(
                "cannot attach to {name}: {reason}. The command must start a rocmtop that knows --stdio, with its standard \
                 input and output open and no terminal"
            )
        };
        let incoming = match in_time(Incoming::greeted(BufReader::new(output))).await {
            Ok(incoming) => incoming,
            Err(error) => return Err(refuse(&name, carrier.explain(&error).await)),
        };
        let (route, probes) = Default::default();
        let mut relay =
            Self { name, carrier, incoming, sockets, route, round_trip_ns: u64::MAX, probes, silence: None };
        match in_time(relay.introduce()).await {
            Ok(()) => Ok(relay),
            Err(error) => Err(refuse(&relay.name, relay.carrier.explain(&error).await)),
        }
    }

    async fn introduce(&mut self) -> io::Result<()> {
        for _ in 0..TIME_QUESTIONS {
            let asked = clock::now_ns();
            self.sockets.out.send(Frame::AskTime).await.map_err(io::Error::other)?;
            let Frame::Time(theirs) = self.incoming.next().await? else {
                return Err(io::ErrorKind::InvalidData.into());
            };
            let round_trip_ns = clock::now_ns() - asked;
            if round_trip_ns < self.round_trip_ns {
                self.round_trip_ns = round_trip_ns;
                self.route.shift = (asked + round_trip_ns / 2).wrapping_sub(theirs) as i64;
            }
        }
        self.sockets.out.send(Frame::Begin).await.map_err(io::Error::other)?;
        loop {
            match self.next().await? {
                Frame::Opened(number) => self.open(number).map(|probe| self.probes.push(probe))?,
                Frame::Searched(silence) => {
                    self.silence = silence.map(|reason| format!("{}: {reason}", self.name));
                    return Ok(());
                }
                _ => {}
            }
        }
    }

    async fn next(&mut self) -> io::Result<Frame> {
        loop {
            if let Some(frame) = self.sockets.deliver(self.incoming.next().await?).await {
                return Ok(frame);
            }
        }
    }

    fn open(&mut self, number: u32) -> io::Result<UnixStream> {
        if self.sockets.open.len() == MAX_PROBES {
            return Err(io::Error::other(format!("it has more than {MAX_PROBES} probes")));
        }
        let (ours, hubs) = UnixStream::pair()?;
        hubs.set_nonblocking(true)?;
        self.sockets.adopt(number, ours).map(|()| hubs)
    }

    /// Passes on what comes, until the connection breaks.
    pub async fn run(mut self, inputs: Inputs) {
        let mut host = None;
        let error = loop {
            let input = match self.next().await {
                Ok(Frame::Opened(number)) => {
                    self.open(number).map(|probe| Input::Connected(probe, self.route.clone()))
                }
                Ok(Frame::Machine(machine)) => {
                    host = Some(machine.host.clone());
                    Ok(Input::Machine(machine))
                }
                Ok(_) => continue,
                Err(error) => Err(error),
            };
            match input {
                Ok(input) => _ = inputs.send(input).await,
                Err(error) => break error,
            }
        };
        self.route.is_broken.store(true, Relaxed);
        let reason = self.carrier.explain(&error).await;
        _ = inputs
            .send(Input::RelayBroke(format!("the connection to {} is lost: {reason}", self.name), host))
            .await;
    }
}

async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let silent = |_| io::Error::other(format!("it did not answer in {} s", PATIENCE.as_secs()));
    tokio::time::timeout(PATIENCE, work).await.map_err(silent)?
}

/// Starts every command at once. Each has a name for messages.
pub async fn connect_all(commands: Vec<(String, String)>) -> Result<Vec<Relay>> {
    let started = commands.into_iter().map(|(name, command)| tokio::spawn(Relay::connect(name, command)));
    let (mut relays, mut clocks) = (Vec::new(), vec![(clock::local_shift(), 0)]);
    for connecting in started.collect::<Vec<_>>() {
        let mut relay = connecting.await??;
        // Containers share their machine's clock, and must agree to the nanosecond if they share a GPU.
        let is_same = |&&(shift, doubt_ns): &&(i64, u64)| {
            shift.abs_diff(relay.route.shift) <= doubt_ns + relay.round_trip_ns
        };
        match clocks.iter().find(is_same) {
            Some(&(shift, _)) => relay.route.shift = shift,
            None => clocks.push((relay.route.shift, relay.round_trip_ns)),
        }
        relays.push(relay);
    }
    Ok(relays)
}
