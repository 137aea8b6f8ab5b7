//! The subcommands, and the arguments of each.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand, ValueEnum, value_parser};
use rocmtop_protocol::{KernelPattern, sdk};
use rocmtop_recorder::export;
use rocmtop_recorder::thread_trace::{self, Placement};

use super::screen::ScreenArgs;
use super::sdk::{TRACE_DIRECTORY, ThreadTraceParameters};
use super::selection::SelectionArgs;
use super::values::{format_parser, parse_nonzero_time, parse_percent};
use crate::launch::probe::Variable;

#[derive(Subcommand)]
pub enum Command {
    /// Convert traces to Perfetto, Chrome JSON, CTF, SQLite, text or rocmtop's own format
    Export(ExportArgs),
    /// Compare two runs
    Diff(DiffArgs),
    /// Trace a kernel instruction by instruction, or open such a trace
    ThreadTrace(Box<ThreadTraceArgs>),
    /// Store a program's GPU work, or one dispatch of it, with its data and code in one file
    Capture(Box<CaptureArgs>),
    /// Run a capture again without its program, and check the results
    Replay(ReplayArgs),
    /// Print the variables that inject the probe, for eval
    Env {
        /// Put the probe and its sockets here, to be mounted in a container at the same path
        #[arg(long)]
        dir: Option<PathBuf>,
        /// Print NAME=VALUE lines, for an env file
        #[arg(long)]
        plain: bool,
    },
    /// Check what works on this machine, and explain what does not; with --counters, list the hardware
    /// counters
    Doctor(DoctorArgs),
    /// Print a script that completes rocmtop's arguments in a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
    // rocmtop starts the remaining commands itself, as child processes.
    #[command(hide = true)]
    InternalDispatch { library: PathBuf },
    #[command(hide = true, alias = "internal-storm")]
    InternalBurst { library: PathBuf, result: PathBuf },
    #[command(hide = true)]
    InternalWorkload { workload: Workload, library: PathBuf, result: PathBuf },
    #[command(hide = true, alias = "internal-relay")]
    InternalCopyOutput,
}

#[derive(Args)]
pub struct DoctorArgs {
    /// Also measure what timing every kernel costs on this GPU
    #[arg(long, group = "measurement")]
    pub overhead: bool,

    /// Instead, measure rocmtop on this AMD GPU, and write a new JSON file that you can send to its developers. It holds no
    /// personal data, and nothing is sent; - is standard output [default: rocmtop-report.json]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "rocmtop-report.json")]
    #[arg(group = "measurement")]
    pub report: Option<PathBuf>,

    /// How often --overhead and --report measure the cost
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = value_parser!(u32).range(1..))]
    #[arg(requires = "measurement")]
    pub rounds: u32,

    /// How long each program that --overhead and --report start may take, before it counts as hung
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_nonzero_time, requires = "measurement")]
    pub timeout: Duration,
}

// These are the programs that `doctor --report` measures.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Workload {
    Versions,
    Plain,
    Graphs,
    FullQueue,
    Joined,
}

#[derive(Args)]
pub struct ExportArgs {
    /// Traces of any kind, which are merged; - is standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,

    /// Where to write; - is standard output, and a name that ends in .gz is compressed [default: out.json]
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,

    /// The format to write; by default it follows from the extension: .rocmtop, .pftrace, .json, .ctf, .db,
    /// .rtg or .hcc
    #[arg(long, value_parser = format_parser())]
    pub format: Option<export::Format>,

    /// Replace the output file if it exists
    #[arg(long)]
    pub force: bool,

    /// In the chrome format, name each launch after its kernel
    #[arg(short, long)]
    pub kernel_names: bool,

    /// In the chrome format, group tracks by process instead of by kind
    #[arg(short = 'p', long)]
    pub by_process: bool,

    /// Print each kernel's workgroup shapes, smallest first
    #[arg(short, long)]
    pub workgroups: bool,

    /// Accepted because rocm-timeline-generator has it; flows are always written
    #[arg(short = 'f', hide = true)]
    _flows: bool,

    #[command(flatten)]
    pub selection: SelectionArgs,
}

#[derive(Args)]
pub struct DiffArgs {
    /// The baseline: a trace of any kind, or the output of --summary json
    pub old: PathBuf,

    /// The run to compare with it
    pub new: PathBuf,

    /// Print every change, as JSON
    #[arg(long)]
    pub json: bool,

