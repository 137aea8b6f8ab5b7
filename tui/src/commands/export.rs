//! `rocmtop export`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rocmtop_protocol::{Definition, Event, Id, Message};
use rocmtop_recorder::Sink;
use rocmtop_recorder::export::{self, Format, Options};
use rocmtop_recorder::text::{kernel_name, printable};

use crate::cli::{Cli, Selection, format_parser};
use crate::hub::Hub;
use crate::recording::paths::refuse_to_overwrite;
use crate::source::files::Files;
use crate::{output, say};

#[derive(Args)]
pub struct Arguments {
    /// Traces of any kind, which are merged; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// Where to write; - is standard output, and a name that ends in .gz is compressed [default: out.json]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,

    /// By default from the extension: .rocmtop, .pftrace, .json, .ctf, .db, .rtg or .hcc
    #[arg(long, value_parser = format_parser())]
    format: Option<Format>,

    /// Replace the output file if it exists
    #[arg(long)]
    force: bool,

    /// Chrome: name each launch after its kernel
    #[arg(short, long)]
    kernel_names: bool,

    /// Chrome: group tracks by process, and not by kind
    #[arg(short = 'p', long)]
    by_process: bool,

    /// Print each kernel's workgroup shapes, smallest first
    #[arg(short, long)]
    workgroups: bool,

    /// rocm-timeline-generator's flag for flows, which are always written
    #[arg(short = 'f', hide = true)]
    _flows: bool,

    #[command(flatten)]
    selection: Selection,
}

#[derive(Default)]
struct Workgroups {
    names: BTreeMap<(u32, Id), String>,
    shapes: BTreeSet<(u32, Id, [u16; 3])>,
}

impl Sink for Workgroups {
    fn message(&mut self, process: u32, message: &Message) -> io::Result<()> {
        match message {
            Message::Definitions(definitions) => {
                self.names.extend(definitions.iter().filter_map(|definition| {
                    let Definition::Symbol { id, name, .. } = definition else { return None };
                    Some(((process, *id), kernel_name(name)))
                }))
            }
            Message::Events(events) => self.shapes.extend(events.iter().filter_map(|event| {
                let Event::Kernel(kernel) = event else { return None };
                Some((process, kernel.symbol, kernel.shape.sides()?.1))
            })),
            _ => {}
        }
        Ok(())
    }
}

impl Workgroups {
    fn print(&self) -> Result<()> {
        let row = |&(process, symbol, sides): &(u32, Id, [u16; 3])| {
            Some((sides.map(u64::from).iter().product::<u64>(), sides, self.names.get(&(process, symbol))?))
        };
        let rows: BTreeSet<_> = self.shapes.iter().filter_map(row).collect();
        if rows.is_empty() {
            say("the trace has no workgroup shapes; rtg_tracer writes them with RTG_HSA_HOST_DISPATCH=1");
        }
        let lines = rows
            .into_iter()
            .map(|(size, [x, y, z], name)| format!("{size} ({x},{y},{z}) {}\n", printable(name)));
        output::print(lines.collect::<String>().as_bytes())
    }
}

impl Arguments {
    fn destination(&self) -> Result<(PathBuf, Format)> {
        let Some(template) = &self.output else {
            let format = self.format.unwrap_or(Format::Chrome);
            return Ok((format!("out.{}", format.extensions()[0]).into(), format));
        };
        let format = self.format.or_else(|| Format::of_path(template)).with_context(|| {
            let names = Format::ALL.map(Format::name).join(", ");
            format!("the name {} does not tell the format; give --format, one of {names}", template.display())
        })?;
        Ok((output::expand(template, std::process::id()), format))
    }

    fn check(&self, path: &Path, format: Format) -> Result<()> {
        ensure!(
            format == Format::Chrome || !(self.kernel_names || self.by_process),
            "-k and -p are for the chrome format"
        );
        if path == "-" {
            ensure!(!self.workgroups, "-w prints to standard output, so give -o a file");
            return Ok(());
        }
        let is_input = |file: &PathBuf| {
            file.canonicalize().is_ok_and(|file| path.canonicalize().is_ok_and(|path| path.starts_with(file)))
        };
        ensure!(
            !self.files.iter().any(is_input),
            "{} is one of the inputs, or lies in one; choose another -o",
            path.display()
        );
        if path.is_dir() {
            refuse_to_overwrite(path, "remove it, or choose another -o")
        } else if self.force {
            Ok(())
        } else {
            refuse_to_overwrite(path, "choose another -o, or give --force")
        }
    }
}

pub fn run(cli: &Cli, arguments: &Arguments) -> Result<u8> {
    let (path, format) = arguments.destination()?;
    arguments.check(&path, format)?;
    let files = Files::open(&arguments.files, &arguments.selection)?;
    let failed = || format!("cannot write {}", path.display());
    // Only now, so that a bad input does not cost the old output.
    if arguments.force && path != Path::new("-") && path.is_file() {
        std::fs::remove_file(&path).with_context(failed)?;
    }
    let options = Options {
        kernel_names: arguments.kernel_names,
        by_process: arguments.by_process,
        ..Options::default()
    };
    let mut export = export::create(&path, format, &files.header(), options).with_context(failed)?;
    let (mut hub, mut workgroups) = (Hub::new(None, None), arguments.workgroups.then(Workgroups::default));
    let sinks = workgroups
        .iter_mut()
        .map(|sink| sink as &mut dyn Sink)
        .chain([&mut *export as &mut dyn Sink])
        .collect();
    let written = files.load(&mut hub, &cli.probe.filters(), None, sinks).and_then(|_| Ok(export.finish()?));
    written.with_context(|| format!("{} is incomplete, and what was written can be read", path.display()))?;

    let summary = hub.summary();
    summary.warnings.iter().for_each(|warning| say(warning));
    workgroups.iter().try_for_each(Workgroups::print)?;
    if path != Path::new("-") {
        let kernels: u64 = summary.kernels.iter().map(|kernel| kernel.times.calls).sum();
        say(&format!("wrote {} ({}, {kernels} kernels)", path.display(), format.name()));
    }
    Ok(0)
}
