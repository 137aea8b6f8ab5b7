//! Prints a comparison, as text for people or as JSON.

use std::io::{self, Write};

use super::{Amount, Change, Comparison, LineAmount, LineChange, SteadyChange, SteadyComparison};
use crate::common::text::{abbreviate, printable};

/// The text shows this many rows of each list. The JSON has them all.
const ROWS_SHOWN: usize = 15;
/// With names of this width, the lines of the result fit 100 columns.
const NAME_WIDTH: usize = 56;

fn time(ns: f64) -> String {
    let (scale, unit) = [(1e9, "s"), (1e6, "ms"), (1e3, "us")]
        .into_iter()
        .find(|&(scale, _)| ns.abs() >= scale)
        .unwrap_or((1.0, "ns"));
    format!("{:.*} {unit}", if scale == 1.0 { 0 } else { 2 }, ns / scale)
}

fn signed(ns: f64) -> String {
    if ns.abs() < 0.5 { "0".into() } else { format!("{}{}", if ns > 0.0 { "+" } else { "" }, time(ns)) }
}

fn percent(old: f64, new: f64) -> String {
    match new / old {
        ratio if !ratio.is_finite() => "-".into(),
        ratio @ 10.0.. => format!("{ratio:.0}x"),
        ratio => format!("{:+.1}%", 100.0 * (ratio - 1.0)),
    }
}

impl Change {
    fn why(&self, is_gap: bool) -> &'static str {
        if !["grew", "shrank"].contains(&self.change) {
            return self.change;
        }
        let is_by_calls = self.from_calls_ns.abs() >= self.from_speed_ns.abs();
        let [if_shrank, if_grew] = match (is_by_calls, is_gap) {
            (true, false) => ["fewer calls", "more calls"],
            (false, false) => ["faster", "slower"],
            (true, true) => ["fewer gaps", "more gaps"],
            (false, true) => ["shorter", "longer"],
        };
        if self.delta_ns > 0.0 { if_grew } else { if_shrank }
    }
}

/// Marks a figure that comes from a sample.
fn marked(figure: String, estimated: bool) -> String {
    if estimated { format!("~{figure}") } else { figure }
}

fn write_rest(out: &mut impl Write, deltas: impl ExactSizeIterator<Item = f64>) -> io::Result<()> {
    match deltas.len() {
        0 => Ok(()),
        count => writeln!(out, "{:>11}  in {count} more; --json lists them", signed(deltas.sum())),
    }
}

fn lines_table(out: &mut impl Write, title: &str, lines: &[LineChange]) -> io::Result<()> {
    let lines: Vec<_> = lines.iter().filter(|line| line.change != "same").collect();
    if lines.is_empty() {
        return Ok(());
    }
    let columns = ["Change", "%", "Old", "New", "GPU", "Idle", "Name"];
    writeln!(out, "\n{title}")?;
    let mut row = |[change, share, old, new, gpu, idle, name]: [&str; 7]| {
        writeln!(out, "{change:>11} {share:>8} {old:>10} {new:>10} {gpu:>11} {idle:>11}  {name}")
    };
    row(columns)?;
    for line in lines.iter().take(ROWS_SHOWN) {
        let [old, new] = [line.old, line.new].map(|side| side.map(|side| side.gpu_ns + side.idle_ns));
        let delta =
            |part: fn(LineAmount) -> f64| signed(line.new.map_or(0.0, part) - line.old.map_or(0.0, part));
        let moved_from =
            line.old.zip(line.new).and_then(|(old, new)| old.line.filter(|_| old.line != new.line));
        row([
            &marked(signed(line.delta_ns), line.estimated),
            &old.zip(new).map_or(line.change.into(), |(old, new)| percent(old, new)),
            &old.map_or("-".into(), time),
            &new.map_or("-".into(), time),
            &delta(|side| side.gpu_ns),
            &delta(|side| side.idle_ns),
            &(printable(&line.name).into_owned()
                + &moved_from.map_or(String::new(), |line| format!(", was line {line}"))),
        ])?;
    }
    write_rest(out, lines.iter().skip(ROWS_SHOWN).map(|line| line.delta_ns))
}

