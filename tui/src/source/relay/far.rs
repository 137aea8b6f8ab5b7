//! `rocmtop --stdio`: the end that has the probes.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use rocmtop_protocol::now_ns;

use super::{Frame, Incoming, Sockets, outgoing};
use crate::diagnosis::Silence;
use crate::machine;
use crate::source::attach::{self, Target};

const RESCAN: Duration = Duration::from_millis(200);

struct Far {
    targets: Vec<Target>,
    sockets: Sockets,
    /// With the time of its making: after `exec`, a new probe has the same path.
    called: BTreeSet<(PathBuf, i64, i64)>,
    opened: u32,
}

impl Far {
    /// Returns the place of the first target that has no probe.
    async fn search(&mut self) -> Result<Option<usize>> {
        let (mut present, mut silent) = (BTreeSet::new(), None);
        for (place, paths) in self.targets.iter().map(Target::sockets).enumerate() {
            let mut has_answered = false;
            for path in paths {
                let Ok(file) = path.metadata() else { continue };
                let identity = (path, file.mtime(), file.mtime_nsec());
                if !self.called.contains(&identity) {
                    let Some(socket) = attach::connect(&identity.0) else { continue };
                    self.opened = self.opened.wrapping_add(1);
                    self.sockets.out.send(Frame::Opened(self.opened)).await?;
                    self.sockets.adopt(self.opened, socket)?;
                    self.called.insert(identity.clone());
                }
                has_answered = true;
                present.insert(identity);
            }
            silent = silent.or((!has_answered).then_some(place));
        }
        self.called = present;
        Ok(silent)
    }

    async fn begin(&mut self) -> Result<()> {
        let silence = self.search().await?.map(|place| self.targets[place].silence());
        let reason = silence.map(|(Silence::ForNow(reason) | Silence::ForGood(reason))| reason);
        self.sockets.out.send(Frame::Searched(reason)).await?;
        let out = self.sockets.out.clone();
        machine::watch(Default::default(), move |machine| out.blocking_send(Frame::Machine(machine)).is_ok());
        Ok(())
    }
}

/// Ends when the viewer has gone.
pub async fn serve(targets: Vec<Target>) -> Result<()> {
    let out = outgoing(tokio::io::stdout());
    let mut incoming = Incoming::greeted(tokio::io::stdin())
        .await
        .context("--stdio is for another rocmtop to start, by --attach exec:COMMAND or ssh://HOST")?;
    let sockets = Sockets { out: out.clone(), open: BTreeMap::new() };
    let (mut far, mut has_begun) = (Far { targets, sockets, called: BTreeSet::new(), opened: 0 }, false);
    let mut searches = tokio::time::interval(RESCAN);
    searches.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let frame = tokio::select! {
            frame = incoming.next() => frame,
            () = out.closed() => return Ok(()),
            _ = searches.tick(), if has_begun => {
                far.search().await?;
                continue;
            }
        };
        let Ok(frame) = frame else { return Ok(()) };
        match far.sockets.deliver(frame).await {
            Some(Frame::AskTime) => out.send(Frame::Time(now_ns())).await?,
            Some(Frame::Begin) if !std::mem::replace(&mut has_begun, true) => far.begin().await?,
            _ => {}
        }
    }
}
