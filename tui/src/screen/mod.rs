//! The full-screen interface. From the bottom up:
//!
//! - `model` has the figures that are drawn, and `ui_state` has what the user has chosen.
//! - `keys` has the keys that work everywhere, and `view` the trait that every view implements.
//! - `widgets` are general pieces of drawing, and `panels` are the parts that several views show.
//! - `views` has a file for each view, and the one table of them.
//! - `help` and `layout` make the help, the tab bar and the hints from that table and the `glossary`, and `controller` routes keys.
//! - `app` is the loop that ties them to the hub and the terminal.

mod app;
mod code_builder;
mod controller;
mod drawn;
mod glossary;
pub mod help;
pub mod inspector;
mod keys;
mod layout;
mod model;
pub mod outside;
mod panels;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;
mod thread_trace;
mod throttle;
mod ui_state;
mod view;
mod views;
mod widgets;

pub use self::app::{Ending, Options, run};
pub use self::model::context::Subject;
pub use self::theme::{Appearance, Theme};
