//! The screen's styles. They use the terminal's sixteen colours, and nothing is told by colour alone.

use ratatui::style::{Color, Style};

pub const TITLE: Style = Style::new().bold();
pub const EDGE: Style = Style::new().dim();
pub const FAINT: Style = Style::new().dim();
pub const ALARM: Style = Style::new().bold().red();
pub const WARNING: Style = Style::new().yellow();
pub const GOOD: Style = Style::new().green();
pub const SELECTED: Style = Style::new().reversed();
pub const CURRENT_TAB: Style = Style::new().bold().reversed();
/// This marks a key that can be pressed.
pub const KEY: Style = Style::new().bold().fg(Color::LightCyan);

/// From this many columns on, views use their layout for a wide terminal.
pub const WIDE: u16 = 140;
/// From this many lines of a view on, its panels have more lines each.
pub const ROOMY: u16 = 30;
