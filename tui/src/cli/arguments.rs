//! The options of `rocmtop` itself, and what follows from their combination.

use std::ffi::{OsString, c_int};
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{ArgAction, ArgGroup, CommandFactory, FromArgMatches, Parser};
use rocmtop_recorder::export;
use rocmtop_recorder::report::{self, Format};

use super::probe::ProbeArgs;
use super::rpt::RptArgs;
use super::screen::ScreenArgs;
use super::sdk::SdkArgs;
use super::selection::SelectionArgs;
use super::subcommands::Command;
use super::values::{format_parser, parse_address, parse_trigger};
use super::{help, mistakes, pids};
use crate::launch::probe::Variable;
use crate::state::recording::triggers::Trigger;
use crate::state::selection::Selection;
use crate::system::console;

const EXAMPLES: &str = "\
Examples:
  rocmtop -- python train.py              watch a program live
  rocmtop 4242                            watch one that is already running
  rocmtop --summary json -- ./app         print a report instead
  rocmtop --summary why -- ./app          say why the GPU idled
  rocmtop --attach ssh://node1 --attach ssh://node2
  rocmtop --headless -- ./serve           run with the probe; attach later
  rocmtop --standby --headless -- ./serve time nothing until a viewer attaches
  rocmtop --attach 4242 --duration 5s     report on five seconds of a running program
  rocmtop --record-on gap=1s -- ./app     keep the seconds around each stall
  rocmtop trace.json.gz                   browse a trace: ours, rocprofv3's, rpd's, PyTorch's
  rocmtop export run.rocmtop -o run.pftrace
  rocmtop diff old.rocmtop new.rocmtop
  rocmtop --counters -- ./app             also show utilization, cache hits and bandwidth
  rocmtop thread-trace --kernel gemm -- ./app
  rocmtop capture --kernel gemm -o gemm.db -- ./app
  rocmtop replay gemm.db --repeat 100
  rocmtop doctor --report                 measure this GPU, into a file for the developers
  rocmtop --demo                          see the screen, without a GPU

Exits with the program's status, with 127 or 126 if it cannot start, and with 2 for rocmtop's own errors.";

/// top for GPU kernels on AMD ROCm: which kernels run, how busy each GPU is, and why it idles.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, disable_help_subcommand = true)]
#[command(group(ArgGroup::new("source").args(["program", "files", "attach", "demo"])))]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Traces to browse, rocmtop's or another tool's; - is standard input. A pid stands for --attach PID
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,

    /// The program to launch with the probe, and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    pub program: Vec<OsString>,

    /// Attach to a pid with its descendants, which get the probe if they use a GPU; or to a socket, a directory of
    /// sockets, ssh://HOST[/PID], or exec:COMMAND, where the command starts a remote rocmtop; repeatable
    #[arg(long, value_name = "TARGET")]
    pub attach: Vec<OsString>,

    /// Never change a process that has no probe: show its stacks, queues and sensors as they are seen from outside
    #[arg(long, conflicts_with_all = ["program", "demo"])]
    pub no_inject: bool,

    /// Play a built-in recording; needs no GPU and no ROCm
    #[arg(long)]
    pub demo: bool,

    /// Print a report instead of showing the screen: rpt-style (the default), json, csv, why, folded or folded-idle
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, require_equals = true, default_missing_value = "rpt-style")]
    pub summary: Option<Format>,

    /// Write the report to this file, apart from the program's output; - is standard output. Expands %h (host), %p (pid) and %r
    /// (rank)
    #[arg(long, value_name = "PATH")]
    pub summary_file: Option<PathBuf>,

    /// Record every event to a new file; with --attach, it begins with the recent history. Expands %h, %p and
    /// %r
    #[arg(long, value_name = "PATH", conflicts_with_all = ["files", "demo"])]
    pub record: Option<PathBuf>,

    /// The format of recordings; by default it follows from the extension, or else is native
    #[arg(long, value_parser = format_parser(), conflicts_with_all = ["files", "demo"])]
    pub format: Option<export::Format>,

    /// Record the recent history when this happens: gap=TIME, kernel=TIME, oom, fault, death, signal
    /// (SIGUSR1) or signal=USR2; repeatable
    #[arg(long, value_name = "EVENT", value_delimiter = ',', value_parser = parse_trigger)]
    #[arg(conflicts_with_all = ["files", "demo", "range", "skip", "count", "duty"])]
    pub record_on: Vec<Trigger>,

    /// The most recordings that --record-on may make
    #[arg(long, value_name = "N", default_value_t = 5, requires = "record_on")]
    pub record_limit: u32,

    /// Run the program with the probe and no screen, and print how to attach
    #[arg(long, requires = "program", conflicts_with_all = ["files", "attach", "demo"])]
    pub headless: bool,

    /// Serve metrics for Prometheus at this port on loopback, or at ADDRESS:PORT
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    #[arg(conflicts_with_all = ["files", "demo", "delay", "duration"])]
    pub prometheus: Option<SocketAddr>,

    /// Forward this machine's probes over standard input and output; --attach exec: adds this to its command
    #[arg(long, hide_short_help = true, conflicts_with_all = ["files", "demo", "program"])]
    pub stdio: bool,

    /// The directory for the probes' sockets [env: ROCMTOP_SOCKET_DIR]
    #[arg(long, global = true, value_name = "DIR")]
    pub socket_dir: Option<PathBuf>,

    #[command(flatten)]
    pub screen: ScreenArgs,

    /// Print every option; -h and --help print only the common ones
    #[arg(long, action = ArgAction::HelpLong)]
    help_all: (),

    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    pub probe: ProbeArgs,

    #[command(flatten)]
    pub sdk: SdkArgs,

    #[command(flatten)]
    rpt: RptArgs,

    /// What to tell the user of the options that have no effect in this command.
    #[arg(skip)]
    pub warnings: Vec<String>,
}

