//! Numbers in six columns, and names in as many as there are.

use rocmtop_recorder::text::printable;
pub use rocmtop_recorder::text::short_name;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Stands for a figure that is not known. Never a zero.
pub const UNKNOWN: &str = "-";

pub fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or(UNKNOWN.into(), show)
}

/// Three digits in the first unit that leaves fewer than a thousand.
fn scaled(mut value: f64, steps: &[(&str, f64)]) -> String {
    let mut unit = "";
    for (index, &(name, to_next)) in steps.iter().enumerate() {
        unit = name;
        if value < 999.5 || index + 1 == steps.len() {
            let is_whole = index == 0 && value.fract() == 0.0;
            let decimals = if is_whole || value >= 99.95 {
                0
            } else if value >= 9.995 {
                1
            } else {
                2
            };
            return format!("{value:.decimals$}{unit}");
        }
        value /= to_next;
    }
    unit.into()
}

pub fn duration(ns: f64) -> String {
    scaled(
        ns.round(),
        &[("ns", 1e3), ("µs", 1e3), ("ms", 1e3), ("s", 60.0), ("m", 60.0), ("h", 24.0), ("d", 1.0)],
    )
}

pub fn count(value: f64) -> String {
    scaled(value, &[("", 1e3), ("k", 1e3), ("M", 1e3), ("G", 1e3), ("T", 1.0)])
}

pub fn bytes(value: f64) -> String {
    scaled(value.round(), &[("B", 1024.0), ("KiB", 1024.0), ("MiB", 1024.0), ("GiB", 1024.0), ("TiB", 1.0)])
}

pub fn percent(value: f64) -> String {
    if value >= 99.95 { "100%".into() } else { format!("{value:.1}%") }
}

/// Safe to show, and cut in the middle if need be: generated names differ at both ends.
pub fn fit(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width {
        return text.into();
    }
    let take = |characters: &mut dyn Iterator<Item = char>, mut room: usize| -> Vec<char> {
        characters
            .map_while(|each| room.checked_sub(each.width().unwrap_or(0)).map(|left| (room = left, each).1))
            .collect()
    };
    let end_room = width.saturating_sub(1) * 2 / 5;
    let (start, end) = (
        take(&mut text.chars(), width.saturating_sub(1 + end_room)),
        take(&mut text.chars().rev(), end_room),
    );
    start.into_iter().chain((width > 0).then_some('…')).chain(end.into_iter().rev()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_fit_six_columns_at_every_boundary() {
        let shown = [0.0, 999.0, 1000.0, 9_996.0, 99_960.0, 999_600.0, 1.5e9, 1e12, 1e15].map(duration);
        assert_eq!(shown, ["0ns", "999ns", "1.00µs", "10.0µs", "100µs", "1.00ms", "1.50s", "16.7m", "278h"]);
        assert_eq!([7.0, 0.25, 1234.0].map(count), ["7", "0.25", "1.23k"]);
        assert_eq!(bytes(512.0 * 1024.0 * 1024.0), "512MiB");
    }

    #[test]
    fn names_lose_their_parameters_and_then_their_middle() {
        assert_eq!(
            short_name("void (anonymous namespace)::gemm<(Kind)1>(float*, int (*)(int))"),
            "gemm<(Kind)1>"
        );
        assert_eq!(short_name("odd)"), "odd)");
        assert_eq!(fit("Cijk_Ailk_Bljk_MT128x64", 12), "Cijk_Ai…8x64");
        assert_eq!(fit("日本語の名前です", 8), "日本…す");
    }
}
