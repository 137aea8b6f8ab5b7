//! Trace files and reports.
//!
//! A [`Session`] merges what any number of processes report, live or played back from a [`native`] file, and
//! a [`report::Summary`] is what the screen and every report format are drawn from.

pub mod native;
mod playback;
pub mod report;
pub mod session;
pub mod text;

pub use playback::Playback;
pub use session::Session;