impl Cli {
    /// Parses the process's arguments. On an error or `--help`, it prints and exits.
    pub fn from_arguments() -> Self {
        let words = join_values(std::env::args_os());
        let fail = |message: String| -> ! { Self::command().error(ErrorKind::InvalidValue, message).exit() };
        if let Some(message) = mistakes::misplaced_word(&words, &Self::command()) {
            fail(message);
        }
        let spelled_out = pids::spell_out(words.clone(), &Self::command());
        let command = help::with_page_for(Self::command(), &words);
        let matches = command.try_get_matches_from(spelled_out).unwrap_or_else(|error| {
            mistakes::missing_separator(&words, &Self::command(), &error)
                .map_or_else(|| error.exit(), |text| fail(text))
        });
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        cli.warnings = mistakes::ignored_options(&matches, cli.names_a_process() && cli.may_inject());
        if cli.rpt.are_given() && cli.rpt_options().is_none() {
            Self::command()
                .error(ErrorKind::ArgumentConflict, "rpt's options go with --summary rpt-style only")
                .exit();
        }
        cli
    }

    pub fn selection(&self) -> Selection {
        self.selection.to_selection()
    }

    /// The variables that give the probe its settings.
    pub fn probe_settings(&self) -> Vec<Variable> {
        [self.probe.variables(), self.sdk.variables()].concat()
    }

    /// Whether the probe may be put into the processes that `--attach` names.
    pub fn may_inject(&self) -> bool {
        !self.no_inject && self.prometheus.is_none()
    }

    /// The settings of a probe that is put into a running process, one `NAME=VALUE` on each line, if that may be done.
    pub fn injection(&self) -> Option<String> {
        let line =
            |(name, value): &Variable| format!("{name}={}\n", value.to_string_lossy().replace('\n', " "));
        self.may_inject().then(|| self.probe.variables().iter().map(line).collect())
    }

    /// Whether a target of `--attach` has a pid in it, on this machine or on another.
    fn names_a_process(&self) -> bool {
        let has_pid = |target: &str| target.split([' ', '/', '=']).any(|part| part.parse::<u32>().is_ok());
        self.attach.iter().filter_map(|target| target.to_str()).any(has_pid)
    }

    /// The options of the rpt-style report, or `None` if the report has another format.
    pub fn rpt_options(&self) -> Option<report::rpt::Options> {
        (self.summary.unwrap_or_default() == Format::RptStyle).then(|| self.rpt.options())
    }

    /// Whether the report takes every event, because the probes' sums are not enough for it.
    pub fn needs_every_event(&self) -> bool {
        self.selection().is_known_afterwards() || self.rpt.options().need_events()
    }

    /// The signals that `--record-on` names.
    pub fn trigger_signals(&self) -> Vec<c_int> {
        let signal =
            |trigger: &Trigger| if let Trigger::Signal(number) = *trigger { Some(number) } else { None };
        self.record_on.iter().filter_map(signal).collect()
    }

