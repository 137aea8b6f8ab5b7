//! The figures of one period. A pause freezes them.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use rocmtop_protocol::{CounterStats, GpuIndex, OwnCounter, SENSOR_PREFIX};
use rocmtop_recorder::report::{GpuRow, Scope, Steady, Summary};
use rocmtop_recorder::session::{Liveness, SessionProcess};
use rocmtop_recorder::{Session, Vendor};

use super::hardware_counters::HardwareCounters;
use super::kernel_facts::KernelFacts;
use crate::state::live::{BusyBin, Live, OmittedKernels, counters};
use crate::state::profile::Profile;
use crate::system::machine::Device;

/// These many kernels fill a tall screen.
const KERNELS_WITH_FACTS: usize = 40;

/// The time that the figures cover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Period {
    /// The last ten seconds.
    #[default]
    Recent,
    /// The whole run, or after a reset the time since then.
    WholeRun,
    /// The steady state of a run that is over, or the whole run if it has none.
    Steady,
}

impl Period {
    /// Returns the period with which a run that is over is first shown.
    pub fn at_end_of(profile: &Profile) -> Self {
        let was_reset =
            profile.live.as_ref().is_some_and(|live| live.since_reset(&profile.session).is_some());
        if was_reset || Scope::steady(&profile.session).is_none() { Self::WholeRun } else { Self::Steady }
    }
}

/// The probe's own counters for one GPU. They have their latest values while a process runs. After that, the
/// first two have their peaks, and the rates their means.
#[derive(Clone, Default)]
pub struct Gauges {
    pub memory_bytes: Option<f64>,
    pub in_flight: Option<f64>,
    pub launches_per_second: Option<f64>,
    pub copied_per_second: Option<f64>,
    /// What a recording says of the sensors, and what the probes say of the memory's size.
    pub recorded: Device,
}

impl Gauges {
    fn of(session: &Session, live: &Live, gpu: GpuIndex, is_over: bool) -> Self {
        let level = |counter: OwnCounter| {
            if is_over {
                counters::peak_of_session(session, gpu, counter.name())
            } else {
                counters::sum_over(session.live_processes(), session, gpu, counter.name(), |stats| stats.last)
            }
        };
        let rate = |counter: OwnCounter| {
            if is_over {
                counters::mean_of_session(session, gpu, counter.name())
            } else {
                live.recent_rate(session, gpu, counter.name())
            }
        };
        let sensor = |name: &str, is_level: bool| {
            let figure: fn(&CounterStats) -> f64 = match (is_over, is_level) {
                (false, _) => |stats| stats.last,
                (true, true) => |stats| stats.max,
                (true, false) => |stats| stats.sum / stats.samples as f64,
            };
            let name = format!("{SENSOR_PREFIX}{name}");
            let of_process = |process| counters::sum_over([process].into_iter(), session, gpu, &name, figure);
            session.processes.iter().find_map(of_process)
        };
        Self {
            recorded: Device {
                memory_used_bytes: sensor("memory_used_bytes", true),
                memory_total_bytes: session.memory_size(gpu).map(|bytes| bytes as f64),
                power_watts: sensor("power_watts", false),
                power_cap_watts: sensor("power_limit_watts", true),
                celsius: sensor("temperature_celsius", false),
                clock_hertz: sensor("clock_hertz", false),
                ..Device::default()
            },
            memory_bytes: level(OwnCounter::MemoryHeld),
            in_flight: level(OwnCounter::KernelsInFlight),
            launches_per_second: rate(OwnCounter::LaunchRate),
            copied_per_second: rate(OwnCounter::CopyBandwidth),
        }
    }
}

#[derive(Default)]
pub struct Figures {
    pub summary: Summary,
    /// The kernels that `summary` leaves out, because the view has no room for them.
    pub omitted_kernels: OmittedKernels,
    /// What the header calls the period.
    pub period_label: &'static str,
    /// Whether the histories cover the whole run, to be scaled to fit, instead of its latest part.
    pub is_whole_run: bool,
    /// Whether the idle causes that are shown are those of the steady state, because the last seconds reach into start-up.
    pub has_steady_causes: bool,
    /// The GPUs that each of `summary.processes` has used. The list of one that has ended is empty.
    pub gpus_of_processes: Vec<Vec<GpuIndex>>,
    /// The history of each of `summary.gpus`.
    pub busy_histories: Vec<Vec<BusyBin>>,
    /// The gauges of each of `summary.gpus`.
    pub gauges: Vec<Gauges>,
    /// Whether the gauges are peaks and means, because every process has ended.
    pub gauges_are_final: bool,
    pub hardware: HardwareCounters,
    /// The events that were lost in the whole run, whatever the period.
    pub lost_events: u64,
    /// This has the longest kernels, and those that [`Figures::add_kernel_facts`] has been given.
    pub kernel_facts: HashMap<Arc<str>, KernelFacts>,
    pub vendor: Vendor,
}

