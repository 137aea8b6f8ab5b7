//! The one table of keys, from which the hints, the help and the manual page are made.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::state::View;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Quit,
    Help,
    Back,
    NextView,
    PreviousView,
    Show(View),
    Move(isize),
    Sideways(isize),
    Details,
    Invert,
    Filter,
    Pause,
    SwitchSpan,
    Reset,
    Record,
    Trace,
    Zoom { closer: bool },
    NextGap(isize),
    NextEvent { forwards: bool },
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
    /// For the bottom line, which shows as many as fit: of tables, of the timeline, and of the other views.
    hints: [&'static str; 3],
}

impl Binding {
    /// With what a click on it does.
    pub fn hint(&self, view: View) -> Option<(&'static str, Action)> {
        let hint = self.hints[if view.is_table() {
            0
        } else if view == View::Timeline {
            1
        } else {
            2
        }];
        (!hint.is_empty()).then_some((hint, self.keys[0].1))
    }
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
        Binding { keys: &[(key('?'), Help)], label: "?", help: "this help", hints: ["help"; 3] },
        Binding { keys: &[(key('q'), Quit), (Control('c'), Quit)], label: "q", help: "quit; also Ctrl-C", hints: ["quit"; 3] },
        Binding {
            keys: &[(Plain(KeyCode::Tab), NextView), (Plain(KeyCode::BackTab), PreviousView)],
            label: "Tab", help: "the next view; also its number, or a click", hints: ["view", "", "view"],
        },
        Binding { keys: &[(key('w'), SwitchSpan)], label: "w", help: "the last 10 seconds, or the whole run or timeline", hints: ["window", "", "window"] },
        Binding { keys: &[(key('r'), Record)], label: "r", help: "start or stop a recording, from the recent past", hints: ["record", "", "record"] },
        Binding { keys: &[(key('/'), Filter)], label: "/", help: "filter by name", hints: ["filter", "", ""] },
        Binding {
            keys: &[
                (Plain(KeyCode::Right), Sideways(1)), (key('l'), Sideways(1)),
                (Plain(KeyCode::Left), Sideways(-1)), (key('h'), Sideways(-1)),
            ],
            label: "←→", help: "choose the column to sort by; scroll the timeline", hints: ["sort", "scroll", ""],
        },
        Binding {
            keys: &[(key('+'), Zoom { closer: true }), (key('='), Zoom { closer: true }), (key('-'), Zoom { closer: false })],
            label: "+ -", help: "zoom the timeline; also the wheel", hints: ["", "zoom", ""],
        },
        Binding {
            keys: &[(key('n'), NextGap(1)), (key('N'), NextGap(-1))],
            label: "n N", help: "the worst gap on the timeline, and the next", hints: ["", "worst gap", ""],
        },
        Binding {
            keys: &[(key('.'), NextEvent { forwards: true }), (key(','), NextEvent { forwards: false })],
            label: ", .", help: "the timeline's previous or next event", hints: ["", "event", ""],
        },
        Binding { keys: &[(key(' '), Pause)], label: "Space", help: "pause the view; fetch a newer timeline", hints: ["pause", "newer", "pause"] },
        Binding { keys: &[(key('i'), Invert)], label: "i", help: "invert the order", hints: ["invert", "", ""] },
        Binding { keys: &[(Control('r'), Reset)], label: "Ctrl-R", help: "reset the screen's figures; reports keep all", hints: ["reset", "", ""] },
        Binding { keys: &[(Plain(KeyCode::Enter), Details)], label: "Enter", help: "details; in the output, type to the program", hints: ["details", "", ""] },
        Binding {
            keys: &[
                (Plain(KeyCode::Down), Move(1)), (key('j'), Move(1)), (Plain(KeyCode::Up), Move(-1)), (key('k'), Move(-1)),
                (Plain(KeyCode::PageUp), Move(-PAGE)), (Plain(KeyCode::PageDown), Move(PAGE)),
                (key('g'), Move(isize::MIN)), (Plain(KeyCode::Home), Move(isize::MIN)),
                (key('G'), Move(isize::MAX)), (Plain(KeyCode::End), Move(isize::MAX)),
            ],
            label: "↑↓", help: "move; also j, k, PgUp, PgDn, g and G", hints: ["", "row", "move"],
        },
                Binding {
            keys: &[(key('t'), Trace), (key('c'), Show(View::Counters))],
            label: "t c", help: "trace a kernel's next dispatch; hardware counters", hints: [""; 3],
        },
        Binding { keys: &[(Plain(KeyCode::Esc), Back)], label: "Esc", help: "go back, or clear the filter", hints: ["", "", "back"] },
    ]
};

pub fn action(event: KeyEvent) -> Option<Action> {
    let pressed = match event.code {
        KeyCode::Char(character) if event.modifiers.contains(KeyModifiers::CONTROL) => {
            Key::Control(character)
        }
        KeyCode::Char(digit @ '0'..='9') => {
            return View::ALL.into_iter().find(|view| view.digit() == Some(digit)).map(Action::Show);
        }
        code => Key::Plain(code),
    };
    BINDINGS
        .iter()
        .flat_map(|binding| binding.keys)
        .find(|(key, _)| *key == pressed)
        .map(|&(_, action)| action)
}
