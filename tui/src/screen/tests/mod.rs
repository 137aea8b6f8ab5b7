//! Snapshots of every view, drawn from a made-up run with a fixed clock.

mod code;
mod code_fixture;
pub mod fixture;
mod harness;
mod job;
mod key_bindings;
mod memory;

use rocmtop_protocol::HookCosts;

use self::fixture::{MS, ROUND, live_context, made_up_run};
use self::harness::{Harness, SMALL, screen_after};
use super::model::context::{Context, RecordingProgress};
use super::model::figures::{Figures, Period};
use super::views::VIEWS;
use crate::state::live::Live;
use crate::state::profile::Profile;

/// The name of each snapshot, and the keys that lead to it.
const SCREENS: [(&str, &str); 18] = [
    ("first_screen", ""),
    ("whole_run", "w"),
    ("sorted_filtered_paused", "/e\n>>i "),
    ("idle", "2"),
    ("code_without_stacks", "f"),
    ("now", "3"),
    ("timeline", "4"),
    ("timeline_zoomed", "4n.++++++j"),
    ("split", "5"),
    ("api", "6"),
    ("api_details", "6\n"),
    ("ranges", "7"),
    ("gpus", "8"),
    ("notes", "9"),
    ("output", "0kk"),
    ("details", "\n"),
    ("help", "?"),
    ("asking_to_quit", "q"),
];

#[test]
fn every_view_at_80_by_24() {
    let profile = made_up_run(1, false);
    for (name, keys) in SCREENS {
        insta::assert_snapshot!(name, screen_after(&profile, live_context(), keys, SMALL));
    }
}

#[test]
fn the_first_screen_in_other_circumstances() {
    insta::assert_snapshot!("large", screen_after(&made_up_run(2, false), live_context(), "", (200, 50)));
    insta::assert_snapshot!("eight_gpus", screen_after(&made_up_run(8, false), live_context(), "", SMALL));

    let progress = RecordingProgress { path: "rocmtop-node7.rocmtop".into(), bytes: 123_456 };
    let recording = Context { recording: Some(progress), ..live_context() };
    insta::assert_snapshot!("stuck_and_recording", screen_after(&made_up_run(1, true), recording, "", SMALL));

    let file = Profile { is_from_files: true, ..made_up_run(1, false) };
    let browsing =
        Context { title: "run.rocmtop".into(), status: "file".into(), is_over: true, ..Context::default() };
    insta::assert_snapshot!("file", screen_after(&file, browsing, "w", SMALL));

    let nothing = Profile::new(None, Some(Live::default()));
    for (name, status, reason) in [
        ("starting", "starting", "no GPU runtime is loaded yet"),
        ("no_data", "waiting", "./app is statically linked"),
    ] {
        let (why_no_data, is_starting) = (Some(reason.into()), status == "starting");
        let context = Context { status: status.into(), why_no_data, is_starting, ..live_context() };
        insta::assert_snapshot!(name, screen_after(&nothing, context, "", SMALL));
    }
}

#[test]
fn our_own_share_is_in_the_idle_view_and_if_it_is_large_on_the_first_screen() {
    let mut profile = made_up_run(1, false);
    let screens =
        |profile: &Profile| ["", "2"].map(|keys| screen_after(profile, live_context(), keys, SMALL));
    let [first, idle] = screens(&profile);
    assert!(!first.contains("of the run") && idle.contains("went to tracing it is unknown"), "{first}{idle}");

    // The run spans 19 s, with 900 kernels, 600 calls and 600 ranges.
    let costs = HookCosts { call_ns: Some(MS), kernel_ns: Some(2 * MS), range_ns: Some(MS) };
    profile.session.processes[0].hook_costs = Some(costs);
    let [first, idle] = screens(&profile);
    assert!(first.contains("rocmtop ~16% of the run"), "{first}");
    assert!(idle.contains("rocmtop's hooks took about 16% of this run's time"), "{idle}");
}

/// This includes every row of the table of views, so a new view is covered without a change here.
#[test]
fn every_view_fills_any_size_without_a_panic() {
    let profile = made_up_run(2, true);
    let mut all_keys = Vec::from(SCREENS.map(|(_, keys)| keys.to_owned()));
    all_keys.extend(VIEWS.iter().map(|view| view.key.to_string()));
    all_keys.sort();
    all_keys.dedup();
    for keys in all_keys {
        let mut harness = Harness::new(&profile, live_context());
        harness.press(&keys);
        for width in [1, 2, 9, 33, 79, 140] {
            for height in [0, 1, 2, 5, 16, 33] {
                let screen = harness.draw((width, height));
                assert!(!screen.contains('\x1b'), "{keys:?} at {width}x{height}");
                assert_eq!(screen.lines().count(), usize::from(height), "{keys:?} at {width}x{height}");
            }
        }
    }
}

#[test]
fn the_window_counts_idle_ends_and_a_running_kernel() {
    let gpu = Figures::of(&made_up_run(1, true), Period::Recent, 0).summary.gpus.remove(0);
    let span_ns = gpu.span_ns.unwrap();
    let busy_ns = gpu.busy_ns.unwrap();
    assert_eq!(busy_ns + gpu.gaps.unwrap().iter().map(|gaps| gaps.total_ns).sum::<u64>(), span_ns);
    // The window ends 5 ms before 24 s. From 14 s to 20 s, four seconds are 70 % busy, and then the long
    // kernel runs.
    let steps_before_14_s = (span_ns - 9_995 * MS) / ROUND;
    assert_eq!(busy_ns, (80 + steps_before_14_s) * 35 * MS + 3_995 * MS);
}
