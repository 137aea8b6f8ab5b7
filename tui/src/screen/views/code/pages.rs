//! Draws the Code view's pages.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use rocmtop_recorder::report::percent;

use super::{Code, Page, SWITCH_WEIGHT, visible_rows};
use crate::screen::drawn::Drawn;
use crate::screen::keys::{self, Action};
use crate::screen::model::code::{CodeFigures, Topic, Weight};
use crate::screen::panels::flame::Cells;
use crate::screen::panels::flame_cursor::Flame;
use crate::screen::panels::flame_details::{self, how_to_get_shapes};
use crate::screen::view::Scene;
use crate::screen::widgets::format::{self, capitalized, or_unknown};
use crate::screen::widgets::lines::{draw_lines, push_button};
use crate::screen::widgets::panel::{Panel, draw_in_bottom_edge, side_by_side};
use crate::screen::widgets::sheet::Sheet;
use crate::screen::widgets::style::{FAINT, KEY, TITLE, WIDE};

const DETAILS_HEIGHT: u16 = 4;
/// The hottest lines are listed under the graph if it leaves this many lines.
const MIN_LIST_HEIGHT: u16 = 3;

impl Code {
    /// Draws the line that shows the page, the weight and the folding, each after its key.
    pub(super) fn draw_choices(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        code: &CodeFigures,
        drawn: &mut Drawn,
    ) {
        let mut line = Line::default();
        let mut add = |before: &'static str, text: String, is_chosen: bool, action: Action| {
            let spans = [
                Span::styled(before, KEY),
                Span::styled(text, if is_chosen { TITLE.underlined() } else { FAINT }),
            ];
            push_button(&mut line, spans, action, area, drawn);
        };
        for (before, page) in ["v ", " ", " "].into_iter().zip(Page::ALL) {
            add(before, page.name().into(), page == self.page, page.action());
        }
        for (before, name, weight) in [("   b ", "GPU", Weight::Gpu), (" ", "Idle", Weight::Idle)] {
            let text = format!(
                "{name} {}",
                or_unknown(Some(weight.of(&code.total)).filter(|&ns| ns > 0), format::time)
            );
            add(before, text, weight == self.shown_weight(), SWITCH_WEIGHT);
        }
        if self.page == Page::Graph {
            add("   u ", "Libraries".into(), self.has_libraries, keys::SWITCH_LIBRARIES);
        }
        frame.render_widget(Line::from("whole run".dim()).right_aligned(), area);
        frame.render_widget(line, area);
    }

    pub(super) fn draw_graph(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        code: &CodeFigures,
        scene: Scene<'_>,
        drawn: &mut Drawn,
    ) {
        let Scene { ui, context, .. } = scene;
        let flame = self.flame(code);
        let root = flame.graph.root();
        if flame.ns(root) == 0 {
            Panel::new("Flame graph").draw_with(frame, area, [Line::styled(self.why_no_rows(), FAINT)]);
            return;
        }
        let (trail, zoomed) = self.cursor.resolve(flame);
        let selected = trail[trail.len() - 1];
        let width = Panel::inside(area).width;
        let cells = Cells::lay_out(flame, zoomed, width);
        // The graph keeps its height while it is zoomed, so that what is below it stays in place.
        let whole_height = if zoomed == root { 0 } else { Cells::lay_out(flame, root, width).height() };
        let wanted = 1 + cells.height().max(whole_height).max(selected.depth + 2 - zoomed.depth.max(1));
        let room = area.height.saturating_sub(DETAILS_HEIGHT);
        let has_lists = wanted + usize::from(MIN_LIST_HEIGHT) <= room.into();
        let height = if has_lists { wanted as u16 } else { room };
        let [graph, details, lists] =
            Layout::vertical([Length(height), Length(DETAILS_HEIGHT), Fill(1)]).areas(area);

        let cut_off = cells.draw(frame, Panel::inside(graph), &trail, &ui.filter, drawn);
        let status = match cut_off {
            _ if !ui.filter.is_empty() => self.search_status(flame, &ui.filter),
            0 => String::new(),
            lines => format!("↓ {lines} more"),
        };
        let inside = Panel::new(format!("{} by code", capitalized(flame.weight.name())))
            .right(status.clone())
            .draw(frame, graph);
        if status.is_empty() {
            cells.draw_legend(frame, Rect { y: graph.y, height: graph.height.min(1), ..inside });
        }
        flame_details::draw(frame, details, flame, selected, context);

        let lines = self.list(Page::Lines, code, context);
        if lists.width >= WIDE && self.weight == Weight::Gpu && !code.operators.is_empty() {
            let both = [lines, self.list(Page::Operators, code, context)];
            both.iter()
                .zip(side_by_side(lists, [Fill(1); 2]))
                .for_each(|(list, area)| list.draw_aside(frame, area));
        } else {
            lines.draw_aside(frame, lists);
        }
    }

    fn search_status(&self, flame: Flame<'_>, text: &str) -> String {
        let matches = flame.graph.search(text, flame.weight);
        let share = or_unknown(percent(matches.ns, flame.ns(flame.graph.root())), format::percent);
        match matches.nodes.len() {
            0 if self.has_libraries => "no match".into(),
            0 => "no match; u searches libraries too".into(),
            1 => format!("1 match, {share}; n goes there"),
            count => format!("{count} matches, {share}; n goes to the next"),
        }
    }

    fn why_no_rows(&self) -> &'static str {
        match (self.page, self.weight) {
            (Page::Operators, _) => {
                "No operator is known. They come from PyTorch, and from calls of BLAS libraries."
            }
            (_, Weight::Gpu) => "No kernel has finished. Press b for idle time.",
            (_, Weight::Idle) => {
                "No idle time has been charged to the program's threads. Press b for GPU time."
            }
        }
    }

    pub(super) fn draw_list(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        code: &CodeFigures,
        scene: Scene<'_>,
        drawn: &mut Drawn,
    ) {
        let list = self.list(self.page, code, scene.context);
        let (rows, selected) = visible_rows(list, scene.ui);
        let mut frames = list.rows.iter().filter_map(|row| row.frame.as_ref());
        let remark = match rows.get(selected).and_then(|row| row.frame.as_ref()) {
            _ if self.page == Page::Operators
                && (rows.is_empty() || frames.any(|frame| frame.inputs.is_empty())) =>
            {
                how_to_get_shapes(scene.context).into()
            }
            Some(frame) if let Some((file, line)) = frame.file.as_ref().zip(frame.line) => {
                format!("{file}:{line}")
            }
            _ => String::new(),
        };
        list.draw(frame, area, &rows, selected, drawn);
        if rows.is_empty() {
            let text = if list.rows.is_empty() {
                self.why_no_rows()
            } else {
                "none match the filter; Esc clears it"
            };
            draw_lines(frame, Panel::inside(area), [Line::styled(text, FAINT)]);
        }
        if !remark.is_empty() {
            let remark = format::fit(&remark, usize::from(Panel::inside(area).width).saturating_sub(2));
            draw_in_bottom_edge(frame, area, Line::styled(format!(" {remark} "), FAINT));
        }
    }
}

