//! The screen of a process that is looked at from outside. A report has the same lines.

mod page;

use std::time::Duration;

use anyhow::Result;
use crossterm::event::{Event, KeyCode, KeyEventKind, MouseEventKind};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::Layout;
use ratatui::text::Line;
use tokio::signal::unix::{SignalKind, signal};

pub use self::page::Page;
use super::app::Ending;
use super::drawn::Drawn;
use super::keys::{self, Action, Key};
use super::terminal::{self, Screen};
use super::theme::Appearance;
use super::widgets::lines::spread;
use super::widgets::panel::Panel;
use super::widgets::style::{CURRENT_TAB, FAINT};
use crate::outside::{Look, Watcher};

const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_secs(1);

struct State<'a> {
    pid: u32,
    reason: Option<&'a str>,
    look: Option<Look>,
    has_ended: bool,
    is_paused: bool,
    shows_libraries: bool,
    scroll: usize,
    last_line: usize,
}

/// Shows a new look every second, until the user quits or a signal arrives. Returns the last one that was shown.
pub async fn run(
    watcher: &Watcher,
    pid: u32,
    reason: Option<&str>,
    appearance: Appearance,
) -> Result<(Ending, Option<Look>)> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut screen = Screen::open(appearance)?;
    let mut events = terminal::events();
    let mut state = State {
        pid,
        reason,
        look: None,
        has_ended: false,
        is_paused: false,
        shows_libraries: false,
        scroll: 0,
        last_line: 0,
    };
    let look_after = async |pause| {
        tokio::time::sleep(pause).await;
        watcher.look().await
    };
    let mut next_look = Box::pin(look_after(Duration::ZERO));
    let ending = loop {
        screen.draw(|frame| state.draw(frame))?;
        tokio::select! {
            _ = hangup.recv() => break Ending::Signal(libc::SIGHUP),
            _ = interrupt.recv() => break Ending::Signal(libc::SIGINT),
            _ = terminate.recv() => break Ending::Signal(libc::SIGTERM),
            event = events.recv() => {
                let Some(event) = event else { break Ending::Signal(libc::SIGHUP) };
                let was_paused = state.is_paused;
                if let Some(ending) = state.handle(event) {
                    break ending;
                }
                if was_paused && !state.is_paused {
                    next_look.set(look_after(Duration::ZERO));
                }
            }
            look = &mut next_look, if !state.is_paused && !state.has_ended => {
                state.has_ended = look.processes.is_empty();
                if !state.has_ended {
                    state.look = Some(look);
                }
                next_look.set(look_after(PAUSE_BETWEEN_LOOKS));
            }
        }
    };
    Ok((ending, state.look))
}

impl State<'_> {
    fn handle(&mut self, event: Event) -> Option<Ending> {
        let action = match event {
            Event::Key(key) if key.kind == KeyEventKind::Release => None,
            Event::Key(key) if Key::from(key) == Key::Plain(KeyCode::Char('u')) => {
                self.shows_libraries ^= true;
                None
            }
            Event::Key(key) => keys::find(keys::GLOBAL, key.into()),
            Event::Mouse(mouse) if mouse.kind == MouseEventKind::ScrollUp => Some(Action::Move(-3)),
            Event::Mouse(mouse) if mouse.kind == MouseEventKind::ScrollDown => Some(Action::Move(3)),
            _ => None,
        };
        match action? {
            Action::Quit => return Some(Ending::Quit),
            Action::Pause => self.is_paused ^= true,
            Action::Move(lines) => self.scroll = self.scroll.min(self.last_line).saturating_add_signed(lines),
            _ => {}
        }
        None
    }

    fn draw(&mut self, frame: &mut Frame<'_>) {
        let [top, body, _bottom_edge, bottom] =
            Layout::vertical([Length(1), Fill(1), Length(1), Length(1)]).areas(frame.area());
        let status = match self {
            Self { has_ended: true, .. } => "the process has ended ",
            Self { is_paused: true, .. } => "paused ",
            _ => "sampled every second ",
        };
        let title = format!(" rocmtop  process {}, from outside", self.pid);
        frame.render_widget(Line::styled(spread(&title, status, top.width), CURRENT_TAB), top);
        match &self.look {
            Some(look) => {
                let (columns, mut drawn) = (Panel::inside(body).width, Drawn::default());
                let page = Page { look, reason: self.reason, columns, shows_libraries: self.shows_libraries };
                page.sheet().draw(frame, body, self.scroll, &mut drawn);
                self.last_line = drawn.last_line;
            }
            None => Panel::new("").draw_with(frame, body, [Line::styled("Looking…", FAINT)]),
        }
        let frames = if self.shows_libraries { "own code only" } else { "libraries' frames" };
        let hints = format!("q quit  ↑↓ scroll  {} pause  u {frames}", keys::PAUSE.label);
        frame.render_widget(Line::styled(hints, FAINT), bottom);
    }
}
