//! Several GPUs in one panel: a row for each, in as many columns as it takes, or else a symbol for each.

use ratatui::Frame;
use ratatui::layout::Constraint::Fill;
use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::readings::{Meter, Readings};
use crate::screen::widgets::colours;
use crate::screen::widgets::format;
use crate::screen::widgets::lines::spread;
use crate::screen::widgets::meters::{meter, sparkline};
use crate::screen::widgets::panel::{Panel, side_by_side, take_top};
use crate::screen::widgets::style::FAINT;

/// A column of rows has this much beside the GPUs' labels.
const MIN_COLUMN_WIDTH: usize = 36;
const MAX_LABEL_WIDTH: usize = 18;
const MIN_HISTORY_WIDTH: usize = 12;
const MIN_BAR_WIDTH: usize = 6;
const MAX_BAR_WIDTH: usize = 18;

/// Takes at most `budget` lines off the top of `area`.
pub fn draw_above(frame: &mut Frame<'_>, area: &mut Rect, gpus: &[Readings<'_>], budget: usize) {
    let columns = gpus.len().div_ceil(budget.saturating_sub(1).max(1));
    let label_width = gpus.iter().map(|gpu| gpu.label().width()).max().unwrap_or(0).min(MAX_LABEL_WIDTH);
    if columns > 1 && columns * (MIN_COLUMN_WIDTH + label_width) > area.width.into() {
        return draw_symbols(frame, area, gpus, budget);
    }
    let rows = gpus.len().div_ceil(columns);
    let areas = side_by_side(take_top(area, budget.min(rows + 1)), vec![Fill(1); gpus.len().div_ceil(rows)]);
    for (index, (gpus_here, area)) in gpus.chunks(rows).zip(areas).enumerate() {
        let layout = RowLayout::new(gpus, label_width, Panel::inside(area).width.into());
        let title = if index == 0 { "GPUs" } else { "" };
        Panel::new(title).right(layout.titles(&gpus[0])).draw_with(
            frame,
            area,
            gpus_here.iter().map(|gpu| layout.line(gpu)),
        );
    }
}

type Reading = for<'a> fn(&Readings<'a>) -> Option<Meter>;

struct MeterColumn {
    read: Reading,
    title: &'static str,
    bar_width: usize,
    value_width: usize,
}

struct RowLayout {
    label_width: usize,
    /// There is a column for each meter that some GPU has.
    meters: Vec<MeterColumn>,
    history_width: usize,
}

impl RowLayout {
    fn new(gpus: &[Readings<'_>], label_width: usize, width: usize) -> Self {
        let all: [Reading; 3] = [|gpu| Some(gpu.busy()), |gpu| gpu.memory(), |gpu| gpu.power()];
        let column = |(read, value_width): (Reading, usize)| {
            Some(MeterColumn { read, title: gpus.iter().find_map(read)?.label, bar_width: 0, value_width })
        };
        let mut meters = Vec::from_iter(all.into_iter().zip([5, 9, 6]).filter_map(column));
        let room =
            width.saturating_sub(label_width + meters.iter().map(|each| each.value_width).sum::<usize>());
        let is_bar = |each: &MeterColumn| {
            gpus.iter().any(|gpu| (each.read)(gpu).is_some_and(|meter| meter.share.is_some()))
        };
        let bars = meters.iter().filter(|each| is_bar(each)).count().max(1);
        let has_history = room >= MIN_BAR_WIDTH * bars + MIN_HISTORY_WIDTH && gpus[0].has_history();
        let bar_width = (room / (bars + if has_history { 2 } else { 0 })).min(MAX_BAR_WIDTH);
        if bar_width >= MIN_BAR_WIDTH {
            meters.iter_mut().filter(|each| is_bar(each)).for_each(|each| each.bar_width = bar_width);
        } else {
            // One bar that can be read is better than three that cannot.
            meters[0].bar_width = room;
        }
        let history_width = room - meters.iter().map(|each| each.bar_width).sum::<usize>();
        Self { label_width, meters, history_width }
    }

    fn titles(&self, first: &Readings<'_>) -> String {
        let title = |each: &MeterColumn| format!("{:>1$}", each.title, each.bar_width + each.value_width);
        let history = first.history_title(self.history_width);
        let history = if history.len() + 3 < self.history_width { &history } else { "" };
        format!("{}{history:>1$}", String::from_iter(self.meters.iter().map(title)), self.history_width)
    }

    fn line(&self, gpu: &Readings<'_>) -> Line<'static> {
        let mut line = Line::from(spread(&gpu.label(), "", self.label_width as u16).bold());
        for &MeterColumn { read, bar_width, value_width, .. } in &self.meters {
            let Some(Meter { share, colour, short, .. }) = read(gpu) else {
                line.push_span(format!("{:>1$}", format::UNKNOWN, bar_width + value_width));
                continue;
            };
            let value = Span::raw(format!("{short:>value_width$}"));
            if let Some(width) = bar_width.checked_sub(1) {
                line.extend([Span::raw(" ")].into_iter().chain(meter(share, width, colour)).chain([value]));
            } else {
                let warning = share.map(colour).filter(|&colour| colour != colours::NEUTRAL);
                line.push_span(value.fg(warning.unwrap_or(Color::Reset)));
            }
        }
        if let Some(width) = self.history_width.checked_sub(2) {
            line.extend([Span::raw("  "), sparkline(&gpu.history(width), 1.0, busy_colour(gpu))]);
        }
        line
    }
}

fn busy_colour(gpu: &Readings<'_>) -> Color {
    colours::of_busy_time(gpu.busy().share.unwrap_or(0.0))
}

/// Gives each GPU a symbol as high as it is busy, beside the name of its machine.
fn draw_symbols(frame: &mut Frame<'_>, area: &mut Rect, gpus: &[Readings<'_>], budget: usize) {
    let width = usize::from(Panel::inside(*area).width);
    let host_width = gpus.iter().map(|gpu| gpu.row.host.width()).max().unwrap_or(0).min(MAX_LABEL_WIDTH);
    let mut lines: Vec<Line<'static>> = Vec::new();
    for machine in gpus.chunk_by(|a, b| a.row.host == b.row.host) {
        for part in machine.chunks(width.saturating_sub(host_width + 1).max(1)) {
            let host = Span::styled(spread(&part[0].row.host, " ", host_width as u16 + 1), FAINT);
            let symbols = part.iter().map(|gpu| sparkline(&[gpu.busy().share], 1.0, busy_colour(gpu)));
            if lines.last().is_none_or(|last| last.width() + host.width() + part.len() > width) {
                lines.push(Line::default());
            }
            lines.last_mut().into_iter().for_each(|line| {
                line.extend([host.clone()].into_iter().chain(symbols.clone()).chain(["   ".into()]))
            });
        }
    }
    let least =
        gpus.iter().filter_map(|gpu| Some((gpu, gpu.row.busy_percent?))).min_by(|a, b| a.1.total_cmp(&b.1));
    let least =
        least.map_or(String::new(), |(gpu, _)| format!("least: {}, {}", gpu.label(), gpu.busy().short));
    let hidden = if lines.len() >= budget { ", not all shown" } else { "" };
    let panel = take_top(area, budget.min(lines.len() + 1));
    Panel::new(format!("Busy time of {} GPUs{hidden}", gpus.len()))
        .right(least)
        .draw_with(frame, panel, lines);
}