    /// Exit with 1 if kernel plus idle time, per step where steps are known, grew by more than this; with --steady, if
    /// the median step did
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, allow_negative_numbers = true)]
    pub fail_above: Option<f64>,

    #[command(flatten)]
    pub selection: SelectionArgs,
}

#[derive(Args)]
#[command(group(ArgGroup::new("trace").args(["path", "program"]).required(true)))]
pub struct ThreadTraceArgs {
    /// A saved trace to decode: a directory that rocmtop or rocprofv3 wrote, or one .att file
    pub path: Option<PathBuf>,

    /// The program to trace, and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    pub program: Vec<OsString>,

    #[command(flatten)]
    pub dispatch: DispatchArgs,

    /// Trace the whole GPU from the program's start, until it ends or the buffer is full
    #[arg(long, conflicts_with_all = ["path", "kernel", "skip", "serialize_all"])]
    pub device: bool,

    /// Where to save the trace
    #[arg(short, long, value_name = "DIR", default_value = TRACE_DIRECTORY, conflicts_with = "path")]
    pub output: PathBuf,

    /// A code object, and the address at which it was loaded; repeatable
    #[arg(long, value_name = "PATH@ADDRESS", conflicts_with = "program")]
    pub code_object: Vec<Placement>,

    /// Print a report instead of showing the screen: text (the default), json or csv
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, require_equals = true, default_missing_value = "text")]
    pub summary: Option<thread_trace::Format>,

    /// Write the report to this file, apart from the program's output
    #[arg(long, value_name = "PATH")]
    pub summary_file: Option<PathBuf>,

    #[command(flatten)]
    pub screen: ScreenArgs,

    #[command(flatten)]
    pub parameters: ThreadTraceParameters,

    /// Decode in this process instead of in a child
    #[arg(long, hide = true)]
    pub here: bool,
}

impl ThreadTraceArgs {
    pub fn wants_report(&self) -> bool {
        self.summary.is_some() || self.summary_file.is_some()
    }
}

// These options pick one dispatch of a run.
#[derive(Args)]
pub struct DispatchArgs {
    /// Take the first dispatch of a kernel that matches
    #[arg(long, value_name = "REGEX")]
    kernel: Option<KernelPattern>,

    /// Skip this many matching dispatches first
    #[arg(long, value_name = "N")]
    skip: Option<u64>,
}

impl DispatchArgs {
    pub fn are_given(&self) -> bool {
        self.kernel.is_some() || self.skip.is_some()
    }

    pub fn variables(&self) -> Vec<Variable> {
        let kernel = self.kernel.as_ref().map(|pattern| (sdk::KERNEL, pattern.as_str().into()));
        let skip = self.skip.map(|count| (sdk::KERNEL_SKIP, count.to_string().into()));
        kernel.into_iter().chain(skip).collect()
    }
}

#[derive(Args)]
pub struct CaptureArgs {
    /// The file to create; expands %h, %p and %r
    #[arg(short, long, value_name = "FILE", env = "HIPTRACER_EVENTDB", default_value = "capture.db")]
    pub output: PathBuf,

    #[command(flatten)]
    pub dispatch: DispatchArgs,

    /// Leave out the data of copies, for a small file that replays only the timing [env:
    /// HIPTRACER_SKIPHOSTDATA]
    #[arg(long, conflicts_with_all = ["kernel", "skip"])]
    pub no_host_data: bool,

    /// Print each call as it is stored [env: HIPTRACER_DEBUG]
    #[arg(long)]
    pub debug: bool,

    /// The program, and its arguments
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    pub program: Vec<OsString>,
}

#[derive(Args)]
pub struct ReplayArgs {
    /// A capture. It holds code, which runs on your GPU: replay only what you trust
    pub file: PathBuf,

    /// Replay it this many times, and time each kernel
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub repeat: Option<u32>,

    /// Run the kernels of this code object in place of the captured ones of the same name; repeatable
    #[arg(long, value_name = "PATH")]
    pub code_object: Vec<PathBuf>,

    /// For each launch, find the allocations that it can reach and the bytes that it changes, and store them
    /// in the file
    #[arg(long, conflicts_with = "repeat")]
    pub memtrace: bool,

    /// Put every allocation at a new address, as on a runtime that cannot restore the captured ones
    #[arg(long)]
    pub relocate: bool,
}
