//! The pages of a thread trace.

use std::collections::BTreeMap;
use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use rocmtop_recorder::report::percent;
use rocmtop_recorder::thread_trace::{Analysis, Cost, Instruction, State, WaveRow};

use crate::screen::drawn::Drawn;
use crate::screen::widgets::colours;
use crate::screen::widgets::format::{self, or_unknown};
use crate::screen::widgets::lines::{draw_lines, draw_list, spread};
use crate::screen::widgets::meters::bar;
use crate::screen::widgets::panel::Panel;
use crate::screen::widgets::sheet::{GUTTER, Sheet};
use crate::screen::widgets::style::{FAINT, WARNING};

/// The width of [`columns`].
const FIGURES_WIDTH: u16 = 37;
/// From this many columns on, each instruction has its source line beside it.
const WIDTH_FOR_SOURCE: u16 = 120;
const MAX_ENGINES: usize = 256;

/// A variant's name is its tab's title.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Page {
    Instructions,
    Categories,
    Waves,
    Occupancy,
    Warnings,
}

impl Page {
    pub const ALL: [Self; 5] =
        [Self::Instructions, Self::Categories, Self::Waves, Self::Occupancy, Self::Warnings];

    pub fn key(self) -> char {
        char::from(b'1' + self as u8)
    }
}

/// What the instructions are sorted by.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Latency,
    Stall,
    Idle,
    Address,
    Hits,
}

impl Order {
    pub const ALL: [Self; 5] = [Self::Latency, Self::Stall, Self::Idle, Self::Address, Self::Hits];

    /// The instruction with the highest weight comes first. Those of equal weight are in the order of their
    /// addresses.
    pub fn weight(self, cost: Cost) -> u64 {
        match self {
            Self::Latency => cost.latency,
            Self::Stall => cost.stall,
            Self::Idle => cost.idle,
            Self::Address => 0,
            Self::Hits => cost.hits,
        }
    }
}

fn count(value: u64) -> String {
    format::count(value as f64)
}

fn share(part: u64, all: u64) -> String {
    or_unknown(percent(part, all), format::percent)
}

fn columns([share, hits, latency, stall, idle]: [String; 5]) -> String {
    format!("{share:>7}{hits:>7}{latency:>9}{stall:>7}{idle:>7}")
}

fn cost_columns(Cost { hits, latency, stall, idle }: Cost, all_latency: u64) -> String {
    columns([share(latency, all_latency), count(hits), count(latency), count(stall), count(idle)])
}

fn titles(order: Order) -> String {
    let title = |text: &str, own: Order| if own == order { format!("▼{text}") } else { text.into() };
    columns([
        "Share".into(),
        title("Hits", Order::Hits),
        title("Latency", Order::Latency),
        title("Stall", Order::Stall),
        title("Idle", Order::Idle),
    ])
}

pub fn draw_instructions(
    frame: &mut Frame<'_>,
    area: Rect,
    analysis: &Analysis,
    order: Order,
    selected: usize,
    drawn: &mut Drawn,
) {
    let instructions = &analysis.instructions;
    let [upper, details] = Layout::vertical([Fill(1), Length(4)]).areas(area);
    let area = Panel::inside(upper);
    let shows_source =
        area.width >= WIDTH_FOR_SOURCE && instructions.iter().any(|each| each.source.is_some());
    let source_column = |text: &str| {
        if shows_source { format!(" {}", spread(text, "", area.width / 5)) } else { String::new() }
    };
    let arrow = if order == Order::Address { "▲" } else { " " };
    let title = format!("{arrow}Address Instruction ({})", instructions.len());
    Panel::new(title).right(source_column("Source") + &titles(order)).draw(frame, upper);

    let all_latency = analysis.latency();
    let line = |index: usize| {
        let Instruction { address, text, source, cost, .. } = &instructions[index];
        let file = source.as_deref().and_then(|source| source.rsplit('/').next()).unwrap_or_default();
        let figures = source_column(file) + &cost_columns(*cost, all_latency);
        Line::raw(spread(&format!("{address:#8x} {text}"), &figures, area.width))
    };
    let selected = draw_list(frame, area, instructions.len(), selected, drawn, line);
    let Some(Instruction { text, category, kernel, source, .. }) = instructions.get(selected) else { return };
    let facts = [
        format!("{text}  ({category})"),
        format!("in {}", kernel.as_deref().unwrap_or(format::UNKNOWN)),
        source.as_ref().map_or("no source line: compile with -g".into(), |source| format!("at {source}")),
    ];
    Panel::new("Selected").draw_with(
        frame,
        details,
        facts.map(|fact| Line::styled(format::fit(&fact, area.width.into()), FAINT)),
    );
}