/// Each change comes with whether it is an estimate.
fn table<'a>(
    out: &mut impl Write,
    title: &str,
    changes: impl Iterator<Item = (&'a Change, bool)>,
    is_gap: bool,
) -> io::Result<()> {
    let changes: Vec<_> = changes.collect();
    if changes.is_empty() {
        return Ok(());
    }
    writeln!(
        out,
        "\n{title}\n{:>11} {:>8} {:>10} {:>10} {:>17} {:>8}  {:<11}  Name",
        "Change", "%", "Old", "New", "Calls", "Each", "Why"
    )?;
    for &(change, estimated) in changes.iter().take(ROWS_SHOWN) {
        let [old, new] = [change.old, change.new];
        let total = |amount: Option<Amount>| amount.map_or("-".into(), |amount| time(amount.total_ns));
        let calls = |amount: Option<Amount>| (amount.unwrap_or_default().calls * 10.0).round() / 10.0;
        let compared = |figure: fn(Amount) -> f64| {
            old.zip(new).map_or("-".into(), |(old, new)| percent(figure(old), figure(new)))
        };
        writeln!(
            out,
            "{:>11} {:>8} {:>10} {:>10} {:>17} {:>8}  {:<11}  {}",
            marked(signed(change.delta_ns), estimated),
            compared(|amount| amount.total_ns),
            total(old),
            total(new),
            format!("{} -> {}", calls(old), calls(new)),
            compared(|amount| amount.total_ns / amount.calls),
            change.why(is_gap),
            printable(&change.name)
        )?;
    }
    write_rest(out, changes.iter().skip(ROWS_SHOWN).map(|(change, _)| change.delta_ns))
}

/// Says how a time has changed, such as `4.02x faster: 20.10 ms -> 5.00 ms (-75.1%)`.
fn outcome(old: f64, new: f64) -> String {
    let change = match new / old {
        ..=0.67 if new > 0.0 => format!("{:.2}x faster", old / new),
        ratio @ 1.5.. => format!("{ratio:.2}x slower"),
        ..0.995 => "faster".into(),
        1.005.. => "slower".into(),
        _ => "as fast".into(),
    };
    format!("{change}: {} -> {} ({:+.1}%)", time(old), time(new), 100.0 * (new - old) / old)
}

fn write_steady(out: &mut impl Write, steady: &SteadyComparison) -> io::Result<()> {
    let SteadyComparison { old, new, change_percent, changes } = steady;
    let median = outcome(old.step_ns as f64, new.step_ns as f64);
    writeln!(out, "A steady step is {median}, medians of {} and {} steps", old.steps, new.steps)?;
    // Steps are found in each run alone, and one of them may have taken an inner loop for its step.
    let [before, after] = [old, new].map(|side| side.kernels_per_step);
    if before.max(after) >= 2.0 * before.min(after) {
        writeln!(
            out,
            "A step has {before:.0} kernels before and {after:.0} after. If that is not the same work, use --step"
        )?;
    }
    if (100.0 * (new.mean_ns / old.mean_ns - 1.0) - change_percent).abs() > 5.0 {
        writeln!(out, "With its slow steps, the mean is {}", outcome(old.mean_ns, new.mean_ns))?;
    }
    for SteadyChange { of, change } in changes {
        let name = printable(&change.name);
        let (why, name) = match *of {
            "idle" => (if change.delta_ns > 0.0 { "more idle" } else { "less idle" }, name.into_owned()),
            "kind" => (change.why(false), format!("{name} kernels")),
            _ => (change.why(false), abbreviate::alone(&name, NAME_WIDTH)),
        };
        writeln!(out, "{:>11} a step  {why:<11}  {name}", signed(change.delta_ns))?;
    }
    Ok(())
}

