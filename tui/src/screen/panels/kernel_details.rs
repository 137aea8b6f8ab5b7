//! A kernel's page: its times, its resources, the code that launches it, its history and its launch shapes.

use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Span;
use rocmtop_protocol::Timing;
use rocmtop_recorder::chips::Residency;
use rocmtop_recorder::report::hardware::counter_text;
use rocmtop_recorder::report::{Launch, ShapeRow};
use rocmtop_recorder::{Vendor, abbreviate};

use super::hot_rows::HotList;
use crate::screen::model::code::{Topic, Weight};
use crate::screen::model::context::Context;
use crate::screen::model::kernel_details::KernelDetails;
use crate::screen::view::Scene;
use crate::screen::widgets::colours;
use crate::screen::widgets::format::{self, or_unknown, time};
use crate::screen::widgets::lines::{bins_of_column, spread};
use crate::screen::widgets::sheet::{GUTTER, Sheet};
use crate::state::live::KernelHistory;

pub fn sheet(area: Rect, kernel: &KernelDetails, Scene { figures, context, .. }: Scene<'_>) -> Sheet {
    let (vendor, colour) = (figures.vendor, colours::of_kind(kernel.kind));
    let mut sheet = Sheet::new(area);
    let timing = &kernel.timing;
    let about = format!("  {}, whole run", kernel.kind);
    sheet.heading(
        &abbreviate::alone(&kernel.name, usize::from(sheet.width).saturating_sub(about.len())),
        &about,
    );
    if let Some([p50, p90, p99]) = timing.quantiles([0.5, 0.9, 0.99]).map(|values| values.map(time)) {
        let calls = format::count(timing.calls as f64);
        add_fact(
            &mut sheet,
            "time",
            format!("{} in {calls} calls; p50 {p50}, p90 {p90}, p99 {p99}", time(timing.total_ns)),
        );
        add_resources(&mut sheet, kernel, vendor);
        add_launchers(&mut sheet, kernel, usize::from(area.height / 8).clamp(3, 6), context);
        add_counters(&mut sheet, kernel);
        let chart_width = usize::from(sheet.width).saturating_sub(GUTTER).max(2);
        let chart_height = usize::from(area.height / 10).clamp(2, 5);
        sheet.heading("Durations", "");
        add_histogram(&mut sheet, timing, chart_width, (chart_height + 1, colour));
        sheet.heading("History", "");
        add_history(&mut sheet, &kernel.history, chart_width, (chart_height, colour));
        add_shapes(&mut sheet, kernel, vendor);
    } else {
        sheet.remark("No call has finished.");
    }
    sheet.heading("Full name", "");
    sheet.text(&kernel.name, 0, Style::new());
    sheet
}

fn add_fact(sheet: &mut Sheet, label: &str, text: String) {
    sheet.line(vec![format!("{label:<GUTTER$}").bold(), Span::raw(text)]);
}

/// Adds the registers, the memory and the occupancy of its most important launch shape.
fn add_resources(sheet: &mut Sheet, kernel: &KernelDetails, vendor: Vendor) {
    let main_shape = kernel.shapes.first();
    let Some(launch) = main_shape.map(|shape| shape.launch).or(kernel.last_launch) else { return };
    let [vector, accumulation, scalar] =
        [launch.vgprs, launch.agprs, launch.sgprs].map(|count| or_unknown(count, |count| count.to_string()));
    let of_amd = format!("{vector} vector, {accumulation} accumulation, {scalar} scalar");
    add_fact(sheet, "registers", vendor.choose(of_amd, format!("{vector} a thread")));
    let [lds, scratch] = [launch.shape().lds(), launch.shape().scratch()]
        .map(|bytes| or_unknown(bytes, |bytes| bytes.to_string()));
    let shared = format!("{lds} B of {} a {}", vendor.lds(), vendor.workgroup());
    add_fact(
        sheet,
        "memory",
        format!("{shared}, {scratch} B of {} a {}", vendor.scratch(), vendor.work_item()),
    );
    let describe = |Residency { percent, waves_per_simd, max_waves_per_simd, limited_by }| {
        let chips = format::fit(&kernel.chips.join(", "), 12);
        let limit =
            limited_by.map_or(String::new(), |limit| format!("; limit: {}", in_words_of(vendor, limit)));
        let unit = vendor.choose("waves a SIMD", "warps a scheduler");
        format!("{percent:.0}% on {chips}, {waves_per_simd} of {max_waves_per_simd} {unit}{limit}")
    };
    add_fact(sheet, "occupancy", or_unknown(main_shape.and_then(|shape| shape.occupancy), describe));
}

fn in_words_of(vendor: Vendor, limit: &str) -> String {
    let of_nvidia =
        limit.replace("vector ", "").replace("LDS", vendor.lds()).replace("workgroup", vendor.workgroup());
    vendor.choose(limit.into(), of_nvidia)
}

/// Adds the `count` lines and operators that account for most of its time.
fn add_launchers(sheet: &mut Sheet, kernel: &KernelDetails, count: usize, context: &Context) {
    let Some(code) = context.code_figures(&Topic::Kernel(kernel.name.clone())) else { return };
    for (title, rows) in
        [("Launched by line", code.lines(Weight::Gpu)), ("Launched by operator", &code.operators)]
    {
        HotList {
            title,
            rows,
            all_ns: code.total.gpu_ns,
            share_title: "% of its time",
            colour: Some(colours::of_kind(kernel.kind)),
            context,
        }
        .add_to(sheet, count);
    }
}

