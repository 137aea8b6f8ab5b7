//! Draws a part of a timeline. The cost of a frame follows the screen's size, and not the trace's.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use rocmtop_recorder::abbreviate;
use rocmtop_recorder::report::cause_text;

use super::viewport::Viewport;
use crate::screen::drawn::{Click, Drawn};
use crate::screen::widgets::colours;
use crate::screen::widgets::format::{self, time};
use crate::screen::widgets::lines::{draw_lines, spread};
use crate::screen::widgets::panel::Panel;
use crate::screen::widgets::style::{FAINT, WARNING};
use crate::state::timeline::{RowContent, Timeline, TimelineRow};

/// The shade of a column of which bars cover nothing, up to a fifth, up to two fifths, and so on.
const SHADES: [&str; 6] = [" ", "·", "░", "▒", "▓", "█"];

/// Draws a timeline that has at least one row, with `label` after its title. A click on a row's bars
/// is [`Click::Own`] with the row's index.
pub fn draw(
    frame: &mut Frame<'_>,
    area: Rect,
    timeline: &Timeline,
    viewport: Viewport,
    label: &str,
    drawn: &mut Drawn,
) {
    let [upper, lower] = Layout::vertical([Fill(1), Length(3)]).areas(area);
    let area = Panel::new("Timeline").note(label).draw(frame, upper);
    let [top, middle] = Layout::vertical([Length(1), Fill(1)]).areas(area);
    let has_process_labels = timeline.rows.first().is_some_and(|row| row.process.is_some());
    let title_width = (area.width / 3).min(if has_process_labels { 26 } else { 16 });
    let columns = area.width - title_width;
    // These are the times at the borders between columns.
    let edges: Vec<_> = (0..=columns)
        .map(|x| viewport.time_at(timeline, i32::from(x) - i32::from(columns / 2), columns))
        .collect();
    draw_lines(frame, top, [Line::styled(spread("", "", title_width) + &ruler(timeline, &edges), FAINT)]);

    let rows = viewport.rows(timeline);
    let selected = rows.partition_point(|&row| row < viewport.row);
    let first = (selected + 1).saturating_sub(middle.height.into());
    for (index, line) in rows.into_iter().skip(first).zip(middle.rows()) {
        let row = &timeline.rows[index];
        let [title, bars] = Layout::horizontal([Length(title_width), Fill(1)]).areas(line);
        let (marker, style) =
            if index == viewport.row { (">", Style::new().bold()) } else { (" ", Style::new()) };
        frame.render_widget(
            Line::styled(spread(&format!("{marker}{}", row_title(row)), " ", title_width), style),
            title,
        );
        frame.render_widget(lane_line(timeline, row, &edges), bars);
        drawn.on_click(bars, Click::Own(index));
    }
    Panel::new("At the cursor").draw_with(
        frame,
        lower,
        [bar_at_cursor(timeline, viewport, area.width), status_line(timeline, viewport, area.width)],
    );
}

/// The times at both ends and at the cursor, with as many digits as tell two columns apart.
fn ruler(timeline: &Timeline, edges: &[u64]) -> String {
    let columns = edges.len() - 1;
    let column_ns = (edges[columns] - edges[0]) / columns.max(1) as u64;
    let decimals = 9_u32.saturating_sub(column_ns.max(1).ilog10()) as usize;
    let seconds = |x: usize| {
        format!("{:.decimals$}s", (i128::from(edges[x]) - i128::from(timeline.origin)) as f64 / 1e9)
    };
    let [left, cursor, right] = [0, columns / 2, columns].map(seconds);
    spread(&left, "", columns as u16 / 2) + &spread(&format!("▼{cursor}"), &right, columns.div_ceil(2) as u16)
}

/// A deeper row is indented, and repeats only the last word of its title.
fn row_title(row: &TimelineRow) -> String {
    let title = if row.depth > 0 {
        format!("  {}", row.title.rsplit(' ').next().unwrap_or_default())
    } else {
        row.title.clone()
    };
    match &row.process {
        Some(process) => format!("{process} {title}"),
        None => title,
    }
}

fn colour_of(timeline: &Timeline, content: RowContent, label: usize) -> Color {
    match content {
        RowContent::Kernels => colours::of_kind(timeline.kinds[label]),
        RowContent::Copies => colours::of_kind("copy"),
        RowContent::Barriers => colours::of_cause("dependency"),
        RowContent::Calls => colours::of_call(&timeline.labels[label]),
        RowContent::Ranges => colours::NEUTRAL,
    }
}

