//! The screen of a thread trace, by itself or over the live one.

mod pages;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::path::Path;

use anyhow::Result;
use crossterm::event::{self, Event, KeyCode, KeyEventKind, MouseButton, MouseEventKind};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Position, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use rocmtop_recorder::text::{brief_name, printable};
use rocmtop_recorder::thread_trace::Analysis;

use self::pages::{Order, Page};
use super::drawn::{Click, Drawn};
use super::keys::{self, Action, Binding};
use super::terminal::Screen;
use super::theme::Appearance;
use super::ui_state::{cycled, moved};
use super::widgets::lines::{push_button, spread};
use super::widgets::style::{CURRENT_TAB, FAINT, KEY, WARNING};

const KEYS: &[Binding] = &[keys::QUIT, keys::BACK, keys::NEXT_VIEW, keys::MOVE, keys::SIDEWAYS, keys::ZOOM];
/// Zooming in stops once no more than this many cycles are shown.
const FEWEST_CYCLES: u64 = 64;

pub struct Inspector {
    title: String,
    analysis: Analysis,
    page: Page,
    order: Order,
    /// The selected instruction, or on the other pages how many lines they are scrolled.
    line: usize,
    /// How often the time that the page of waves shows has been halved.
    zoom: u32,
    first_cycle: u64,
    drawn: Drawn,
}

impl Inspector {
    /// The title is the first kernel's name, or else `path`.
    pub fn new(path: &Path, analysis: Analysis) -> Self {
        let title =
            analysis.kernels.first().map_or_else(|| path.display().to_string(), |name| brief_name(name));
        Self {
            title,
            analysis,
            page: Page::Instructions,
            order: Order::Latency,
            line: 0,
            zoom: 0,
            first_cycle: 0,
            drawn: Drawn::default(),
        }
    }

    fn cycles(&self) -> u64 {
        self.analysis.waves.iter().map(|wave| wave.end).max().unwrap_or(0).max(1)
    }

    fn cycles_shown(&self) -> u64 {
        self.cycles().div_ceil(1 << self.zoom)
    }

    /// Handles a key or a click. Returns false once the user has left.
    pub fn handle(&mut self, event: Event) -> bool {
        let action = match event {
            Event::Key(key) if key.kind == KeyEventKind::Release => None,
            Event::Key(key) if let KeyCode::Char(digit @ '0'..='9') = key.code => Some(Action::Show(digit)),
            Event::Key(key) => keys::find(KEYS, key.into()),
            Event::Mouse(mouse) => match mouse.kind {
                MouseEventKind::ScrollUp => Some(Action::Move(-1)),
                MouseEventKind::ScrollDown => Some(Action::Move(1)),
                MouseEventKind::Down(MouseButton::Left) => self.click(Position::new(mouse.column, mouse.row)),
                _ => None,
            },
            _ => None,
        };
        match action {
            Some(Action::Quit | Action::Back) => return false,
            Some(action) => self.act(action),
            None => {}
        }
        true
    }