fn add_counters(sheet: &mut Sheet, kernel: &KernelDetails) {
    let Some(counters) = &kernel.counters else { return };
    let columns = |[samples, mean, max]: [String; 3]| format!("{samples:>8}{mean:>12}{max:>12}");
    sheet.heading("Counters inside it", &columns(["Samples", "Mean", "Max"].map(Into::into)));
    if counters.is_empty() {
        sheet.remark("It never ran alone for a whole sample.");
    }
    for ((name, unit), stats) in counters {
        let [mean, max] =
            [stats.sum / stats.samples.max(1) as f64, stats.max].map(|value| counter_text(value, unit));
        sheet.line(spread(name, &columns([format::count(stats.samples as f64), mean, max]), sheet.width));
    }
}

/// Adds the distribution of durations, on a logarithmic scale.
fn add_histogram(sheet: &mut Sheet, timing: &Timing, width: usize, look: (usize, Color)) {
    if timing.min_ns == timing.max_ns {
        sheet.remark(&format!("every call took {}", time(timing.min_ns)));
        return;
    }
    let log = |ns: u64| (ns.max(1) as f64).ln();
    let low = log(timing.min_ns);
    let high = log(timing.max_ns);
    // A bar is no narrower than the histogram's own buckets, or there would be holes between them.
    let bars = (((high - low) * 64.0) as usize).clamp(1, width / 2);
    let mut counts = vec![0.0; bars];
    for (ns, count) in timing.histogram() {
        let bar = (log(ns) - low) / (high - low) * bars as f64;
        counts[(bar as usize).min(bars - 1)] += count as f64;
    }
    let columns: Vec<_> = (0..width).map(|x| Some(counts[x * bars / width])).collect();
    sheet.coloured_chart("calls", &columns, look, format::count);
    sheet.axis([low, (low + high) / 2.0, high].map(|log| format::duration(log.exp())), width);
}

fn add_history(sheet: &mut Sheet, history: &KernelHistory, width: usize, look: (usize, Color)) {
    let mut means = Vec::new();
    let mut rates = Vec::new();
    for x in 0..width {
        let bins = bins_of_column(&history.bins, x, width).unwrap_or_default();
        let calls: f64 = bins.iter().map(|bin| bin.calls as f64).sum();
        let total_ns: f64 = bins.iter().map(|bin| bin.total_ns as f64).sum();
        means.push((calls > 0.0).then(|| total_ns / calls));
        rates.push(Some(calls * 1e9 / (bins.len() as f64 * history.bin_ns as f64)));
    }
    sheet.coloured_chart("mean", &means, look, format::duration);
    sheet.coloured_chart("calls/s", &rates, look, format::count);
    let whole_ns = history.bins.len() as u64 * history.bin_ns;
    sheet.axis([0, whole_ns / 2, whole_ns].map(time), width);
}

/// Writes dimensions as `4096×2`, without the trailing ones.
pub fn dimensions(sides: [u32; 3]) -> String {
    let last = sides.iter().rposition(|&side| side > 1).unwrap_or(0);
    sides[..=last].iter().map(u32::to_string).collect::<Vec<_>>().join("×")
}

/// HSA gives a grid in work-items, and CUDA in blocks.
pub fn grid(launch: Launch, vendor: Vendor) -> Option<String> {
    let (items, workgroup) = launch.shape().sides()?;
    let blocks = std::array::from_fn(|axis| items[axis].div_ceil(workgroup[axis].max(1).into()));
    Some(dimensions(vendor.choose(items, blocks)))
}

fn add_shapes(sheet: &mut Sheet, kernel: &KernelDetails, vendor: Vendor) {
    let columns = |[group, lds, occupancy, calls, mean, min, max]: [String; 7]| {
        format!("{group:>11}{lds:>8}{occupancy:>7}{calls:>7}{mean:>7}{min:>7}{max:>7}")
    };
    sheet.heading(
        vendor.choose("Grid, in work-items", "Grid, in blocks"),
        &columns(
            [
                vendor.choose("Workgroup", "Block"),
                vendor.choose("LDS", "Shared"),
                "Occup.",
                "Calls",
                "Mean",
                "Min",
                "Max",
            ]
            .map(Into::into),
        ),
    );
    for &ShapeRow { launch, calls, total_ns, min_ns, max_ns, occupancy } in &kernel.shapes {
        let sides = launch.shape().sides();
        let figures = columns([
            or_unknown(sides, |(_, group)| dimensions(group.map(u32::from))),
            or_unknown(launch.shape().lds(), |bytes| format::bytes(bytes.into())),
            or_unknown(occupancy, |occupancy| format!("{:.0}%", occupancy.percent)),
            format::count(calls as f64),
            time(total_ns / calls.max(1)),
            time(min_ns),
            time(max_ns),
        ]);
        sheet.line(spread(&or_unknown(grid(launch, vendor), |text| text), &figures, sheet.width));
    }
    let listed_calls = kernel.shapes.iter().map(|shape| shape.calls).fold(0, u64::saturating_add);
    if kernel.timing.calls > listed_calls {
        sheet.remark(&format!(
            "{} more calls are not told apart by shape",
            kernel.timing.calls - listed_calls
        ));
    }
}
