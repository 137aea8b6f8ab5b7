//! The pages of a thread trace.

use std::collections::BTreeMap;
use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use rocmtop_recorder::report::percent;
use rocmtop_recorder::thread_trace::{Analysis, Cost, Instruction, State, Stream, WaveRow};

use crate::screen::drawn::Drawn;
use crate::screen::format::{self, or_unknown};
use crate::screen::view::sheet::{GUTTER, Sheet, bar};
use crate::screen::view::{FAINT, HEADING, WARNING, choice_lines, draw_lines, spread};

fn count(value: u64) -> String {
    format::count(value as f64)
}

fn columns([share, hits, latency, stall, idle]: [String; 5]) -> String {
    format!("{share:>7}{hits:>7}{latency:>9}{stall:>7}{idle:>7}")
}

fn cost_columns(Cost { hits, latency, stall, idle }: Cost, all: u64) -> String {
    columns([
        or_unknown(percent(latency, all), format::percent),
        count(hits),
        count(latency),
        count(stall),
        count(idle),
    ])
}

fn titles(order: &str) -> String {
    columns(
        ["Share", "Hits", "Latency", "Stall", "Idle"]
            .map(|title| format!("{}{title}", if title == order { "▼" } else { "" })),
    )
}

pub fn instructions(
    frame: &mut Frame<'_>,
    area: Rect,
    analysis: &Analysis,
    order: &str,
    selected: usize,
    drawn: &mut Drawn,
) {
    let [heading, list, about] = Layout::vertical([Length(1), Fill(1), Length(3)]).areas(area);
    let has_lines = area.width >= 120 && analysis.instructions.iter().any(|each| each.source.is_some());
    let source =
        |text: &str| if has_lines { format!(" {}", spread(text, "", area.width / 5)) } else { String::new() };
    let mark = if order == "Address" { "▲" } else { " " };
    let left = format!("{mark}Address Instruction ({})", analysis.instructions.len());
    draw_lines(
        frame,
        heading,
        [Line::styled(spread(&left, &(source("Source") + &titles(order)), area.width), HEADING)],
    );
    let all = analysis.latency();
    let line = |place: usize| {
        let each = &analysis.instructions[place];
        let file = each.source.as_deref().and_then(|source| source.rsplit('/').next()).unwrap_or_default();
        Line::raw(spread(
            &format!("{:#8x} {}", each.address, each.text),
            &(source(file) + &cost_columns(each.cost, all)),
            area.width,
        ))
    };
    let selected = choice_lines(frame, list, analysis.instructions.len(), selected, drawn, line);
    let Some(Instruction { text, category, kernel, source, .. }) = analysis.instructions.get(selected) else {
        return;
    };
    let facts = [
        format!("{text}  ({category})"),
        format!("in {}", kernel.as_deref().unwrap_or(format::UNKNOWN)),
        source.as_ref().map_or("no source line: compile with -g".into(), |source| format!("at {source}")),
    ];
    draw_lines(frame, about, facts.map(|fact| Line::styled(format::fit(&fact, area.width.into()), FAINT)));
}

pub fn categories(area: Rect, analysis: &Analysis) -> Sheet {
    let (mut sheet, bar_width) = (Sheet::new(area), area.width / 4);
    let row = |sheet: &mut Sheet, name: &str, part: u64, all: u64, numbers: String| {
        let name = spread(name, " ", area.width.saturating_sub(bar_width + 37));
        sheet.line(vec![Span::raw(name), bar(part as f64, all as f64, bar_width.into()), Span::raw(numbers)]);
    };
    sheet.heading("Time by category", &titles("Latency"));
    let all = analysis.latency();
    for each in &analysis.categories {
        row(&mut sheet, &each.name, each.cost.latency, all, cost_columns(each.cost, all));
    }
    sheet.heading("Wave states", &format!("{:>7}{:>30}", "Share", "Cycles"));
    let cycles = analysis.cycles_by_state();
    for (state, part) in State::ALL.into_iter().zip(cycles) {
        let (all, name) = (cycles.iter().sum(), state.name());
        row(
            &mut sheet,
            name,
            part,
            all,
            format!("{:>7}{:>30}", or_unknown(percent(part, all), format::percent), count(part)),
        );
    }
    sheet
}

fn glyph(state: State) -> Span<'static> {
    match state {
        State::Idle => "·".dim(),
        State::Executing => "█".green(),
        State::Waiting => "░".yellow(),
        State::Stalled => "▒".red(),
    }
}

