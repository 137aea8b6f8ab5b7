//! The sums over all processes that the rules share.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rocmtop_protocol::{
    Cause, GpuIndex, Id, IdleStats, Interval, KernelStats, Merge, Role, Stats, Timing, Track, Utilization,
};

use super::places::{self, HostWork};
use crate::analysis::code::{CodeProfile, Leaf};
use crate::analysis::collectives::{self, Group};
use crate::analysis::session::{Session, SessionProcess, SteadyProcess};
use crate::common::frames::Frames;
use crate::common::units::time;

/// A cause must have a part in at least this many gaps to be a recurring pattern.
pub const MIN_RECURRENCES: u64 = 10;
pub const BUCKETS_BELOW_1_MS: usize = 5;
const BUCKETS_BELOW_10_MS: usize = 6;

/// The figures of one process that are judged: those of its steady state, or all if nothing repeats.
#[derive(Clone)]
pub struct Part<'a> {
    pub process: &'a SessionProcess,
    pub tallies: &'a Stats,
    utilization: Vec<(GpuIndex, Utilization)>,
    pub steady: Option<&'a SteadyProcess>,
    steps: Option<Steps>,
}

#[derive(Clone, Copy)]
pub struct Steps {
    pub count: u64,
    pub step_ns: u64,
}

pub struct Job<'a> {
    pub session: &'a Session,
    pub parts: Vec<Part<'a>>,
    /// The steps of the process with the longest steady state, if any has one.
    pub steps: Option<Steps>,
    /// The time that is judged, summed over each process's GPUs.
    pub span_ns: u64,
    /// The part of `span_ns` in which a kernel ran.
    pub busy_ns: u64,
    /// How many kernels ran.
    pub kernels: u64,
    /// The time in each of the gap histogram's first buckets.
    short_gaps_ns: [u64; BUCKETS_BELOW_10_MS],
    idle: BTreeMap<Cause, IdleStats>,
    /// The part of `idle` that goes on after start-up.
    recurring_idle: BTreeMap<Cause, IdleStats>,
    /// These are made when a rule first asks for them.
    groups: OnceCell<Vec<Group<'a>>>,
    code: OnceCell<CodeProfile>,
    host_code: OnceCell<[CodeProfile; 4]>,
}

impl<'a> Part<'a> {
    fn of(session: &'a Session, process: &'a SessionProcess) -> Self {
        let utilization: Vec<_> = session.own_utilization(process).collect();
        let last_kernel = process.last_kernel_end().unwrap_or(0);
        // A short loop that much other work follows is itself a part of start-up.
        let speaks_for_run = |steady: &&SteadyProcess| {
            last_kernel.saturating_sub(steady.period.end) / 2 <= steady.period.duration()
        };
        match process.steady.as_ref().filter(speaks_for_run) {
            Some(steady) => Self {
                process,
                tallies: &steady.tallies,
                utilization: steady.utilization.clone().into_iter().collect(),
                steady: Some(steady),
                steps: Some(Steps { count: steady.steps, step_ns: steady.step_ns }),
            },
            None => Self { process, tallies: &process.tallies, utilization, steady: None, steps: None },
        }
    }

    pub fn all(session: &'a Session) -> Vec<Self> {
        session.processes.iter().map(|process| Self::of(session, process)).collect()
    }

    pub fn longest_span_ns(&self) -> Option<u64> {
        self.utilization.iter().map(|(_, own)| own.span_ns()).max()
    }

    pub fn busy_ns(&self) -> u64 {
        total(self.utilization.iter().map(|(_, own)| own.busy_ns))
    }

    pub fn busy_ns_on(&self, gpu: GpuIndex) -> u64 {
        total(self.utilization.iter().filter(|&&(on, _)| on == gpu).map(|(_, own)| own.busy_ns))
    }

    pub fn idle_ns(&self) -> u64 {
        total(self.utilization.iter().map(|(_, own)| own.span_ns().saturating_sub(own.busy_ns)))
    }

    fn recurs(&self, gpu: GpuIndex, stats: &IdleStats) -> bool {
        self.steps.is_some() || self.process.span_on(gpu).is_some_and(|span| is_recurring(stats, span))
    }
}

pub fn total(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}

/// A cause recurs if its gaps are many, reach into the last quarter of `span`, and do not crowd at its start.
fn is_recurring(stats: &IdleStats, span: Interval) -> bool {
    let at_percent = |percent: u64| span.start + span.duration() / 100 * percent;
    stats.gaps >= MIN_RECURRENCES
        && stats.last_at >= at_percent(75)
        && stats.sum_of_ends / u128::from(stats.gaps) >= at_percent(35).into()
}

impl<'a> Job<'a> {
    /// Returns words such as ` in rank 3`, or none if there is only one process.
    pub fn whose(&self, process: &SessionProcess) -> String {
        if self.session.processes.len() > 1 {
            format!(" in {}", self.session.label(process))
        } else {
            String::new()
        }
    }

