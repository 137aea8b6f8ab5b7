//! Finds a GPU's counters by name.

use rocmtop_protocol::{CounterStats, GpuIndex, Id, Interval, Stats};
use rocmtop_recorder::Session;
use rocmtop_recorder::session::SessionProcess;

/// Picks the counter `name` of one GPU out of each of `stats`.
pub(super) fn named<'a>(
    session: &'a Session,
    stats: impl Iterator<Item = &'a Stats>,
    gpu: GpuIndex,
    name: &'a str,
) -> impl Iterator<Item = &'a CounterStats> {
    let counters = stats.flat_map(move |stats| stats.counters.range((gpu, 0)..=(gpu, Id::MAX)));
    counters
        .filter(move |((_, counter), _)| &*session.names.counters.get(*counter).0 == name)
        .map(|(_, counter)| counter)
}

/// Sums one figure of a GPU's counter over `processes`. Returns `None` if none of them has the counter.
pub fn sum_over<'a>(
    processes: impl Iterator<Item = &'a SessionProcess>,
    session: &'a Session,
    gpu: GpuIndex,
    name: &'a str,
    figure: fn(&CounterStats) -> f64,
) -> Option<f64> {
    named(session, processes.map(|process| &process.tallies), gpu, name)
        .map(figure)
        .reduce(|sum, value| sum + value)
}

/// Lists the counter of each process that has it, with the part of the session in which that process ran.
fn with_lifetimes<'a>(
    session: &'a Session,
    gpu: GpuIndex,
    name: &'a str,
) -> impl Iterator<Item = (Interval, &'a CounterStats)> {
    let period = session.period();
    session.processes.iter().flat_map(move |process| {
        let lifetime =
            Interval::new(process.hello.since.max(period.start), process.heard_at().min(period.end));
        named(session, [&process.tallies].into_iter(), gpu, name).map(move |counter| (lifetime, counter))
    })
}

/// Returns the mean of a rate over the whole session. Each process counts only for the time in which it ran.
pub fn mean_of_session(session: &Session, gpu: GpuIndex, name: &str) -> Option<f64> {
    let period_ns = session.period().duration().max(1) as f64;
    with_lifetimes(session, gpu, name)
        .map(|(lifetime, stats)| stats.sum / stats.samples as f64 * lifetime.duration() as f64 / period_ns)
        .reduce(|sum, value| sum + value)
}

/// Returns the largest sum of the peaks of processes that ran at the same time.
pub fn peak_of_session(session: &Session, gpu: GpuIndex, name: &str) -> Option<f64> {
    highest_sum(with_lifetimes(session, gpu, name).map(|(lifetime, stats)| (lifetime, stats.max)))
}

fn highest_sum(levels: impl Iterator<Item = (Interval, f64)>) -> Option<f64> {
    let changes = levels
        .flat_map(|(time, level)| [(time.start, false, level), (time.end.max(time.start), true, -level)]);
    let mut changes = Vec::from_iter(changes);
    changes.sort_by_key(|&(at, is_end, _)| (at, is_end));
    let sums = changes.into_iter().scan(0.0, |sum, (.., change)| {
        *sum += change;
        Some(*sum)
    });
    sums.reduce(f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peaks_add_up_only_while_their_processes_run_together() {
        let levels = [(0, 10, 5.0), (11, 30, 4.0), (20, 20, 3.0), (31, 40, 6.0)];
        let levels = levels.into_iter().map(|(start, end, level)| (Interval::new(start, end), level));
        assert_eq!(highest_sum(levels), Some(7.0));
        assert_eq!(highest_sum(std::iter::empty()), None);
    }
}
