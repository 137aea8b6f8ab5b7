//! Bars, meters and charts. In each, any value above zero is visible.

use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::style::FAINT;

const LEVELS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// A horizontal bar for `part` of `whole`, exact to an eighth of a column.
pub fn bar(part: f64, whole: f64, width: usize, colour: Color) -> Span<'static> {
    let eighths = ((part / whole.max(1.0)).min(1.0) * 8.0 * width as f64).ceil() as usize;
    let bar = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
    format!("{bar:<width$}").fg(colour)
}

/// A bar on a track, for a share of a limit. Without a share there is no track.
pub fn meter(share: Option<f64>, width: usize, colour: fn(f64) -> Color) -> [Span<'static>; 2] {
    let Some(share) = share else { return [Span::raw(" ".repeat(width)), Span::default()] };
    let filled = ((share * width as f64).round() as usize).max((share > 0.0).into()).min(width);
    ["■".repeat(filled).fg(colour(share)), Span::styled("·".repeat(width - filled), FAINT)]
}

/// Returns the symbol of a column that is filled to `share`, on line `line` of `height`, counted from the bottom.
/// An underscore tells zero from a time that was not watched.
pub fn column(share: Option<f64>, line: usize, height: usize) -> char {
    match share.map(|share| (share * 8.0 * height as f64).ceil() as usize) {
        Some(0) if line == 0 => '_',
        eighths => LEVELS[eighths.unwrap_or(0).saturating_sub(8 * line).min(8)],
    }
}

/// A chart on one line. Its highest value leaves an eighth free, so that those of neighbouring rows stay apart.
pub fn sparkline(values: &[Option<f64>], full_scale: f64, colour: Color) -> Span<'static> {
    let share = |value: &Option<f64>| value.map(|value| (value / full_scale).min(1.0) * 7.0 / 8.0);
    String::from_iter(values.iter().map(|value| column(share(value), 0, 1))).fg(colour)
}

/// One part of a [`stacked_bar`].
pub struct Segment {
    pub name: String,
    pub share: f64,
    pub colour: Color,
    /// Idle time is shaded, and work is solid.
    pub is_idle: bool,
}

impl Segment {
    fn label(&self) -> String {
        format!("{} {:.0}%", self.name, 100.0 * self.share)
    }
}

/// Returns a bar of `width` columns whose segments have their labels inside, and a legend for those that have no room.
pub fn stacked_bar(segments: &[Segment], width: usize) -> [Line<'static>; 2] {
    let (mut bar, mut legend, mut sum) = (Line::default(), Line::default(), 0.0);
    let mut unlabelled = Vec::new();
    for segment in segments {
        sum += segment.share;
        let columns = ((sum * width as f64).round() as usize).min(width).saturating_sub(bar.width());
        let label = segment.label();
        let style = Style::new().fg(segment.colour);
        let fits = label.width() + 3 <= columns;
        bar.push_span(match (segment.is_idle, fits) {
            _ if columns == 0 => Span::default(),
            (true, true) => Span::styled(format!("{:▒<columns$}", format!("▒ {label} ")), style),
            (true, false) => Span::styled("▒".repeat(columns), style),
            (false, _) => Span::styled(
                format!("▏{:<1$}", if fits { &label } else { "" }, columns - 1),
                style.reversed(),
            ),
        });
        if !fits && segment.share >= 0.005 {
            unlabelled.push(segment);
        }
    }
    unlabelled.sort_by(|a, b| b.share.total_cmp(&a.share));
    for segment in unlabelled {
        let label = segment.label();
        if legend.width() + 2 + label.width() <= width {
            legend.extend([
                if segment.is_idle { "▒ " } else { "■ " }.fg(segment.colour),
                Span::raw(label + "  "),
            ]);
        }
    }
    [bar, legend]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stacked_bar_fills_its_width_and_names_each_segment_once() {
        let segment =
            |name: &str, share, is_idle| Segment { name: name.into(), share, colour: Color::Red, is_idle };
        let segments = [segment("GEMM", 0.5, false), segment("copy", 0.1, false), segment("host", 0.4, true)];
        let [bar, legend] = stacked_bar(&segments, 30).map(|line| line.to_string());
        assert_eq!(bar, "▏GEMM 50%      ▏  ▒ host 40% ▒");
        assert_eq!(legend, "■ copy 10%  ");
    }
}
