//! The keys, and everything that is made from the table of views.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::fixture::{live_context, made_up_run};
use super::harness::{Harness, SMALL};
use crate::screen::keys::{self, Action, Binding, Key};
use crate::screen::model::context::Context;
use crate::screen::view::Effect;
use crate::screen::views::VIEWS;
use rocmtop_recorder::Vendor;

fn pairs(bindings: &[Binding]) -> Vec<(Key, Action)> {
    bindings.iter().flat_map(|binding| binding.keys).copied().collect()
}

/// Describes each key that would have two meanings in a view whose own bindings are `own`. A view may list a
/// global binding again, unchanged, in order to describe it in its own words.
fn collisions(own: &[Binding], view_keys: impl Iterator<Item = char>) -> Vec<String> {
    let is_global = |binding: &&Binding| keys::GLOBAL.iter().any(|global| global.keys == binding.keys);
    let mut all = pairs(keys::GLOBAL);
    all.extend(view_keys.map(|key| (keys::key(key), Action::Show(key))));
    all.extend(own.iter().filter(|binding| !is_global(binding)).flat_map(|binding| binding.keys));
    let mut found = Vec::new();
    for (index, (key, action)) in all.iter().enumerate() {
        if let Some((_, earlier)) = all[..index].iter().find(|(earlier, _)| earlier == key) {
            found.push(format!("{key:?} is both {earlier:?} and {action:?}"));
        }
    }
    found
}

#[test]
fn no_key_has_two_meanings_in_any_view() {
    for entry in VIEWS {
        let found = collisions((entry.create)().keys(), VIEWS.iter().map(|view| view.key));
        assert!(found.is_empty(), "in {}: {found:?}", entry.title);
    }
}

#[test]
fn a_collision_of_each_kind_is_found() {
    const OWN: Binding = Binding { keys: &[(keys::key('w'), Action::Own('w'))], ..keys::HELP };
    assert_eq!(collisions(&[], "11".chars()), ["Plain(Char('1')) is both Show('1') and Show('1')"]);
    assert_eq!(collisions(&[], "r".chars()), ["Plain(Char('r')) is both Record and Show('r')"]);
    assert_eq!(collisions(&[OWN], "".chars()), ["Plain(Char('w')) is both SwitchPeriod and Own('w')"]);
    assert_eq!(
        collisions(&[keys::SIDEWAYS], "h".chars()),
        ["Plain(Char('h')) is both Show('h') and Sideways(-1)"]
    );
}

#[test]
fn every_hint_works_in_its_view_and_every_binding_is_described() {
    for entry in VIEWS {
        let view = (entry.create)();
        let bindings = [view.keys(), keys::GLOBAL].concat();
        for (key, action) in pairs(&view.hints()) {
            assert_eq!(keys::find(&bindings, key), Some(action), "in {}", entry.title);
        }
        for binding in bindings {
            assert!(
                !binding.hint.is_empty() && !binding.help.is_empty(),
                "{} in {}",
                binding.label,
                entry.title
            );
        }
        assert!(entry.key.is_ascii_alphanumeric() && entry.title.is_ascii(), "{}", entry.title);
    }
}

/// The expected values are those of the first release's manual.
#[test]
fn the_released_keys_keep_their_meanings() {
    let profile = made_up_run(1, false);
    let mut harness = Harness::new(&profile, live_context());
    let titles = [
        "Kernels", "Idle", "Now", "Timeline", "Split", "API", "Ranges", "GPUs", "Notes", "Output", "Counters",
    ];
    for (key, title) in "1234567890c".chars().zip(titles) {
        harness.press(&key.to_string());
        assert_eq!(harness.controller.entry().title, title);
    }
    for (keys, effect) in [
        ("1w", Effect::SwitchPeriod),
        ("r", Effect::ToggleRecording),
        (" ", Effect::TogglePause),
        ("jt", Effect::TraceKernel("void gemm<256, 128>(float*)".into())),
        ("4 ", Effect::FetchTimeline),
        ("0\nyes\n", Effect::TypeLine("yes".into())),
    ] {
        assert_eq!(harness.press(keys), Some(effect), "{keys:?}");
    }
    assert_eq!(
        harness.press_key(KeyEvent::new(KeyCode::Char('r'), KeyModifiers::CONTROL)),
        Some(Effect::Reset)
    );
    for keys in ["2\n", "5n", "6N"] {
        harness.press(keys);
        assert!(harness.draw(SMALL).contains("gap 1 of the worst"), "{keys:?}");
    }
}

#[test]
fn tab_visits_the_listed_views_in_order_and_a_hidden_one_cannot_be_reached() {
    let profile = made_up_run(1, false);
    let mut harness = Harness::new(&profile, Context::default());
    let mut visited = String::new();
    while visited.len() <= VIEWS.len() && !visited.ends_with('1') {
        harness.press("\t");
        visited.push(harness.controller.entry().key);
    }
    // A file has no steps, no machine, no output and no counters.
    visited.retain(|key| "1s234567890c".contains(key));
    assert_eq!(visited, "23456791");
    harness.press("s80");
    assert_eq!(harness.controller.entry().title, "Kernels");
}

#[test]
fn the_help_shows_every_view_and_the_current_ones_keys_and_words_in_full_at_80_columns() {
    let profile = made_up_run(1, false);
    let mut harness = Harness::new(&profile, live_context());
    for entry in VIEWS {
        harness.press(&entry.key.to_string());
        // A view that is hidden cannot be reached, and has no help of its own.
        let entry = harness.controller.entry();
        let own_keys = harness.controller.view().keys();
        harness.press("?");
        let mut seen = String::new();
        for _ in 0..9 {
            seen += &harness.draw(SMALL);
            harness.press_key(KeyCode::PageDown.into());
        }
        // A long entry goes on in the next line.
        let seen =
            Vec::from_iter(seen.lines().filter_map(|line| Some(line.split('│').nth(1)?.trim()))).join(" ");
        let words = entry.words.iter().copied().flatten();
        let words = words.map(|word| format!("{:<14}{}", word.term(Vendor::Amd), word.meaning));
        let views = VIEWS.iter().map(|view| format!("{:<14}{}: {}", view.key, view.title, view.help));
        let bindings = own_keys
            .iter()
            .chain(keys::GLOBAL)
            .map(|binding| format!("{:<14}{}", binding.label, binding.help));
        for line in views.chain(bindings).chain(words) {
            assert!(seen.contains(&line), "the help in {} lacks {line:?}", entry.title);
        }
        harness.press("\x1b");
    }
}

#[test]
fn only_an_answer_quits_while_the_program_runs() {
    let profile = made_up_run(1, false);
    let mut harness = Harness::new(&profile, live_context());
    assert_eq!(harness.press("qq"), None);
    assert_eq!(harness.press("s"), Some(Effect::StopProgram));
    assert_eq!(harness.press("ql"), Some(Effect::Quit));
}
