//! A bar on standard error while large files are read.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::ProgressStyle;
use rocmtop_recorder::import::Progress;

/// Small files are done before it would show.
const PATIENCE: Duration = Duration::from_millis(250);
const REDRAW: Duration = Duration::from_millis(100);

/// Draws nothing without a terminal, and is wiped when dropped.
pub struct ProgressBar {
    pub progress: Progress,
    drawer: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl ProgressBar {
    pub fn start() -> Self {
        let (progress, (stop, stopped)) = (Progress::default(), mpsc::channel());
        let watched = progress.clone();
        let drawer = std::thread::spawn(move || {
            let (bar, mut wait) = (indicatif::ProgressBar::no_length(), PATIENCE);
            while stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                let (done, all) = watched.bytes();
                let template = match done.checked_sub(all) {
                    None => "reading {wide_bar} {percent:>3}% of {total_bytes}",
                    Some(_) if all == 0 => "reading {bytes}",
                    Some(_) => "summing up {wide_bar} {total_bytes} read",
                };
                bar.set_style(ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar()));
                bar.update(|state| {
                    state.set_len(all);
                    state.set_pos(done);
                });
                wait = REDRAW;
            }
            bar.finish_and_clear();
        });
        Self { progress, drawer: Some((stop, drawer)) }
    }
}

impl Drop for ProgressBar {
    fn drop(&mut self) {
        if let Some((stop, drawer)) = self.drawer.take() {
            drop(stop);
            _ = drawer.join();
        }
    }
}
