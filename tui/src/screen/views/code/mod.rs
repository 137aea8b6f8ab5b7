//! The Code view: the whole run's GPU time or idle time by the code that caused it, as a flame graph or as lists.

mod pages;

use crossterm::event::KeyCode;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Margin, Position, Rect};
use rocmtop_protocol::FrameKind;

use crate::screen::drawn::Drawn;
use crate::screen::keys::{self, Action, Binding, Key, key};
use crate::screen::model::code::graph::Item;
use crate::screen::model::code::{CodeFigures, HotRow, Topic, Weight};
use crate::screen::model::context::Context;
use crate::screen::model::figures::Figures;
use crate::screen::panels::flame;
use crate::screen::panels::flame_cursor::{Flame, FlameCursor};
use crate::screen::panels::hot_rows::HotList;
use crate::screen::ui_state::{UiState, cycled, moved};
use crate::screen::view::{Availability, Effect, Needs, Reply, Scene, Shown, View};

const NEXT_PAGE: Action = Action::Own('v');
const SWITCH_WEIGHT: Action = Action::Own('b');

const PAGE: Binding = Binding {
    keys: &[(key('v'), NEXT_PAGE)],
    label: "v",
    hint: "lists",
    help: "the flame graph, the lines, or the operators",
};
const WEIGHT: Binding = Binding {
    keys: &[(key('b'), SWITCH_WEIGHT)],
    label: "b",
    hint: "GPU/idle",
    help: "by GPU time, or by idle time",
};
const ZOOM_IN: Binding = keys::ENTER.meaning("zoom", "zoom to the frame, or find the row in the graph");
const ZOOM_OUT: Binding = Binding {
    keys: &[(Key::Plain(KeyCode::Backspace), Action::ZoomOut)],
    label: "Backspace",
    hint: "zoom out",
    help: "zoom out; also Esc",
};
const SIDEWAYS: Binding = keys::SIDEWAYS.meaning("frame", "the frame beside; ↑↓ its caller or callee");
const SEARCH: Binding = keys::FILTER.meaning("search", "search the graph, or filter the list");
const NEXT_MATCH: Binding = keys::NEXT_GAP.meaning("match", "while searching, the next or previous match");
const ZOOM: Binding = keys::ZOOM.meaning("zoom", "zoom in and out");

#[derive(Clone, Copy, Default, PartialEq)]
enum Page {
    #[default]
    Graph,
    Lines,
    Operators,
}

impl Page {
    const ALL: [Self; 3] = [Self::Graph, Self::Lines, Self::Operators];

    fn name(self) -> &'static str {
        match self {
            Self::Graph => "Graph",
            Self::Lines => "Lines",
            Self::Operators => "Operators",
        }
    }

    /// The action of a click on its name. No key is bound to it.
    fn action(self) -> Action {
        Action::Own(char::from(self.name().as_bytes()[0]))
    }
}

#[derive(Default)]
pub struct Code {
    page: Page,
    weight: Weight,
    has_libraries: bool,
    cursor: FlameCursor,
    is_empty: bool,
    /// Whether the weight and the selection have been chosen, from the first figures since the view was opened.
    has_begun: bool,
    /// Once the user has chosen those, they are kept when the view is opened again.
    is_chosen_by_user: bool,
}

/// The figures, if they have been built and hold any time.
fn figures(context: &Context) -> Option<&CodeFigures> {
    context.code_figures(&Topic::Everything).filter(|code| code.total.gpu_ns > 0 || code.total.idle_ns > 0)
}

impl View for Code {
    fn draw(&self, frame: &mut Frame<'_>, area: Rect, scene: Scene<'_>, drawn: &mut Drawn) {
        let Some(code) = figures(scene.context) else {
            pages::why_empty(area, scene).draw(frame, area, scene.ui.scroll, drawn);
            return;
        };
        let [top, body] = Layout::vertical([Length(1), Fill(1)]).areas(area);
        self.draw_choices(frame, top.inner(Margin::new(1, 0)), code, drawn);
        if self.page == Page::Graph {
            self.draw_graph(frame, body, code, scene, drawn);
        } else {
            self.draw_list(frame, body, code, scene, drawn);
        }
    }