pub fn categories(area: Rect, analysis: &Analysis) -> Sheet {
    let width = Panel::inside(area).width;
    let bar_width = width / 4;
    let row = |name: &str, part: u64, all: u64, figures: String| {
        let name = spread(name, " ", width.saturating_sub(bar_width + FIGURES_WIDTH));
        vec![
            Span::raw(name),
            bar(part as f64, all as f64, bar_width.into(), colours::NEUTRAL),
            Span::raw(figures),
        ]
    };
    let mut sheet = Sheet::new(area);
    sheet.heading("Time by category", &titles(Order::Latency));
    let all_latency = analysis.latency();
    for category in &analysis.categories {
        sheet.line(row(
            &category.name,
            category.cost.latency,
            all_latency,
            cost_columns(category.cost, all_latency),
        ));
    }
    sheet.heading("Wave states", &format!("{:>7}{:>30}", "Share", "Cycles"));
    let cycles_by_state = analysis.cycles_by_state();
    let all_cycles = cycles_by_state.iter().sum();
    for (state, cycles) in State::ALL.into_iter().zip(cycles_by_state) {
        let figures = format!("{:>7}{:>30}", share(cycles, all_cycles), count(cycles));
        sheet.line(row(state.name(), cycles, all_cycles, figures));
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

/// One wave over the cycles that are `shown`. Each column has the state in which the wave spent most of it.
fn wave_glyphs(wave: &WaveRow, shown: &Range<u64>, width: usize) -> Vec<Span<'static>> {
    let position = |cycle: u64| {
        (cycle.clamp(shown.start, shown.end) - shown.start) as f64 * width as f64
            / (shown.end - shown.start) as f64
    };
    // For each column, this has how much of it each state covers.
    let mut coverage = vec![[0.0; State::ALL.len()]; width];
    let mut start = wave.begin;
    for &(state, length) in &wave.states {
        let from = position(start);
        let to = position(start + length);
        start += length;
        let Some(state) = state else { continue };
        for (x, covered) in coverage.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
            covered[state as usize] += to.min(x as f64 + 1.0) - from.max(x as f64);
        }
    }
    let main_glyph = |covered: [f64; State::ALL.len()]| {
        let present = State::ALL.into_iter().zip(covered).filter(|&(_, part)| part > 0.0);
        present.max_by(|(_, a), (_, b)| a.total_cmp(b)).map_or(Span::raw(" "), |(state, _)| glyph(state))
    };
    coverage.into_iter().map(main_glyph).collect()
}

pub fn draw_waves(
    frame: &mut Frame<'_>,
    area: Rect,
    analysis: &Analysis,
    shown: Range<u64>,
    scroll: usize,
    drawn: &mut Drawn,
) {
    const LABELS: &str = "SE  CU SIMD.slot ";
    let area = Panel::new("Waves, over cycles").draw(frame, area);
    let [top, list, legend] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(area);
    let width = usize::from(area.width).saturating_sub(LABELS.len());
    draw_lines(
        frame,
        top,
        [Line::styled(
            spread(&format!("{LABELS}{}", shown.start), &shown.end.to_string(), area.width),
            FAINT,
        )],
    );
    drawn.last_line = analysis.waves.len().saturating_sub(list.height.into());
    let lines = analysis.waves.iter().skip(scroll.min(drawn.last_line)).map(|wave| {
        let mut line =
            Line::raw(format!("{:>2} {:>3} {:>4}.{:<5}", wave.stream.engine, wave.cu, wave.simd, wave.slot));
        line.extend(wave_glyphs(wave, &shown, width));
        line
    });
    draw_lines(frame, list, lines);
    let entries = State::ALL
        .into_iter()
        .flat_map(|state| [glyph(state), Span::styled(format!(" {}  ", state.name()), FAINT)]);
    draw_lines(frame, legend, [Line::from_iter(entries)]);
}

/// Charts of the waves on each shader engine, and of the counters in the trace.
pub fn occupancy(area: Rect, analysis: &Analysis) -> Sheet {
    let width = usize::from(Panel::inside(area).width).saturating_sub(GUTTER).max(2);
    let times = analysis
        .occupancy
        .iter()
        .map(|event| event.time)
        .chain(analysis.counter_events.iter().map(|event| event.time));
    let cycles = times.max().unwrap_or(0).saturating_add(1);
    let column = |time: u64| (u128::from(time) * width as u128 / u128::from(cycles)) as usize;
    let axis = [0, cycles / 2, cycles].map(count);

    let mut sheet = Sheet::new(area);
    sheet.heading("Waves on each shader engine, over cycles", "");
    for events in analysis.occupancy.chunk_by(|a, b| a.stream == b.stream).take(MAX_ENGINES) {
        let mut peaks = vec![Some(0.0_f64); width];
        for (index, event) in events.iter().enumerate() {
            let until = events.get(index + 1).map_or(event.time, |next| next.time);
            for peak in peaks[column(event.time)..=column(until)].iter_mut().flatten() {
                *peak = peak.max(event.waves.into());
            }
        }
        let height = usize::from(area.height / 6).clamp(2, 6);
        sheet.chart(&format!("SE {}", events[0].stream.engine), &peaks, height, format::count);
        sheet.axis(axis.clone(), width);
    }
    let mut counters = BTreeMap::<&str, Vec<Option<f64>>>::new();
    for event in &analysis.counter_events {
        let sums = counters.entry(&event.name).or_insert_with(|| vec![None; width]);
        *sums[column(event.time)].get_or_insert(0.0) += f64::from(event.value);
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
    for warning in &analysis.warnings {
        sheet.text(&format!("! {warning}"), 0, WARNING);
    }
    if analysis.warnings.is_empty() {
        sheet.remark("none");
    }
    sheet.heading("Kernels", "");
    for name in &analysis.kernels {
        sheet.text(name, 0, Style::new());
    }
    sheet
}