    pub fn new(session: &'a Session) -> Self {
        let mut parts = Part::all(session);
        let steps = parts
            .iter()
            .filter_map(|part| part.steps)
            .max_by_key(|steps| steps.count.saturating_mul(steps.step_ns));
        // Beside processes that repeat their work, one that does not is a helper, such as a compiler's worker.
        parts.retain(|part| part.steps.is_some() == steps.is_some());
        Self::of_parts(session, parts, steps)
    }

    /// Returns the job as it would be with only this process.
    pub fn alone(&self, part: &Part<'a>) -> Self {
        Self::of_parts(self.session, vec![part.clone()], part.steps)
    }

    fn of_parts(session: &'a Session, parts: Vec<Part<'a>>, steps: Option<Steps>) -> Self {
        let mut job = Self {
            session,
            parts: Vec::new(),
            steps,
            span_ns: 0,
            busy_ns: 0,
            kernels: 0,
            short_gaps_ns: [0; BUCKETS_BELOW_10_MS],
            idle: BTreeMap::new(),
            recurring_idle: BTreeMap::new(),
            groups: OnceCell::new(),
            code: OnceCell::new(),
            host_code: OnceCell::new(),
        };
        for part in &parts {
            for (_, utilization) in &part.utilization {
                job.span_ns.merge(&utilization.span_ns());
                job.busy_ns.merge(&utilization.busy_ns);
                for (sum, gaps) in job.short_gaps_ns.iter_mut().zip(&utilization.gaps) {
                    sum.merge(&gaps.total_ns);
                }
            }
            for (&(gpu, cause), stats) in &part.tallies.breakdown.idle {
                job.idle.entry(cause).or_default().merge(stats);
                if part.recurs(gpu, stats) {
                    job.recurring_idle.entry(cause).or_default().merge(stats);
                }
            }
        }
        job.parts = parts;
        job.kernels = total(job.kernel_stats().map(|stats| stats.timing.calls));
        job
    }

    /// Whether some process's step is over a tenth longer or shorter than these.
    pub fn do_steps_differ(&self, steps: Steps) -> bool {
        self.parts
            .iter()
            .filter_map(|part| part.steps)
            .any(|own| own.step_ns.abs_diff(steps.step_ns) > steps.step_ns / 10)
    }

    /// Whether only a few kernels have run, within a millisecond, as when a runtime starts. Shares of that mean nothing.
    pub fn is_too_short(&self) -> bool {
        self.kernels < MIN_RECURRENCES && self.span_ns < 1_000_000
    }

    /// Returns a time as a share of the span.
    pub fn percent(&self, ns: u64) -> Option<f64> {
        (self.span_ns > 0).then(|| 100.0 * ns.min(self.span_ns) as f64 / self.span_ns as f64)
    }

    /// Whether processes fill each other's gaps, so that their GPUs hardly idle at all.
    pub fn are_gaps_filled(&self) -> bool {
        let is_filled = |gpu: GpuIndex| {
            let all = self.session.utilization(Track::Kernels(gpu), false);
            all.is_some_and(|all| all.busy_ns >= all.span_ns() / 10 * 9) && self.session.users(gpu) > 1
        };
        let gpus: BTreeSet<GpuIndex> =
            self.parts.iter().flat_map(|part| &part.utilization).map(|&(gpu, _)| gpu).collect();
        !gpus.is_empty() && gpus.into_iter().all(is_filled)
    }

