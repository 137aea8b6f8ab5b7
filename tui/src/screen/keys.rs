//! Key bindings, and those that work in every view. A view lists its own in its file.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

/// What a key asks for. The view that is shown handles it if it wants to, and otherwise the controller does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Quit,
    Help,
    Back,
    NextView,
    PreviousView,
    /// Show the view that has this key.
    Show(char),
    /// Move down by this many lines, or up if it is negative.
    Move(isize),
    /// Move right by this many steps, or left if it is negative.
    Sideways(isize),
    Enter,
    Invert,
    Filter,
    Pause,
    SwitchPeriod,
    Reset,
    Record,
    Trace,
    TakeOperators,
    ZoomIn,
    ZoomOut,
    /// Move this far through the timeline's list of the worst gaps.
    NextGap(isize),
    /// Go to the first of those gaps. No key is bound to this; other views send it to the timeline.
    WorstGap,
    /// A view's own key, which means nothing outside its file.
    Own(char),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Plain(KeyCode),
    Control(char),
}

impl From<KeyEvent> for Key {
    fn from(event: KeyEvent) -> Self {
        match event.code {
            KeyCode::Char(character) if event.modifiers.contains(KeyModifiers::CONTROL) => {
                Self::Control(character)
            }
            code => Self::Plain(code),
        }
    }
}

pub const fn key(character: char) -> Key {
    Key::Plain(KeyCode::Char(character))
}

/// A few keys that belong together, with the words that describe them.
#[derive(Clone, Copy)]
pub struct Binding {
    /// A click on the hint does what the first of these does.
    pub keys: &'static [(Key, Action)],
    /// How the hint and the help write the keys.
    pub label: &'static str,
    /// A word or two for the bottom line.
    pub hint: &'static str,
    /// A line for the help and the manual page.
    pub help: &'static str,
}

impl Binding {
    /// The same keys, described as they work in one view.
    pub const fn meaning(self, hint: &'static str, help: &'static str) -> Self {
        Self { hint, help, ..self }
    }
}

/// Looks up a key. The first binding that has it counts.
pub fn find<'a>(bindings: impl IntoIterator<Item = &'a Binding>, pressed: Key) -> Option<Action> {
    let mut keys = bindings.into_iter().flat_map(|binding| binding.keys);
    keys.find(|(key, _)| *key == pressed).map(|&(_, action)| action)
}

/// The keys that work in every view, in the order of the help.
pub const GLOBAL: &[Binding] = &[
    HELP, QUIT, NEXT_VIEW, PERIOD, RECORD, FILTER, PAUSE, INVERT, RESET, MOVE, NEXT_GAP, TRACE, OPERATORS,
    BACK,
];

const LINES_PER_PAGE: isize = 10;

pub const HELP: Binding = Binding {
    keys: &[(key('?'), Action::Help)],
    label: "?",
    hint: "help",
    help: "this help, with the words of the view",
};

pub const QUIT: Binding = Binding {
    keys: &[(key('q'), Action::Quit), (Key::Control('c'), Action::Quit)],
    label: "q",
    hint: "quit",
    help: "quit; also Ctrl-C",
};

pub const NEXT_VIEW: Binding = Binding {
    keys: &[
        (Key::Plain(KeyCode::Tab), Action::NextView),
        (Key::Plain(KeyCode::BackTab), Action::PreviousView),
    ],
    label: "Tab",
    hint: "view",
    help: "the next view; also the view's own key, or a click",
};

pub const PERIOD: Binding = Binding {
    keys: &[(key('w'), Action::SwitchPeriod)],
    label: "w",
    hint: "window",
    help: "the last 10 seconds, or the whole run",
};

pub const RECORD: Binding = Binding {
    keys: &[(key('r'), Action::Record)],
    label: "r",
    hint: "record",
    help: "start or stop a recording, with the recent history",
};

pub const FILTER: Binding =
    Binding { keys: &[(key('/'), Action::Filter)], label: "/", hint: "filter", help: "filter by name" };

pub const PAUSE: Binding = Binding {
    keys: &[(key(' '), Action::Pause)],
    label: "Space",
    hint: "pause",
    help: "pause the view; a recording goes on",
};

pub const INVERT: Binding = Binding {
    keys: &[(key('i'), Action::Invert)],
    label: "i",
    hint: "invert",
    help: "invert the order of tables",
};

pub const RESET: Binding = Binding {
    keys: &[(Key::Control('r'), Action::Reset)],
    label: "Ctrl-R",
    hint: "reset",
    help: "reset the screen's figures; reports keep all",
};

pub const MOVE: Binding = Binding {
    keys: &[
        (Key::Plain(KeyCode::Down), Action::Move(1)),
        (key('j'), Action::Move(1)),
        (Key::Plain(KeyCode::Up), Action::Move(-1)),
        (key('k'), Action::Move(-1)),
        (Key::Plain(KeyCode::PageDown), Action::Move(LINES_PER_PAGE)),
        (Key::Plain(KeyCode::PageUp), Action::Move(-LINES_PER_PAGE)),
        (Key::Plain(KeyCode::Home), Action::Move(isize::MIN)),
        (key('g'), Action::Move(isize::MIN)),
        (Key::Plain(KeyCode::End), Action::Move(isize::MAX)),
        (key('G'), Action::Move(isize::MAX)),
    ],
    label: "↑↓",
    hint: "move",
    help: "move; also j, k, PgUp, PgDn, g and G",
};

pub const NEXT_GAP: Binding = Binding {
    keys: &[(key('n'), Action::NextGap(1)), (key('N'), Action::NextGap(-1))],
    label: "n N",
    hint: "worst gap",
    help: "the worst gap on the timeline, and the next",
};

pub const TRACE: Binding = Binding {
    keys: &[(key('t'), Action::Trace)],
    label: "t",
    hint: "trace",
    help: "take a thread trace of the selected kernel",
};

pub const OPERATORS: Binding = Binding {
    keys: &[(key('o'), Action::TakeOperators)],
    label: "o",
    hint: "shapes",
    help: "take operators with their shapes, for 3 seconds",
};

pub const BACK: Binding = Binding {
    keys: &[(Key::Plain(KeyCode::Esc), Action::Back)],
    label: "Esc",
    hint: "back",
    help: "go back, or clear the filter",
};

// The remaining bindings work only in the views that list them, each with its own `meaning`.

pub const ENTER: Binding =
    Binding { keys: &[(Key::Plain(KeyCode::Enter), Action::Enter)], label: "Enter", hint: "", help: "" };

pub const SIDEWAYS: Binding = Binding {
    keys: &[
        (Key::Plain(KeyCode::Right), Action::Sideways(1)),
        (key('l'), Action::Sideways(1)),
        (Key::Plain(KeyCode::Left), Action::Sideways(-1)),
        (key('h'), Action::Sideways(-1)),
    ],
    label: "←→",
    hint: "",
    help: "",
};

pub const ZOOM: Binding = Binding {
    keys: &[(key('+'), Action::ZoomIn), (key('='), Action::ZoomIn), (key('-'), Action::ZoomOut)],
    label: "+ -",
    hint: "",
    help: "",
};

pub const SWITCH_LIBRARIES: Action = Action::Own('u');

pub const LIBRARIES: Binding = Binding {
    keys: &[(key('u'), SWITCH_LIBRARIES)],
    label: "u",
    hint: "libraries",
    help: "unfold or fold the frames of libraries",
};
