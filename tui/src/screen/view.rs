//! The trait that every view implements, and the types through which a view talks to the rest of the screen.

use std::sync::Arc;

use ratatui::Frame;
use ratatui::layout::{Position, Rect};

use super::drawn::Drawn;
use super::keys::{self, Action, Binding};
use super::model::code::Topic;
use super::model::context::Context;
use super::model::figures::Figures;
use super::ui_state::UiState;

// A view is identified by its key. These are the ones that other parts of the screen lead to.
pub const KERNELS: char = '1';
pub const IDLE: char = '2';
pub const CODE: char = 'f';
pub const NOW: char = '3';
pub const TIMELINE: char = '4';
pub const GPUS: char = '8';

/// Everything that a view draws from.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub ui: &'a UiState,
    pub figures: &'a Figures,
    pub context: &'a Context,
}

/// What is on the screen when a key is pressed.
#[derive(Clone, Copy)]
pub struct Shown<'a> {
    pub figures: &'a Figures,
    pub context: &'a Context,
    pub drawn: &'a Drawn,
}

/// Something that a key asks of the world outside the screen. The app carries it out.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    Quit,
    StopProgram,
    TogglePause,
    SwitchPeriod,
    Reset,
    ToggleRecording,
    TypeLine(String),
    FetchTimeline,
    PickProcess(u32),
    TraceKernel(Arc<str>),
    TakeOperators,
}

/// A view's answer to an action.
pub enum Reply {
    /// The action has no special meaning in this view, so the controller handles it.
    Unhandled,
    Handled,
    Effect(Effect),
    /// The controller handles this other action in its place.
    Instead(Action),
}

/// The costly data, which is worked out only while a view that needs it is shown.
#[derive(Default)]
pub struct Needs {
    /// How many of the kernels with the most time must be in the figures.
    pub kernels: usize,
    /// The kernel for [`Context::kernel_details`].
    pub kernel_details: Option<Arc<str>>,
    /// The topic for [`Context::code_figures`].
    pub code: Option<Topic>,
    pub timeline: bool,
    pub gpu_processes: bool,
}

/// Whether a view can be reached.
#[derive(Clone, Copy, PartialEq)]
pub enum Availability {
    /// It has a tab.
    Listed,
    /// It has no tab, but its key opens it, because it explains how to get the data that it lacks.
    ByKeyOnly,
    Hidden,
}

impl Availability {
    pub fn listed_if(has_content: bool) -> Self {
        if has_content { Self::Listed } else { Self::Hidden }
    }
}

/// One page of the screen. Only `draw` is required: by default a view is always listed, and scrolls.
pub trait View {
    /// Draws the view between the tab bar and the bottom line, as [panels](super::widgets::panel). To scroll, it sets [`Drawn::last_line`], as a
    /// [`super::widgets::sheet::Sheet`] does.
    fn draw(&self, frame: &mut Frame<'_>, area: Rect, scene: Scene<'_>, drawn: &mut Drawn);

    fn availability(&self, _figures: &Figures, _context: &Context) -> Availability {
        Availability::Listed
    }

    /// The keys that work only in this view, or that mean something else here. The help lists them.
    fn keys(&self) -> &'static [Binding] {
        &[]
    }

    /// The bindings for the bottom line, after those for help and quitting. It shows as many as fit.
    fn hints(&self) -> Vec<Binding> {
        [&[keys::NEXT_VIEW, keys::PERIOD, keys::RECORD, keys::PAUSE, keys::MOVE, keys::BACK], self.keys()]
            .concat()
    }

    /// Handles an action, of one of its own keys or of a global one.
    fn act(&mut self, _action: Action, _ui: &mut UiState, _shown: Shown<'_>) -> Reply {
        Reply::Unhandled
    }

    /// The action of turning the mouse wheel by one step, where a positive `step` is downwards.
    fn wheel(&self, step: isize) -> Action {
        Action::Move(step)
    }

    /// Handles a click at `position` in an `area` that `draw` registered as [`super::drawn::Click::Own`].
    fn click(&mut self, _number: usize, _area: Rect, _position: Position, _shown: Shown<'_>) {}

    /// This is called when the user switches to the view.
    fn open(&mut self, _ui: &mut UiState) -> Option<Effect> {
        None
    }

    /// This is called before each frame, once the context is up to date.
    fn update(&mut self, _context: &Context) {}

    /// Says which costly data the next frame takes. `last` has the figures of the frame before.
    fn needs(&self, _ui: &UiState, _last: &Figures) -> Needs {
        Needs::default()
    }

    /// Whether it has something to show before any probe has reported. If not, an explanation takes its
    /// place.
    fn works_without_probes(&self) -> bool {
        false
    }

    /// Whether it lists the warnings itself, so that the line with the first of them is left out.
    fn lists_warnings(&self) -> bool {
        false
    }
}
