//! The command line.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Parser, Subcommand, ValueEnum};
use rocmtop_protocol::Interval;
use rocmtop_protocol::settings::{self, Apis};
use rocmtop_recorder::report::Format;

const EXAMPLES: &str = "\
Examples:
  rocmtop -- python train.py              watch a program live
  rocmtop --summary json -- ./app         print a report instead
  rocmtop --headless -- ./serve           run with the probe; attach later
  rocmtop --attach 4242 --duration 5s     report on five seconds of a running program
  rocmtop --demo                          see the screen, without a GPU

Exits with the program's status, with 127 or 126 if it cannot start, and with 2 for rocmtop's own errors.";

/// top for GPU kernels on AMD ROCm: which kernels run, how busy each GPU is, and how it idles.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, disable_help_subcommand = true)]
#[command(group(ArgGroup::new("source").args(["program", "files", "attach", "demo"])))]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Recordings to browse; - is standard input
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,

    /// The program to launch with the probe, and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    pub program: Vec<OsString>,

    /// Show running probes: a socket, a directory of sockets, or a pid with its descendants; repeatable
    #[arg(long, value_name = "TARGET")]
    pub attach: Vec<OsString>,

    /// Play a built-in recording; needs no GPU and no ROCm
    #[arg(long)]
    pub demo: bool,

    /// Print a report instead of drawing: rpt-style (the default), json or csv
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, require_equals = true, default_missing_value = "rpt-style")]
    pub summary: Option<Format>,

    /// Write the report here, apart from the program's output; expands %h (host), %p (pid) and %r (rank)
    #[arg(long, value_name = "PATH")]
    pub summary_file: Option<PathBuf>,

    /// Start the report and the recording this long after launching or attaching, such as 30s
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub delay: Option<Duration>,

    /// End the report and the recording after this long; a launched program runs on
    #[arg(long, value_name = "TIME", value_parser = parse_length)]
    pub duration: Option<Duration>,

    /// Record every event to a new file; expands %h, %p and %r
    #[arg(long, value_name = "PATH", conflicts_with_all = ["files", "demo"])]
    pub record: Option<PathBuf>,

    /// The recording's format
    #[arg(long, requires = "record")]
    pub format: Option<TraceFormat>,

    /// Run the program with the probe and no screen, and print how to attach
    #[arg(long, requires = "program", conflicts_with_all = ["files", "attach", "demo"])]
    pub headless: bool,

    /// Which API calls to time: hip, hsa, hip,hsa or none
    #[arg(long, global = true, value_name = "LIST", env = settings::API, default_value_t)]
    pub api: Apis,

    /// Where the probes' sockets go [env: ROCMTOP_SOCKET_DIR]
    #[arg(long, global = true, value_name = "DIR")]
    pub socket_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum TraceFormat {
    Native,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print the variables that inject the probe, for eval
    Env {
        /// Put the probe and its sockets here, to be mounted in a container at the same path
        #[arg(long)]
        dir: Option<PathBuf>,
        /// Print NAME=VALUE lines, for an env file
        #[arg(long)]
        plain: bool,
    },
    /// Say what will work on this machine, and why not the rest
    Doctor,
    #[command(hide = true)]
    InternalDispatch { library: PathBuf },
    #[command(hide = true)]
    InternalRelay,
}

fn parse_time(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|error| format!("{error}; write it like 500ms, 5s or 2m"))
}

fn parse_length(text: &str) -> Result<Duration, String> {
    Some(parse_time(text)?)
        .filter(|length| !length.is_zero())
        .ok_or_else(|| "it must be more than zero".into())
}

impl Cli {
    pub fn from_arguments() -> Self {
        Self::parse_from(join_summary_format(std::env::args_os()))
    }

    /// The stretch of time that `--delay` and `--duration` ask for, counted from `start`.
    pub fn window(&self, start: u64) -> Option<Interval> {
        let after = |time: u64, length: Duration| {
            time.saturating_add(length.as_nanos().try_into().unwrap_or(u64::MAX))
        };
        let from = after(start, self.delay.unwrap_or_default());
        self.delay
            .or(self.duration)
            .map(|_| Interval::new(from, after(from, self.duration.unwrap_or(Duration::MAX))))
    }

    pub fn shows_screen(&self) -> bool {
        let wants_report = self.summary.is_some() || self.headless || self.delay.or(self.duration).is_some();
        !wants_report
            && std::io::stdout().is_terminal()
            && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
    }
}

/// The word after `--summary` is its format only if it names one, which clap cannot express.
fn join_summary_format(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let (mut arguments, mut joined) = (arguments.peekable(), Vec::new());
    while let Some(mut argument) = arguments.next_if(|argument| argument != "--") {
        let is_format = |next: &OsString| next.to_str().is_some_and(|word| word.parse::<Format>().is_ok());
        if argument == "--summary"
            && let Some(format) = arguments.next_if(is_format)
        {
            argument.push("=");
            argument.push(format);
        }
        joined.push(argument);
    }
    joined.into_iter().chain(arguments).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Cli, clap::Error> {
        Cli::try_parse_from(join_summary_format(line.split(' ').map(OsString::from)))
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
    fn two_sources_and_senseless_options_are_refused() {
        for line in [
            "--demo -- app",
            "--attach 1 file",
            "--headless",
            "--record x file",
            "--duration 0s",
            "--delay 5",
        ] {
            assert!(parse(&format!("rocmtop {line}")).is_err(), "{line}");
        }
    }

    #[test]
    fn a_delay_alone_runs_to_the_end() {
        assert_eq!(
            parse("rocmtop --delay 2s").unwrap().window(7),
            Some(Interval::new(2_000_000_007, u64::MAX))
        );
        assert_eq!(parse("rocmtop --duration 1ms").unwrap().window(7), Some(Interval::new(7, 1_000_007)));
        assert_eq!(parse("rocmtop").unwrap().window(7), None);
    }
}
