//! Adapts a finished frame to the terminal, so that no view needs to know of themes or of ASCII.

use ratatui::buffer::Buffer;
use ratatui::style::Color;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theme {
    Dark,
    Light,
    /// No colours are used.
    Plain,
}

/// What the terminal can show, and how the user wants it used.
#[derive(Clone, Copy)]
pub struct Appearance {
    pub theme: Theme,
    pub has_256_colours: bool,
    pub is_ascii: bool,
    pub uses_mouse: bool,
}

/// Each colour that views draw in has one of xterm's 256 for a dark background and one for a light one, and then one
/// of the sixteen for each. The first two stay apart with each kind of colour blindness.
const PALETTE: [(Color, [u8; 2], [Color; 2]); 14] = [
    (Color::LightBlue, [38, 26], [Color::LightBlue, Color::Blue]),
    (Color::Magenta, [169, 163], [Color::Magenta, Color::Magenta]),
    (Color::LightMagenta, [135, 54], [Color::LightMagenta, Color::LightMagenta]),
    (Color::Cyan, [153, 23], [Color::Cyan, Color::LightBlue]),
    (Color::Green, [41, 29], [Color::Green, Color::Green]),
    (Color::LightGreen, [70, 64], [Color::LightGreen, Color::Black]),
    (Color::Gray, [145, 102], [Color::Gray, Color::DarkGray]),
    (Color::Yellow, [214, 136], [Color::Yellow, Color::LightRed]),
    (Color::Red, [203, 167], [Color::Red, Color::Red]),
    (Color::LightRed, [217, 95], [Color::LightRed, Color::Magenta]),
    (Color::LightYellow, [229, 58], [Color::LightYellow, Color::Black]),
    (Color::DarkGray, [102, 102], [Color::DarkGray, Color::DarkGray]),
    (Color::Blue, [68, 25], [Color::LightBlue, Color::Blue]),
    (Color::LightCyan, [80, 25], [Color::LightCyan, Color::Blue]),
];

fn in_ascii(symbol: &str) -> char {
    match symbol.chars().next().unwrap_or(' ') {
        'µ' => 'u',
        '×' => 'x',
        '…' => '~',
        '▁' | '▂' | '·' => '.',
        '▃' | '▄' | '░' => ':',
        '▅' | '▆' | '▒' => '=',
        '▇' | '█' | '▓' | '▋' | '▊' | '▉' | '■' => '#',
        '▏' | '▎' | '▍' | '▌' | '│' | '┊' => '|',
        '─' => '-',
        '╭' | '╮' | '╰' | '╯' | '├' | '┤' | '┬' | '┴' | '┼' => '+',
        '▲' | '↑' => '^',
        '▼' | '↓' => 'v',
        '←' | '‹' => '<',
        '→' | '›' | '≥' => '>',
        '●' => '*',
        '°' => ' ',
        _ => '?',
    }
}

impl Appearance {
    fn colour(self, drawn: Color) -> Color {
        let background = usize::from(self.theme == Theme::Light);
        match PALETTE.iter().find(|(colour, ..)| *colour == drawn) {
            _ if self.theme == Theme::Plain => Color::Reset,
            Some((_, indices, _)) if self.has_256_colours => Color::Indexed(indices[background]),
            Some((.., colours)) => colours[background],
            None => drawn,
        }
    }

    pub fn apply(self, buffer: &mut Buffer) {
        for cell in &mut buffer.content {
            if cell.fg != Color::Reset {
                cell.fg = self.colour(cell.fg);
            }
            if self.is_ascii && !cell.symbol().is_ascii() {
                cell.set_char(in_ascii(cell.symbol()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::screen::widgets::colours::{of_cause, of_kind};

    type Matrix = [[f64; 3]; 3];

    /// Normal sight, and then full protanopia, deuteranopia and tritanopia after Machado, Oliveira and Fernandes (2009).
    const SIGHTS: [Matrix; 4] = [
        [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
        [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
    ];
    /// This takes linear sRGB to XYZ, relative to white.
    const TO_XYZ: Matrix = [[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]];

    fn times(matrix: Matrix, colour: [f64; 3]) -> [f64; 3] {
        matrix.map(|row| row.iter().zip(colour).map(|(a, b)| a * b).sum::<f64>().clamp(0.0, 1.0))
    }

    fn linear_rgb(theme: Theme, drawn: Color) -> [f64; 3] {
        let appearance = Appearance { theme, has_256_colours: true, is_ascii: false, uses_mouse: false };
        let Color::Indexed(index) = appearance.colour(drawn) else { panic!("{drawn} is not in the palette") };
        let level = |step: u8| if step == 0 { 0.0 } else { f64::from(55 + 40 * step) / 255.0 };
        [36, 6, 1].map(|unit| level((index - 16) / unit % 6).powf(2.2))
    }

    fn lab(rgb: [f64; 3]) -> [f64; 3] {
        let [x, y, z] = times(TO_XYZ, rgb).map(|value| value.max(0.008_856).cbrt());
        [116.0 * y, 500.0 * (x - y), 200.0 * (y - z)]
    }

    #[test]
    fn every_colour_has_the_contrast_that_wcag_asks_of_graphics() {
        for (colour, ..) in PALETTE {
            let [on_dark, on_light] =
                [Theme::Dark, Theme::Light].map(|theme| times(TO_XYZ, linear_rgb(theme, colour))[1]);
            assert!((on_dark + 0.05) / 0.05 >= 3.0 && 1.05 / (on_light + 0.05) >= 3.0, "{colour}");
        }
    }

    #[test]
    fn kinds_stay_apart_for_colour_blind_eyes_and_so_do_causes() {
        let kinds =
            ["GEMM", "attention", "collective", "elementwise", "reduction", "copy", "other"].map(of_kind);
        let causes = ["host", "sync", "api", "launch", "dispatch"].map(of_cause);
        for (theme, sight) in
            [Theme::Dark, Theme::Light].into_iter().flat_map(|theme| SIGHTS.map(|sight| (theme, sight)))
        {
            for group in [&kinds[..], &causes] {
                for (index, &first) in group.iter().enumerate() {
                    for &second in &group[..index] {
                        let [a, b] =
                            [first, second].map(|colour| lab(times(sight, linear_rgb(theme, colour))));
                        let distance = a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt();
                        assert!(distance >= 10.0, "{first} and {second} in {theme:?}: {distance}");
                    }
                }
            }
        }
    }

    #[test]
    fn sixteen_colours_on_white_have_none_that_vanishes() {
        let light =
            Appearance { theme: Theme::Light, has_256_colours: false, is_ascii: false, uses_mouse: false };
        let pale = [
            Color::Yellow,
            Color::LightYellow,
            Color::Cyan,
            Color::LightCyan,
            Color::LightGreen,
            Color::Gray,
        ];
        assert!(PALETTE.iter().all(|&(colour, ..)| !pale.contains(&light.colour(colour))));
    }
}
