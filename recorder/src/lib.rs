//! Trace files and reports.
//!
//! [`import`] opens any trace and feeds it to a [`Sink`], as the messages that probes would send. [`export`] has a
//! sink for each format. A [`Session`] merges what any number of processes report, live or from files. The screen and
//! every report format are drawn from one [`report::Summary`].
//!
//! The folders are layers, and each imports only those before it: `common`, `formats`, `analysis`, `kernel_work`.
//! The layers are private, so a public path does not change when a module moves between them.

mod analysis;
mod common;
mod formats;
mod kernel_work;

pub use analysis::session::Session;
pub use analysis::{bounds, diff, report, session};
pub use common::sink::Sink;
pub use common::text::abbreviate;
pub use common::vendor::Vendor;
pub use common::{chips, frames, installations, kinds, peaks, source_lines, source_text, text, units};
pub use formats::playback::Playback;
pub use formats::{export, import, native};
pub use kernel_work::{capture, thread_trace};
