//! `rocmtop thread-trace`: takes a thread trace of a program, or opens a saved one.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ArgGroup, Args};
use rocmtop_protocol::{KernelPattern, sdk};
use rocmtop_recorder::Session;
use rocmtop_recorder::report::Summary;
use rocmtop_recorder::thread_trace::{self, Analysis, Format, Placement, Saved};

use super::watch;
use crate::cli::sdk::{TRACE_DIRECTORY, TraceParameters, parse_trace_counters};
use crate::cli::{Cli, ScreenOptions};
use crate::{FAILURE, output, say, screen};

#[derive(Args)]
#[command(group(ArgGroup::new("trace").args(["path", "program"]).required(true)))]
pub struct Arguments {
    /// A saved trace to decode: its directory, rocmtop's or rocprofv3's, or one .att file
    path: Option<PathBuf>,

    /// The program to trace, and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    program: Vec<OsString>,

    #[command(flatten)]
    choice: Choice,

    /// Trace the whole GPU from the program's start, until it ends or the buffer is full
    #[arg(long, conflicts_with_all = ["path", "kernel", "skip", "serialize_all"])]
    device: bool,

    /// Where to save the trace
    #[arg(short, long, value_name = "DIR", default_value = TRACE_DIRECTORY, conflicts_with = "path")]
    output: PathBuf,

    /// A code object, and where it was loaded; repeatable
    #[arg(long, value_name = "PATH@ADDRESS", conflicts_with = "program")]
    code_object: Vec<Placement>,

    /// Print a report instead of drawing: text (the default), json or csv
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, require_equals = true, default_missing_value = "text")]
    summary: Option<Format>,

    /// Write the report here, apart from the program's output
    #[arg(long, value_name = "PATH")]
    summary_file: Option<PathBuf>,

    #[command(flatten)]
    screen: ScreenOptions,

    #[command(flatten)]
    parameters: TraceParameters,

    /// Decode in this process.
    #[arg(long, hide = true)]
    here: bool,
}

/// One dispatch of a run.
#[derive(Args)]
pub struct Choice {
    /// Take the first dispatch of a kernel that matches
    #[arg(long, value_name = "REGEX")]
    pub kernel: Option<KernelPattern>,

    /// Pass over this many matching dispatches first
    #[arg(long, value_name = "N")]
    pub skip: Option<u64>,
}

impl Choice {
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, OsString)> + use<> {
        let pattern = self.kernel.as_ref().map(|pattern| (sdk::KERNEL, pattern.as_str().into()));
        pattern.into_iter().chain(self.skip.map(|count| (sdk::KERNEL_SKIP, count.to_string().into())))
    }
}

pub fn run(cli: &Cli, arguments: &Arguments) -> Result<u8> {
    let decoder = cli.sdk.decoder.as_deref();
    arguments.summary_file.as_deref().map(output::check_writable).transpose()?;
    if let Some(path) = &arguments.path {
        ensure!(
            arguments.choice.variables().next().is_none(),
            "--kernel and --skip choose what to trace, and go with a program"
        );
        let analysis = if arguments.here {
            thread_trace::decode(&Saved::find(path, &arguments.code_object)?, decoder)?
        } else {
            decode(path, &arguments.code_object, decoder)?
        };
        return show(arguments, path, analysis).map(|()| 0);
    }
    let (status, saved) = crate::block_on(take(cli, arguments))?;
    let Some(first) = saved.first() else { return Ok(if status == 0 { FAILURE } else { status }) };
    match decode(first, &[], decoder) {
        Ok(analysis) => show(arguments, first, analysis)?,
        Err(error) if arguments.summary.is_some() || arguments.summary_file.is_some() => return Err(error),
        // The trace is saved, and may be meant for another machine.
        Err(error) => say(&format!("{error:#}")),
    }
    Ok(status)
}

/// The directories of the traces that these processes have saved, each with its host.
pub fn saved_by(session: &Session) -> impl Iterator<Item = (&str, &Path)> {
    session.processes.iter().flat_map(|process| {
        let notes = process.status.iter().flat_map(|status| &status.notes);
        notes.filter_map(|note| {
            Some((&*process.hello.key.host, Path::new(note.text.strip_prefix(sdk::TRACE_SAVED)?)))
        })
    })
}

async fn take(cli: &Cli, arguments: &Arguments) -> Result<(u8, Vec<PathBuf>)> {
    let (mut parameters, directory) = (arguments.parameters.clone(), &arguments.output);
    let counters =
        cli.sdk.counters.as_deref().map(parse_trace_counters).transpose().map_err(|error| anyhow!(error))?;
    parameters.trace_counters = parameters.trace_counters.or(counters);
    std::fs::create_dir_all(directory)
        .with_context(|| format!("cannot create {}; name another with -o", directory.display()))?;
    output::check_creatable(&directory.join(sdk::ABOUT_FILE))?;
    let of = (sdk::THREAD_TRACE_OF, if arguments.device { "device" } else { "kernel" }.into());
    // Sampling would take the counters from the trace.
    let variables = parameters.variables(directory).into_iter().chain([of, (sdk::COUNTERS, OsString::new())]);
    let variables: Vec<_> = variables.chain(arguments.choice.variables()).collect();
    let mut hub = watch::run_to_end(cli, &arguments.program, &variables, watch::FOREVER).await?;
    let Summary { warnings, .. } = hub.summary();
    warnings.iter().for_each(|warning| say(warning));
    let saved: Vec<_> = saved_by(&hub.session).map(|(_, path)| path.into()).collect();
    if saved.is_empty() {
        _ = std::fs::remove_dir(directory);
        say("no thread trace was taken");
    }
    Ok((hub.program.and_then(|program| program.status).unwrap_or(FAILURE), saved))
}

/// In a process of its own: the decoder and LLVM may crash on data that they do not expect.
pub fn decode(path: &Path, code_objects: &[Placement], decoder: Option<&Path>) -> Result<Analysis> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(["thread-trace", "--here", "--summary=json"])
        .arg(Path::new(".").join(path))
        .stdin(Stdio::null());
    command.args(decoder.into_iter().flat_map(|decoder| ["--decoder".as_ref(), decoder.as_os_str()]));
    for Placement { path, load_address, .. } in code_objects {
        command.arg(format!("--code-object={}@{}", path.display(), load_address.unwrap_or(0)));
    }
    let output = command.output().context("cannot start the decoding")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    match complaint.rsplit_once("rocmtop: ") {
        _ if output.status.success() => Ok(Analysis::from_json(&output.stdout)?),
        Some((_, reason)) if output.status.code() == Some(FAILURE.into()) => bail!("{}", reason.trim()),
        _ => bail!(
            "the decoder failed on {} ({}); it may be damaged, or no thread trace",
            path.display(),
            output.status
        ),
    }
}

fn show(arguments: &Arguments, path: &Path, analysis: Analysis) -> Result<()> {
    let has_terminal =
        std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
    if has_terminal && arguments.summary.is_none() && arguments.summary_file.is_none() {
        return screen::inspector::run(screen::inspector::Inspector::new(path, analysis), arguments.screen);
    }
    let mut text = Vec::new();
    analysis.write(arguments.summary.unwrap_or_default(), &mut text)?;
    output::Report { text, warnings: analysis.warnings }.deliver(arguments.summary_file.as_deref())
}
