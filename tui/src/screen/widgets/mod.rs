//! General pieces of drawing, which know nothing of what a view is about.

pub mod colours;
pub mod dialog;
pub mod format;
pub mod lines;
pub mod meters;
pub mod panel;
pub mod sheet;
pub mod style;