/// Says why there is nothing to show, and what to do about it.
pub(super) fn why_empty(area: Rect, Scene { context, .. }: Scene<'_>) -> Sheet {
    let mut sheet = Sheet::new(area);
    sheet.heading("Time by code", "");
    let paragraphs: &[&str] = match context.code_figures(&Topic::Everything) {
        None if context.has_stacks => &["Summing up the stacks…"],
        Some(_) if context.has_stacks => &["There are stacks, but no kernel has finished."],
        _ if !context.is_live => &[
            "This trace has no stacks.",
            "Record the program with `rocmtop --record FILE -- PROGRAM`, and without `--stacks off`. PyTorch's profiler \
             keeps stacks with `with_stack=True`, and shapes with `record_shapes=True`.",
        ],
        _ if context.analysis.kinds.is_empty() && !context.is_over => {
            &["No kernel has finished yet. The first stacks come with the first kernels."]
        }
        _ => &[
            "No stacks have come from the program.",
            "It was started with `--stacks off` or ROCMTOP_STACKS=0, its calls are not timed, or its probe is from an \
             earlier release. Launch it with `rocmtop -- PROGRAM`, and see Notes for any other cause.",
        ],
    };
    for (index, text) in paragraphs.iter().enumerate() {
        sheet.text(text, 0, if index == 0 { Style::new() } else { FAINT });
    }
    sheet
}