/// Each column shows the state that has most of it.
fn lane(wave: &WaveRow, shown: &Range<u64>, width: usize) -> Vec<Span<'static>> {
    let (mut cycles, mut start) = (vec![[0.0; 4]; width], wave.begin);
    let column = |time: u64| {
        (time.clamp(shown.start, shown.end) - shown.start) as f64 * width as f64
            / (shown.end - shown.start) as f64
    };
    for &(state, length) in &wave.states {
        let (from, to) = (column(start), column(start + length));
        start += length;
        for (x, sums) in cycles.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
            state.inspect(|&state| sums[state as usize] += to.min(x as f64 + 1.0) - from.max(x as f64));
        }
    }
    let most = |sums: [f64; 4]| {
        State::ALL.into_iter().zip(sums).filter(|&(_, sum)| sum > 0.0).max_by(|a, b| a.1.total_cmp(&b.1))
    };
    cycles.into_iter().map(|sums| most(sums).map_or(Span::raw(" "), |(state, _)| glyph(state))).collect()
}

pub fn waves(
    frame: &mut Frame<'_>,
    area: Rect,
    analysis: &Analysis,
    shown: Range<u64>,
    scroll: usize,
    drawn: &mut Drawn,
) {
    const LABELS: &str = "SE  CU SIMD.slot ";
    let [heading, list, legend] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(area);
    let (times, width) = (
        [shown.start, shown.end].map(|cycle| cycle.to_string()),
        usize::from(area.width).saturating_sub(LABELS.len()),
    );
    draw_lines(
        frame,
        heading,
        [Line::styled(spread(&format!("{LABELS}{}", times[0]), &times[1], area.width), HEADING)],
    );
    drawn.last_line = analysis.waves.len().saturating_sub(list.height.into());
    let lines = analysis.waves.iter().skip(scroll.min(drawn.last_line)).map(|wave| {
        let label = format!("{:>2} {:>3} {:>4}.{:<5}", wave.stream.engine, wave.cu, wave.simd, wave.slot);
        Line::from_iter([Span::raw(label)].into_iter().chain(lane(wave, &shown, width)))
    });
    draw_lines(frame, list, lines);
    let keys = State::ALL
        .into_iter()
        .flat_map(|state| [glyph(state), Span::styled(format!(" {}  ", state.name()), FAINT)]);
    draw_lines(frame, legend, [Line::from_iter(keys)]);
}

pub fn occupancy(area: Rect, analysis: &Analysis) -> Sheet {
    let (mut sheet, width) = (Sheet::new(area), usize::from(area.width).saturating_sub(GUTTER).max(2));
    let times = analysis
        .occupancy
        .iter()
        .map(|each| each.time)
        .chain(analysis.counter_events.iter().map(|each| each.time));
    let cycles = times.max().unwrap_or(0).saturating_add(1);
    let column = |time: u64| (u128::from(time) * width as u128 / u128::from(cycles)) as usize;
    let axis = [0, cycles / 2, cycles].map(count);
    sheet.heading("Waves on each shader engine, over cycles", "");
    for events in analysis.occupancy.chunk_by(|a, b| a.stream == b.stream).take(256) {
        let (mut most, Stream { engine, .. }) = (vec![Some(0.0_f64); width], events[0].stream);
        for (place, event) in events.iter().enumerate() {
            let until = events.get(place + 1).map_or(event.time, |next| next.time);
            most[column(event.time)..=column(until)]
                .iter_mut()
                .flatten()
                .for_each(|most| *most = most.max(event.waves.into()));
        }
        sheet.chart(&format!("SE {engine}"), &most, usize::from(area.height / 6).clamp(2, 6), format::count);
        sheet.axis(axis.clone(), width);
    }
    let mut counters = BTreeMap::<&str, Vec<Option<f64>>>::new();
    for event in &analysis.counter_events {
        *counters.entry(&event.name).or_insert_with(|| vec![None; width])[column(event.time)]
            .get_or_insert(0.0) += f64::from(event.value);
    }
    for (name, sums) in counters {
        sheet.heading(name, &format!("{} events", format::count(sums.iter().flatten().sum())));
        sheet.chart("events", &sums, 3, format::count);
        sheet.axis(axis.clone(), width);
    }
    sheet
}

pub fn warnings(area: Rect, analysis: &Analysis) -> Sheet {
    let mut sheet = Sheet::new(area);
    sheet.heading("Warnings", "");
    analysis.warnings.iter().for_each(|warning| sheet.text(&format!("! {warning}"), 0, WARNING));
    analysis.warnings.is_empty().then(|| sheet.remark("none"));
    sheet.heading("Kernels", "");
    analysis.kernels.iter().for_each(|name| sheet.text(name, 0, Style::new()));
    sheet
}