    /// Whether an option asks for figures, in any form but the screen.
    pub fn asks_for_figures(&self) -> bool {
        self.prometheus.is_some() || self.asks_for_a_report()
    }

    /// Whether a report or a recording is asked for, which needs each process's own figures.
    pub fn asks_for_a_report(&self) -> bool {
        let selection = self.selection();
        self.summary.is_some()
            || self.summary_file.is_some()
            || self.record.is_some()
            || !self.record_on.is_empty()
            || self.rpt.are_given()
            || selection.is_partial()
            || selection.step.is_some()
    }

    pub fn shows_screen(&self) -> bool {
        let wants_report =
            self.summary.is_some() || self.headless || self.rpt.are_given() || self.selection().has_window();
        // In a live run, which events lie inside a range is known only afterwards.
        let must_wait_for_end = self.needs_every_event() && self.files.is_empty();
        !wants_report && !must_wait_for_end && console::has_terminal()
    }
}

/// Joins two options to their values with `=`, where clap cannot tell values from file names. The word after
/// `--summary` is its value only if it names a format, and the words after `--gaps` only while they are
/// numbers.
fn join_values(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let is_format =
        |next: &OsString| next.to_str().is_some_and(|word| word == "text" || word.parse::<Format>().is_ok());
    let is_number = |next: &OsString| next.to_str().is_some_and(|word| word.parse::<u64>().is_ok());
    let mut arguments = arguments.peekable();
    let mut joined = Vec::new();
    while let Some(mut argument) = arguments.next_if(|argument| argument != "--") {
        if argument == "--summary" {
            if let Some(format) = arguments.next_if(is_format) {
                argument.push("=");
                argument.push(format);
            }
        } else if argument == "--gaps" {
            let mut separator = "=";
            while let Some(edge) = arguments.next_if(is_number) {
                argument.push(separator);
                argument.push(edge);
                separator = ",";
            }
        }
        joined.push(argument);
    }
    joined.extend(arguments);
    joined
}

#[cfg(test)]
mod tests {
    use rocmtop_protocol::Interval;

    use super::*;

    fn parse(line: &str) -> Result<Cli, clap::Error> {
        Cli::try_parse_from(join_values(line.split(' ').map(OsString::from)))
    }

    #[test]
    fn the_word_after_summary_is_a_format_only_if_it_names_one() {
        let read = |line| parse(line).map(|cli| (cli.summary, cli.files.len(), cli.program.len())).unwrap();
        assert_eq!(read("rocmtop --summary json a.rocmtop"), (Some(Format::Json), 1, 0));
        assert_eq!(read("rocmtop --summary a.rocmtop"), (Some(Format::RptStyle), 1, 0));
        assert_eq!(read("rocmtop --summary rpt -- app"), (Some(Format::RptStyle), 0, 1));
        assert_eq!(read("rocmtop -- app --summary csv"), (None, 0, 3));
    }

    #[test]
    fn gaps_takes_numbers_and_leaves_the_file() {
        let cli = parse("rocmtop --gaps 50 5 trace --topn -1 --no_gaps").unwrap();
        let options = cli.rpt_options().unwrap();
        assert_eq!(
            (options.gap_edges_us, options.rows, options.no_gaps, cli.files.len()),
            (Some(vec![50, 5]), usize::MAX, true, 1)
        );
    }

    #[test]
    fn two_sources_and_conflicting_options_are_refused() {
        for line in [
            "--demo -- app",
            "--attach 1 file",
            "--headless",
            "--record x file",
            "--duration 0s",
            "--delay 5",
            "--skip 1 file",
            "--range ( file",
            "--range a --count 0 file",
            "--record-on gap -- app",
            "--record-on gap=1s file",
            "--flight-recorder 3 -- app",
            "-r 5 file",
        ] {
            assert!(parse(&format!("rocmtop {line}")).is_err(), "{line}");
        }
    }

    #[test]
    fn a_delay_alone_runs_to_the_end() {
        assert_eq!(
            parse("rocmtop --delay 2s").unwrap().selection().window(7),
            Some(Interval::new(2_000_000_007, u64::MAX))
        );
        assert_eq!(
            parse("rocmtop --duration 1ms").unwrap().selection().window(7),
            Some(Interval::new(7, 1_000_007))
        );
        assert_eq!(parse("rocmtop").unwrap().selection().window(7), None);
    }
}