    fn availability(&self, _: &Figures, context: &Context) -> Availability {
        if context.has_stacks { Availability::Listed } else { Availability::ByKeyOnly }
    }

    fn keys(&self) -> &'static [Binding] {
        &[PAGE, WEIGHT, keys::LIBRARIES, SIDEWAYS, ZOOM_IN, ZOOM_OUT, ZOOM, SEARCH, NEXT_MATCH]
    }

    fn hints(&self) -> Vec<Binding> {
        let last = [keys::OPERATORS, keys::NEXT_VIEW, keys::PAUSE];
        if self.is_empty {
            vec![keys::NEXT_VIEW, keys::BACK]
        } else if self.page == Page::Graph {
            let out = keys::BACK.meaning("out", "");
            [&[ZOOM_IN, out, SEARCH, PAGE, WEIGHT, keys::LIBRARIES, SIDEWAYS][..], &last].concat()
        } else {
            let next = PAGE.meaning(if self.page == Page::Lines { "operators" } else { "graph" }, "");
            [&[ZOOM_IN.meaning("in the graph", ""), keys::FILTER, next, WEIGHT][..], &last].concat()
        }
    }

    fn act(&mut self, action: Action, ui: &mut UiState, shown: Shown<'_>) -> Reply {
        let Some(code) = figures(shown.context) else { return Reply::Unhandled };
        let clicked_page = Page::ALL.into_iter().find(|page| page.action() == action);
        match action {
            _ if let Some(page) = clicked_page => self.page = page,
            NEXT_PAGE => self.page = cycled(&Page::ALL, self.page, 1),
            SWITCH_WEIGHT => {
                self.weight = self.shown_weight().other();
                ui.selected = None;
                if self.page == Page::Operators {
                    self.page = Page::Lines;
                }
                self.select_hottest_line(code);
            }
            keys::SWITCH_LIBRARIES => {
                self.has_libraries = !self.has_libraries;
                self.cursor.carry_over(self.flame(code));
            }
            _ if self.page == Page::Graph && self.act_in_graph(action, ui, code) => {}
            _ if self.page != Page::Graph && self.act_in_list(action, ui, code, shown.context) => {}
            _ => return Reply::Unhandled,
        }
        self.is_chosen_by_user = true;
        Reply::Handled
    }

    /// A click selects a frame, and a second one zooms to it.
    fn click(&mut self, number: usize, _: Rect, _: Position, shown: Shown<'_>) {
        let Some(flame) = figures(shown.context).map(|code| self.flame(code)) else { return };
        let (stack, depth) = flame::clicked(number);
        let path = flame.graph.path(stack, depth);
        if path == self.cursor.path() {
            self.cursor.zoom_in(flame);
        } else {
            self.cursor.select(path);
        }
        self.is_chosen_by_user = true;
    }

    fn open(&mut self, _: &mut UiState) -> Option<Effect> {
        self.has_begun &= self.is_chosen_by_user;
        None
    }

    fn update(&mut self, context: &Context) {
        self.is_empty = figures(context).is_none();
        if let Some(code) = figures(context).filter(|_| !self.has_begun) {
            self.has_begun = true;
            self.weight = if code.total.idle_ns > code.total.gpu_ns { Weight::Idle } else { Weight::Gpu };
            self.select_hottest_line(code);
        }
    }

    fn needs(&self, _: &UiState, _: &Figures) -> Needs {
        Needs { code: Some(Topic::Everything), ..Needs::default() }
    }
}

