//! Draws a flame graph with its root at the top: a line for each depth, and a cell for each frame as wide as its time.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use rocmtop_protocol::{Frame as StackFrame, FrameKind};
use rocmtop_recorder::abbreviate;
use rocmtop_recorder::frames::{is_own, label, module_class};
use rocmtop_recorder::kinds::{COLLECTIVE, kind_of, kind_of_operator};
use rocmtop_recorder::report::percent;
use unicode_width::UnicodeWidthStr;

use super::flame_cursor::Flame;
use super::stacks::chain;
use crate::screen::drawn::{Click, Drawn};
use crate::screen::model::code::Weight;
use crate::screen::model::code::graph::{Item, Node};
use crate::screen::widgets::colours;
use crate::screen::widgets::format::{self, or_unknown};
use crate::screen::widgets::lines::spread;
use crate::screen::widgets::style::{FAINT, SELECTED};

/// A click's number holds a stack's index and a depth, which is below this.
const MAX_DEPTH: usize = 1 << 16;
/// A narrower cell has no label, since none could be recognized.
const MIN_LABEL_WIDTH: usize = 3;

/// What most of a cell's time is: a kind of kernel, or a cause of idle time.
#[derive(Clone, Copy, PartialEq)]
struct Tint {
    name: &'static str,
    colour: Color,
}

impl Tint {
    /// `kind` is that of the innermost operator above the item, if its name tells.
    fn of_leaf(item: Option<&Item>, weight: Weight, kind: Option<&'static str>) -> Self {
        let cause = |name| Self { name, colour: colours::of_cause(name) };
        let of_kind = |name| Self { name, colour: colours::of_kind(name) };
        match (item, weight) {
            (Some(Item::Kernel(name)), _) => match kind_of(name) {
                COLLECTIVE => of_kind(COLLECTIVE),
                by_name => of_kind(kind.unwrap_or(by_name)),
            },
            (Some(Item::Call(name)), _) => cause(colours::cause_of_call(name)),
            (Some(Item::Launch), _) => cause("launch"),
            (Some(Item::Frame(_)), Weight::Idle) => cause("host"),
            (_, Weight::Idle) => cause("unknown"),
            (_, Weight::Gpu) => of_kind(kind.unwrap_or("other")),
        }
    }
}

/// The stack and the depth of the cell that a [`Click::Own`] of this graph stands for.
pub fn clicked(number: usize) -> (usize, usize) {
    (number / MAX_DEPTH, number % MAX_DEPTH)
}

struct Cell {
    /// This is `None` for several frames that are each too narrow to be drawn.
    node: Option<Node>,
    depth: usize,
    x: u16,
    width: u16,
    tint: Tint,
}

/// The cells of a node and of everything below it.
pub struct Cells<'a> {
    flame: Flame<'a>,
    top: Node,
    width: u16,
    cells: Vec<Cell>,
}

impl<'a> Cells<'a> {
    pub fn lay_out(flame: Flame<'a>, top: Node, width: u16) -> Self {
        let mut all = Self { flame, top, width, cells: Vec::new() };
        // Each node comes after its parent, with the parent's index, its own start and the kind of the operator above it.
        let mut nodes = vec![(top, 0, 0_u64, None)];
        let (mut tints, mut narrow) = (Vec::new(), Vec::new());
        while let Some(&(node, _, mut from_ns, kind)) = nodes.get(tints.len()) {
            let item = flame.graph.item(node);
            let kind = match item {
                Some(Item::Frame(frame)) if frame.kind == FrameKind::Operator => {
                    frame.function.as_deref().and_then(kind_of_operator)
                }
                _ => kind,
            };
            let (mut own_ns, mut narrow_ns) = (flame.ns(node), 0_u64);
            for child in flame.children(node) {
                let ns = flame.ns(child);
                own_ns = own_ns.saturating_sub(ns);
                if u128::from(ns) * u128::from(width) >= flame.ns(top).into() {
                    nodes.push((child, tints.len(), from_ns, kind));
                    from_ns = from_ns.saturating_add(ns);
                } else {
                    narrow_ns = narrow_ns.saturating_add(ns);
                }
            }
            tints.push((own_ns, Tint::of_leaf(item, flame.weight, kind)));
            narrow.push((from_ns, narrow_ns));
        }
        // A node takes the tint of its widest child, unless it has more time in itself.
        for (index, &(node, parent, from_ns, _)) in nodes.iter().enumerate().rev() {
            let (ns, tint) = (flame.ns(node), tints[index].1);
            if ns > tints[parent].0 {
                tints[parent] = (ns, tint);
            }
            all.add(Some(node), node.depth, (from_ns, ns), tint);
            all.add(None, node.depth + 1, narrow[index], tint);
        }
        all
    }