impl Comparison {
    fn write_result(&self, out: &mut impl Write) -> io::Result<()> {
        if let Some(steady) = &self.steady {
            return write_steady(out, steady);
        }
        let scope = if self.per_step { "A step" } else { "The whole run" };
        match self.old.total_ns().zip(self.new.total_ns()).filter(|&(old, _)| old > 0.0) {
            Some((old, new)) => writeln!(out, "{scope} is {}, in kernel plus idle time", outcome(old, new))?,
            None => writeln!(out, "The change of kernel plus idle time is unknown")?,
        }
        writeln!(out, "At least one of the runs has no steady state to compare")
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut *out, self)?;
        writeln!(out)
    }

    fn write_code(&self, out: &mut impl Write) -> io::Result<()> {
        let scope = match (self.code_per_step, self.per_step) {
            (true, _) => "per step",
            (false, true) => "whole run (more steps take more time)",
            (false, false) => "whole run",
        };
        let operators = self.operators.iter().flatten().filter(|operator| operator.change.change != "same");
        let operators = operators.map(|operator| (&operator.change, operator.estimated));
        table(out, &format!("Operators, {scope}"), operators.clone(), false)?;
        let lines = self.lines.as_deref().unwrap_or_default();
        lines_table(out, &format!("Lines, {scope}"), lines)?;
        let has_estimated_line = lines.iter().any(|line| line.estimated && line.change != "same");
        if has_estimated_line || operators.clone().any(|(_, estimated)| estimated) {
            writeln!(out, "  ~ marks an estimate from a sample")?;
        }
        Ok(())
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        self.write_result(out)?;
        writeln!(out)?;
        for (label, side) in [("old", &self.old), ("new", &self.new)] {
            let steps = side.steps.map_or(String::new(), |steps| {
                format!(", {steps} step{}", if steps == 1 { "" } else { "s" })
            });
            writeln!(
                out,
                "{label}: {}{steps}{}",
                printable(&side.source),
                if side.complete { "" } else { ", INCOMPLETE" }
            )?;
        }
        writeln!(
            out,
            "\nVersions and settings{}",
            if self.settings.is_empty() { ": none that the traces hold differ" } else { "" }
        )?;
        for setting in &self.settings {
            let [old, new] =
                [&setting.old, &setting.new].map(|value| value.as_deref().map_or("(none)".into(), printable));
            writeln!(out, "  {}: {old} -> {new}", printable(&setting.name))?;
        }

        let scope = if self.per_step { "per step" } else { "whole run" };
        table(out, &format!("Kinds of kernel, {scope}"), self.kinds.iter().map(|kind| (kind, false)), false)?;
        for (title, changes) in [
            ("Kernels", &self.kernels),
            ("API calls", &self.api),
            ("Copies", &self.copies),
            ("Idle time", &self.idle),
        ] {
            table(
                out,
                &format!("{title}, {scope}"),
                changes.iter().filter(|change| change.change != "same").map(|change| (change, false)),
                title == "Idle time",
            )?;
        }
        self.write_code(out)?;
        writeln!(out, "\nIn all, {scope}")?;
        let (old, new) = (&self.old, &self.new);
        let totals = [
            ("kernels", Some((old.kernel_ns, new.kernel_ns))),
            ("idle", old.idle_ns.zip(new.idle_ns)),
            ("kernels + idle", old.total_ns().zip(new.total_ns())),
        ];
        for (name, figures) in totals {
            match figures {
                Some((old, new)) => writeln!(
                    out,
                    "{:>11} {:>8} {:>10} {:>10}  {name}",
                    signed(new - old),
                    percent(old, new),
                    time(old),
                    time(new)
                )?,
                None => writeln!(out, "{:>11} {:>30}  {name}", "unknown", "")?,
            }
        }
        Ok(())
    }
}
