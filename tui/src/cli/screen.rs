//! How the screen looks.

use clap::{Args, ValueEnum};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Theme {
    Dark,
    Light,
    /// No colours
    Plain,
}

#[derive(Args, Clone, Copy)]
pub struct ScreenOptions {
    /// The terminal's background; by default plain under NO_COLOR, or else as COLORFGBG says
    #[arg(long, env = "ROCMTOP_THEME")]
    theme: Option<Theme>,

    /// Draw with ASCII only; the default in a locale that is not UTF-8
    #[arg(long)]
    ascii: bool,

    /// Leave the mouse to the terminal, for selecting text
    #[arg(long)]
    pub no_mouse: bool,
}

fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned()).filter(|value| !value.is_empty())
}

impl ScreenOptions {
    pub fn theme(self) -> Theme {
        // The last field is the background, and these two are white.
        let is_light =
            variable("COLORFGBG").is_some_and(|colours| colours.ends_with(";7") || colours.ends_with(";15"));
        let by_background = if is_light { Theme::Light } else { Theme::Dark };
        self.theme.unwrap_or(variable("NO_COLOR").map_or(by_background, |_| Theme::Plain))
    }

    /// Containers often set no locale at all, on terminals that can show anything.
    pub fn is_ascii(self) -> bool {
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable);
        self.ascii || locale.is_some_and(|locale| !locale.to_lowercase().replace('-', "").contains("utf8"))
    }
}