    fn click(&mut self, position: Position) -> Option<Action> {
        match self.drawn.click_at(position)?.1 {
            Click::Action(action) => return Some(action),
            Click::Line(line) => self.line = line,
            _ => {}
        }
        None
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Show(key) => {
                if let Some(page) = Page::ALL.into_iter().find(|page| page.key() == key) {
                    self.turn_to(page);
                }
            }
            Action::NextView => self.turn_to(cycled(&Page::ALL, self.page, 1)),
            Action::PreviousView => self.turn_to(cycled(&Page::ALL, self.page, -1)),
            Action::Move(lines) => self.line = moved(self.line, lines, self.drawn.last_line),
            Action::Sideways(step) if self.page == Page::Instructions => {
                self.sort(cycled(&Order::ALL, self.order, step))
            }
            Action::Sideways(step) => {
                let quarter = self.cycles_shown().div_ceil(4) as i64;
                self.first_cycle = self.first_cycle.saturating_add_signed(step as i64 * quarter);
            }
            Action::ZoomIn if self.cycles_shown() > FEWEST_CYCLES => self.zoom_to(self.zoom + 1),
            Action::ZoomOut => self.zoom_to(self.zoom.saturating_sub(1)),
            _ => {}
        }
        self.first_cycle = self.first_cycle.min(self.cycles() - self.cycles_shown());
    }

    fn turn_to(&mut self, page: Page) {
        self.page = page;
        self.line = 0;
    }

    /// Zooms around the middle of what is shown.
    fn zoom_to(&mut self, zoom: u32) {
        let middle = self.first_cycle + self.cycles_shown() / 2;
        self.zoom = zoom;
        self.first_cycle = middle.saturating_sub(self.cycles_shown() / 2);
    }

    fn sort(&mut self, order: Order) {
        self.order = order;
        self.line = 0;
        self.analysis
            .instructions
            .sort_by_key(|each| (Reverse(order.weight(each.cost)), each.code_object, each.address));
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        self.drawn.begin_frame();
        let has_warning = !self.analysis.warnings.is_empty() && self.page != Page::Warnings;
        let [top, tabs, body, _bottom_edge, warning, bottom] = Layout::vertical([
            Length(1),
            Length(1),
            Fill(1),
            Length(1),
            Length(has_warning.into()),
            Length(1),
        ])
        .areas(frame.area());
        self.draw_header(frame, top);
        self.draw_tabs(frame, tabs);
        self.draw_page(frame, body);
        if let Some(first) = self.analysis.warnings.first() {
            frame.render_widget(Line::styled(format!("! {}", printable(first)), WARNING), warning);
        }
        let own_hints = match self.page {
            Page::Instructions => "  ←→ sort",
            Page::Waves => "  + - zoom  ←→ scroll",
            _ => "",
        };
        frame.render_widget(Line::styled(format!("q leave  Tab page  ↑↓ move{own_hints}"), FAINT), bottom);
    }

    fn draw_header(&self, frame: &mut Frame<'_>, area: Rect) {
        let name = " thread trace ".bold().reversed();
        let chip = self.analysis.generation.map_or(String::new(), |generation| format!("gfx{generation}  "));
        let facts = format!("  {chip}{} waves  in cycles", self.analysis.waves.len());
        let title = spread(&self.title, &facts, area.width.saturating_sub(name.width() as u16 + 1));
        frame.render_widget(Line::from(vec![name, Span::raw(format!(" {title}"))]), area);
    }

    fn draw_tabs(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let mut line = Line::default();
        for page in Page::ALL {
            let style = if page == self.page { CURRENT_TAB } else { Style::new() };
            let spans =
                [Span::styled(format!("{} ", page.key()), KEY), Span::styled(format!("{page:?}"), style)];
            push_button(&mut line, spans, Action::Show(page.key()), area, &mut self.drawn);
            line.push_span("  ");
        }
        frame.render_widget(line, area);
    }

    fn draw_page(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let cycles = self.first_cycle..self.first_cycle + self.cycles_shown();
        let Self { analysis, drawn, .. } = self;
        match self.page {
            Page::Instructions => {
                pages::draw_instructions(frame, area, analysis, self.order, self.line, drawn)
            }
            Page::Categories => pages::categories(area, analysis).draw(frame, area, self.line, drawn),
            Page::Waves => pages::draw_waves(frame, area, analysis, cycles, self.line, drawn),
            Page::Occupancy => pages::occupancy(area, analysis).draw(frame, area, self.line, drawn),
            Page::Warnings => pages::warnings(area, analysis).draw(frame, area, self.line, drawn),
        }
    }
}

/// Shows the trace by itself, until the user leaves.
pub fn run(mut inspector: Inspector, appearance: Appearance) -> Result<()> {
    let mut screen = Screen::open(appearance)?;
    loop {
        screen.draw(|frame| inspector.draw(frame))?;
        if !inspector.handle(event::read()?) {
            return Ok(());
        }
    }
}