    /// Names the colours on the right of `line`, the widest first, as many as fit in half of it.
    pub fn draw_legend(&self, frame: &mut Frame<'_>, line: Rect) {
        let mut cells = Vec::from_iter(&self.cells);
        cells.sort_by_key(|cell| std::cmp::Reverse(cell.width));
        let (mut legend, mut named) = (Line::default(), Vec::new());
        for Cell { tint, .. } in cells {
            if !named.contains(tint)
                && legend.width() + tint.name.len() + 4 <= usize::from(line.width) * 2 / 3
            {
                legend.extend([
                    " ■".fg(tint.colour).not_dim(),
                    Span::styled(format!(" {} ", tint.name), FAINT),
                ]);
                named.push(*tint);
            }
        }
        let width = legend.width() as u16;
        frame.render_widget(legend, Rect { x: line.right() - width, width, ..line });
    }

    fn column(&self, ns: u64) -> u16 {
        let share = ns as f64 / self.flame.ns(self.top).max(1) as f64;
        ((share * f64::from(self.width)).round() as u16).min(self.width)
    }

    fn add(&mut self, node: Option<Node>, depth: usize, (from_ns, ns): (u64, u64), tint: Tint) {
        let x = self.column(from_ns);
        let width = self.column(from_ns.saturating_add(ns)) - x;
        if width > 0 {
            self.cells.push(Cell { node, depth, x, width, tint });
        }
    }

    fn deepest(&self) -> usize {
        self.cells.iter().map(|cell| cell.depth).max().unwrap_or(self.top.depth)
    }

    /// The lines that it takes to show every cell. The first is for the root, or for the callers that are not shown.
    pub fn height(&self) -> usize {
        self.deepest() + 2 - self.top.depth.max(1)
    }

    /// The column at which the last node of `trail` begins, even if it has no cell.
    fn column_of(&self, trail: &[Node]) -> u16 {
        let before = |pair: &[Node]| {
            let siblings = self.flame.children(pair[0]).into_iter().take_while(|&node| node != pair[1]);
            siblings.map(|node| self.flame.ns(node)).fold(0, u64::saturating_add)
        };
        let from_ns = trail[self.top.depth..].windows(2).map(before).fold(0, u64::saturating_add);
        self.column(from_ns).min(self.width.saturating_sub(1))
    }

