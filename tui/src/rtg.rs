//! rtg_tracer's variables, so that a job script written for it works with `rocmtop --` in its place.

use std::path::PathBuf;

use rocmtop_protocol::settings::{ApiFilter, ApiFilters, is_true};
use rocmtop_recorder::export::{Format, Options};

use crate::cli::Cli;
use crate::say;

pub const HIP_API_ARGS: &str = "RTG_HIP_API_ARGS";
const FILE_NAME: &str = "RTG_FILENAME";
const HCC_PROFILE: &str = "HCC_PROFILE";
/// With their defaults.
const VARIABLES: [(&str, &str); 10] = [
    (FILE_NAME, "rtg_trace.txt"),
    ("RTG_HIP_API_FILTER", "all"),
    ("RTG_HIP_API_FILTER_OUT", ""),
    ("RTG_HSA_API_FILTER", ""),
    ("RTG_HSA_API_FILTER_OUT", ""),
    (HIP_API_ARGS, "0"),
    ("RTG_HSA_HOST_DISPATCH", "0"),
    ("RTG_PROFILE", "1"),
    ("RTG_PROFILE_COPY", "1"),
    ("RTG_VERBOSE", "0"),
];
const HIP_FUNCTIONS: &str = include_str!(env!("HIP_TABLE"));

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

pub fn switch(name: &str, default: bool) -> bool {
    variable(name).map_or(default, |text| is_true(&text))
}

pub fn filters() -> ApiFilters {
    let listed = |name: &str| variable(name).filter(|list| !list.is_empty());
    ApiFilters {
        hip: ApiFilter { keep: variable("RTG_HIP_API_FILTER"), drop: listed("RTG_HIP_API_FILTER_OUT") },
        hsa: ApiFilter { keep: listed("RTG_HSA_API_FILTER"), drop: listed("RTG_HSA_API_FILTER_OUT") },
    }
}

/// A file for each process: this name, a dot, and its pid.
#[derive(Clone)]
pub struct Files {
    pub name: PathBuf,
    pub format: Format,
    pub options: Options,
}

/// Any of the variables asks for the files. Beside `--record`, only those that concern nothing else do.
pub fn files(cli: &Cli) -> Option<Files> {
    let (is_hcc, name) =
        (switch(HCC_PROFILE, false), std::env::var_os(FILE_NAME).filter(|name| !name.is_empty()));
    let is_implied = cli.record.is_none() && VARIABLES.iter().any(|(name, _)| variable(name).is_some());
    (is_hcc || name.is_some() || is_implied).then(|| Files {
        name: name.map_or(VARIABLES[0].1.into(), Into::into),
        format: if is_hcc { Format::Hcc } else { Format::Rtg },
        options: Options {
            without_enqueues: !switch("RTG_HSA_HOST_DISPATCH", false),
            without_hip_arguments: !cli.probe.wants_arguments(),
            without_dispatches: !switch("RTG_PROFILE", true),
            without_copies: !switch("RTG_PROFILE_COPY", true),
            ..Options::default()
        },
    })
}

/// What `RTG_VERBOSE` asks for.
pub fn explain(cli: &Cli) {
    let level: u32 = variable("RTG_VERBOSE").and_then(|level| level.parse().ok()).unwrap_or(0);
    for (name, default) in VARIABLES.into_iter().chain([(HCC_PROFILE, "0")]).filter(|_| level >= 1) {
        say(&format!("{name}={}", variable(name).unwrap_or(default.into())));
    }
    let filter = cli.probe.live_filters().hip;
    for function in HIP_FUNCTIONS.lines().filter(|_| level >= 2).filter_map(|line| line.split(' ').next()) {
        say(&format!("{} {function}", if filter.keeps(function) { "keep" } else { "skip" }));
    }
}
