//! What is shown of one GPU, from the probes and from its sensors.

use ratatui::style::Color;
use rocmtop_recorder::report::GpuRow;

use crate::screen::model::figures::{Figures, Gauges};
use crate::screen::widgets::colours;
use crate::screen::widgets::format::{self, or_unknown};
use crate::screen::widgets::lines::bins_of_column;
use crate::state::live::BusyBin;
use crate::system::machine::{Device, Machine};

pub struct Meter {
    pub label: &'static str,
    /// This is `None` if the limit is unknown.
    pub share: Option<f64>,
    pub colour: fn(f64) -> Color,
    /// The value, and the same with its limit.
    pub short: String,
    pub long: String,
}

pub struct Readings<'a> {
    pub row: &'a GpuRow,
    gauges: &'a Gauges,
    sensors: &'a Device,
    history: &'a [BusyBin],
    figures: &'a Figures,
}

impl<'a> Readings<'a> {
    pub fn all(figures: &'a Figures, machines: &'a [Machine]) -> Vec<Self> {
        let of_gpu = |(index, row): (usize, &'a GpuRow)| {
            let gauges = &figures.gauges[index];
            let mut devices = machines
                .iter()
                .filter(|machine| machine.host == row.host)
                .flat_map(|machine| &machine.devices);
            // Once the run is over, what the sensors say now is not about it.
            let now = devices.find(|device| device.index == row.index).filter(|_| !figures.gauges_are_final);
            let sensors = now.unwrap_or(&gauges.recorded);
            Self { row, gauges, sensors, history: &figures.busy_histories[index], figures }
        };
        figures.summary.gpus.iter().enumerate().map(of_gpu).collect()
    }

    pub fn label(&self) -> String {
        let host = if self.figures.summary.has_several_hosts() {
            format!("{} ", self.row.host)
        } else {
            String::new()
        };
        format!("{host}GPU{}", self.row.index)
    }

    pub fn model(&self) -> &str {
        format::model(self.row.name.as_ref().or(self.row.architecture.as_ref()).map_or("", String::as_str))
    }

    pub fn busy(&self) -> Meter {
        let about = if self.figures.summary.estimated { "~" } else { "" };
        let short = or_unknown(self.row.busy_percent, |percent| format!("{about}{percent:.0}%"));
        let exact = self.row.busy_percent.filter(|_| about.is_empty()).map(format::percent);
        let share = self.row.busy_percent.map(|percent| percent / 100.0);
        Meter {
            label: "busy",
            share,
            colour: colours::of_busy_time,
            long: exact.unwrap_or(short.clone()),
            short,
        }
    }

    /// The driver's figure counts every process, and goes before that of the probes.
    pub fn memory(&self) -> Option<Meter> {
        let used = self.sensors.memory_used_bytes.or(self.gauges.memory_bytes)?;
        let size = self.sensors.memory_total_bytes.or(self.gauges.recorded.memory_total_bytes);
        let short = format::bytes(used);
        Some(Meter {
            label: if self.figures.gauges_are_final { "peak mem" } else { "memory" },
            share: size.map(|size| used / size),
            colour: colours::of_load,
            long: size.map_or(short.clone(), |size| format!("{short}/{}", format::bytes(size))),
            short,
        })
    }

    pub fn power(&self) -> Option<Meter> {
        let (watts, cap) = (self.sensors.power_watts?, self.sensors.power_cap_watts);
        let short = format!("{watts:.0}W");
        Some(Meter {
            label: "power",
            share: cap.map(|cap| watts / cap),
            colour: colours::of_load,
            long: cap.map_or(short.clone(), |cap| format!("{watts:.0}/{cap:.0}W")),
            short,
        })
    }

    /// Lists the other figures that are known, the most telling first.
    pub fn facts(&self) -> Vec<String> {
        let Gauges { in_flight, launches_per_second, copied_per_second, .. } = *self.gauges;
        let most = if self.figures.gauges_are_final { "up to " } else { "" };
        let facts = [
            launches_per_second.map(|rate| format!("{} launches/s", format::count(rate.round()))),
            self.sensors.celsius.map(|celsius| format!("{celsius:.0}°C")),
            self.sensors.clock_hertz.map(|hertz| format!("{:.0}MHz", hertz / 1e6)),
            in_flight.map(|count| format!("{most}{} in flight", format::count(count))),
            copied_per_second
                .filter(|&rate| rate > 0.0)
                .map(|rate| format!("copies {}/s", format::bytes(rate))),
        ];
        facts.into_iter().flatten().collect()
    }

    /// Returns the busy share in each of `width` columns: of the whole run, or else of the latest bins, with the newest on
    /// the right.
    pub fn history(&self, width: usize) -> Vec<Option<f64>> {
        let bin = |x: usize| {
            if self.figures.is_whole_run {
                bins_of_column(self.history, x, width).map(BusyBin::sum)
            } else {
                self.history.get((self.history.len() + x).checked_sub(width)?).copied()
            }
        };
        (0..width).map(|x| bin(x).map(|bin| bin.busy_ns as f64 / bin.span_ns.max(1) as f64)).collect()
    }

    /// Says what time such a history covers.
    pub fn history_title(&self, width: usize) -> String {
        let first = if self.figures.is_whole_run { 0 } else { self.history.len().saturating_sub(width) };
        match BusyBin::sum(&self.history[first..]).span_ns {
            0 => String::new(),
            ns if self.figures.is_whole_run => format!("history of all {}", format::time(ns)),
            ns => format!("history of the last {}", format::time(ns)),
        }
    }

    pub fn has_history(&self) -> bool {
        !self.history.is_empty()
    }
}
