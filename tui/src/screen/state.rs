//! What the user has chosen, and how keys change it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::figures::{Context, Figures};
use super::keys::{self, Action};
use super::rows::{self, Column, Row};

const MESSAGE_TIME: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    #[default]
    Kernels,
    Api,
    Ranges,
    Steps,
    Notes,
    Output,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Span {
    #[default]
    Window,
    Whole,
}

impl Span {
    pub fn other(self) -> Self {
        if self == Self::Window { Self::Whole } else { Self::Window }
    }
}

/// What takes the next key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Browsing,
    Help,
    Details,
    Filtering,
    /// A line for the program's standard input.
    Typing(String),
    AskingToQuit,
}

/// What a key asks of the world outside the view.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    Quit,
    StopProgram,
    Pause,
    SwitchSpan,
    Reset,
    Record,
    Type(String),
}

#[derive(Default)]
pub struct State {
    pub view: View,
    pub mode: Mode,
    pub span: Span,
    pub sort: Column,
    pub inverted: bool,
    pub filter: String,
    pub paused: bool,
    /// By name, so that it follows its row through re-sorting.
    selected: Option<Arc<str>>,
    /// In the notes and the steps, lines from the top; in the output, from the bottom.
    pub scroll: usize,
    message: Option<(String, Instant)>,
}

impl State {
    pub fn tell(&mut self, message: impl Into<String>) {
        self.message = Some((message.into(), Instant::now()));
    }

    pub fn forget_message(&mut self) {
        self.message = None;
    }

    pub fn message(&self) -> Option<&str> {
        self.message
            .as_ref()
            .filter(|(_, since)| since.elapsed() < MESSAGE_TIME)
            .map(|(message, _)| message.as_str())
    }

    pub fn selected_place(&self, rows: &[Row]) -> usize {
        self.selected.as_ref().and_then(|name| rows.iter().position(|row| row.name == *name)).unwrap_or(0)
    }

    pub fn press(&mut self, key: KeyEvent, figures: &Figures, context: &Context) -> Option<Effect> {
        let is_control = key.modifiers.contains(KeyModifiers::CONTROL);
        let code = if is_control && self.mode != Mode::Browsing { KeyCode::Esc } else { key.code };
        match (std::mem::take(&mut self.mode), code) {
            (Mode::Browsing, _) => return self.act(keys::action(key)?, figures, context),
            (Mode::AskingToQuit, KeyCode::Char('s')) => return Some(Effect::StopProgram),
            (Mode::AskingToQuit, KeyCode::Char('l')) => return Some(Effect::Quit),
            (Mode::AskingToQuit, KeyCode::Char('q')) if !context.program_is_running => {
                return Some(Effect::Quit);
            }
            (Mode::AskingToQuit, KeyCode::Char(_)) => self.mode = Mode::AskingToQuit,
            (Mode::Typing(line), KeyCode::Enter) => return Some(Effect::Type(line)),
            (Mode::Filtering, KeyCode::Esc) => self.filter.clear(),
            (Mode::Filtering, KeyCode::Enter) | (Mode::Typing(_), KeyCode::Esc) => {}
            (Mode::Filtering, code) => {
                edit(&mut self.filter, code);
                self.mode = Mode::Filtering;
            }
            (Mode::Typing(mut line), code) => {
                edit(&mut line, code);
                self.mode = Mode::Typing(line);
            }
            (Mode::Help | Mode::Details | Mode::AskingToQuit, _) => {}
        }
        None
    }

    fn act(&mut self, action: Action, figures: &Figures, context: &Context) -> Option<Effect> {
        match action {
            Action::Quit if context.program_is_running => self.mode = Mode::AskingToQuit,
            Action::Quit => return Some(Effect::Quit),
            Action::Help => self.mode = Mode::Help,
            Action::Back if self.filter.is_empty() => self.show(View::Kernels),
            Action::Back => self.filter.clear(),
            Action::NextView => self.show(next_of(&views(figures, context), self.view, 1)),
            Action::PreviousView => self.show(next_of(&views(figures, context), self.view, -1)),
            Action::Move(lines) => self.move_by(lines, figures, context),
            Action::Details if self.view == View::Output => {
                self.mode =
                    if context.program_is_running { Mode::Typing(String::new()) } else { Mode::Browsing };
            }
            Action::Details => {
                self.move_by(0, figures, context);
                self.mode = if self.selected.is_some() { Mode::Details } else { Mode::Browsing };
            }
            Action::SortBy(step) => self.sort = next_of(Column::of(self.view), self.sort, step),
            Action::Invert => self.inverted = !self.inverted,
            Action::Filter => self.mode = Mode::Filtering,
            Action::Pause => {
                self.paused = !self.paused;
                return Some(Effect::Pause);
            }
            Action::SwitchSpan => {
                self.span = self.span.other();
                return Some(Effect::SwitchSpan);
            }
            Action::Reset if context.is_over => {
                self.tell("the run is over, so a reset would leave nothing to show")
            }
            Action::Reset => {
                self.paused = false;
                return Some(Effect::Reset);
            }
            Action::Record if context.can_record || context.recording.is_some() => {
                return Some(Effect::Record);
            }
            Action::Record => self.tell("only a running program can be recorded"),
        }
        None
    }

    fn show(&mut self, view: View) {
        (self.view, self.selected, self.scroll) = (view, None, 0);
        if !Column::of(view).contains(&self.sort) {
            self.sort = Column::default();
        }
    }

    fn move_by(&mut self, lines: isize, figures: &Figures, context: &Context) {
        let moved = |from: usize, by: isize, count: usize| {
            from.saturating_add_signed(by).min(count.saturating_sub(1))
        };
        match self.view {
            View::Output => {
                self.scroll =
                    moved(self.scroll, lines.saturating_neg(), context.output.as_ref().map_or(0, Vec::len))
            }
            View::Steps => {
                self.scroll = moved(
                    self.scroll,
                    lines,
                    figures.summary.steps.as_ref().map_or(0, |steps| steps.kernels.len()),
                )
            }
            View::Notes => {
                self.scroll = moved(
                    self.scroll,
                    lines,
                    figures.summary.warnings.len() + figures.summary.processes.len(),
                )
            }
            view => {
                let rows = rows::visible(view, self, &figures.summary);
                self.selected = rows
                    .get(moved(self.selected_place(&rows), lines, rows.len()))
                    .map(|row| row.name.clone());
            }
        }
    }
}

fn views(figures: &Figures, context: &Context) -> Vec<View> {
    let (steps, output) =
        (figures.summary.steps.as_ref().map(|_| View::Steps), context.output.as_ref().map(|_| View::Output));
    [View::Kernels]
        .into_iter()
        .chain(steps)
        .chain([View::Api, View::Ranges, View::Notes])
        .chain(output)
        .collect()
}

fn next_of<T: Copy + PartialEq>(all: &[T], current: T, step: isize) -> T {
    let place = all.iter().position(|&each| each == current).unwrap_or(0);
    all[(place as isize + step).rem_euclid(all.len() as isize) as usize]
}

fn edit(text: &mut String, key: KeyCode) {
    match key {
        KeyCode::Char(character) => text.push(character),
        KeyCode::Backspace => _ = text.pop(),
        _ => {}
    }
}
