//! Formats figures that may be unknown, and fits names into the columns that there are.

use rocmtop_recorder::text::printable;
pub use rocmtop_recorder::text::short_name;
pub use rocmtop_recorder::units::{bytes, count, duration, percent, time};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// This stands for a figure that is not known, which is never shown as zero.
pub const UNKNOWN: &str = "-";

pub fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or(UNKNOWN.into(), show)
}

/// A time, which is marked if it is an estimate.
pub fn estimate(ns: u64, is_estimated: bool) -> String {
    format!("{}{}", if is_estimated { "~" } else { "" }, time(ns))
}

/// Makes a sentence of text that begins with one of our own words. A name, such as `hipMalloc`, stays as it is.
pub fn capitalized(text: &str) -> String {
    let word = text.split(' ').next().unwrap_or_default();
    if word.is_empty() || !word.bytes().all(|letter| letter.is_ascii_lowercase()) {
        return text.into();
    }
    text[..1].to_uppercase() + &text[1..]
}

/// A GPU's name without its brand.
pub fn model(name: &str) -> &str {
    ["AMD ", "Instinct ", "Radeon ", "NVIDIA "].into_iter().fold(name, str::trim_start_matches)
}

/// Makes `text` safe to show, and cuts it to `width` columns. The middle goes, since generated names differ
/// at both ends.
pub fn fit(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.width() <= width {
        return text.into();
    }
    let Some(room) = width.checked_sub(1) else { return String::new() };
    let end_width = room * 2 / 5;
    let start = take_columns(text.chars(), room - end_width);
    let end = take_columns(text.chars().rev(), end_width);
    start.into_iter().chain(['…']).chain(end.into_iter().rev()).collect()
}

/// Does what [`fit`] does, but cuts the end. That suits text which people have written.
pub fn fit_start(text: &str, width: usize) -> String {
    let text = printable(text);
    match width.checked_sub(1) {
        _ if text.width() <= width => text.into(),
        Some(room) => take_columns(text.chars(), room).into_iter().chain(['…']).collect(),
        None => String::new(),
    }
}

/// The first of `characters`, as many as fit in `width` columns.
fn take_columns(characters: impl Iterator<Item = char>, width: usize) -> Vec<char> {
    let mut taken = Vec::new();
    let mut used = 0;
    for character in characters {
        used += character.width().unwrap_or(0);
        if used > width {
            break;
        }
        taken.push(character);
    }
    taken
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
