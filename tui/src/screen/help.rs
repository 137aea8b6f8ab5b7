//! The text of the help, made from the key bindings and the table of views. The manual page has it too.

use rocmtop_recorder::Vendor;

use super::glossary::{self, Word};
use super::keys::{self, Binding};
use super::views::{VIEWS, ViewEntry};

pub struct HelpEntry {
    pub label: String,
    pub text: String,
}

pub struct HelpSection {
    pub title: String,
    pub entries: Vec<HelpEntry>,
}

fn key_section(title: String, bindings: &[Binding]) -> HelpSection {
    let entry = |binding: &Binding| HelpEntry { label: binding.label.into(), text: binding.help.into() };
    HelpSection { title, entries: bindings.iter().map(entry).collect() }
}

fn word_section<'a>(title: String, words: impl Iterator<Item = &'a Word>, vendor: Vendor) -> HelpSection {
    let entry = |word: &Word| HelpEntry { label: word.term(vendor).into(), text: word.meaning.into() };
    HelpSection { title, entries: words.map(entry).collect() }
}

fn keys_of(view: &ViewEntry) -> HelpSection {
    key_section(format!("Keys in {}", view.title), (view.create)().keys())
}

fn view_section() -> HelpSection {
    let entry = |view: &ViewEntry| HelpEntry {
        label: view.key.into(),
        text: format!("{}: {}", view.title, view.help),
    };
    HelpSection { title: "Views".into(), entries: VIEWS.iter().map(entry).collect() }
}

/// The help for the manual page, with the keys of every view and the words of the first.
pub fn sections() -> Vec<HelpSection> {
    let words = VIEWS[0].words.iter().copied().flatten().chain(glossary::EVERYWHERE);
    let all = [key_section("Keys".into(), keys::GLOBAL)].into_iter().chain(VIEWS.iter().map(keys_of));
    let all = all.chain([view_section(), word_section("Terms".into(), words, Vendor::Amd)]);
    all.filter(|section| !section.entries.is_empty()).collect()
}

/// The help as it is shown in `view`. Its words come first, since the bottom line has the main keys.
pub(super) fn sections_in(view: &ViewEntry, vendor: Vendor) -> Vec<HelpSection> {
    let words = view.words.iter().copied().flatten().chain(glossary::EVERYWHERE);
    let all = [
        word_section(format!("Words in {}; the keys follow", view.title), words, vendor),
        keys_of(view),
        key_section("Keys".into(), keys::GLOBAL),
        view_section(),
    ];
    all.into_iter().filter(|section| !section.entries.is_empty()).collect()
}
