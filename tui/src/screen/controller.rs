//! Routes keys and clicks to the dialog that is open, to the view that is shown, or to the global actions.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::drawn::Click;
use super::keys::{self, Action, Key};
use super::model::context::Context;
use super::model::figures::Figures;
use super::ui_state::{Mode, UiState, cycled, moved};
use super::view::{Availability, Effect, KERNELS, Reply, Shown, TIMELINE, View};
use super::views::{VIEWS, ViewEntry};

pub struct Controller {
    pub ui: UiState,
    /// There is one for each row of [`VIEWS`], in the same order.
    views: Vec<Box<dyn View>>,
    /// The index of the view that is shown.
    current: usize,
}

fn index_of(key: char) -> Option<usize> {
    VIEWS.iter().position(|entry| entry.key == key)
}

impl Controller {
    /// Begins with the view that has the key `first`.
    pub fn new(first: char) -> Self {
        let views = VIEWS.iter().map(|entry| (entry.create)()).collect();
        Self { ui: UiState::default(), views, current: index_of(first).unwrap_or(0) }
    }

    pub fn view(&self) -> &dyn View {
        &*self.views[self.current]
    }

    pub fn entry(&self) -> &'static ViewEntry {
        &VIEWS[self.current]
    }

    /// The views that have a tab.
    pub fn listed(&self, figures: &Figures, context: &Context) -> Vec<&'static ViewEntry> {
        let all = VIEWS.iter().zip(&self.views);
        all.filter(|(_, view)| view.availability(figures, context) == Availability::Listed)
            .map(|(entry, _)| entry)
            .collect()
    }

    pub fn update_view(&mut self, context: &Context) {
        self.views[self.current].update(context);
    }

    fn action_of(&self, event: KeyEvent) -> Option<Action> {
        let pressed = Key::from(event);
        keys::find(self.view().keys().iter().chain(keys::GLOBAL), pressed).or_else(|| {
            VIEWS.iter().find(|entry| keys::key(entry.key) == pressed).map(|entry| Action::Show(entry.key))
        })
    }

    pub fn handle_key(&mut self, event: KeyEvent, shown: Shown<'_>) -> Option<Effect> {
        let action = self.action_of(event);
        // In a dialog or a prompt, any key with Ctrl cancels.
        let code = if event.modifiers.contains(KeyModifiers::CONTROL) { KeyCode::Esc } else { event.code };
        // A key ends the mode, unless its arm below sets the mode again.
        match (std::mem::take(&mut self.ui.mode), code) {
            (Mode::Browsing, _) => return self.act(action?, shown),
            (mode @ (Mode::Help(_) | Mode::Details), _) if let Some(Action::Move(lines)) = action => {
                self.ui.mode = mode;
                self.scroll_dialog(lines, shown);
            }
            (Mode::Details, _) if let Some(action @ (Action::Trace | Action::TakeOperators)) = action => {
                return self.act(action, shown);
            }
            (Mode::AskingToQuit, KeyCode::Char('s')) => return Some(Effect::StopProgram),
            (Mode::AskingToQuit, KeyCode::Char('l')) => return Some(Effect::Quit),
            (Mode::AskingToQuit, KeyCode::Char('q')) if !shown.context.program_is_running => {
                return Some(Effect::Quit);
            }
            (Mode::AskingToQuit, KeyCode::Char(_)) => self.ui.mode = Mode::AskingToQuit,
            (Mode::AskingToInject(pid), KeyCode::Char('y')) => return Some(Effect::PickProcess(pid)),
            (Mode::Typing(line), KeyCode::Enter) => return Some(Effect::TypeLine(line)),
            (Mode::Filtering, KeyCode::Esc) => self.ui.filter.clear(),
            (Mode::Filtering, KeyCode::Enter) | (Mode::Typing(_), KeyCode::Esc) => {}
            (Mode::Filtering, code) => {
                edit(&mut self.ui.filter, code);
                self.ui.mode = Mode::Filtering;
            }
            (Mode::Typing(mut line), code) => {
                edit(&mut line, code);
                self.ui.mode = Mode::Typing(line);
            }
            (Mode::Help(_) | Mode::Details | Mode::AskingToQuit | Mode::AskingToInject(_), _) => {}
        }
        None
    }

    pub fn handle_mouse(&mut self, event: MouseEvent, shown: Shown<'_>) -> Option<Effect> {
        let step = match event.kind {
            MouseEventKind::Down(MouseButton::Left) => {
                return self.click(Position::new(event.column, event.row), shown);
            }
            MouseEventKind::ScrollUp => -1,
            MouseEventKind::ScrollDown => 1,
            _ => return None,
        };
        if self.ui.mode == Mode::Browsing {
            return self.act(self.view().wheel(step), shown);
        }
        self.scroll_dialog(step, shown);
        None
    }

    fn scroll_dialog(&mut self, lines: isize, shown: Shown<'_>) {
        match &mut self.ui.mode {
            Mode::Help(scroll) => *scroll = moved(*scroll, lines, shown.drawn.last_help_line),
            Mode::Details => self.ui.scroll_by(lines, shown.drawn.last_line),
            _ => {}
        }
    }

    /// Any click closes a dialog, and then only counts if it is on a tab or a hint.
    fn click(&mut self, position: Position, shown: Shown<'_>) -> Option<Effect> {
        let had_dialog = std::mem::take(&mut self.ui.mode) != Mode::Browsing;
        let (area, click) = shown.drawn.click_at(position)?;
        match click {
            Click::Action(action) => return self.act(*action, shown),
            _ if had_dialog => {}
            Click::Sort(column) => {
                self.ui.is_inverted = self.ui.sort == *column && !self.ui.is_inverted;
                self.ui.sort = *column;
            }
            Click::Row(name) if self.ui.selected.as_ref() == Some(name) => {
                return self.act(Action::Enter, shown);
            }
            Click::Row(name) => self.ui.selected = Some(name.clone()),
            Click::Line(line) if *line == self.ui.scroll => return self.act(Action::Enter, shown),
            Click::Line(line) => self.ui.scroll = *line,
            Click::Own(number) => self.views[self.current].click(*number, *area, position, shown),
        }
        None
    }

    fn act(&mut self, action: Action, shown: Shown<'_>) -> Option<Effect> {
        match self.views[self.current].act(action, &mut self.ui, shown) {
            Reply::Handled => None,
            Reply::Effect(effect) => Some(effect),
            Reply::Instead(other) => self.act_globally(other, shown),
            Reply::Unhandled => self.act_globally(action, shown),
        }
    }

    /// Does what an action means in a view that gives it no meaning of its own.
    fn act_globally(&mut self, action: Action, shown: Shown<'_>) -> Option<Effect> {
        let context = shown.context;
        let ui = &mut self.ui;
        match action {
            Action::Quit if context.program_is_running => ui.mode = Mode::AskingToQuit,
            Action::Quit => return Some(Effect::Quit),
            Action::Help => ui.mode = Mode::Help(0),
            Action::Back if ui.filter.is_empty() => return self.show(KERNELS, shown),
            Action::Back => ui.filter.clear(),
            Action::NextView => return self.show_neighbour(1, shown),
            Action::PreviousView => return self.show_neighbour(-1, shown),
            Action::Show(key) => return self.show(key, shown),
            Action::Move(lines) => ui.scroll_by(lines, shown.drawn.last_line),
            Action::NextGap(_) | Action::WorstGap => {
                let effect = self.show(TIMELINE, shown);
                self.views[self.current].act(Action::WorstGap, &mut self.ui, shown);
                return effect;
            }
            Action::Trace => ui.show_message(format!("t traces the selected kernel, in view {KERNELS}")),
            Action::TakeOperators if context.can_record => return Some(Effect::TakeOperators),
            Action::TakeOperators => ui.show_message("only a running program's operators can be taken"),
            Action::Invert => ui.is_inverted = !ui.is_inverted,
            Action::Filter => ui.mode = Mode::Filtering,
            Action::Pause => {
                ui.is_paused = !ui.is_paused;
                return Some(Effect::TogglePause);
            }
            Action::SwitchPeriod => {
                ui.period = ui.other_period();
                return Some(Effect::SwitchPeriod);
            }
            Action::Reset if context.is_over => {
                ui.show_message("the run is over, so a reset would leave nothing to show")
            }
            Action::Reset => {
                ui.is_paused = false;
                return Some(Effect::Reset);
            }
            Action::Record if context.can_record || context.recording.is_some() => {
                return Some(Effect::ToggleRecording);
            }
            Action::Record => ui.show_message("only a running program can be recorded"),
            Action::Enter | Action::Sideways(_) | Action::ZoomIn | Action::ZoomOut | Action::Own(_) => {}
        }
        None
    }

    fn show_neighbour(&mut self, step: isize, shown: Shown<'_>) -> Option<Effect> {
        let listed: Vec<_> =
            self.listed(shown.figures, shown.context).iter().map(|entry| entry.key).collect();
        self.show(cycled(&listed, self.entry().key, step), shown)
    }

    /// Switches to the view that has `key`, unless it is hidden.
    fn show(&mut self, key: char, shown: Shown<'_>) -> Option<Effect> {
        let index = index_of(key)?;
        if self.views[index].availability(shown.figures, shown.context) == Availability::Hidden {
            let ViewEntry { title, help, .. } = &VIEWS[index];
            self.ui.show_message(format!("{title} has nothing here; it shows {help}"));
            return None;
        }
        self.current = index;
        self.ui.selected = None;
        self.ui.scroll = 0;
        self.views[index].open(&mut self.ui)
    }
}

fn edit(text: &mut String, key: KeyCode) {
    match key {
        KeyCode::Char(character) => text.push(character),
        KeyCode::Backspace => _ = text.pop(),
        _ => {}
    }
}
