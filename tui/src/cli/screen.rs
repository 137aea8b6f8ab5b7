//! How the screen looks.

use clap::{Args, ValueEnum};

use crate::screen::{Appearance, Theme};

#[derive(Clone, Copy, ValueEnum)]
enum ThemeArg {
    Dark,
    Light,
    /// No colours
    Plain,
}

#[derive(Args, Clone, Copy)]
pub struct ScreenArgs {
    /// The terminal's background; by default plain under NO_COLOR, or else as COLORFGBG says
    #[arg(long, env = "ROCMTOP_THEME")]
    theme: Option<ThemeArg>,

    /// Draw with ASCII only; the default in a locale that is not UTF-8
    #[arg(long)]
    ascii: bool,

    /// Leave the mouse to the terminal, for selecting text
    #[arg(long)]
    no_mouse: bool,
}

/// Reads a variable, and treats an empty one as unset.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().into_owned();
    (!value.is_empty()).then_some(value)
}

fn theme_from_environment() -> Theme {
    // The last field of COLORFGBG is the background, and colours 7 and 15 are white.
    let is_light =
        variable("COLORFGBG").is_some_and(|colours| colours.ends_with(";7") || colours.ends_with(";15"));
    if variable("NO_COLOR").is_some() {
        Theme::Plain
    } else if is_light {
        Theme::Light
    } else {
        Theme::Dark
    }
}

/// No locale at all does not count, because containers often set none on terminals that can show anything.
fn has_non_utf8_locale() -> bool {
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable);
    locale.is_some_and(|locale| !locale.to_lowercase().replace('-', "").contains("utf8"))
}

impl ScreenArgs {
    pub fn appearance(self) -> Appearance {
        let theme = match self.theme {
            Some(ThemeArg::Dark) => Theme::Dark,
            Some(ThemeArg::Light) => Theme::Light,
            Some(ThemeArg::Plain) => Theme::Plain,
            None => theme_from_environment(),
        };
        let has_256_colours =
            variable("COLORTERM").is_some() || variable("TERM").is_some_and(|name| name.contains("256color"));
        Appearance {
            theme,
            has_256_colours,
            is_ascii: self.ascii || has_non_utf8_locale(),
            uses_mouse: !self.no_mouse,
        }
    }
}
