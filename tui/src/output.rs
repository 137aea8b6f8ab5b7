//! Where reports and recordings go.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rocmtop_protocol::{endpoint, process};
use rocmtop_recorder::report::rpt::Layout;
use rocmtop_recorder::report::{Format, Summary, write_why};
use rustix::fs::Access;

use crate::cli::Cli;
use crate::say;

/// Replaces `%h`, `%p` and `%r`; `%%` is a percent sign. A process outside any job has rank 0.
pub fn expand(template: &Path, pid: u32) -> PathBuf {
    let (mut path, mut rest) = (Vec::new(), template.as_os_str().as_bytes());
    while let Some((&first, after)) = rest.split_first() {
        let value = match (first, after.first()) {
            (b'%', Some(b'h')) => Some(process::host_name()),
            (b'%', Some(b'p')) => Some(pid.to_string()),
            (b'%', Some(b'r')) => Some(process::rank().unwrap_or(0).to_string()),
            (b'%', Some(b'%')) => Some("%".into()),
            _ => None,
        };
        rest = if value.is_some() { &after[1..] } else { after };
        path.extend(value.map_or(vec![first], String::into_bytes));
    }
    OsString::from_vec(path).into()
}

/// Fails now, and not after hours of the program's work, if nothing can be written at `template`.
pub fn check_writable(template: &Path) -> Result<PathBuf> {
    let path = expand(template, std::process::id());
    ensure!(!path.is_dir(), "{} is a directory; name a file", path.display());
    check_creatable(&path).map(|()| path)
}

pub fn check_creatable(path: &Path) -> Result<()> {
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    rustix::fs::access(if path.exists() { path } else { directory }, Access::WRITE_OK).with_context(|| {
        format!("cannot write {}; choose a path in a directory that exists and is writable", path.display())
    })
}

/// A report in one format, with the warnings that go to standard error beside it.
pub struct Report {
    pub text: Vec<u8>,
    pub warnings: Vec<String>,
}

impl Report {
    /// `layout` replaces the summary's own figures in an rpt-style report.
    pub fn new(summary: &Summary, layout: Option<Layout>, cli: &Cli) -> io::Result<Self> {
        let mut text = Vec::new();
        match cli.rpt_options() {
            Some(options) => {
                layout.unwrap_or_else(|| Layout::of(summary)).write(summary, &options, &mut text)?;
                // Scripts get rpt's layout and no more, and the screen has said it already.
                let is_for_a_person = cli.summary_file.is_none() && io::stdout().is_terminal();
                if is_for_a_person && !cli.shows_screen() && summary.knows_why() {
                    writeln!(text)?;
                    write_why(summary, &mut text)?;
                }
            }
            None => cli.summary.unwrap_or_default().write(summary, &mut text)?,
        }
        Ok(Self { text, warnings: summary.warnings.clone() })
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        fs::write(path, &self.text)
    }

    /// To `file`, or else to standard output.
    pub fn deliver(&self, file: Option<&Path>) -> Result<()> {
        let written = match file {
            Some(path) => self
                .save(path)
                .with_context(|| format!("cannot write {}, so the report follows", path.display())),
            None => print(&self.text),
        };
        if written.is_err() && file.is_some() {
            _ = io::stderr().write_all(&self.text);
        }
        self.warnings.iter().for_each(|warning| say(warning));
        written
    }

    /// What [`remember`] saved.
    pub fn of_last_run(socket_dir: &Path, format: Format) -> Option<Self> {
        let directory = last_run(socket_dir).ok()?;
        let warnings = fs::read_to_string(directory.join("warnings")).ok()?.lines().map(Into::into).collect();
        Some(Self { text: fs::read(directory.join(format.name())).ok()?, warnings })
    }
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &[u8]) -> Result<()> {
    match io::stdout().write_all(text).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to standard output")
        }
        _ => Ok(()),
    }
}

fn last_run(socket_dir: &Path) -> io::Result<PathBuf> {
    let directory = socket_dir.join(format!("last-run-{}", endpoint::own_uid()));
    endpoint::make_private_dir(&directory).map(|()| directory)
}

/// Saves the report for a later `rocmtop --summary`.
pub fn remember(summary: &Summary, socket_dir: &Path) -> io::Result<()> {
    let directory = last_run(socket_dir)?;
    let save = |name: &str, write: &dyn Fn(&mut BufWriter<&File>) -> io::Result<()>| {
        // Renamed into place, because the ranks of a job end together.
        let file = tempfile::NamedTempFile::new_in(&directory)?;
        let mut out = BufWriter::new(file.as_file());
        write(&mut out).and_then(|()| out.flush())?;
        drop(out);
        file.persist(directory.join(name)).map(drop).map_err(io::Error::from)
    };
    Format::ALL.into_iter().try_for_each(|format| save(format.name(), &|out| format.write(summary, out)))?;
    save("warnings", &|out| summary.warnings.iter().try_for_each(|warning| writeln!(out, "{warning}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_sequences_are_expanded() {
        assert_eq!(expand(Path::new("a%p-%%p-%x-100%"), 42), Path::new("a42-%p-%x-100%"));
    }
}
