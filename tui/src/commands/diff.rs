//! `rocmtop diff`.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use regex::Regex;
use rocmtop_recorder::diff::{Comparison, Run};
use rocmtop_recorder::import::Error;

use crate::cli::{Cli, Selection};
use crate::hub::Hub;
use crate::source::files::Files;
use crate::{FAILURE, output, say};

/// What PyTorch's profiler calls its steps.
const KNOWN_STEPS: &str = r"^ProfilerStep#\d+$";

#[derive(Args)]
pub struct Arguments {
    /// A trace of any kind, or what --summary json printed
    old: PathBuf,

    new: PathBuf,

    /// Print every change, as JSON
    #[arg(long)]
    json: bool,

    /// Exit with 1 if kernel plus idle time, per step where steps are known, grew by more than this
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, allow_negative_numbers = true)]
    fail_above: Option<f64>,

    #[command(flatten)]
    selection: Selection,
}

fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|percent: &f64| percent.is_finite());
    percent.ok_or_else(|| "write it like 5 or 2.5%".into())
}

fn read(path: &PathBuf, cli: &Cli, asked: &Selection) -> Result<Run> {
    let mut selection = asked.clone();
    selection.step.get_or_insert(Regex::new(KNOWN_STEPS)?);
    let run = match Files::open(std::slice::from_ref(path), &selection) {
        Err(Error::Summary(_, summary)) => {
            ensure!(
                !asked.is_bounded(),
                "{} is a summary, which cannot be bounded any more; do that when making it",
                path.display()
            );
            Run::from_json(summary)
        }
        files => {
            let mut hub = Hub::new(None, None);
            files?.load(&mut hub, &cli.probe.filters(), None, Vec::new())?;
            let mut summary = hub.summary();
            // Steps that nobody asked for are not missed.
            let unasked =
                summary.steps.as_ref().filter(|_| asked.step.is_none()).and_then(|steps| steps.warning());
            summary.warnings.retain(|warning| Some(warning) != unasked.as_ref());
            Run::of(&summary)
        }
    };
    let run = run.map_err(|problem| anyhow!("cannot read {}: {problem}", path.display()))?;
    ensure!(
        asked.step.is_none() || run.steps().is_some(),
        "{} has no steps: --step matches nothing, or the summary was made without it",
        path.display()
    );
    Ok(run)
}

pub fn run(cli: &Cli, arguments: &Arguments) -> Result<u8> {
    let (old, new) =
        (read(&arguments.old, cli, &arguments.selection)?, read(&arguments.new, cli, &arguments.selection)?);
    let comparison =
        Comparison::of([(&arguments.old.to_string_lossy(), &old), (&arguments.new.to_string_lossy(), &new)]);
    let mut text = Vec::new();
    if arguments.json { comparison.write_json(&mut text) } else { comparison.write_text(&mut text) }?;
    output::print(&text)?;

    let sides = [&comparison.old, &comparison.new];
    sides.iter().for_each(|side| {
        side.warnings.iter().for_each(|warning| say(&format!("{}: {warning}", side.source)))
    });
    if let Some(side) = sides.iter().find(|side| !side.complete) {
        say(&format!("{} is incomplete, so the comparison cannot be trusted", side.source));
        return Ok(FAILURE);
    }
    let Some(limit) = arguments.fail_above else { return Ok(0) };
    // A run that launched nothing would pass any gate.
    let kinds = || comparison.kinds.iter();
    let change = comparison
        .change_percent
        .filter(|_| kinds().any(|kind| kind.old.is_some()) && kinds().any(|kind| kind.new.is_some()));
    let change = change.ok_or_else(|| anyhow!("--fail-above needs kernels in both runs"))?;
    let (is_over, scope) = (change > limit, if comparison.per_step { " per step" } else { "" });
    say(&format!(
        "kernel plus idle time{scope} changed by {change:+.2}%, {} the limit of {limit}%",
        if is_over { "over" } else { "within" }
    ));
    Ok(is_over.into())
}
