//! Recordings, read at once or, for the demo, at the speed at which they happened.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rocmtop_protocol::{Interval, Message};
use rocmtop_recorder::Playback;
use rocmtop_recorder::native::{Error, Reader};

use super::socket::LinkId;
use crate::cli::Cli;
use crate::hub::{Hub, Input};

pub const DEMO_LABEL: &str = "DEMO: a recording from a virtual GPU";
static DEMO: &[u8] = include_bytes!("../../demo.rocmtop");

pub struct Recordings {
    readers: Vec<(String, Reader<Box<dyn Read>>)>,
    pub window: Option<Interval>,
}

fn open(path: &Path) -> Result<Reader<Box<dyn Read>>> {
    let name = path.display();
    let input: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin().lock()),
        _ => Box::new(BufReader::new(File::open(path).with_context(|| {
            format!("cannot open {name} (to run a program, put -- before it: rocmtop -- {name})")
        })?)),
    };
    let is_program = || path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o111 != 0);
    match Reader::new(input) {
        Err(Error::NotARecording) if is_program() => {
            bail!("{name} is no recording; to run it, put -- before it: rocmtop -- {name}")
        }
        opened => opened.with_context(|| format!("cannot read {name}")),
    }
}

impl Recordings {
    pub fn open(cli: &Cli) -> Result<Self> {
        let named = |path: &PathBuf| Ok((path.display().to_string(), open(path)?));
        let mut readers = cli.files.iter().map(named).collect::<Result<Vec<_>>>()?;
        if cli.demo {
            readers.push(("the demo".into(), Reader::new(Box::new(DEMO) as Box<dyn Read>)?));
        }
        let headers = || readers.iter().map(|(_, reader)| &reader.header);
        // A recording that was bounded in time holds nothing outside its window.
        let windows: Option<Vec<_>> = headers().map(|header| header.window).collect();
        let recorded = windows
            .into_iter()
            .flatten()
            .reduce(|a, b| Interval::new(a.start.min(b.start), a.end.max(b.end)));
        let start =
            recorded.map(|window| window.start).or(headers().map(|header| header.started).min()).unwrap_or(0);
        let asked = cli.window(start).map(|asked| {
            Interval::new(asked.start, asked.end.min(recorded.map_or(u64::MAX, |window| window.end)))
        });
        Ok(Self { readers, window: asked.or(recorded) })
    }

    /// Everything in the files, as the hub takes it.
    fn inputs(self) -> impl Iterator<Item = Input> {
        self.readers.into_iter().flat_map(move |(name, reader)| {
            let (mut playback, mut links) = (Some(Playback::new(reader, self.window)), BTreeMap::new());
            std::iter::from_fn(move || {
                let Some((process, message)) = playback.as_mut()?.next() else {
                    let problem = playback.take()?.problem()?.to_string();
                    return Some(Input::Missing(format!(
                        "{name} is incomplete: {problem}. What precedes that is shown"
                    )));
                };
                let link = *links.entry(process).or_insert_with(LinkId::new);
                Some(message.map_or(Input::Closed(link, None), |message| Input::Message(link, message)))
            })
        })
    }

    pub fn load(self, hub: &mut Hub) {
        hub.is_from_files = true;
        self.inputs().for_each(|input| hub.accept(input));
    }

    pub fn play(self, hub: &Hub) {
        let (inputs, sender, began) =
            (self.inputs().collect::<Vec<_>>(), hub.inputs.clone(), tokio::time::Instant::now());
        tokio::spawn(async move {
            let mut first_round = None;
            for input in inputs {
                if let Input::Message(_, Message::Status(status)) = &input {
                    let offset = status.at.saturating_sub(*first_round.get_or_insert(status.at));
                    tokio::time::sleep_until(began + Duration::from_nanos(offset)).await;
                }
                _ = sender.send(input).await;
            }
        });
    }
}
