//! Figures that may be unknown, and names in as many columns as there are.

use rocmtop_recorder::text::printable;
pub use rocmtop_recorder::text::short_name;
pub use rocmtop_recorder::units::{bytes, count, duration, percent, time};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Stands for a figure that is not known. Never a zero.
pub const UNKNOWN: &str = "-";

pub fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or(UNKNOWN.into(), show)
}

/// A GPU's name without its brand.
pub fn model(name: &str) -> &str {
    ["AMD ", "Instinct ", "Radeon "].into_iter().fold(name, str::trim_start_matches)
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
