//! Other processes, as `/proc` shows them.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rocmtop_protocol::endpoint;
use rocmtop_protocol::process::{self, ProcessKey};

pub fn directory(pid: u32) -> PathBuf {
    PathBuf::from(format!("/proc/{pid}"))
}

/// `pid` and its descendants.
pub fn family(pid: u32) -> Vec<u32> {
    let mut children = HashMap::<u64, Vec<u32>>::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let child = entry.file_name().to_str().and_then(|name| name.parse().ok());
        if let Some((child, parent)) =
            child.and_then(|child| Some((child, process::stat_field(&entry.path(), 4)?)))
        {
            children.entry(parent).or_default().push(child);
        }
    }
    let (mut family, mut next) = (vec![pid], 0);
    while let Some(&member) = family.get(next) {
        family.extend(children.remove(&member.into()).unwrap_or_default());
        next += 1;
    }
    family
}

/// Whether the process has mapped a file with `name` in its path. Fails for another user's.
pub fn has_loaded(pid: u32, name: &str) -> std::io::Result<bool> {
    Ok(process::read_text(&directory(pid).join("maps"))?.contains(name))
}

/// Where the process's probe listens, if it does. The process may be in a container.
pub fn socket_of(pid: u32) -> Option<PathBuf> {
    let home = directory(pid);
    let (environment, uid) = (std::fs::read(home.join("environ")).ok()?, home.metadata().ok()?.uid());
    let variable = |name: &str| -> Option<OsString> {
        let value = environment
            .split(|&byte| byte == 0)
            .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        value.map(|value| OsStr::from_bytes(value).into())
    };
    let name = ProcessKey::read(&home).ok()?.socket_name();
    let as_we_see_it = |path: PathBuf| match path.strip_prefix("/") {
        Ok(absolute) => home.join("root").join(absolute),
        Err(_) => home.join("cwd").join(path),
    };
    let candidates = endpoint::socket_dir_candidates(variable, uid).into_iter();
    candidates.map(|candidate| as_we_see_it(candidate).join(&name)).find(|path| path.exists())
}