    /// Draws the cells, scrolled so that the selection at the end of `trail` is in sight. Cells that do not match a
    /// `search` fade. Returns how many lines are cut off below.
    pub fn draw(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        trail: &[Node],
        search: &str,
        drawn: &mut Drawn,
    ) -> usize {
        let Flame { graph, weight } = self.flame;
        let selected = trail[trail.len() - 1];
        let levels = usize::from(area.height).saturating_sub(1).max(1);
        let last_wanted = (selected.depth + levels / 3).min(self.deepest()).max(selected.depth);
        let first = (last_wanted + 1).saturating_sub(levels).max(self.top.depth).max(1);
        let shows_root = first == 1 && self.top.depth == 0;
        let area_of = |depth: usize, x: u16, width: u16| {
            let line = if shows_root { depth } else { depth.checked_sub(first)? + 1 };
            let y = area.y + u16::try_from(line).ok().filter(|&line| line < area.height)?;
            Some(Rect { x: area.x + x, y, width, height: 1 })
        };
        if !shows_root {
            let callers =
                trail[..first].iter().map(|&node| graph.item(node).map_or("all".into(), brief_label));
            frame.render_widget(Line::styled(chain(callers.collect(), area.width.into()), FAINT), area);
        }

        let matches = (!search.is_empty()).then(|| graph.search(search, weight));
        for cell in &self.cells {
            let Some(area) = area_of(cell.depth, cell.x, cell.width) else { continue };
            let Some(node) = cell.node else {
                frame.render_widget(Line::styled("░".repeat(cell.width.into()), FAINT), area);
                continue;
            };
            let is_library = matches!(graph.item(node), Some(Item::Frame(frame)) if is_of_library(frame));
            let (edge, style) = match &matches {
                _ if node == selected => ('>', SELECTED.bold()),
                Some(matches) if !graph.is_match(node, matches) => ('▏', FAINT),
                _ if is_library => ('▏', Style::new().fg(cell.tint.colour)),
                _ => ('▏', Style::new().fg(cell.tint.colour).reversed().underlined()),
            };
            frame.render_widget(
                Line::styled(format!("{edge}{}", self.text(node, cell.width - 1)), style),
                area,
            );
            drawn.on_click(area, Click::Own(node.start * MAX_DEPTH + node.depth));
        }
        if !self.cells.iter().any(|cell| cell.node == Some(selected))
            && let Some(area) = area_of(selected.depth, self.column_of(trail), self.width.min(1))
        {
            frame.render_widget(Line::styled(">", Style::reset().patch(SELECTED.bold())), area);
        }
        (self.deepest() + 1).saturating_sub(first + levels)
    }

    /// Fills `width` columns with as much as fits of the node's label, and then of its share and its time.
    fn text(&self, node: Node, width: u16) -> String {
        let Flame { graph, weight } = self.flame;
        let room = usize::from(width);
        let label = match graph.item(node) {
            _ if room < MIN_LABEL_WIDTH => String::new(),
            None => format!("all {}", weight.name()),
            Some(Item::Kernel(name)) => abbreviate::alone(name, room),
            Some(Item::Frame(frame)) => frame_label(frame, room),
            Some(item) => format::fit_start(&item.label(), room),
        };
        let ns = self.flame.ns(node);
        let share = or_unknown(percent(ns, self.flame.ns(graph.root())), format::percent);
        let time = format::estimate(ns, graph.is_estimated(node, weight));
        let figures = [format!("  {share} {time} "), format!("  {time} ")];
        let fitting = figures.iter().find(|figures| label.width() + figures.width() <= room);
        spread(&label, fitting.map_or("", String::as_str), width)
    }
}

/// A library's frame is not filled with its colour, so that the user's own stand out.
fn is_of_library(frame: &StackFrame) -> bool {
    matches!(frame.kind, FrameKind::Native | FrameKind::Python) && !is_own(frame)
}

/// A function's name, or a module's class.
fn frame_name(frame: &StackFrame) -> &str {
    module_class(frame).or(frame.function.as_deref()).unwrap_or("?")
}

fn brief_label(item: &Item) -> String {
    if let Item::Frame(frame) = item { frame_name(frame).into() } else { item.label() }
}

/// Leaves out the file or the shapes, then the line, and then the scope, until the rest fits.
fn frame_label(frame: &StackFrame, room: usize) -> String {
    let name = frame_name(frame);
    let with_line = frame.line.map(|line| format!("{name}:{line}"));
    let unscoped = if name.contains('<') { name } else { name.rsplit([':', '.']).next().unwrap_or(name) };
    let mut choices = [Some(label(frame)), with_line, Some(name.into())].into_iter().flatten();
    choices.find(|choice| choice.width() <= room).unwrap_or_else(|| format::fit_start(unscoped, room))
}
