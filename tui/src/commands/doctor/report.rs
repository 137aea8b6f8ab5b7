//! `rocmtop doctor --report`: measures rocmtop on this GPU, and writes one file that its owner can send us.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rocmtop_protocol::settings;
use serde::Serialize;

use super::checks::line;
use super::children::Children;
use super::comparison::{self, Comparison};
use super::outcome::{Outcome, Status};
use super::overhead::{self, Cost};
use super::scrub::Scrubber;
use super::versions::{self, Runtime, Versions};
use crate::cli::Cli;
use crate::cli::subcommands::DoctorArgs;
use crate::commands::setup::socket_dir;
use crate::launch::diagnosis;
use crate::system::{console, hip, machine, paths};

/// Fields may be added under one number, and are never changed.
const SCHEMA: u32 = 1;

const HOLDS: [&str; 5] = [
    "the GPUs' models, and the versions of rocmtop, Linux, the driver and ROCm",
    "kernel times by rocmtop and by HIP, for launches, graphs and a full queue",
    "the same for a test program that rocmtop attached to, or why it could not",
    "what timing a kernel costs",
    "the errors and warnings of these tests, with names, paths and ids taken out",
];
const LEAVES_OUT: &str = "user and host names, paths, command lines, environment variables, serial numbers, UUIDs, and \
                          anything about your own programs";

#[derive(Serialize)]
struct Report {
    schema: u32,
    holds: [&'static str; 5],
    leaves_out: &'static str,
    versions: Versions,
    runtime: Outcome<Runtime>,
    plain_launches: Outcome<Comparison>,
    graphs: Outcome<Comparison>,
    full_queue: Outcome<Comparison>,
    attach: Outcome<Comparison>,
    cost: Outcome<Cost>,
}

/// The figures of a part.
trait Figures {
    /// Sums them up for the terminal.
    fn describe(&self) -> String;

    fn scrub(&mut self, _: &Scrubber) {}
}

impl Figures for Runtime {
    fn describe(&self) -> String {
        format!("HIP {}, HSA {}", self.hip, self.hsa.as_deref().unwrap_or("of an unknown version"))
    }
}

impl Figures for Comparison {
    fn describe(&self) -> String {
        let percent =
            |ratio: Option<f64>| ratio.map_or("unknown".into(), |ratio| format!("{:.1}%", 100.0 * ratio));
        let [total, span] = [self.total_ratio, self.span_ratio].map(percent);
        let count = format!("{} of {} kernels", self.rocmtop.kernels, self.launched);
        // The gaps between tiny kernels are most of HIP's time, so only their spans can be compared.
        match &self.queue {
            None => format!("{count}; their time is {total} of HIP's, and their span {span}"),
            Some(queue) if queue.was_full => format!("{count}; their span is {span} of HIP's"),
            Some(_) => format!("{count}; their span is {span} of HIP's. This HIP did not fill the queue"),
        }
    }

    fn scrub(&mut self, scrubber: &Scrubber) {
        for warning in &mut self.rocmtop.warnings {
            *warning = scrubber.message(warning);
        }
    }
}

impl Figures for Cost {
    fn describe(&self) -> String {
        format!("a tiny kernel takes {:.2} times as long to launch and run", self.launch_and_run.ratio)
    }
}

/// Runs the parts one after another, whatever becomes of each.
struct Parts {
    children: Children,
    /// HIP's library, or why nothing can run.
    library: Result<PathBuf>,
    scrubber: Scrubber,
    /// Whether standard output takes the report, so that the words for the user go to standard error.
    is_piped: bool,
    has_failed: bool,
}

impl Parts {
    fn tell(&self, text: &str) {
        if self.is_piped {
            _ = std::io::stderr().write_all(text.as_bytes());
        } else {
            _ = console::print(text.as_bytes());
        }
    }

    fn run<T: Figures>(
        &mut self,
        subject: &str,
        measure: impl FnOnce(&Children, &Path) -> Result<Outcome<T>>,
    ) -> Outcome<T> {
        let mut outcome = match &self.library {
            Ok(library) => Outcome::of(measure(&self.children, library)),
            Err(reason) => Outcome::without_figures(Status::Skipped, reason.to_string()),
        };
        let verdict = match outcome.status {
            Status::Measured => "ok",
            Status::Refused => "note",
            Status::Skipped => "skip",
            Status::Miscounted | Status::Failed | Status::Hung => "FAIL",
        };
        // The terminal is the user's own, and a path there helps them to repair what has failed.
        let text = outcome.reason.clone().or_else(|| outcome.figures.as_ref().map(T::describe));
        self.tell(&line(verdict, subject, &text.unwrap_or_default()));
        self.has_failed |= !outcome.status.is_a_result();
        outcome.reason = outcome.reason.map(|reason| self.scrubber.message(&reason));
        if let Some(figures) = &mut outcome.figures {
            figures.scrub(&self.scrubber);
        }
        outcome
    }
}

/// Returns `library` if there is a GPU for it.
fn usable(library: Option<PathBuf>, chips: &[String]) -> Result<PathBuf> {
    if let Some(problem) = diagnosis::driver_problem() {
        bail!(problem);
    }
    ensure!(!chips.is_empty() || machine::is_wsl(), "it needs an AMD GPU, and the driver lists none");
    library.context("no HIP was found; set ROCM_PATH to ROCm's directory")
}

/// Exits with 1 if a part has no result. The file is written all the same, since a failure is worth sending too.
pub fn run(cli: &Cli, arguments: &DoctorArgs, path: &Path) -> Result<u8> {
    let is_piped = path == "-";
    if !is_piped {
        let name = path.display();
        ensure!(
            path.symlink_metadata().is_err(),
            "{name} already exists; remove it, or give --report another name"
        );
        paths::check_creatable(path)?;
    }
    // Under a duty the counts would be estimates.
    let mut settings = cli.probe_settings();
    settings.retain(|(name, _)| *name != settings::DUTY);
    let (scrubber, library) = (Scrubber::for_this_machine()?, hip::find_library());
    let versions = Versions::read(library.as_deref(), &scrubber);
    let mut parts = Parts {
        children: Children::new(&socket_dir(cli)?, settings, arguments.timeout)?,
        library: usable(library, &versions.chips),
        scrubber,
        is_piped,
        has_failed: false,
    };
    let report = Report {
        schema: SCHEMA,
        holds: HOLDS,
        leaves_out: LEAVES_OUT,
        versions,
        runtime: parts
            .run("runtime", |children, hip| versions::runtime(children, hip).map(Outcome::measured)),
        plain_launches: parts.run("launches", comparison::plain_launches),
        graphs: parts.run("graphs", comparison::graphs),
        full_queue: parts.run("full queue", comparison::full_queue),
        attach: parts.run("attach", comparison::attach),
        cost: parts.run("cost", |children, hip| {
            overhead::measure(children, hip, arguments.rounds).map(Outcome::measured)
        }),
    };
    let json = serde_json::to_string_pretty(&report)? + "\n";
    if is_piped {
        console::print(json.as_bytes())?;
    } else {
        File::create_new(path)
            .and_then(|mut file| file.write_all(json.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    parts.tell(&closing_words(if is_piped { "the report".as_ref() } else { path }));
    Ok(parts.has_failed.into())
}

fn closing_words(name: &Path) -> String {
    let holds: String = HOLDS.iter().map(|item| format!("  - {item}\n")).collect();
    format!(
        "\nAs far as these checks ran, {} holds:\n{holds}It leaves out {LEAVES_OUT}.\nNothing was sent. Read it, and then please attach it to an issue \
         of rocmtop's.\n",
        name.display()
    )
}
