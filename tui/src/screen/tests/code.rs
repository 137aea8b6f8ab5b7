//! The Code view, and the stacks in the other views. The expected figures follow from the fixture's durations.

use std::time::{Duration, Instant};

use super::code_fixture::training_run;
use super::fixture::{live_context, made_up_run};
use super::harness::{Harness, SMALL, screen_after};
use crate::connections::input::Input;
use crate::screen::code_builder::CodeBuilder;
use crate::screen::model::code::{CodeFigures, Topic};
use crate::screen::model::context::Context;
use crate::screen::view::Effect;
use crate::state::hub::Hub;

const LARGE: (u16, u16) = (200, 50);
/// With this much loading in each step, the GPU idles for 40 ms and is busy for 60.
const QUICK_LOADER_MS: u64 = 19;

/// The name of each snapshot, and the keys that lead to it.
const SCREENS: [(&str, &str); 10] = [
    ("graph", "f"),
    ("graph_of_idle_time", "fb"),
    ("graph_with_libraries", "fu"),
    ("graph_zoomed", "fk\njjj"),
    ("graph_searched", "f/mm\n"),
    ("lines", "fvj"),
    ("operators", "fvv"),
    ("idle", "2"),
    ("now", "3"),
    ("kernel", "\n"),
];

#[test]
fn every_page_at_80_by_24_and_the_main_ones_at_200_by_50() {
    let profile = training_run(QUICK_LOADER_MS);
    for (name, keys) in SCREENS {
        insta::assert_snapshot!(name, screen_after(&profile, live_context(), keys, SMALL));
    }
    for (name, keys) in [("large_graph", "f"), ("large_idle", "2")] {
        insta::assert_snapshot!(name, screen_after(&profile, live_context(), keys, LARGE));
    }
}

#[test]
fn every_page_fills_any_size_and_the_programs_text_stays_text() {
    let profile = training_run(QUICK_LOADER_MS);
    let evil = ["f/hook\nn", "f/hook\nn\nj", "f/hook\nn\njj", "fuG", "fvG", "fvvG", "G\n", "3u"];
    for keys in SCREENS.map(|(_, keys)| keys).into_iter().chain(evil) {
        let mut harness = Harness::new(&profile, live_context());
        harness.press(keys);
        for width in [1, 2, 9, 33, 79, 140] {
            for height in [0, 1, 2, 5, 9, 10, 16, 33] {
                let screen = harness.draw((width, height));
                assert!(!screen.contains('\x1b'), "{keys:?} at {width}x{height}");
                assert_eq!(screen.lines().count(), usize::from(height), "{keys:?} at {width}x{height}");
            }
        }
    }
    assert!(screen_after(&profile, live_context(), evil[0], SMALL).contains(r"evil\u{1b}[2J.py:1"));
}

