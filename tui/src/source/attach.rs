//! What `--attach` points at.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rocmtop_protocol::endpoint;

use crate::diagnosis::{self, HOW_TO_START, Silence};
use crate::procfs;

pub enum Target {
    Socket(PathBuf),
    Directory(PathBuf),
    /// With its descendants.
    Process(u32),
}

/// The shell command that starts a rocmtop elsewhere, if `text` names one.
pub fn far_command(text: &str) -> Result<Option<String>> {
    if let Some(command) = text.strip_prefix("exec:") {
        ensure!(
            !command.trim().is_empty(),
            "exec: needs a command, such as 'exec:docker exec -i NAME rocmtop'"
        );
        return Ok(Some(command.trim().into()));
    }
    let Some(host) = text.strip_prefix("ssh://").map(|host| host.trim_end_matches('/')) else {
        return Ok(None);
    };
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "@.:_-[]%".contains(character);
    ensure!(
        !host.is_empty() && !host.starts_with('-') && host.chars().all(is_plain),
        "{text} is not ssh://[USER@]HOST[:PORT]; for more, write 'exec:ssh OPTIONS HOST rocmtop'"
    );
    Ok(Some(format!("ssh -T -o ServerAliveInterval=5 'ssh://{host}' rocmtop")))
}

impl Target {
    pub fn parse(text: &OsStr) -> Result<Self> {
        if let Some(pid) = text.to_str().and_then(|text| text.parse().ok()) {
            return Ok(Self::Process(pid));
        }
        let (path, name) = (PathBuf::from(text), text.display().to_string());
        let metadata = path.metadata().with_context(|| {
            format!("cannot attach to {name}; give a socket, a directory of sockets, a pid, ssh://HOST or exec:COMMAND")
        })?;
        match metadata.file_type() {
            kind if kind.is_dir() => Ok(Self::Directory(path)),
            kind if kind.is_socket() => Ok(Self::Socket(path)),
            _ => bail!("{name} is no socket; to open a recording, leave out --attach"),
        }
    }

    pub fn sockets(&self) -> Vec<PathBuf> {
        match self {
            Self::Socket(path) => vec![path.clone()],
            Self::Process(pid) => procfs::family(*pid).into_iter().filter_map(procfs::socket_of).collect(),
            Self::Directory(path) => {
                let paths = std::fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
                let mut sockets: Vec<_> =
                    paths.filter(|path| path.extension().is_some_and(|ending| ending == "sock")).collect();
                sockets.sort();
                sockets
            }
        }
    }

    /// Why none of its sockets answers.
    pub fn silence(&self) -> Silence {
        let denied = |path: &PathBuf| {
            endpoint::connect(path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        };
        match self {
            _ if self.sockets().iter().any(denied) => Silence::ForGood(format!(
                "{self} belongs to another user; run rocmtop as that user or as root"
            )),
            Self::Process(pid) => diagnosis::of_process(*pid),
            Self::Socket(_) => Silence::ForGood(format!("nothing listens on {self}: its process has ended")),
            Self::Directory(_) => Silence::ForNow(format!("no probe is running in {self}. {HOW_TO_START}")),
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Socket(path) | Self::Directory(path) => path.display().fmt(formatter),
            Self::Process(pid) => write!(formatter, "process {pid}"),
        }
    }
}

/// Connects, and clears away the socket if a killed probe left it behind.
pub fn connect(path: &Path) -> Option<UnixStream> {
    let is_abandoned = || {
        let is_probes = path.file_stem()?.to_str()?.split('-').all(|part| part.parse::<u64>().is_ok());
        let metadata = path.symlink_metadata().ok()?;
        // A new socket refuses for the moment between its binding and its listening.
        Some(
            is_probes
                && metadata.file_type().is_socket()
                && metadata.modified().ok()?.elapsed().ok()? > Duration::from_secs(10),
        )
    };
    endpoint::connect(path)
        .inspect_err(|error| {
            if error.kind() == ErrorKind::ConnectionRefused && is_abandoned() == Some(true) {
                _ = std::fs::remove_file(path);
            }
        })
        .ok()
}