impl Figures {
    /// Works out the figures, with at least the `kernels` kernels that have the most time.
    pub fn of(profile: &Profile, period: Period, kernels: usize) -> Self {
        let Some(live) = &profile.live else { return Self::default() };
        let session = &profile.session;
        let mut omitted_kernels = OmittedKernels::default();
        let (scope, period_label) = match period {
            Period::Recent => {
                let (scope, omitted) = live.window(session, kernels);
                omitted_kernels = omitted;
                (scope, "last")
            }
            Period::WholeRun => match live.since_reset(session) {
                Some(scope) => (scope, "since reset"),
                None => (Scope::whole(session, true), "whole run"),
            },
            Period::Steady => match Scope::steady(session) {
                Some(scope) => (scope, "steady state"),
                None => (Scope::whole(session, true), "whole run"),
            },
        };
        let mut summary = Summary::for_screen(session, &scope);
        summary.steady = Steady::without_totals(session);
        let has_start_up = |steady: &Steady| scope.period.start < steady.period.start;
        profile.add_steps_to(&mut summary);
        let is_whole_run = period != Period::Recent;
        let is_over = profile.is_from_files || session.live_processes().next().is_none();
        let longest =
            Vec::from_iter(summary.kernels.iter().take(KERNELS_WITH_FACTS).map(|row| row.name.clone()));
        let gauges_of = |gpu: &GpuRow| {
            let mut gauges = Gauges::of(session, live, gpu.id, is_over);
            // The probes' mean rate is that of the whole run.
            if period == Period::Steady && summary.steady.is_some() && !summary.estimated {
                let own = scope.tallies.kernels.iter().filter(|((on, _), _)| *on == gpu.id);
                let kernels: f64 = own.map(|(_, stats)| stats.timing.calls as f64).sum();
                let rate = kernels * 1e9 / summary.duration_ns.max(1) as f64;
                gauges.launches_per_second = gauges.launches_per_second.and(Some(rate));
            }
            gauges
        };
        let mut figures = Self {
            kernel_facts: HashMap::default(),
            vendor: session.vendor(),
            omitted_kernels,
            period_label,
            is_whole_run,
            has_steady_causes: period == Period::Recent && summary.steady.as_ref().is_some_and(has_start_up),
            gpus_of_processes: session.processes.iter().map(|process| gpus_used(session, process)).collect(),
            busy_histories: summary.gpus.iter().map(|gpu| live.busy_history(gpu.id, is_whole_run)).collect(),
            gauges: summary.gpus.iter().map(gauges_of).collect(),
            gauges_are_final: is_over,
            hardware: HardwareCounters::of(session, live, &scope),
            lost_events: session
                .processes
                .iter()
                .map(|process| process.tallies.lost)
                .fold(0, u64::saturating_add),
            summary,
        };
        figures.add_kernel_facts(profile, &longest);
        figures
    }

    /// Returns true if any of these kernels had no facts before.
    pub fn add_kernel_facts(&mut self, profile: &Profile, kernels: &[Arc<str>]) -> bool {
        let known = self.kernel_facts.len();
        for name in kernels {
            if !self.kernel_facts.contains_key(name) {
                self.kernel_facts.extend(KernelFacts::of(profile, name).map(|facts| (name.clone(), facts)));
            }
        }
        self.kernel_facts.len() > known
    }
}

/// The numbers that the process's GPUs have on their machine, in order.
fn gpus_used(session: &Session, process: &SessionProcess) -> Vec<GpuIndex> {
    if process.liveness == Liveness::Ended {
        return Vec::new();
    }
    let used = (0..).zip(&session.names.gpus).filter(|&(id, _)| process.has_used(id));
    let numbers: BTreeSet<_> = used.map(|(_, (_host, gpu))| gpu.index).collect();
    numbers.into_iter().collect()
}
