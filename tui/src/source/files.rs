//! Traces in files, read at once or, for the demo, at the speed at which they happened.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rocmtop_protocol::settings::ApiFilters;
use rocmtop_protocol::{Interval, Message};
use rocmtop_recorder::bounds::{Filter, Selector};
use rocmtop_recorder::import::{Error, Progress, Trace};
use rocmtop_recorder::native::{Header, Reader};
use rocmtop_recorder::report::rpt::{self, Layout, Ledger};
use rocmtop_recorder::session::Loader;
use rocmtop_recorder::{Playback, Session, Sink};

use super::progress::ProgressBar;
use super::socket::LinkId;
use crate::cli::Selection;
use crate::hub::{Hub, Input};

pub const DEMO_LABEL: &str = "DEMO: a recording from a virtual GPU";
static DEMO: &[u8] = include_bytes!("../../demo.rocmtop");

/// A trace, and the part of it that counts.
pub struct Files<'a> {
    trace: Trace,
    selection: &'a Selection,
    window: Option<Interval>,
    _progress: Option<ProgressBar>,
}

/// For the main command, where a program's name may have been taken for a file.
pub fn suggest_running(error: Error) -> anyhow::Error {
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    match &error {
        Error::CannotOpen { path, cause } => {
            anyhow!(
                "cannot open {0} (to run a program, put -- before it: rocmtop -- {0}): {cause}",
                path.display()
            )
        }
        Error::NotATrace(path) if is_program(path) => {
            anyhow!("{0} is no trace; to run it, put -- before it: rocmtop -- {0}", path.display())
        }
        _ => error.into(),
    }
}

impl<'a> Files<'a> {
    pub fn open(paths: &[PathBuf], selection: &'a Selection) -> Result<Self, Error> {
        let bar = ProgressBar::start();
        Ok(Self::of(Trace::open(paths, &bar.progress)?, selection, Some(bar)))
    }

    pub fn open_quietly(path: &Path, selection: &'a Selection) -> Result<Self, Error> {
        Ok(Self::of(Trace::open(&[path.into()], &Progress::default())?, selection, None))
    }

    pub fn demo(selection: &'a Selection) -> Result<Self> {
        Ok(Self::of(Trace::recording("the demo", DEMO)?, selection, None))
    }

    fn of(trace: Trace, selection: &'a Selection, progress: Option<ProgressBar>) -> Self {
        let Header { started, window: recorded, .. } = trace.header;
        let asked = selection.window(recorded.map_or(started, |window| window.start));
        let asked = asked.map(|asked| {
            Interval::new(asked.start, asked.end.min(recorded.map_or(u64::MAX, |window| window.end)))
        });
        Self { trace, selection, window: asked.or(recorded), _progress: progress }
    }

    /// For a recording that `--delay` and `--duration` have bounded already.
    pub fn with_own_window(self) -> Self {
        Self { window: self.trace.header.window, ..self }
    }

    /// Ranges, where they are given, decide alone what is kept.
    fn window(&self) -> Option<Interval> {
        self.window.filter(|_| self.selection.bounds(None).is_none())
    }

    /// For an export.
    pub fn header(&self) -> Header {
        Header { window: self.window(), ..self.trace.header.clone() }
    }

    /// Fills `hub`, and feeds `others` too. Returns the layout, if `rpt` needs one that a summary cannot give.
    pub fn load(
        self,
        hub: &mut Hub,
        filters: &ApiFilters,
        rpt: Option<rpt::Options>,
        others: Vec<&mut dyn Sink>,
    ) -> Result<Option<Layout>> {
        let (window, bounds) = (self.window(), self.selection.bounds(self.window));
        let rpt = rpt.map(|options| rpt::Options {
            rpt_arithmetic: options.rpt_arithmetic || self.trace.is_hcc,
            ..options
        });
        let mut ledger = rpt.filter(rpt::Options::need_events).map(|options| Ledger::new(&options, window));
        let needs_order = ledger.is_some();
        (hub.session, hub.steps, hub.is_from_files) =
            (Session::new(window), self.selection.steps(window), true);

        let Hub { session, live, steps, .. } = hub;
        let mut loader = Loader::new(session, |session, place, added| {
            live.iter_mut().for_each(|live| live.add(session, place, added))
        });
        let mut sinks: Vec<&mut dyn Sink> = vec![&mut loader];
        sinks.extend(ledger.iter_mut().map(|ledger| ledger as &mut dyn Sink));
        sinks.extend(others.into_iter().map(|sink| sink as &mut dyn Sink));
        if let Some(bounds) = &bounds {
            let trace = self.trace.in_order()?;
            let mut selector =
                Selector::new(bounds, &trace.threads_with(&bounds.pattern), steps.as_mut(), &mut sinks);
            trace.replay(&mut Filter::new(None, filters, &mut selector))?;
            selector.finish()?;
        } else {
            sinks.extend(steps.iter_mut().map(|steps| steps as &mut dyn Sink));
            let filter = &mut Filter::new(window, filters, &mut sinks);
            if needs_order { self.trace.in_order()?.replay(filter) } else { self.trace.play(filter) }?;
        }
        loader.finish();
        steps.iter_mut().for_each(|steps| steps.finish());
        ledger
            .map(|ledger| ledger.finish(window.map(|_| session.period())).map_err(|problem| anyhow!(problem)))
            .transpose()
    }
}

pub fn play_demo(hub: &Hub) -> Result<()> {
    let mut links = BTreeMap::new();
    let inputs = Playback::new(Reader::new(DEMO)?, None).map(|(process, message)| {
        let link = *links.entry(process).or_insert_with(LinkId::new);
        message.map_or(Input::Closed(link, None), |message| Input::Message(link, message))
    });
    let (inputs, sender, began) =
        (inputs.collect::<Vec<_>>(), hub.inputs.clone(), tokio::time::Instant::now());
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
    Ok(())
}
