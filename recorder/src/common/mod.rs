//! The bottom layer: what all the others share. It knows no file format and no report.

pub mod chips;
pub mod frames;
pub mod installations;
pub mod kinds;
pub mod peaks;
pub mod recent_map;
pub mod sink;
pub mod source_lines;
pub mod source_text;
#[cfg(test)]
pub mod testing;
pub mod text;
pub mod units;
pub mod vendor;
pub mod work;
