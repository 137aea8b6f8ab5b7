//! What each colour means. A GPU's work has cool colours and its waiting has warm ones, in every view.

use ratatui::style::Color;
use rocmtop_protocol::Role;
use rocmtop_recorder::kinds::{COLLECTIVE, GEMM};

/// This is for amounts that have no kind and no cause.
pub const NEUTRAL: Color = Color::Blue;

/// Kinds that the same part of the chip limits share a colour.
pub fn of_kind(kind: &str) -> Color {
    match kind {
        GEMM | "convolution" => Color::LightBlue,
        "attention" => Color::Magenta,
        COLLECTIVE => Color::LightMagenta,
        "elementwise" => Color::Cyan,
        "reduction" | "normalization" | "softmax" => Color::Green,
        "copy" | "indexing" => Color::LightGreen,
        _ => Color::Gray,
    }
}

/// The causes for which no line of the program is to blame are grey.
pub fn of_cause(cause: &str) -> Color {
    match cause {
        "host" => Color::Yellow,
        "sync" => Color::Red,
        "api" => Color::LightRed,
        "launch" => Color::LightYellow,
        _ => Color::DarkGray,
    }
}

/// A call has the colour of the idle time that it can cause.
pub fn of_call(function: &str) -> Color {
    of_cause(cause_of_call(function))
}

pub fn cause_of_call(function: &str) -> &'static str {
    match Role::of("", function) {
        Role::Launch => "launch",
        Role::Synchronize => "sync",
        _ => "api",
    }
}

/// This is for memory and power, which are a worry near their limits.
pub fn of_load(share: f64) -> Color {
    match share {
        0.95.. => Color::Red,
        0.8.. => Color::Yellow,
        _ => NEUTRAL,
    }
}

/// This is for busy time, which is a worry when it is low.
pub fn of_busy_time(share: f64) -> Color {
    if share >= 0.7 { Color::Green } else { Color::Yellow }
}
