//! Where live data comes from: probes' sockets, relays to other machines, and the demo.
//!
//! Each source runs as a task or a thread, and sends what it receives into one channel of [`input::Input`]s.

pub mod demo;
pub mod ended;
pub mod final_report;
mod foreign_user;
pub mod input;
pub mod launcher;
mod native_lines;
pub mod pacing;
pub mod relay;
pub mod route;
pub mod socket;
pub mod target;