/// The title of the box under the graph, without its border.
fn selection(harness: &mut Harness<'_>) -> String {
    let screen = harness.draw(SMALL);
    let title = screen.lines().find(|line| line.contains('├')).unwrap_or_else(|| panic!("{screen}"));
    title.replace(['"', '├', '─', '┤'], " ").split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_selections(loading_ms: u64, steps: &[(&str, &str)]) {
    let profile = training_run(loading_ms);
    let mut harness = Harness::new(&profile, live_context());
    for &(keys, expected) in steps {
        harness.press(keys);
        assert_eq!(selection(&mut harness), expected, "after {keys:?}");
    }
}

#[test]
fn it_opens_on_the_hottest_line_of_the_larger_time_until_the_user_chooses() {
    assert_selections(
        QUICK_LOADER_MS,
        &[
            ("f", "MLP.forward 2.70s, 45.0% of GPU time"),
            ("b", "main ~1.88s, 47.5% of idle time"),
            ("1f", "main ~1.88s, 47.5% of idle time"),
        ],
    );
    assert_selections(79, &[("f", "main ~7.82s, 79.0% of idle time")]);
}

#[test]
fn arrows_reach_callers_callees_and_neighbours_however_narrow() {
    assert_selections(
        QUICK_LOADER_MS,
        &[
            ("f>", "Attention.forward 2.00s, 33.3% of GPU time"),
            (">", "Attention.forward 500ms, 8.3% of GPU time"),
            ("j", "aten::_softmax 500ms, 8.3% of GPU time"),
            ("jj", "softmax_warp_forward<float, 10> 500ms, 8.3% of GPU time"),
            ("g", "all 6.00s, 100% of GPU time"),
            ("j<", "main 5.20s, 86.7% of GPU time"),
            (">", "main ~510ms, 8.5% of GPU time"),
            (">>", "(no stack) 290ms, 4.8% of GPU time"),
            ("<j>", r"hook\u{1b}[2J 10.0ms, 0.2% of GPU time"),
        ],
    );
}

#[test]
fn each_zoom_is_taken_back_by_escape_or_backspace_and_then_escape_leaves() {
    let profile = training_run(QUICK_LOADER_MS);
    let mut harness = Harness::new(&profile, live_context());
    let mut first_cells = |keys: &str| {
        harness.press(keys);
        let screen = harness.draw(SMALL);
        let lines = screen
            .lines()
            .skip(4)
            .take(2)
            .map(|line| line["\"│ ".len()..].split("  ").next().unwrap_or_default());
        lines.map(|cell| format!("|{cell}")).collect::<String>()
    };
    let whole = first_cells("fk");
    assert_eq!(whole, "|▏all GPU time|▏main (train.py:28)");
    assert_eq!(first_cells("\n"), "|all > main|>Block.forward (train.py:18)");
    assert_eq!(first_cells("j\n"), "|all > main > Block|>MLP.forward (train.py:12)");
    assert_eq!(first_cells("\x08"), "|all > main|▏Block.forward (train.py:18)");
    assert_eq!(first_cells("\x1b"), whole);
    harness.press("\x1b");
    assert_eq!(harness.controller.entry().title, "Kernels");
}

#[test]
fn a_search_sums_its_matches_and_goes_through_them_by_time() {
    assert_selections(
        QUICK_LOADER_MS,
        &[
            ("f\n/ATEN::MM\nn", "aten::mm 2.00s, 33.3% of GPU time"),
            ("n", "aten::mm 1.50s, 25.0% of GPU time"),
            ("NN", "aten::mm 1.20s, 20.0% of GPU time"),
        ],
    );
    let profile = training_run(QUICK_LOADER_MS);
    for (keys, status) in
        [("f/mm\n", "3 matches, 78.3%"), ("f/linear\n", "no match"), ("fu/linear\n", "2 matches, 78.3%")]
    {
        assert!(screen_after(&profile, live_context(), keys, SMALL).contains(status), "{keys:?}");
    }
}

#[test]
fn the_selection_stays_when_libraries_are_unfolded_and_moves_to_its_caller_when_it_is_folded() {
    assert_selections(
        QUICK_LOADER_MS,
        &[
            ("f>j", "aten::mm 2.00s, 33.3% of GPU time"),
            ("u", "aten::mm 2.00s, 33.3% of GPU time"),
            ("k", "Linear.forward 2.00s, 33.3% of GPU time"),
            ("u", "Attention.forward 2.00s, 33.3% of GPU time"),
        ],
    );
}

#[test]
fn enter_on_a_line_or_an_operator_finds_it_in_the_graph() {
    assert_selections(
        QUICK_LOADER_MS,
        &[
            ("fvj\n", "Attention.forward 2.00s, 33.3% of GPU time"),
            ("bvjj\n", "(garbage collection) 396ms, 10.0% of idle time"),
            ("vv/4096,4096\n\n", "aten::mm 1.20s, 20.0% of GPU time"),
        ],
    );
}

#[test]
fn idle_time_in_a_library_keeps_the_function_that_was_called() {
    assert_selections(QUICK_LOADER_MS, &[("fbj", "DataLoader.__next__ ~1.88s, 47.5% of idle time")]);
}

#[test]
fn a_click_selects_a_frame_and_a_second_one_zooms() {
    let profile = training_run(QUICK_LOADER_MS);
    let mut harness = Harness::new(&profile, live_context());
    harness.press("f");
    harness.click("Attention", SMALL);
    assert_eq!(selection(&mut harness), "Attention.forward 2.00s, 33.3% of GPU time");
    harness.click("Attention", SMALL);
    assert!(harness.draw(SMALL).contains("all > main > Block"));
    harness.click("Operators", SMALL);
    assert!(harness.draw(SMALL).contains("Operators, by time to win"));
}

#[test]
fn o_asks_for_operators_in_every_view_of_a_running_program() {
    let profile = training_run(QUICK_LOADER_MS);
    let mut live = Harness::new(&profile, live_context());
    for keys in ["o", "\no", "fo", "4o"] {
        assert_eq!(live.press(keys), Some(Effect::TakeOperators), "{keys:?}");
    }
    let mut file = Harness::new(&profile, Context::default());
    assert_eq!(file.press("o"), None);
    assert!(file.draw(SMALL).contains("only a running program's operators"));
}

#[test]
fn without_stacks_it_has_no_tab_and_says_how_to_get_them() {
    let profile = made_up_run(1, false);
    assert!(!screen_after(&profile, live_context(), "", SMALL).contains("f Code"));
    assert!(screen_after(&profile, Context::default(), "f", SMALL).contains("This trace has no stacks"));
}

#[test]
fn figures_are_built_only_while_they_are_shown_and_at_most_once_a_second() {
    let mut hub = Hub::new(training_run(QUICK_LOADER_MS));
    let mut builder = CodeBuilder::default();
    let mut figures: Option<CodeFigures> = None;
    let began = Instant::now();
    let mut builds = 0;
    while builds < 2 {
        assert!(began.elapsed() < Duration::from_secs(60), "there were only {builds} builds");
        hub.handle(Input::Note("something new".into()));
        builds += u32::from(builder.refresh(&hub, Some(Topic::Everything), false, &mut figures));
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(began.elapsed() >= Duration::from_secs(1));
    assert_eq!(figures.as_ref().map(|figures| figures.total.gpu_ns), Some(6_000_000_000));

    builder.refresh(&hub, None, false, &mut figures);
    assert!(figures.is_none());
}