/// A bar that is at least two columns long is drawn whole, with its name. Elsewhere, a column's shade says
/// how much of it is covered.
fn lane_line(timeline: &Timeline, row: &TimelineRow, edges: &[u64]) -> Line<'static> {
    let lane = &row.lane;
    let colour = |label: u32| colour_of(timeline, row.content, label as usize);
    let columns = edges.len() - 1;
    let middle = |x: usize| edges[x].midpoint(edges[x + 1]);
    let mut line = Line::default();
    let mut x = 0;
    while x < columns {
        let column_ns = edges[x + 1] - edges[x];
        let long_bar = lane
            .next_from(middle(x))
            .filter(|bar| bar.start <= middle(x) && bar.time().duration() >= 2 * column_ns);
        if let Some(bar) = long_bar {
            let width = (x..columns).take_while(|&x| middle(x) < bar.end).count();
            let label = bar.label as usize;
            let name =
                if width > 3 { abbreviate::alone(&timeline.labels[label], width - 1) } else { String::new() };
            let style = Style::new().fg(colour(bar.label)).reversed();
            line.push_span(Span::styled(spread(&format!("▏{name}"), "", width as u16), style));
            x += width;
        } else {
            let covered_ns = lane.covered_until(edges[x + 1]) - lane.covered_until(edges[x]);
            let fifths = (u128::from(covered_ns) * 5).div_ceil(column_ns.max(1).into()) as usize;
            let shows_cursor = fifths == 0 && x == columns / 2;
            line.push_span(if shows_cursor {
                Span::styled("┊", FAINT)
            } else {
                // The bar in the middle of a column is most likely of the kind that fills it.
                let bar = lane
                    .next_from(middle(x))
                    .filter(|bar| bar.start < edges[x + 1])
                    .or(lane.next_from(edges[x]));
                SHADES[fifths.min(5)].fg(bar.map_or(Color::Reset, |bar| colour(bar.label)))
            });
            x += 1;
        }
    }
    line
}

/// Describes the bar of the selected row that the cursor is on, or else the next one.
fn bar_at_cursor(timeline: &Timeline, viewport: Viewport, width: u16) -> Line<'static> {
    let cursor = viewport.extent(timeline).cursor;
    let Some(bar) = timeline.rows.get(viewport.row).and_then(|row| row.lane.next_from(cursor)) else {
        return Line::styled("nothing from here on", FAINT);
    };
    let length = time(bar.time().duration());
    let times = if bar.start <= cursor {
        format!("{length} ")
    } else {
        format!("in {}: {length} ", time(bar.start - cursor))
    };
    let name = abbreviate::alone(
        &timeline.labels[bar.label as usize],
        usize::from(width).saturating_sub(times.len()),
    );
    Line::from(vec![times.bold(), Span::raw(name)])
}

/// Describes the gap that the cursor is in, if it is one of the worst, and how much of the timeline is shown.
fn status_line(timeline: &Timeline, viewport: Viewport, width: u16) -> Line<'static> {
    let extent = viewport.extent(timeline);
    let gaps = timeline.gaps.iter().enumerate().filter(|(_, gap)| gap.time.contains(extent.cursor));
    // Gaps of several GPUs can overlap, and then the one that was jumped to comes first.
    let gap = gaps.min_by_key(|&(index, _)| Some(index) != viewport.gap).map(|(index, gap)| {
        let cause = cause_text(gap.cause, gap.detail.as_deref());
        format!(
            "gap {} of the worst {}: {} on GPU{}, {cause}",
            index + 1,
            timeline.gaps.len(),
            time(gap.duration_ns),
            gap.gpu
        )
    });
    let gap = format::fit(&gap.unwrap_or_default(), width.into());

    let mut totals = format!(
        " {} of {}, {} events",
        time(extent.width_ns),
        time(timeline.period.duration()),
        format::count(timeline.bars as f64)
    );
    if timeline.left_out > 0 {
        totals += &format!(", {} left out", format::count(timeline.left_out as f64));
    }
    if gap.len() + totals.len() > width.into() {
        totals.clear();
    }
    let gap = spread(&gap, "", width.saturating_sub(totals.chars().count() as u16));
    Line::from(vec![Span::styled(gap, WARNING), Span::styled(totals, FAINT)])
}