/// What the keys do.
impl Code {
    fn flame<'a>(&self, code: &'a CodeFigures) -> Flame<'a> {
        Flame { graph: code.graph(self.has_libraries), weight: self.weight }
    }

    /// Operators have only GPU time.
    fn shown_weight(&self) -> Weight {
        if self.page == Page::Operators { Weight::Gpu } else { self.weight }
    }

    fn list<'a>(&self, page: Page, code: &'a CodeFigures, context: &'a Context) -> HotList<'a> {
        let (title, rows, weight) = match (page, self.weight) {
            (Page::Operators, _) => ("GPU time by operator", &code.operators[..], Weight::Gpu),
            (_, Weight::Gpu) => ("GPU time by line", code.lines(Weight::Gpu), Weight::Gpu),
            (_, Weight::Idle) => ("Idle time by line", code.lines(Weight::Idle), Weight::Idle),
        };
        HotList {
            title,
            rows,
            all_ns: weight.of(&code.total),
            share_title: weight.share_title(),
            colour: None,
            context,
        }
    }

    fn select_hottest_line(&mut self, code: &CodeFigures) {
        self.cursor = FlameCursor::default();
        if let Some(row) = code.lines(self.weight).iter().find(|row| row.frame.is_some()) {
            self.select_row(row, code);
            self.cursor.leave_slivers(self.flame(code));
        }
    }

    /// Selects the widest cell of a line or an operator.
    fn select_row(&mut self, row: &HotRow, code: &CodeFigures) {
        let Flame { graph, weight } = self.flame(code);
        let item = match &row.frame {
            // An operator's row may have the inputs of a library's call inside it.
            Some(wanted) if wanted.kind == FrameKind::Operator => {
                let likeness = |item: &Item| match item {
                    Item::Frame(frame) if frame.kind == wanted.kind && frame.function == wanted.function => {
                        Some((frame.inputs == wanted.inputs, frame.inputs.is_empty()))
                    }
                    _ => None,
                };
                graph
                    .items()
                    .iter()
                    .filter(|item| likeness(item).is_some())
                    .max_by_key(|item| likeness(item))
                    .cloned()
            }
            Some(frame) => Some(Item::Frame(frame.clone())),
            None => Some(Item::NoStack),
        };
        self.cursor.select(graph.path_through(item.as_slice(), weight));
    }

    /// Returns false if the action means nothing special here.
    fn act_in_graph(&mut self, action: Action, ui: &mut UiState, code: &CodeFigures) -> bool {
        let flame = self.flame(code);
        match action {
            Action::Move(levels) => self.cursor.move_down(flame, levels),
            Action::Sideways(step) => self.cursor.move_sideways(flame, step),
            Action::Enter | Action::ZoomIn => self.cursor.zoom_in(flame),
            Action::ZoomOut => _ = self.cursor.zoom_out(),
            Action::Back => return ui.filter.is_empty() && self.cursor.zoom_out(),
            Action::NextGap(step) if !ui.filter.is_empty() => {
                self.cursor.move_to_match(flame, &ui.filter, step)
            }
            _ => return false,
        }
        true
    }

    fn act_in_list(
        &mut self,
        action: Action,
        ui: &mut UiState,
        code: &CodeFigures,
        context: &Context,
    ) -> bool {
        let (rows, selected) = visible_rows(self.list(self.page, code, context), ui);
        match action {
            Action::Move(step) => {
                ui.selected =
                    rows.get(moved(selected, step, rows.len().saturating_sub(1))).map(|row| row.key.clone());
            }
            Action::Enter if let Some(row) = rows.get(selected) => {
                self.weight = self.shown_weight();
                self.page = Page::Graph;
                self.select_row(row, code);
            }
            Action::Back if ui.filter.is_empty() => self.page = Page::Graph,
            _ => return false,
        }
        true
    }
}

/// The rows that match the filter, and the index of the selected one among them.
fn visible_rows<'a>(list: HotList<'a>, ui: &UiState) -> (Vec<&'a HotRow>, usize) {
    let matches = ui.name_filter();
    // Source text is left out of the search, which would otherwise read every file.
    let has_matching_shapes = |row: &HotRow| row.calls.is_some() && matches(&list.text_of(row));
    let rows: Vec<_> =
        list.rows.iter().filter(|row| matches(&row.name) || has_matching_shapes(row)).collect();
    let selected = rows.iter().position(|row| Some(&row.key) == ui.selected.as_ref());
    (rows, selected.unwrap_or(0))
}
