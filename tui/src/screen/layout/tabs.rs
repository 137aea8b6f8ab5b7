//! The tab bar. No title is cut: if there is no room for all, it scrolls with the view that is shown.

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::screen::drawn::Drawn;
use crate::screen::keys::Action;
use crate::screen::views::ViewEntry;
use crate::screen::widgets::lines::push_button;
use crate::screen::widgets::style::{CURRENT_TAB, FAINT, KEY};

/// This is the room for a mark such as ` 5 more ›`.
const MORE_WIDTH: usize = 8;
const LESS: &str = "‹";

/// A tab has a space, its key, a space, its title and a space. Titles are ASCII, so a byte is a column.
fn width(titles: &[&str]) -> usize {
    titles.iter().map(|title| title.len() + 4).sum()
}

/// Returns the tabs that are shown in `columns`, which include the `current` one.
fn window(titles: &[&str], current: usize, columns: usize) -> Range<usize> {
    let fits = |first: usize, end: usize| {
        let marks = usize::from(first > 0) + if end < titles.len() { MORE_WIDTH } else { 0 };
        width(&titles[first..end]) + marks <= columns
    };
    let end_from =
        |first: usize| (first + 1..=titles.len()).rfind(|&end| fits(first, end)).unwrap_or(first + 1);
    // The tab after the current one is in sight too, so that it is clear where Tab leads.
    let wanted_end = titles.len().min(current + 2);
    let first = (0..current).find(|&first| end_from(first) >= wanted_end).unwrap_or(current);
    first..end_from(first)
}

pub fn draw(frame: &mut Frame<'_>, area: Rect, views: &[&ViewEntry], current: char, drawn: &mut Drawn) {
    let titles = Vec::from_iter(views.iter().map(|view| view.title));
    let index = views.iter().position(|view| view.key == current).unwrap_or(0);
    let shown = window(&titles, index, area.width.into());
    let mut line = Line::default();
    if shown.start > 0 {
        let mark = [Span::styled(LESS, KEY), Span::default()];
        push_button(&mut line, mark, Action::Show(views[shown.start - 1].key), area, drawn);
    }
    for ViewEntry { key, title, .. } in &views[shown.clone()] {
        let styles = if *key == current { [CURRENT_TAB; 2] } else { [KEY, Style::new()] };
        let spans =
            [Span::styled(format!(" {key}"), styles[0]), Span::styled(format!(" {title} "), styles[1])];
        push_button(&mut line, spans, Action::Show(*key), area, drawn);
    }
    if let Some(next) = views.get(shown.end) {
        let mark =
            [Span::styled(format!("{} more ", views.len() - shown.end), FAINT), Span::styled("›", KEY)];
        push_button(&mut line, mark, Action::Show(next.key), area, drawn);
    }
    frame.render_widget(line, area);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::screen::views::VIEWS;

    #[test]
    fn the_current_tab_is_in_sight_and_the_bar_fits() {
        let titles = Vec::from_iter(VIEWS.iter().map(|view| view.title));
        for current in 0..titles.len() {
            let shown = window(&titles, current, 80);
            assert!(shown.contains(&current) && shown.len() >= 6, "{shown:?}");
            assert!(width(&titles[shown]) < 80);
            assert_eq!(window(&titles, current, width(&titles)), 0..titles.len());
            assert_eq!(window(&titles, current, 3), current..current + 1);
        }
    }
}
