//! What the command line asks of a running program: its recordings, and the report at the end.

use std::path::PathBuf;

use anyhow::{Context, Result};
use rocmtop_protocol::settings::ApiFilters;
use rocmtop_recorder::export::{self, Format, Options};
use rocmtop_recorder::report::Summary;
use rocmtop_recorder::{Sink, native};
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::Cli;
use crate::hub::{Hub, Input};
use crate::live::Live;
use crate::output::{self, Report};
use crate::recording::counted::Counted;
use crate::recording::triggers::Triggers;
use crate::recording::{Purpose, Reach, Recording};
use crate::source::files::Files;
use crate::timeline::source::Scratch;
use crate::{prometheus, say};

pub struct Plan<'a> {
    cli: &'a Cli,
    started: u64,
    /// Ranges, and some of rpt's options, take every event in order of time. The run is recorded here for that.
    scratch: Option<TempDir>,
    /// With `--record`'s path expanded.
    record: Option<PathBuf>,
}

impl<'a> Plan<'a> {
    /// Call before any probe connects.
    pub fn new(cli: &'a Cli, started: u64) -> Result<(Self, Hub)> {
        let window = cli.selection.window(started);
        let mut hub = Hub::new(window, cli.shows_screen().then(|| Live::watching_since(started)));
        let mut plan = Self { cli, started, scratch: None, record: None };
        hub.format = cli.format;
        if let Some(address) = cli.prometheus {
            say(&format!(
                "serving metrics at http://{}/metrics",
                prometheus::serve(address, hub.inputs.clone())?
            ));
        }
        if cli.shows_screen() && !cli.program.is_empty() {
            hub.parting = Scratch::start(&mut hub, Purpose::Parting).ok();
        }
        hub.triggers = (!cli.record_on.is_empty())
            .then(|| Triggers::new(&cli.record_on, None, cli.record_limit, started));
        for number in cli.trigger_signals() {
            let (mut signals, inputs) = (signal(SignalKind::from_raw(number))?, hub.inputs.clone());
            tokio::spawn(async move {
                while signals.recv().await.is_some() && inputs.send(Input::Signalled).await.is_ok() {}
            });
        }
        if cli.needs_every_event() {
            plan.scratch =
                Some(TempDir::with_prefix("rocmtop-").context("no room for a temporary file; set TMPDIR")?);
            let path = plan.scratch_file().unwrap_or_default();
            hub.add_recording(Recording::new(
                path,
                Format::Native,
                Purpose::Scratch,
                Reach::Now(started),
                window,
            ))?;
            hub.counted = cli.selection.bounds(window).and_then(|bounds| Counted::new(bounds, started));
        } else {
            hub.steps = cli
                .selection
                .steps(Some(window.unwrap_or(rocmtop_protocol::Interval::new(started, u64::MAX))));
        }
        Ok((plan, hub))
    }

    fn scratch_file(&self) -> Option<PathBuf> {
        Some(self.scratch.as_ref()?.path().join("run").with_extension(native::EXTENSION))
    }

    /// `pid` is for `%p`.
    pub fn start_recording(&mut self, hub: &mut Hub, pid: u32, with_past: bool) -> Result<()> {
        let Some(path) = self.cli.record.as_deref().map(|template| output::expand(template, pid)) else {
            return Ok(());
        };
        if let Some(triggers) = &mut hub.triggers {
            triggers.path = Some(path);
        } else if self.cli.selection.bounds(None).is_some() {
            self.record = Some(path);
        } else {
            hub.record(
                Some(path),
                Purpose::Asked,
                if with_past { Reach::Past(self.started) } else { Reach::Now(self.started) },
            )?;
        }
        Ok(())
    }

    /// Ends the recordings, and sums up.
    pub fn conclude(&mut self, hub: &mut Hub) -> Result<(Summary, Report)> {
        (hub.triggers, hub.counted) = (None, None);
        hub.stop_recordings(|_, _| true);
        if let Some(scratch) = self.scratch_file().filter(|_| !hub.session.processes.is_empty()) {
            match self.read_back(scratch, hub) {
                Ok(outcome) => return Ok(outcome),
                Err(error) => {
                    hub.fail_recording(format!("{error:#}. The report is of the whole run instead"))
                }
            }
        }
        hub.steps.iter_mut().for_each(|steps| steps.finish());
        let summary = hub.summary();
        hub.steps = None;
        hub.resubscribe();
        Ok((summary.clone(), Report::new(&summary, None, self.cli)?))
    }

    fn read_back(&mut self, scratch: PathBuf, live: &mut Hub) -> Result<(Summary, Report)> {
        let (cli, mut hub) = (self.cli, Hub::new(None, None));
        let files = Files::open(&[scratch], &cli.selection)?.with_own_window();
        let create = |path: &PathBuf| {
            let format = cli.format.or(Format::of_path(path)).unwrap_or_default();
            export::create(path, format, &files.header(), Options::default())
                .with_context(|| format!("cannot record to {}", path.display()))
        };
        let mut export = self.record.as_ref().map(create).transpose()?;
        let sinks = export.iter_mut().map(|export| &mut **export as &mut dyn Sink).collect();
        let layout = files.load(&mut hub, &ApiFilters::default(), cli.rpt_options(), sinks);
        export.map(export::Export::finish).transpose()?;
        live.recorded.extend(self.record.take());
        hub.session.notes.extend_from_slice(&live.session.notes);
        let summary = hub.summary();
        Ok((summary.clone(), Report::new(&summary, layout?, cli)?))
    }
}
