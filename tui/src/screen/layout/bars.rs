//! The lines at the top and the bottom, which always show the state of the run and the keys.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use rocmtop_recorder::text::printable;
use unicode_width::UnicodeWidthStr;

use crate::screen::drawn::Drawn;
use crate::screen::keys;
use crate::screen::model::figures::Figures;
use crate::screen::ui_state::Mode;
use crate::screen::view::{Scene, View};
use crate::screen::widgets::format;
use crate::screen::widgets::lines::{push_button, spread};
use crate::screen::widgets::style::{ALARM, FAINT, GOOD, KEY, WARNING};
use crate::state::probe_features;

pub fn draw_header(frame: &mut Frame<'_>, area: Rect, Scene { ui, figures, context }: Scene<'_>) {
    let mut facts = Line::default();
    let mut add = |text: String, style: Style| facts.extend([Span::raw("  "), Span::styled(text, style)]);
    if context.recording.is_some() {
        add("● REC".into(), ALARM);
    }
    if ui.is_paused {
        add("PAUSED".into(), WARNING.bold());
    }
    if figures.summary.processes.iter().any(|process| process.untimed_ns.is_some()) {
        add("since attaching".into(), FAINT);
    }
    if !ui.filter.is_empty() {
        add(format!("/{}", format::fit(&ui.filter, 16)), WARNING);
    }
    if let Some(backend) = probe_features::short_backend_name(&figures.summary) {
        add(backend.into(), FAINT);
    }
    let light = match context.status.as_str() {
        _ if context.is_starting => WARNING,
        _ if !context.is_over => GOOD,
        status if status.starts_with("exited") && status != "exited 0" => ALARM,
        _ => Style::new(),
    };
    add(format!("● {}", context.status), light.bold());
    if context.why_no_data.is_none() {
        add(
            format!("{} {}", figures.period_label, format::duration(figures.summary.duration_ns as f64)),
            Style::new(),
        );
        add(format!("lost {}", figures.lost_events), if figures.lost_events > 0 { ALARM } else { FAINT });
    }
    let name = " rocmtop ".bold().reversed();
    let title_width = area.width.saturating_sub((name.width() + 1 + facts.width()) as u16);
    let title = Span::raw(format!(" {}", spread(&context.title, "", title_width)));
    frame.render_widget(Line::from_iter([name, title].into_iter().chain(facts)), area);
}

/// Shows the first warning, and points to the Notes view if there is more to read.
pub fn draw_warning(frame: &mut Frame<'_>, area: Rect, figures: &Figures) {
    let warnings = &figures.summary.warnings;
    let Some(first) = warnings.first() else { return };
    let text = format!("! {}", printable(first));
    let is_all = warnings.len() == 1 && text.width() <= area.width.into();
    frame.render_widget(Line::styled(text, WARNING), area);
    if !is_all {
        frame.render_widget(
            Line::styled(format!("… [{} in Notes]", warnings.len()), WARNING).right_aligned(),
            area,
        );
    }
}

/// Shows the most urgent of a prompt, a message, the recording's state and the hints.
pub fn draw_footer(
    frame: &mut Frame<'_>,
    area: Rect,
    view: &dyn View,
    Scene { ui, context, .. }: Scene<'_>,
    drawn: &mut Drawn,
) {
    let line = if ui.mode == Mode::Filtering {
        prompt("filter", &ui.filter)
    } else if let Mode::Typing(line) = &ui.mode {
        if context.hides_typing {
            prompt("to the program, hidden", "")
        } else {
            prompt("to the program", line)
        }
    } else if let Some(message) = ui.message() {
        Line::styled(format::fit(message, area.width.into()), WARNING)
    } else if let Some(recording) = &context.recording {
        let size = format!(" {}  r stops", format::bytes(recording.bytes as f64));
        Line::raw(spread(&format!("recording to {}", recording.path.display()), &size, area.width))
    } else if ui.mode == Mode::Details && context.kernel_details.is_some() {
        Line::styled("↑↓ scroll  any other key goes back", FAINT)
    } else {
        hints(area, view, context.can_record, drawn)
    };
    frame.render_widget(line, area);
}

fn prompt(label: &str, text: &str) -> Line<'static> {
    Line::from(vec![format!("{label}: ").bold(), Span::raw(format!("{}_", printable(text)))])
}

fn hints(area: Rect, view: &dyn View, can_record: bool, drawn: &mut Drawn) -> Line<'static> {
    let mut line = Line::default();
    let needs_program =
        |binding: &keys::Binding| [keys::RECORD.label, keys::OPERATORS.label].contains(&binding.label);
    let usable = view.hints().into_iter().filter(|binding| can_record || !needs_program(binding));
    for binding in [keys::HELP, keys::QUIT].into_iter().chain(usable) {
        if line.width() + binding.label.width() + 1 + binding.hint.width() > area.width.into() {
            break;
        }
        let Some(&(_, action)) = binding.keys.first() else { continue };
        let spans = [Span::styled(binding.label, KEY), Span::styled(format!(" {}  ", binding.hint), FAINT)];
        push_button(&mut line, spans, action, area, drawn);
    }
    line
}
