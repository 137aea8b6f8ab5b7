//! The parts of the screen that several views show, or that one view is put together from.

pub mod flame;
pub mod flame_cursor;
pub mod flame_details;
pub mod gpus;
pub mod hot_rows;
pub mod idle;
pub mod kernel_details;
pub mod output;
pub mod ranks;
pub mod selected_kernel;
pub mod sensors;
pub mod stacks;
pub mod summaries;
pub mod table;
pub mod table_layout;
pub mod table_view;
pub mod time_split;
pub mod timeline;
pub mod verdict;
pub mod viewport;
