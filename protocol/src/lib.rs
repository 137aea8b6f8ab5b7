//! What the probe, the viewer and trace files have in common: events, the one aggregator, and wire messages.
//!
//! Every time is in nanoseconds on the host's `CLOCK_BOOTTIME`.
//!
//! The serialized types here are a released format. Append variants to enums; never reorder or remove them,
//! and never change a struct's fields.

mod aggregator;
mod breakdown;
pub mod capture;
mod counters;
pub mod endpoint;
mod event;
#[allow(unsafe_code)]
mod ffi;
mod idle;
mod interval;
mod message;
mod naming;
mod occupancy;
pub mod process;
mod retime;
mod roles;
pub mod sdk;
pub mod settings;
mod tally;
mod timeline;
mod timing;
pub mod wire;

pub use aggregator::Aggregator;
pub use breakdown::*;
pub use counters::OwnCounter;
pub use event::*;
pub use idle::WORST_GAPS;
pub use interval::{Interval, extend_stretches, now_ns};
pub use message::*;
pub use naming::{KernelPattern, is_runtimes_own, kernel_name};
pub use occupancy::{GAP_EDGES_NS, Gaps, Occupancy};
pub use roles::{Role, is_collective};
pub use tally::*;
pub use timeline::Timeline;
pub use timing::Timing;
