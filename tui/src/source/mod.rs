//! Where messages come from: probes' sockets, and recordings.

pub mod attach;
pub mod files;
mod progress;
pub mod relay;
pub mod socket;
