//! The data that the views draw, worked out from the profile and the hub.

pub mod code;
pub mod context;
pub mod figures;
pub mod hardware_counters;
pub mod kernel_details;
pub mod kernel_facts;
pub mod table;
mod terminal_text;
