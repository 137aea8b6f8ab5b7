//! Turns events into stats, busy time and the causes of idle time, in bounded memory.

pub mod aggregator;
pub(crate) mod id_table;
pub mod idle;
pub mod kernels;
pub mod round;
mod small_map;
mod steady;
pub mod timeline;