    /// Visits each kernel of each process on each GPU.
    pub fn kernel_stats(&self) -> impl Iterator<Item = &'a KernelStats> {
        self.parts.iter().flat_map(|part| part.tallies.kernels.values())
    }

    pub fn function(&self, function: Id) -> &'a str {
        &self.session.names.functions.get(function).1
    }

    /// Visits the timings of the functions that `is_wanted` picks by role and name.
    pub fn timings(&self, is_wanted: impl Fn(Role, &str) -> bool) -> impl Iterator<Item = &'a Timing> {
        self.parts.iter().flat_map(|part| &part.tallies.api).filter_map(move |(&function, timing)| {
            let (domain, name) = self.session.names.functions.get(function);
            is_wanted(Role::of(domain, name), name).then_some(timing)
        })
    }

    pub fn calls(&self, is_wanted: impl Fn(Role, &str) -> bool) -> u64 {
        total(self.timings(is_wanted).map(|timing| timing.calls))
    }

    pub fn causes(&self) -> impl Iterator<Item = (Cause, u64)> {
        self.idle.iter().map(|(&cause, stats)| (cause, stats.total_ns))
    }

    pub fn idle_ns(&self, is_wanted: impl Fn(Cause) -> bool) -> u64 {
        total(self.causes().filter(|&(cause, _)| is_wanted(cause)).map(|(_, ns)| ns))
    }

    /// Gives the part of the host's idle time that each range has, by its name.
    pub fn idle_in_ranges(&self) -> impl Iterator<Item = (&'a str, u64)> {
        self.causes().filter_map(|(cause, ns)| match cause {
            Cause::HostInRange(range) => Some((&**self.session.names.ranges.get(range), ns)),
            _ => None,
        })
    }

    /// Returns the ranks of each communicator.
    pub fn groups(&self) -> &[Group<'a>] {
        self.groups.get_or_init(|| collectives::groups(self.session))
    }

    pub fn code(&self) -> &CodeProfile {
        self.code.get_or_init(|| {
            CodeProfile::of_stats(&self.session.names, self.parts.iter().map(|part| part.tallies))
        })
    }

    /// Returns the stacks of the idle time in the program's own code that did this kind of work.
    pub fn host_code(&self, work: HostWork) -> &CodeProfile {
        &self.host_code.get_or_init(|| places::by_work(self.code()))[work as usize]
    }

    /// Returns the part of the host's idle time that this kind of work has. Less than 5 % of the span counts as none.
    pub fn host_idle_ns(&self, work: HostWork) -> u64 {
        let host_ns = self.idle_ns(|cause| cause == Cause::Host);
        if host_ns <= self.span_ns / 20 {
            return 0;
        }
        let of_stacks = |work: HostWork| self.host_code(work).total().idle_ns;
        let others_ns =
            of_stacks(HostWork::GarbageCollection).saturating_add(of_stacks(HostWork::Compilation));
        // A trace without stacks may still have a range around its loader.
        let in_ranges_ns = total(
            self.idle_in_ranges().filter(|(name, _)| places::is_named_like_loader(name)).map(|(_, ns)| ns),
        );
        let loading_ns =
            of_stacks(HostWork::DataLoading).max(in_ranges_ns.min(host_ns.saturating_sub(others_ns)));
        match work {
            HostWork::GarbageCollection | HostWork::Compilation => of_stacks(work),
            HostWork::DataLoading => loading_ns,
            HostWork::Other => host_ns.saturating_sub(others_ns).saturating_sub(loading_ns),
        }
    }

    /// Returns the stack in which the calls that `is_wanted` picks by name took the longest.
    pub fn place_of_calls(&self, is_wanted: impl Fn(&str) -> bool) -> Option<Frames> {
        places::heaviest(self.code(), |row| match &row.leaf {
            Leaf::Call(name) if is_wanted(name) => row.times.call_ns.max(row.times.idle_ns),
            _ => 0,
        })
    }

    /// Returns the stack that launches the most of this kernel's time.
    pub fn place_of_kernel(&self, kernel: Id) -> Option<Frames> {
        let leaf = Leaf::Kernel(self.session.names.kernels.get(kernel).clone());
        places::heaviest(self.code(), |row| if row.leaf == leaf { row.times.gpu_ns } else { 0 })
    }

    /// Sums the gaps in the first `buckets` buckets of the gap histogram, which hold the shortest. Those of 10 ms and more
    /// are not kept.
    pub fn gaps_ns(&self, buckets: usize) -> u64 {
        total(self.short_gaps_ns[..buckets].iter().copied())
    }

    /// Sums the idle time of the causes that `is_wanted` picks. The worst gaps and the long ones are left out,
    /// because they are one-offs such as loading code.
    pub fn routine_idle_ns(&self, is_wanted: impl Fn(Cause) -> bool) -> u64 {
        let all = self.idle.iter().filter(|&(&cause, _)| is_wanted(cause)).map(|(_, stats)| stats.total_ns);
        let worst = self.parts.iter().flat_map(|part| &part.tallies.breakdown.worst_gaps);
        let worst_ns = total(worst.filter(|gap| is_wanted(gap.cause)).map(|gap| gap.time.duration()));
        total(all).saturating_sub(worst_ns).min(self.gaps_ns(BUCKETS_BELOW_10_MS))
    }

    /// Returns the recurring idle time in the calls that `is_wanted` picks, with its evidence and its stack, if that time
    /// is more than 5 % of the span.
    pub fn recurring_idle_in_calls(
        &self,
        is_wanted: impl Fn(&str, &IdleStats) -> bool,
    ) -> Option<(u64, String, Option<Frames>)> {
        let mut calls: Vec<(&str, &IdleStats)> = Vec::new();
        for (&cause, stats) in &self.recurring_idle {
            let Cause::Api(function) = cause else { continue };
            let (_, name) = self.session.names.functions.get(function);
            if is_wanted(name, stats) {
                calls.push((name, stats));
            }
        }
        let idle_ns = total(calls.iter().map(|(_, stats)| stats.total_ns));
        if idle_ns <= self.span_ns / 20 {
            return None;
        }
        calls.sort_by_key(|(_, stats)| Reverse(stats.total_ns));
        let worst: Vec<String> = calls
            .iter()
            .take(2)
            .map(|(name, stats)| format!("{} in {name} ({} gaps)", time(stats.total_ns), stats.gaps))
            .collect();
        Some((
            idle_ns,
            format!("the GPU idled for {}", worst.join(" and ")),
            self.place_of_calls(|name| calls.iter().any(|&(wanted, _)| wanted == name)),
        ))
    }
}
