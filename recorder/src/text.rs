//! Names from the program: making them readable, and keeping them mere text.

use std::borrow::Cow;

use cpp_demangle::{DemangleOptions, Symbol};

/// A kernel's name as people know it: demangled, and without `.kd`.
pub fn kernel_name(symbol: &str) -> String {
    let symbol = symbol.strip_suffix(".kd").unwrap_or(symbol);
    // Without the prefix, a kernel called `f` would be read as the type `float`.
    let demangle = || Symbol::new(symbol).ok()?.demangle_with_options(&DemangleOptions::new()).ok();
    symbol.starts_with("_Z").then(demangle).flatten().unwrap_or_else(|| symbol.into())
}

/// Spells out control characters, so that a terminal shows them and does not obey them.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::new();
    for character in text.chars() {
        if is_unsafe(character) { safe.extend(character.escape_default()) } else { safe.push(character) }
    }
    safe.into()
}

/// As [`printable`], and never a formula to a spreadsheet.
pub fn spreadsheet_cell(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", printable(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_names_read_as_binutils_prints_them() {
        assert_eq!(kernel_name("_Z5stageILi1EEvPf.kd"), "void stage<1>(float*)");
        assert_eq!(kernel_name("__amd_rocclr_copyBuffer.kd"), "__amd_rocclr_copyBuffer");
        assert_eq!(kernel_name("f.kd"), "f");
        assert_eq!(kernel_name("_Z9cut_short"), "cut_short");
        assert_eq!(kernel_name("_Z99broken"), "_Z99broken");
    }

    #[test]
    fn hostile_names_stay_text() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}é"), "a\\u{1b}[2J\\n\\u{9b}é");
        assert_eq!(spreadsheet_cell("=1+1"), "'=1+1");
    }
}
