//! Trace files and reports.
//!
//! [`import`] opens any trace and feeds it to a [`Sink`], as the messages that probes would send. [`export`] has a
//! sink for each format. A [`Session`] merges what any number of processes report, live or from files, and a
//! [`report::Summary`] is what the screen and every report format are drawn from.

pub mod abbreviate;
pub mod bounds;
pub mod capture;
pub mod chips;
pub mod diff;
pub mod export;
pub mod import;
pub mod kinds;
pub mod native;
mod playback;
pub mod report;
pub mod session;
mod sink;
mod staging;
pub mod text;
pub mod thread_trace;
pub mod units;

pub use playback::Playback;
pub use session::Session;
pub use sink::Sink;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..Config::default() }
}
