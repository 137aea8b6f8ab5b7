//! The figures of `docs/usage.md`, worked out from the device's log alone. No code is shared with rocmtop.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use rocmtop_testbed::device_log::Work;
use serde_json::{Value, json};

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no count"))
}

pub fn list<'a>(summary: &'a Value, field: &str) -> &'a [Value] {
    summary[field].as_array().unwrap_or_else(|| panic!("no list {field} in {summary}"))
}

/// A field summed over a list.
pub fn sum(summary: &Value, list_name: &str, field: &str) -> u64 {
    list(summary, list_name).iter().map(|row| number(&row[field])).sum()
}

/// Kernels, barriers, copies, calls, ranges and samples.
pub fn events(summary: &Value) -> u64 {
    let calls: u64 =
        ["kernels", "copies", "api", "ranges"].map(|list| sum(summary, list, "calls")).iter().sum();
    calls + sum(summary, "gpus", "barrier_calls") + sum(summary, "counters", "samples")
}

/// The entry of a list that has this name.
#[track_caller]
pub fn named<'a>(summary: &'a Value, field: &str, name: &str) -> &'a Value {
    let entry = list(summary, field).iter().find(|entry| entry["name"] == name);
    entry.unwrap_or_else(|| panic!("no {name} among {field}: {}", summary[field]))
}

#[track_caller]
pub fn assert_warns(summary: &Value, text: &str) {
    let found = list(summary, "warnings").iter().any(|warning| warning.as_str().unwrap().contains(text));
    assert!(found, "no warning says {text:?}: {}", summary["warnings"]);
}

pub fn of_kind<'a>(log: &'a [Work], kind: &str) -> Vec<&'a Work> {
    log.iter().filter(|work| work.kind == kind).collect()
}

/// Each kernel's sorted durations, under the name that binutils gives it.
pub fn durations(kernels: &[&Work]) -> BTreeMap<String, Vec<u64>> {
    let mut by_symbol = BTreeMap::<&str, Vec<u64>>::new();
    kernels
        .iter()
        .for_each(|kernel| by_symbol.entry(&kernel.name).or_default().push(kernel.end - kernel.start));
    by_symbol.values_mut().for_each(|durations| durations.sort_unstable());
    let demangle =
        |symbol: &str| rocmtop_testbed::run(Command::new("c++filt").arg(symbol)).unwrap().trim().to_owned();
    by_symbol.into_iter().map(|(symbol, durations)| (demangle(symbol), durations)).collect()
}

/// Span, busy time and gaps, by counting how many kernels run between one start or end and the next.
pub fn gpu_figures(intervals: impl Iterator<Item = (u64, u64)>, window: Option<(u64, u64)>) -> Value {
    const EDGES: [u64; 8] = [0, 10_000, 20_000, 50_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
    let mut changes: Vec<(u64, i64)> = intervals.flat_map(|(start, end)| [(start, 1), (end, -1)]).collect();
    changes.extend(window.into_iter().flat_map(|(from, to)| [(from, 0), (to, 0)]));
    changes.sort_unstable();
    let (mut running, mut busy, mut gaps) = (0, 0, [(0, 0); 8]);
    for pair in changes.windows(2) {
        let length = pair[1].0 - pair[0].0;
        running += pair[0].1;
        if running > 0 {
            busy += length;
        } else if length > 0 {
            let bucket = &mut gaps[EDGES.iter().rposition(|&edge| edge <= length).unwrap()];
            *bucket = (bucket.0 + 1, bucket.1 + length);
        }
    }
    let bucket = |(index, (count, total)): (usize, (u64, u64))| json!({"from_ns": EDGES[index], "to_ns": EDGES.get(index + 1), "count": count, "total_ns": total});
    let gaps: Vec<_> = gaps.into_iter().enumerate().map(bucket).collect();
    json!({"span_ns": changes[changes.len() - 1].0 - changes[0].0, "busy_ns": busy, "gaps": gaps})
}

pub fn reported_figures(gpu: &Value) -> Value {
    json!({"span_ns": gpu["span_ns"], "busy_ns": gpu["busy_ns"], "gaps": gpu["gaps"]})
}

/// Kernels, busy time and gaps equal the log's to the nanosecond.
#[track_caller]
pub fn assert_kernels_match(summary: &Value, log: &[Work]) {
    let kernels = of_kind(log, "kernel");
    assert!(!kernels.is_empty(), "the device ran nothing");
    let expected = durations(&kernels);
    let names: BTreeSet<_> =
        list(summary, "kernels").iter().map(|kernel| kernel["name"].as_str().unwrap()).collect();
    assert_eq!(names, expected.keys().map(String::as_str).collect());
    for (name, durations) in &expected {
        let row = named(summary, "kernels", name);
        let exact =
            [durations.len() as u64, durations.iter().sum(), durations[0], durations[durations.len() - 1]];
        assert_eq!(
            ["calls", "total_ns", "min_ns", "max_ns"].map(|field| number(&row[field])),
            exact,
            "{name}"
        );
        for (field, percent) in [("p50_ns", 50), ("p99_ns", 99)] {
            let exact = durations[(durations.len() * percent).div_ceil(100) - 1];
            assert!(number(&row[field]).abs_diff(exact) <= exact / 100, "{name}'s {field} is {exact}: {row}");
        }
    }
    let used: BTreeSet<u64> = kernels.iter().map(|kernel| kernel.gpu.into()).collect();
    let reported = list(summary, "gpus").iter().filter(|gpu| gpu["span_ns"] != 0);
    assert_eq!(reported.clone().map(|gpu| number(&gpu["index"])).collect::<BTreeSet<_>>(), used);
    for gpu in reported {
        let own = kernels
            .iter()
            .filter(|kernel| gpu["index"] == kernel.gpu)
            .map(|kernel| (kernel.start, kernel.end));
        assert_eq!(reported_figures(gpu), gpu_figures(own, None), "GPU {}", gpu["index"]);
    }
}

/// As [`assert_kernels_match`], and nothing is lost or amiss.
#[track_caller]
pub fn assert_exact(summary: &Value, log: &[Work]) {
    let mut warnings = list(summary, "warnings").to_vec();
    warnings.retain(|warning| !warning.as_str().unwrap().contains("is too old for API timing"));
    assert_eq!((&summary["complete"], &summary["lost_events"], warnings), (&json!(true), &json!(0), vec![]));
    assert_kernels_match(summary, log);
}
