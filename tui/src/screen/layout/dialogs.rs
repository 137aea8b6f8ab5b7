//! The dialogs that can open over any view.

use ratatui::Frame;
use ratatui::text::{Line, Span};
use rocmtop_recorder::Vendor;

use crate::screen::drawn::Drawn;
use crate::screen::help;
use crate::screen::views::ViewEntry;
use crate::screen::widgets::dialog::{self, labelled};
use crate::screen::widgets::lines::{draw_scrolled, wrap};
use crate::screen::widgets::style::{KEY, TITLE};

const HELP_WIDTH: usize = 84;
const LABEL_WIDTH: usize = 14;

pub fn draw_help(frame: &mut Frame<'_>, view: &ViewEntry, vendor: Vendor, scroll: usize, drawn: &mut Drawn) {
    let width = HELP_WIDTH.min(usize::from(frame.area().width).saturating_sub(4));
    let mut lines = Vec::new();
    for section in help::sections_in(view, vendor) {
        if !lines.is_empty() {
            lines.push(Line::default());
        }
        lines.push(Line::styled(section.title, TITLE.underlined()));
        for entry in section.entries {
            let labels = std::iter::once(&*entry.label).chain(std::iter::repeat(""));
            for (label, text) in labels.zip(wrap(&entry.text, width.saturating_sub(LABEL_WIDTH))) {
                lines.push(Line::from(vec![
                    Span::styled(format!("{label:<LABEL_WIDTH$}"), KEY),
                    Span::raw(text),
                ]));
            }
        }
    }
    let inside = dialog::draw_box(frame, "Help", width, lines.len());
    drawn.last_help_line = draw_scrolled(frame, inside, lines, scroll);
}

pub fn draw_injection_question(frame: &mut Frame<'_>, pid: u32) {
    let mut lines = vec![
        Line::raw("This loads a library into it, and holds one thread for a moment."),
        Line::raw("When you leave, the probe stays there and times nothing."),
        Line::default(),
    ];
    lines.extend(
        [("y", "put it in"), ("Esc", "leave the process alone")]
            .map(|(key, meaning)| labelled(key, meaning.into())),
    );
    dialog::draw(frame, &format!("Put the probe into process {pid}?"), lines);
}

pub fn draw_quit_question(frame: &mut Frame<'_>) {
    let choices = [("s", "stop it, and quit"), ("l", "leave it running, and quit"), ("Esc", "stay")];
    let lines = choices.map(|(key, meaning)| labelled(key, meaning.into()));
    dialog::draw(frame, "The program is still running", lines.into());
}
