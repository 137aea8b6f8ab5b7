//! A job's ranks side by side, so that the odd one stands out, and how its time differs from a usual rank's.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use rocmtop_recorder::kinds::COLLECTIVE;
use rocmtop_recorder::report::{RankSplit, Ranks};
use unicode_width::UnicodeWidthStr;

use crate::screen::drawn::{Click, Drawn};
use crate::screen::keys::Action;
use crate::screen::view::{NOW, Scene};
use crate::screen::widgets::colours;
use crate::screen::widgets::lines::spread;
use crate::screen::widgets::meters::{Segment, stacked_bar};
use crate::screen::widgets::panel::{Panel, take_top};
use crate::screen::widgets::style::{ALARM, FAINT, GOOD, WARNING};

/// Ranks stand in groups of this many, as they do in most machines.
const GROUP: usize = 8;
const MAX_LINES_OF_RANKS: usize = 4;
const MAX_LABEL_WIDTH: usize = 20;

/// Draws the panel at the top of `area`, which keeps the rest. Returns false if there is no job of several ranks.
pub fn draw_above(frame: &mut Frame<'_>, area: &mut Rect, scene: Scene<'_>, drawn: &mut Drawn) -> bool {
    let Some(ranks) = &scene.context.analysis.ranks else { return false };
    let width = usize::from(Panel::inside(*area).width);
    let mut lines = strip(&ranks.all, width);
    let odd = ranks.oddest.map(|index| &ranks.all[index]);
    if let Some(odd) = odd {
        let label_width = odd.label.width().clamp("usual rank".len(), MAX_LABEL_WIDTH) + 1;
        lines.push(time_of(&ranks.all[ranks.usual], "usual rank", Style::new(), [label_width, width]));
        lines.push(time_of(odd, &odd.label, style_of(odd), [label_width, width]));
    }
    let panel = take_top(area, (1 + lines.len()).min(usize::from(area.height / 2)));
    let titles = Panel::new(title(ranks)).styled(odd.map_or(Style::new(), style_of));
    titles.right(format!("each rank: press {NOW}")).draw_with(frame, panel, lines);
    drawn.on_click(panel, Click::Action(Action::Show(NOW)));
    odd.is_some()
}

fn title(ranks: &Ranks) -> String {
    let count = ranks.all.len();
    let Some(odd) = ranks.oddest.map(|index| &ranks.all[index]) else {
        return format!("{count} ranks spend their time alike");
    };
    let others = ranks.all.iter().filter(|rank| rank.is_odd).count() - 1;
    let others = if others > 0 { format!(", and {others} more differ") } else { String::new() };
    format!("Of {count} ranks, {} {}{others}", odd.label, odd.trouble.unwrap_or("is the odd one"))
}

fn style_of(rank: &RankSplit) -> Style {
    if rank.trouble.is_some() { ALARM } else { WARNING }
}

/// Gives each rank a square, and an odd one an exclamation mark. Each line begins with a rank's number.
fn strip(ranks: &[RankSplit], width: usize) -> Vec<Line<'static>> {
    let number_width = ranks.last().map_or(1, |last| last.rank.to_string().len());
    let in_line = (width.saturating_sub(number_width) / (GROUP + 1)).max(1) * GROUP;
    // In a larger job, a square stands for several ranks.
    let each = ranks.len().div_ceil(in_line * MAX_LINES_OF_RANKS);
    let is_spaced = 2 * ranks.len() <= in_line;
    let line = |ranks: &[RankSplit]| {
        let mut line = Line::from(Span::styled(format!("{:>number_width$}", ranks[0].rank), FAINT));
        for (index, together) in ranks.chunks(each).enumerate() {
            line.push_span(if is_spaced || index % GROUP == 0 { " " } else { "" });
            line.push_span(match together.iter().find(|rank| rank.is_odd) {
                Some(odd) => Span::styled("!", style_of(odd).bold().reversed()),
                None => Span::styled("■", GOOD),
            });
        }
        let last = Span::styled(format!(" {}", ranks[ranks.len() - 1].rank), FAINT);
        line.extend(Some(last).filter(|last| line.width() + last.width() <= width));
        line
    };
    ranks.chunks(in_line * each).map(line).collect()
}

fn time_of(rank: &RankSplit, label: &str, style: Style, [label_width, width]: [usize; 2]) -> Line<'static> {
    let segment = |name: &str, share: f64, colour: Color, is_idle: bool| Segment {
        name: name.into(),
        share,
        colour,
        is_idle,
    };
    let segments = [
        segment("compute", rank.compute_share, colours::NEUTRAL, false),
        segment(COLLECTIVE, rank.collective_share, colours::of_kind(COLLECTIVE), false),
        segment("idle", rank.idle_share, colours::of_cause(rank.idle_cause), true),
    ];
    let [bar, _legend] = stacked_bar(&segments, width.saturating_sub(label_width));
    Line::from_iter(std::iter::once(Span::styled(spread(label, " ", label_width as u16), style)).chain(bar))
}
