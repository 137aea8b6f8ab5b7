//! The one table of keys, from which the hints and the help are made.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Quit,
    Help,
    Back,
    NextView,
    PreviousView,
    Move(isize),
    Details,
    SortBy(isize),
    Invert,
    Filter,
    Pause,
    SwitchSpan,
    Reset,
    Record,
}

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Plain(KeyCode),
    Control(char),
}

pub struct Binding {
    keys: &'static [(Key, Action)],
    pub label: &'static str,
    pub help: &'static str,
    /// For the bottom line, which shows as many as fit.
    pub hint: Option<&'static str>,
}

const fn key(character: char) -> Key {
    Key::Plain(KeyCode::Char(character))
}

const PAGE: isize = 10;

#[rustfmt::skip]
pub const BINDINGS: &[Binding] = {
    use Action::*;
    use Key::{Control, Plain};
    &[
        Binding { keys: &[(key('?'), Help)], label: "?", help: "this help", hint: Some("help") },
        Binding { keys: &[(key('q'), Quit), (Control('c'), Quit)], label: "q", help: "quit; also Ctrl-C", hint: Some("quit") },
        Binding {
            keys: &[(Plain(KeyCode::Tab), NextView), (Plain(KeyCode::BackTab), PreviousView)],
            label: "Tab", help: "kernels, API calls, ranges, notes, program output", hint: Some("view"),
        },
        Binding { keys: &[(key('w'), SwitchSpan)], label: "w", help: "the last 10 seconds, or the whole run", hint: Some("window") },
        Binding { keys: &[(key('r'), Record)], label: "r", help: "start or stop a recording, from the recent past", hint: Some("record") },
        Binding { keys: &[(key('/'), Filter)], label: "/", help: "filter by name", hint: Some("filter") },
        Binding {
            keys: &[(Plain(KeyCode::Left), SortBy(-1)), (Plain(KeyCode::Right), SortBy(1))],
            label: "←→", help: "choose the column to sort by", hint: Some("sort"),
        },
        Binding { keys: &[(key(' '), Pause)], label: "Space", help: "pause the view; a recording goes on", hint: Some("pause") },
        Binding { keys: &[(key('i'), Invert)], label: "i", help: "invert the order", hint: Some("invert") },
        Binding { keys: &[(Control('r'), Reset)], label: "Ctrl-R", help: "reset the screen's figures; reports keep all", hint: Some("reset") },
        Binding { keys: &[(Plain(KeyCode::Enter), Details)], label: "Enter", help: "details; in the output, type to the program", hint: Some("details") },
        Binding {
            keys: &[
                (Plain(KeyCode::Up), Move(-1)), (key('k'), Move(-1)), (Plain(KeyCode::Down), Move(1)), (key('j'), Move(1)),
                (Plain(KeyCode::PageUp), Move(-PAGE)), (Plain(KeyCode::PageDown), Move(PAGE)),
            ],
            label: "↑↓", help: "move; also j, k, PgUp and PgDn", hint: None,
        },
        Binding {
            keys: &[
                (key('g'), Move(isize::MIN)), (Plain(KeyCode::Home), Move(isize::MIN)),
                (key('G'), Move(isize::MAX)), (Plain(KeyCode::End), Move(isize::MAX)),
            ],
            label: "g G", help: "first or last line", hint: None,
        },
        Binding { keys: &[(Plain(KeyCode::Esc), Back)], label: "Esc", help: "go back, or clear the filter", hint: None },
    ]
};

pub fn action(event: KeyEvent) -> Option<Action> {
    let pressed = match event.code {
        KeyCode::Char(character) if event.modifiers.contains(KeyModifiers::CONTROL) => {
            Key::Control(character)
        }
        code => Key::Plain(code),
    };
    BINDINGS
        .iter()
        .flat_map(|binding| binding.keys)
        .find(|(key, _)| *key == pressed)
        .map(|&(_, action)| action)
}
